"""Readout prompts: in a tower's last layers, only the pooled token attends to them.

Every other token keeps its frozen value, so a step moves one token through `depth` layers.
A tower's prompts are one tensor [depth, 2, length, width]: in each layer, offsets to fixed random
keys, and values. All zeros is plain CLIP.
"""

from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedtaste.clip.layer import Layer
from fedtaste.clip.records import Batch
from fedtaste.clip.towers import Tower

_KEY_SPREAD = 0.3


def read_out(tower: Tower, batch: Batch, prompts: Tensor) -> Tensor:
    """Unit embeddings [n, embedding size], differentiable in `prompts`."""
    depth, _, length, width = prompts.shape
    offsets, values = tower.arithmetic.exact(prompts).unbind(1)
    keys = offsets + base_keys(depth, length, width, offsets.device)
    x, query, attended = batch.start.unbind(1)
    for step, (layer_keys, layer_values) in enumerate(zip(keys, values, strict=True)):
        layer = tower.layer(tower.layers - depth + step)
        if step:  # The first prompted layer sees only frozen tokens, so its attention is cached.
            live = tower.arithmetic.operand(layer.before_attention(x))
            query = layer.query(live)
            mixed = _PooledAttention.apply(query, live, batch, step - 1, layer)
            attended = mixed + layer.value_bias
        from_prompts = _attend_to_prompts(query.float(), layer_keys, layer_values, tower.heads)
        x = layer.finish(x, attended + from_prompts)
    return tower.project(x)


@cache
def base_keys(depth: int, length: int, width: int, device: torch.device) -> Tensor:
    """The keys [depth, length, width] that prompts offset. Equal keys would learn alike for ever.

    Saved models depend on these numbers, and NumPy's legacy generator promises never to change.
    """
    keys = np.random.RandomState(0).normal(0, _KEY_SPREAD, (depth, length, width))
    return torch.from_numpy(keys).to(device, torch.float32)


def _attend_to_prompts(query: Tensor, keys: Tensor, values: Tensor, heads: int) -> Tensor:
    """[n, width] from queries [n, width] and prompts [length, width], by a softmax of their own."""
    query, keys, values = (_by_head(part, heads) for part in (query, keys, values))
    weights = torch.bmm(keys, query.mT).softmax(1)  # [heads, length, n]
    return torch.bmm(weights.mT, values).transpose(0, 1).flatten(1)


def _by_head(x: Tensor, heads: int) -> Tensor:
    """[n, width] as [heads, n, head width]."""
    return x.reshape(len(x), heads, -1).transpose(0, 1)


def _widen(x: Tensor, weights: Tensor) -> Tensor:
    """[n, width] back through each head's projection [heads, head width, width]."""
    wide = torch.bmm(_by_head(x, len(weights)), weights).transpose(0, 1)
    # BLAS reads any strides, whereas each product in bfloat16 would make a copy for itself.
    return wide if wide.dtype == torch.float32 else wide.contiguous()


def _narrow(x: Tensor, weights: Tensor) -> Tensor:
    """[n, heads, width] through each head's projection, to [n, width]."""
    return torch.bmm(x.transpose(0, 1), weights.mT).transpose(0, 1).flatten(1)


class _PooledAttention(torch.autograd.Function):
    """The pooled token's attention over itself and the cached tokens [n, longest, width].

    With one query the tokens need no projecting: the key weights are folded into the query, and
    the value weights applied after the sum. The backward pass is written out because autograd
    would work out a gradient for every token, and only token 0 is live.
    """

    @staticmethod
    def forward(
        ctx: Any, query: Tensor, live: Tensor, batch: Batch, index: int, layer: Layer
    ) -> Tensor:
        folded = _widen(query, layer.key_heads)  # [n, heads, width]
        tokens = batch.operands(index, live)
        scores = torch.bmm(folded, tokens.mT).float()  # [n, heads, longest]
        if batch.padding is not None:
            scores.masked_fill_(batch.padding, -torch.inf)
        weights = scores.softmax(2)
        ctx.kept = live.detach(), batch, index, folded, weights, layer
        return _narrow(torch.bmm(weights.to(tokens.dtype), tokens), layer.value_heads)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        live, batch, index, folded, weights, layer = ctx.kept
        d_mixed = _widen(gradient, layer.value_heads)
        tokens = batch.operands(index, live)
        d_weighted = torch.bmm(d_mixed, tokens.mT).float() * weights
        d_scores = (d_weighted - weights * d_weighted.sum(2, keepdim=True)).to(tokens.dtype)
        d_query = _narrow(torch.bmm(d_scores, tokens), layer.key_heads)
        as_key = torch.bmm(d_scores[:, None, :, 0].contiguous(), folded)
        as_value = torch.bmm(weights[:, None, :, 0].to(tokens.dtype).contiguous(), d_mixed)
        return d_query, (as_key + as_value)[:, 0], None, None, None
