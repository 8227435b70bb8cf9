"""A training step with readout prompts, against textbook deep prompts of the same depth.

Both run forwards and backwards on a batch of 64. The textbook step is stock open_clip in its
default float32, with ready-made input and no gradients below the prompts; ours includes reading
the batch from the cache. On CUDA, results are also checked against float32 on the CPU.
"""

import statistics
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from stock_clip import Rivals, conclude, made_up_items, rivals_from_arguments
from torch import Tensor

from fedtaste.clip.backbone import Backbone
from fedtaste.clip.cache import ActivationCache
from fedtaste.clip.encoder import Encoder
from fedtaste.clip.linear import Linear
from fedtaste.data.sample import MODALITIES, Modality

BATCH = 64
LENGTH = 10
TARGET = {"cpu": 70, "cuda": 20}


def textbook_image(model: Any, pixels: Tensor, prompts: Tensor) -> Tensor:
    """Deep visual prompts: each prompted layer gets fresh extra tokens."""
    tower = model.visual
    x = tower.conv1(pixels).flatten(2).mT
    x = torch.cat([tower.class_embedding.expand(len(x), 1, -1), x], dim=1)
    x = tower.ln_pre(x + tower.positional_embedding)
    tokens, blocks = x.shape[1], list(tower.transformer.resblocks)
    for block in blocks[: -len(prompts)]:
        x = block(x)
    for block, prompt in zip(blocks[-len(prompts) :], prompts, strict=True):
        x = block(torch.cat([x[:, :tokens], prompt.expand(len(x), -1, -1)], dim=1))
    return tower.ln_post(x[:, 0]) @ tower.proj


def textbook_text(model: Any, ids: Tensor, prompts: Tensor) -> Tensor:
    """Deep text prompts follow the first token, and take the place of padding."""
    x = model.token_embedding(ids) + model.positional_embedding
    blocks = list(model.transformer.resblocks)
    for block in blocks[: -len(prompts)]:
        x = block(x, attn_mask=model.attn_mask)
    words = x[:, 1:-LENGTH]
    for block, prompt in zip(blocks[-len(prompts) :], prompts, strict=True):
        x = torch.cat([x[:, :1], prompt.expand(len(x), -1, -1), words], dim=1)
        x = block(x, attn_mask=model.attn_mask)
        words = x[:, 1 + LENGTH :]
    pooled = x[torch.arange(len(x)), ids.argmax(dim=1) + LENGTH]
    return model.ln_final(pooled) @ model.text_projection


def step_seconds(rivals: Rivals, modality: Modality, scratch: Path) -> tuple[float, float, float]:
    """Seconds for a textbook step and for ours, and the operations in our products with weights."""
    device, width = rivals.ours.device, rivals.ours.towers[modality].width
    items = made_up_items(modality, 4 * BATCH)
    encoder = Encoder(rivals.ours, modality, rivals.depth, ActivationCache(scratch))
    activations = encoder.prepare(items)
    inputs = rivals.stock_input(modality, items[:BATCH])
    textbook = textbook_image if modality == "image" else textbook_text
    deep = torch.zeros(rivals.depth, LENGTH, width, device=device, requires_grad=True)
    readout = torch.zeros(rivals.depth, 2, LENGTH, width, device=device, requires_grad=True)
    random = np.random.default_rng(0)

    def textbook_step(size: int = BATCH) -> None:
        F.normalize(textbook(rivals.stock, inputs[:size], deep)).sum().backward()

    def our_step() -> None:
        activations.embed(random.permutation(len(items))[:BATCH], readout).sum().backward()

    on_gpu = device.type == "cuda"
    textbook_step(BATCH if on_gpu else 2)
    theirs = statistics.median(rivals.seconds(textbook_step) for _ in range(9 if on_gpu else 1))
    ours = statistics.median(rivals.seconds(our_step) for _ in range(41))
    # A layer holds 12 width² weights, 3 of them cached in the first; 2 operations each, 2 passes.
    return theirs, ours, (12 * rivals.depth - 3) * width**2 * 4 * BATCH


def peak_rate(rivals: Rivals) -> float:
    """Operations a second in one large product of the type that we train in."""
    arithmetic = rivals.ours.towers["image"].arithmetic
    linear = Linear(torch.randn(2048, 2048), None, arithmetic)
    x = arithmetic.operand(torch.randn(1024, 2048))
    return 2 * 1024 * 2048**2 / min(rivals.seconds(lambda: linear(x)) for _ in range(9))


def agreement_with_cpu(rivals: Rivals, modality: Modality) -> tuple[float, float]:
    """The lowest cosine between the devices' embeddings, and that between their gradients."""
    shape = (rivals.depth, 2, LENGTH, rivals.ours.towers[modality].width)
    start, direction = 0.1 * torch.randn(shape), torch.randn(16, rivals.ours.embedding_size)

    def outcome(backbone: Backbone) -> tuple[Tensor, Tensor]:
        prompts = start.clone().requires_grad_()
        prepared = Encoder(backbone, modality, rivals.depth, None).prepare(items)
        embeddings = prepared.embed(range(16), prompts).cpu()
        (gradient,) = torch.autograd.grad((embeddings * direction).sum(), prompts)
        return embeddings.detach(), gradient.reshape(1, -1)

    items = made_up_items(modality, 16)
    pairs = zip(outcome(rivals.ours), outcome(rivals.ours_on_cpu()), strict=True)
    embeddings, gradients = (float(F.cosine_similarity(a, b).min()) for a, b in pairs)
    return embeddings, gradients


def main(scratch: Path) -> None:
    rivals = rivals_from_arguments(__doc__, scratch)
    device = rivals.ours.device
    target, peak = TARGET[device.type], peak_rate(rivals)
    rows, failures = [], []
    for modality in MODALITIES:
        theirs, ours, operations = step_seconds(rivals, modality, scratch)
        rates = [f"{BATCH / theirs:,.1f}", f"{BATCH / ours:,.0f}"]
        share = f"{operations / ours / peak:.0%} of {peak / 1e9:,.0f} GFLOP/s"
        rows.append([modality, *rates, f"{theirs / ours:.0f}x", f"{target}x", share])
        if theirs / ours < target:
            failures.append(f"The {modality} step is under its target of {target}x.")
        if device.type == "cuda":
            embeddings, gradients = agreement_with_cpu(rivals, modality)
            print(f"{modality}: cosine to the CPU {embeddings:.5f}, of gradients {gradients:.5f}")
            if not (embeddings > 0.999 and gradients > 0.99):
                failures.append(f"CUDA and the CPU disagree on the {modality} tower.")
    columns = ["Tower", "Textbook /s", "Readout /s", "Ratio", "Target", "Matrix-product rate"]
    conclude(f"Training step on {device}, depth {rivals.depth}", columns, rows, failures)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
