"""What the CLIP benchmarks share: stock open_clip beside ours, and inputs."""

import argparse
import io
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import open_clip
import textbook
import torch
import torch.nn.functional as F
from PIL import Image
from safetensors.torch import save_file
from torch import Tensor

from fedtaste.clip.backbone import DEFAULT_BACKBONE, Backbone, choose_device, load_backbone
from fedtaste.clip.linear import Arithmetic
from fedtaste.clip.towers import Item
from fedtaste.data.images import open_image
from fedtaste.data.sample import Modality
from fedtaste.errors import FedTasteError
from fedtaste.settings.retrieval import RetrievalSettings

BATCH = 64
LENGTH = 10
_WORDS = "a the two dog girl man runs sits on in with red small grass beach street ball near water"


@dataclass
class Rivals:
    """The same weights twice."""

    ours: Backbone
    weights: Path | None
    stock: Any
    transform: Any
    depth: int

    @property
    def on_gpu(self) -> bool:
        return self.ours.device.type == "cuda"

    @property
    def arithmetic(self) -> Arithmetic:
        return self.ours.towers["image"].arithmetic

    def precision(self, tuned: bool) -> torch.autocast:
        reduced = tuned and self.arithmetic.dtype == torch.bfloat16
        return torch.autocast(self.ours.device.type, torch.bfloat16, enabled=reduced)

    def stock_input(self, modality: Modality, items: list[Item], tuned: bool) -> Tensor:
        if modality == "text":
            batch = open_clip.tokenize(items)
            batch = batch[:, : batch.argmax(1).max() + 1] if tuned else batch
        else:
            with ThreadPoolExecutor(torch.get_num_threads() if tuned else 1) as pool:
                batch = torch.stack(list(pool.map(lambda i: self.transform(open_image(i)), items)))
        return batch.to(self.ours.device)

    def seconds(self, work: Callable[[], object]) -> float:
        wait = torch.cuda.synchronize if self.on_gpu else lambda device: None
        wait(self.ours.device)
        began = time.perf_counter()
        work()
        wait(self.ours.device)
        return time.perf_counter() - began

    def typical(self, work: Callable[[], object], repeats: int) -> float:
        """The median seconds, after one turn to warm up."""
        work()
        return statistics.median(self.seconds(work) for _ in range(repeats))

    def textbook_seconds(self, modality: Modality, depth: int, tuned: bool = False) -> float:
        """One batch under textbook prompts: forwards, and backwards unless gradients are off."""
        device, width = self.ours.device, self.ours.towers[modality].width
        inputs = self.stock_input(modality, made_up_items(modality, BATCH), tuned)
        tower = textbook.TOWERS[modality](self.stock, inputs)
        prompts = torch.zeros(depth, LENGTH, width, device=device, requires_grad=True)
        below = cache(tower.below) if tuned else tower.below

        def step() -> None:
            with self.precision(tuned):
                total = F.normalize(tower.prompted(below(depth), prompts)).sum()
            if total.requires_grad:
                total.backward()

        return self.typical(step, 9 if self.on_gpu else 1)


def rivals_from_arguments(description: str | None, scratch: Path, device: str = "cpu") -> Rivals:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--device", default=device, help="cpu, cuda or cuda:N")
    parser.add_argument("--depth", type=int, default=RetrievalSettings().prompt_depth)
    parser.add_argument("--random-weights", action="store_true", help="for a machine offline")
    arguments = parser.parse_args()

    try:
        choose_device(arguments.device)
    except FedTasteError as error:
        parser.error(str(error))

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
        weights=weights,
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
