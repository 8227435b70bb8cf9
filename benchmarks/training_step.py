"""Training step

Readout prompts and textbook deep prompts of the same depth both run forwards and backwards on a
batch of 64. Ours includes reading the batch from the cache. The textbook step is stock open_clip in
float32, with ready-made input, captions padded to 77 tokens and no gradients below the prompts. The
tuned one uses bfloat16 if we do, pads only to the batch's longest caption, and has the layers below
the prompts cached. The matrix-product rate is that of one large product, forwards and backwards in
the [types that we use](model.md#precision). Only our products with the weights count towards it:
attention, norms and activations count as lost time.
"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch
from rows import Row, at_least, report
from stock_clip import BATCH, LENGTH, Rivals, made_up_items, rivals_from_arguments

from fedtaste.clip.cache import ActivationCache
from fedtaste.clip.encoder import Encoder
from fedtaste.clip.linear import Linear, Product
from fedtaste.data.sample import MODALITIES, Modality

CPU_TARGET, GPU_TARGET = 70, 20
RATE_SHARE = 0.7


def step_seconds(rivals: Rivals, modality: Modality, scratch: Path) -> float:
    device, width = rivals.ours.device, rivals.ours.towers[modality].width
    items = made_up_items(modality, 4 * BATCH)
    encoder = Encoder(rivals.ours, modality, rivals.depth, ActivationCache(scratch))
    activations = encoder.prepare(items)
    readout = torch.zeros(rivals.depth, 2, LENGTH, width, device=device, requires_grad=True)
    random = np.random.default_rng(0)

    def step() -> None:
        activations.embed(random.permutation(len(items))[:BATCH], readout).sum().backward()

    return rivals.typical(step, 41)


def peak_rate(rivals: Rivals) -> float:
    """Operations a second in one large product, forwards and backwards, by the faster library."""
    x = rivals.arithmetic.operand(torch.randn(2048, 2048))
    linear = Linear(x, None, rivals.arithmetic)
    backwards = linear.transposed() if rivals.arithmetic.packs_weights else linear

    def fastest(ours: Product) -> float:
        return min(rivals.typical(partial(product, x), 5) for product in (ours, x.matmul))

    return 4 * 2048**3 / (fastest(linear) + fastest(backwards))


def compare(rivals: Rivals, modality: Modality, scratch: Path) -> Iterator[Row]:
    path = f"{modality.capitalize()} tower, {rivals.depth} layers"
    ours = step_seconds(rivals, modality, scratch)
    targets = {"textbook": GPU_TARGET if rivals.on_gpu else CPU_TARGET, "tuned textbook": None}
    for name, target in targets.items():
        theirs = rivals.textbook_seconds(modality, rivals.depth, tuned=target is None)
        figures = f"{BATCH / ours:,.0f}/s, {BATCH / theirs:,.1f}/s"
        yield at_least(target, theirs / ours, path, f"{name} prompts", figures)

    # A layer holds 12 width² weights, 3 of them cached in the first; 2 operations each, 2 passes.
    operations = (12 * rivals.depth - 3) * rivals.ours.towers[modality].width ** 2 * 4 * BATCH
    peak = peak_rate(rivals)
    share = operations / ours / peak
    target = () if rivals.on_gpu else (f"{RATE_SHARE:.0%}", share >= RATE_SHARE)
    yield Row(path, "the matrix-product rate", f"{share:.0%} of {peak / 1e9:,.0f} GFLOP/s", *target)


def measure(scratch: Path) -> Iterator[Row]:
    rivals = rivals_from_arguments(__doc__, scratch)
    for modality in MODALITIES:
        yield from compare(rivals, modality, scratch)


if __name__ == "__main__":
    report(measure)
