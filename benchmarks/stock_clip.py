"""What the CLIP benchmarks share: stock open_clip beside ours, inputs and textbook prompts."""

import argparse
import io
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import open_clip
import torch
import torch.nn.functional as F
from PIL import Image
from safetensors.torch import save_file
from torch import Tensor

from fedtaste.clip.backbone import DEFAULT_BACKBONE, Backbone, load_backbone
from fedtaste.clip.towers import Item
from fedtaste.data.images import open_image
from fedtaste.data.sample import Modality
from fedtaste.settings.retrieval import RetrievalSettings

BATCH = 64
LENGTH = 10
_WORDS = "a the two dog girl man runs sits on in with red small grass beach street ball near water"


@dataclass
class Rivals:
    """The same weights twice."""

    ours: Backbone
    ours_on_cpu: Callable[[], Backbone]
    stock: Any
    transform: Any
    depth: int

    def stock_input(self, modality: Modality, items: list[Item]) -> Tensor:
        if modality == "text":
            batch = open_clip.tokenize(items)
        else:
            batch = torch.stack([self.transform(open_image(item)) for item in items])
        return batch.to(self.ours.device)

    def seconds(self, work: Callable[[], object]) -> float:
        wait = torch.cuda.synchronize if self.ours.device.type == "cuda" else lambda device: None
        wait(self.ours.device)
        began = time.perf_counter()
        work()
        wait(self.ours.device)
        return time.perf_counter() - began

    def textbook_seconds(self, modality: Modality, depth: int) -> float:
        """One batch under textbook prompts: forwards, and backwards unless gradients are off."""
        device, width = self.ours.device, self.ours.towers[modality].width
        inputs = self.stock_input(modality, made_up_items(modality, BATCH))
        textbook = textbook_image if modality == "image" else textbook_text
        prompts = torch.zeros(depth, LENGTH, width, device=device, requires_grad=True)

        def step(size: int = BATCH) -> None:
            total = F.normalize(textbook(self.stock, inputs[:size], prompts)).sum()
            if total.requires_grad:
                total.backward()

        on_gpu = device.type == "cuda"
        step(BATCH if on_gpu else 2)
        return statistics.median(self.seconds(step) for _ in range(9 if on_gpu else 1))


def rivals_from_arguments(description: str | None, scratch: Path) -> Rivals:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--device", default="cpu", help="cpu, cuda or cuda:N")
    parser.add_argument("--depth", type=int, default=RetrievalSettings().prompt_depth)
    parser.add_argument("--random-weights", action="store_true", help="for a machine offline")
    arguments = parser.parse_args()

    architecture, tag = DEFAULT_BACKBONE.split("/")
    torch.manual_seed(0)
    stock, _, transform = open_clip.create_model_and_transforms(
        architecture, None if arguments.random_weights else tag
    )
    name, weights = DEFAULT_BACKBONE, None
    if arguments.random_weights:
        name, weights = f"{architecture}/local", scratch / "random.safetensors"
        save_file(stock.state_dict(), weights)
    ours = load_backbone(name, weights, arguments.device)
    return Rivals(
        ours=ours,
        ours_on_cpu=lambda: load_backbone(name, weights, "cpu", "float32"),
        stock=stock.eval().requires_grad_(False).to(ours.device),
        transform=transform,
        depth=arguments.depth,
    )


def made_up_items(modality: Modality, count: int, seed: int = 0) -> list[Item]:
    """Distinct captions of about 12 words, as in Flickr8k, or 500 × 375 JPEG images."""
    random = np.random.default_rng(seed)
    if modality == "text":
        lengths = np.clip(random.gamma(9, 12 / 9, count).round().astype(int), 5, 40)
        return [" ".join(random.choice(_WORDS.split(), length)) for length in lengths]
    files = [io.BytesIO() for _ in range(count)]
    for file in files:
        coarse = Image.fromarray(random.integers(0, 256, (24, 32, 3), np.uint8))
        coarse.resize((500, 375), Image.Resampling.BICUBIC).save(file, "JPEG", quality=90)
    return [file.getvalue() for file in files]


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
