"""What the CLIP benchmarks share: stock open_clip beside our backbone, inputs, and the verdict."""

import argparse
import io
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import open_clip
import torch
from PIL import Image
from rich.console import Console
from rich.table import Table
from safetensors.torch import save_file

from fedtaste.clip.backbone import DEFAULT_BACKBONE, Backbone, load_backbone
from fedtaste.clip.towers import Item
from fedtaste.data.images import open_image
from fedtaste.data.sample import Modality
from fedtaste.settings.retrieval import RetrievalSettings

_WORDS = "a the two dog girl man runs sits on in with red small grass beach street ball near water"


@dataclass
class Rivals:
    """The same weights twice."""

    ours: Backbone
    ours_on_cpu: Callable[[], Backbone]
    stock: Any
    transform: Any
    depth: int

    def stock_input(self, modality: Modality, items: list[Item]) -> torch.Tensor:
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


def conclude(title: str, columns: list[str], rows: list[list[str]], failures: list[str]) -> None:
    table = Table(*columns, title=f"{title}, {torch.get_num_threads()} threads")
    for row in rows:
        table.add_row(*row)
    Console(width=110).print(table)
    sys.exit("\n".join(failures) or 0)
