"""First encoding pass

This is also what `embed` does. Stock open_clip runs in its default float32 at a batch of 64; ours
multiplies in bfloat16 where the hardware can, and also fills an empty cache. Both start from
captions and JPEG files, none of them repeated. The embeddings must agree.
"""

from collections.abc import Iterator
from pathlib import Path

import torch
import torch.nn.functional as F
from rows import Row, at_least, report
from stock_clip import BATCH, Rivals, made_up_items, rivals_from_arguments
from torch import Tensor

from fedtaste.clip.cache import ActivationCache
from fedtaste.clip.encoder import Encoder
from fedtaste.clip.towers import Item
from fedtaste.data.sample import Modality

TARGET: dict[Modality, float] = {"image": 1.5, "text": 4}
COUNT: dict[Modality, int] = {"image": 64, "text": 256}


@torch.no_grad()
def stock_pass(rivals: Rivals, modality: Modality, items: list[Item]) -> Tensor:
    encode = rivals.stock.encode_image if modality == "image" else rivals.stock.encode_text
    batches = [items[first : first + BATCH] for first in range(0, len(items), BATCH)]
    return F.normalize(torch.cat([encode(rivals.stock_input(modality, b)) for b in batches])).cpu()


def compare(rivals: Rivals, modality: Modality, scratch: Path) -> Iterator[Row]:
    on_gpu = rivals.ours.device.type == "cuda"
    encoder = Encoder(rivals.ours, modality, rivals.depth, ActivationCache(scratch))
    warm_up = made_up_items(modality, 2, seed=1)
    stock_pass(rivals, modality, warm_up)
    encoder.prepare(warm_up)

    items = made_up_items(modality, COUNT[modality] * (32 if on_gpu else 1))
    references = []
    theirs = rivals.seconds(lambda: references.append(stock_pass(rivals, modality, items)))
    ours = rivals.seconds(lambda: encoder.prepare(items))
    if on_gpu:
        on_cpu = Encoder(rivals.ours_on_cpu(), modality, rivals.depth, None)
        references.append(on_cpu.prepare(items[:32]).frozen)
    frozen = encoder.prepare(items).frozen.cpu()
    cosine = min(float((frozen[: len(other)] * other).sum(1).min()) for other in references)

    path, against = f"{modality.capitalize()}s", "stock open_clip"
    figures = f"{len(items) / ours:,.0f}/s, {len(items) / theirs:,.0f}/s"
    yield at_least(TARGET[modality], theirs / ours, path, against, figures)
    against += " and the CPU" if on_gpu else ""
    yield Row(f"{path}: lowest cosine", against, f"{cosine:.5f}", "0.999", cosine > 0.999)


def measure(scratch: Path) -> Iterator[Row]:
    rivals = rivals_from_arguments(__doc__, scratch)
    for modality in TARGET:
        yield from compare(rivals, modality, scratch)


if __name__ == "__main__":
    report(measure)
