"""First encoding pass

This is also what `embed` does. All sides start from captions and JPEG files, none of them repeated,
and ours also fills an empty cache. Stock open_clip runs in float32 at a batch of 64, decodes images
one by one and pads captions to 77 tokens. The tuned one uses bfloat16 if we do, decodes on all
cores and pads only to the batch's longest caption. The embeddings must agree. Stock open_clip's
speed on images varies by a third with the state of its heap. In float32 both sides are near the
hardware's limit there, and 8-bit products would move R@1 sum by half a point.
"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import textbook
import torch
import torch.nn.functional as F
from rows import Row, at_least, report
from stock_clip import BATCH, LENGTH, Rivals, made_up_items, rivals_from_arguments
from torch import Tensor

from fedtaste.clip.cache import ActivationCache
from fedtaste.clip.encoder import Encoder
from fedtaste.clip.model import Model
from fedtaste.clip.towers import Item
from fedtaste.data.sample import Modality
from fedtaste.retrieval.model_file import SavedModel

TARGET: dict[Modality, float] = {"image": 1.5, "text": 4}
COUNT: dict[Modality, int] = {"image": 128, "text": 512}


@torch.no_grad()
def stock_pass(rivals: Rivals, modality: Modality, items: list[Item], tuned: bool) -> Tensor:
    def encode(batch: list[Item]) -> Tensor:
        inputs, model = rivals.stock_input(modality, batch, tuned), rivals.stock
        if modality == "image":
            return model.encode_image(inputs)
        if not tuned:
            return model.encode_text(inputs)
        tower, no_prompts = textbook.TextTower(model, inputs), inputs.new_zeros(1, 0, width)
        return tower.prompted(tower.below(1), no_prompts)

    width = rivals.ours.towers[modality].width
    with rivals.precision(tuned):
        parts = [encode(items[first : first + BATCH]) for first in range(0, len(items), BATCH)]
    return F.normalize(torch.cat(parts).float()).cpu()


def compare(rivals: Rivals, modality: Modality, scratch: Path) -> Iterator[Row]:
    path, warm_up = f"{modality.capitalize()}s", made_up_items(modality, BATCH, seed=1)
    items = made_up_items(modality, COUNT[modality] * (32 if rivals.on_gpu else 1))
    encoder = Encoder(rivals.ours, modality, rivals.depth, ActivationCache(scratch))
    encoder.prepare(warm_up)
    ours = rivals.seconds(lambda: encoder.prepare(items))

    references = []
    for tuned in False, True:
        stock_pass(rivals, modality, warm_up, tuned)
        work = partial(stock_pass, rivals, modality, items, tuned)
        theirs = rivals.seconds(lambda work=work: references.append(work()))
        figures = f"{len(items) / ours:,.0f}/s, {len(items) / theirs:,.0f}/s"
        target, name = (None, "tuned") if tuned else (TARGET[modality], "stock")
        yield at_least(target, theirs / ours, path, f"{name} open_clip", figures)
    stock, tuned_stock = references
    assert (stock * tuned_stock).sum(1).min() > 0.99
    cosine = float((encoder.prepare(items).frozen.cpu() * stock).sum(1).min())
    yield Row(f"{path}: lowest cosine", "stock open_clip", f"{cosine:.5f}", "0.999", cosine > 0.999)


def query(rivals: Rivals, modality: Modality) -> Row:
    shape = (rivals.depth, 2, LENGTH, rivals.ours.towers[modality].width)
    prompts = {modality: np.full(shape, 0.01, np.float32)}
    saved = SavedModel(rivals.ours.name, rivals.ours.digest, prompts, None)
    model, items = Model(saved, rivals.ours, ""), made_up_items(modality, 1)
    ours = rivals.typical(lambda: model.encode(modality, items), 9)
    theirs = rivals.typical(lambda: stock_pass(rivals, modality, items, tuned=False), 9)
    figures = f"{1000 * ours:.0f} ms, {1000 * theirs:.0f} ms"
    return at_least(None, theirs / ours, f"One {modality}, prompted", "stock open_clip", figures)


def measure(scratch: Path) -> Iterator[Row]:
    rivals = rivals_from_arguments(__doc__, scratch)
    for modality in TARGET:
        yield from compare(rivals, modality, scratch)
        yield query(rivals, modality)


if __name__ == "__main__":
    report(measure)
