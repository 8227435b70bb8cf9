"""The one pass of an item through frozen CLIP, which leaves its record.

Matrix libraries choose their order of summation by the operands' shapes. Items are therefore
packed end to end into blocks of one fixed shape, so that a record is the same to the last bit
whichever items it was encoded with, and a run's result does not depend on what was cached.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from fedtaste.clip.records import Layout
from fedtaste.clip.towers import Item, Tower

_BLOCK_TOKENS = {"cpu": 512, "cuda": 12_800}
_SORTED_TOGETHER = 16_384


def encode_records(
    layout: Layout, items: Sequence[Item], steady: bool = True
) -> Iterator[dict[int, np.ndarray]]:
    """The items' records by position in `items`, a block at a time.

    Unless `steady`, blocks shrink to fit: a lone item is far quicker, but its last bits may differ.
    """
    tower = layout.tower
    rows = max(_BLOCK_TOKENS[tower.arithmetic.device.type], tower.longest)
    rows -= rows % tower.shortest
    for first in range(0, len(items), _SORTED_TOGETHER):
        chunk = items[first : first + _SORTED_TOGETHER]
        lengths, inputs = zip(*map(tower.measure, chunk), strict=True)
        for block in _blocks(lengths, rows, tower.shortest):
            sizes = [lengths[i] for i in block]
            needed = max(len(block), math.ceil(sum(sizes) / tower.shortest)) * tower.shortest
            chosen = [inputs[i] for i in block]
            records = _encode_block(layout, chosen, sizes, rows if steady else needed)
            yield {first + i: record for i, record in zip(block, records, strict=True)}


def _blocks(lengths: Sequence[int], rows: int, shortest: int) -> Iterator[list[int]]:
    """Items in order of length, so that attention handles many at a time without padding."""
    block: list[int] = []
    used = 0
    for index in sorted(range(len(lengths)), key=lengths.__getitem__):
        if used + lengths[index] > rows or len(block) == rows // shortest:
            yield block
            block, used = [], 0
        block.append(index)
        used += lengths[index]
    yield block


@torch.no_grad()
def _encode_block(
    layout: Layout, inputs: list[Any], lengths: list[int], rows: int
) -> list[np.ndarray]:
    tower, arithmetic = layout.tower, layout.tower.arithmetic
    ends = np.cumsum(lengths)
    begins = ends - lengths
    places = np.zeros(rows // tower.shortest, np.int64)
    places[: len(lengths)] = ends - 1 if tower.causal else begins
    pooled = arithmetic.send(torch.from_numpy(places))

    first_prompted = tower.layers - layout.depth
    tokens = torch.empty(
        (layout.depth - 1, rows, tower.width), dtype=arithmetic.half, device=arithmetic.device
    )
    x = tower.first_states(inputs, rows)  # [rows, width]
    for index in range(tower.layers):
        layer = tower.layer(index)
        normed = arithmetic.operand(layer.before_attention(x))
        query = layer.query(normed)
        attended = _attend(tower, query, layer.key(normed), layer.value(normed), lengths)
        if index == first_prompted:
            start = [part[pooled].float() for part in (x, query, attended)]
        elif index > first_prompted:
            tokens[index - first_prompted - 1] = normed
        if index == tower.layers - 1:  # Nothing reads the other tokens after this.
            x, attended = x[pooled], attended[pooled]
        x = layer.finish(x, attended)

    vectors = torch.cat([tower.project(x), *start], dim=1).cpu().numpy()
    kept = tokens.view(torch.int16).cpu().numpy()
    others = begins if tower.causal else begins + 1
    return [
        layout.pack(vectors[i], kept[:, others[i] : others[i] + length - 1])
        for i, length in enumerate(lengths)
    ]


def _attend(tower: Tower, query: Tensor, key: Tensor, value: Tensor, lengths: list[int]) -> Tensor:
    """Attention within each item. All are [rows, width], with equally long items adjacent."""
    attended = torch.zeros_like(query)
    begin = 0
    for length, run in groupby(lengths):
        end = begin + length * len(list(run))
        q, k, v, out = (
            part[begin:end]
            .view(-1, length, tower.heads, tower.width // tower.heads)
            .transpose(1, 2)
            for part in (query, key, value, attended)
        )
        out.copy_(F.scaled_dot_product_attention(q, k, v, is_causal=tower.causal, scale=1.0))
        begin = end
    return attended
