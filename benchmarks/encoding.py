"""The first encoding pass, against stock open_clip in its default float32 at a batch of 64.

Both start from captions and JPEG files, none of them repeated. Ours also fills an empty cache.
The embeddings must agree, which on CUDA is also checked against float32 on the CPU.
"""

import tempfile
from pathlib import Path

import torch
import torch.nn.functional as F
from stock_clip import Rivals, conclude, made_up_items, rivals_from_arguments
from torch import Tensor

from fedtaste.clip.cache import ActivationCache
from fedtaste.clip.encoder import Encoder
from fedtaste.clip.towers import Item
from fedtaste.data.sample import Modality

BATCH = 64
TARGET: dict[Modality, float] = {"image": 1.5, "text": 4}
COUNT: dict[Modality, int] = {"image": 64, "text": 256}


@torch.no_grad()
def stock_pass(rivals: Rivals, modality: Modality, items: list[Item]) -> Tensor:
    encode = rivals.stock.encode_image if modality == "image" else rivals.stock.encode_text
    batches = [items[first : first + BATCH] for first in range(0, len(items), BATCH)]
    return F.normalize(torch.cat([encode(rivals.stock_input(modality, b)) for b in batches])).cpu()


def compare(rivals: Rivals, modality: Modality, scratch: Path) -> tuple[list[str], list[str]]:
    on_gpu = rivals.ours.device.type == "cuda"
    encoder = Encoder(rivals.ours, modality, rivals.depth, ActivationCache(scratch))
    warm_up = made_up_items(modality, 2, seed=1)
    stock_pass(rivals, modality, warm_up)
    encoder.prepare(warm_up)

    items = made_up_items(modality, COUNT[modality] * (32 if on_gpu else 1))
    references = []
    theirs = rivals.seconds(lambda: references.append(stock_pass(rivals, modality, items)))
    ours = rivals.seconds(lambda: encoder.prepare(items))
    warm = rivals.seconds(lambda: encoder.prepare(items))
    if on_gpu:
        on_cpu = Encoder(rivals.ours_on_cpu(), modality, rivals.depth, None)
        references.append(on_cpu.prepare(items[:32]).frozen)
    frozen = encoder.prepare(items).frozen.cpu()
    cosine = min(float((frozen[: len(other)] * other).sum(1).min()) for other in references)

    failures = [] if cosine > 0.999 else [f"The {modality} embeddings differ from open_clip's."]
    if theirs / ours < TARGET[modality]:
        failures.append(f"The {modality} pass is under its target of {TARGET[modality]}x.")
    rates = [f"{len(items) / seconds:,.1f}" for seconds in (theirs, ours, warm)]
    verdict = [f"{theirs / ours:.1f}x", f"{TARGET[modality]}x", f"{cosine:.5f}"]
    return [modality, *rates, *verdict], failures


def main(scratch: Path) -> None:
    rivals = rivals_from_arguments(__doc__, scratch)
    results = [compare(rivals, modality, scratch) for modality in TARGET]
    conclude(
        f"First pass on {rivals.ours.device}, depth {rivals.depth}",
        ["Tower", "Stock /s", "Ours /s", "Cached /s", "Ratio", "Target", "Lowest cosine"],
        [row for row, _ in results],
        [failure for _, failures in results for failure in failures],
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
