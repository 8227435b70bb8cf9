"""Products in 8-bit integers, which a CPU without bfloat16 does twice as fast as in float32.

They are for gradients only. In embeddings, rounding would move R@1 sum by half a point either way.
"""

import torch
from torch import Tensor

_TINY = 1e-30


class CoarseProduct:
    """About ``x @ weight.T`` on float32 [n, inputs]."""

    def __init__(self, weight: Tensor) -> None:
        # AVX2 adds two neighbouring products in 16 bits, so each pair must fit 8 bits together.
        pairs = weight[:, :-1:2] + weight[:, 1::2]
        self._steps = torch.cat([weight, pairs], 1).abs().amax(1).clamp_min(_TINY) / 127
        levels = (weight / self._steps[:, None]).round()
        self._packed = torch.ops.onednn.qlinear_prepack(levels.to(torch.int8).contiguous(), None)
        self._sums = (levels.sum(1) * self._steps)[None]
        self._zeros = torch.zeros(len(weight), dtype=torch.int64)

    def __call__(self, x: Tensor) -> Tensor:
        # Each row has its own scale, since one sample's gradient can dwarf another's.
        low = x.amin(1, keepdim=True)
        step = (x.amax(1, keepdim=True) - low).clamp_min_(_TINY).div_(255)
        levels = (x - low).div_(step).round_().to(torch.uint8)
        operands = levels, 1.0, 0, self._packed, self._steps, self._zeros, None
        y: Tensor = torch.ops.onednn.qlinear_pointwise(*operands, 1.0, 0, x.dtype, "none", [], "")
        return y.mul_(step).addmm_(low, self._sums)
