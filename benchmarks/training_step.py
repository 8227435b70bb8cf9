"""Training step

Readout prompts and textbook deep prompts of the same depth both run forwards and backwards on a
batch of 64. The textbook step is stock open_clip in its default float32, with ready-made input and
no gradients below the prompts. Ours multiplies in bfloat16 where the hardware can, and includes
reading the batch from the cache. The matrix-product rate is that of one large product in the type
that we train in, and only our products with the weights count towards it.
"""

import statistics
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from rows import Row, at_least, report
from stock_clip import BATCH, LENGTH, Rivals, made_up_items, rivals_from_arguments
from torch import Tensor

from fedtaste.clip.backbone import Backbone
from fedtaste.clip.cache import ActivationCache
from fedtaste.clip.encoder import Encoder
from fedtaste.clip.linear import Linear
from fedtaste.data.sample import MODALITIES, Modality

TARGET = {"cpu": 70, "cuda": 20}
RATE_SHARE = 0.7


def step_seconds(rivals: Rivals, modality: Modality, scratch: Path) -> tuple[float, float, float]:
    """Seconds for a textbook step and for ours, and the operations in our products with weights."""
    device, width = rivals.ours.device, rivals.ours.towers[modality].width
    items = made_up_items(modality, 4 * BATCH)
    encoder = Encoder(rivals.ours, modality, rivals.depth, ActivationCache(scratch))
    activations = encoder.prepare(items)
    readout = torch.zeros(rivals.depth, 2, LENGTH, width, device=device, requires_grad=True)
    random = np.random.default_rng(0)

    def our_step() -> None:
        activations.embed(random.permutation(len(items))[:BATCH], readout).sum().backward()

    theirs = rivals.textbook_seconds(modality, rivals.depth)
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


def measure(scratch: Path) -> Iterator[Row]:
    rivals = rivals_from_arguments(__doc__, scratch)
    device, peak = rivals.ours.device.type, peak_rate(rivals)
    for modality in MODALITIES:
        theirs, ours, operations = step_seconds(rivals, modality, scratch)
        path = f"{modality.capitalize()} tower, {rivals.depth} layers"
        figures = f"{BATCH / ours:,.0f}/s, {BATCH / theirs:,.1f}/s"
        yield at_least(TARGET[device], theirs / ours, path, "textbook prompts", figures)
        share = operations / ours / peak
        measured = f"{share:.0%} of {peak / 1e9:,.0f} GFLOP/s"
        target = (f"{RATE_SHARE:.0%}", share >= RATE_SHARE) if device == "cpu" else ()
        yield Row(path, "the matrix-product rate", measured, *target)
        if device == "cuda":
            embeddings, gradients = agreement_with_cpu(rivals, modality)
            measured = f"cosine {embeddings:.5f}, of gradients {gradients:.5f}"
            agree = embeddings > 0.999 and gradients > 0.99
            yield Row(path, "float32 on the CPU", measured, "0.999 and 0.99", agree)


if __name__ == "__main__":
    report(measure)
