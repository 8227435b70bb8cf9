"""One frozen transformer layer, with its weights arranged for speed."""

from collections.abc import Mapping

import torch.nn.functional as F
from torch import Tensor

from fedtaste.clip.linear import Arithmetic, Linear

_QUICK_GELU_SLOPE = 1.702


class Norm:
    def __init__(self, weights: Mapping[str, Tensor], name: str, arithmetic: Arithmetic) -> None:
        self._gain = arithmetic.exact(weights[f"{name}.weight"])
        self._bias = arithmetic.exact(weights[f"{name}.bias"])

    def __call__(self, x: Tensor) -> Tensor:
        return F.layer_norm(x, self._gain.shape, self._gain, self._bias)


class Layer:
    """Constant factors (attention's scale, LayerScale, QuickGELU's slope) are in the weights.

    Keys have no bias: it adds the same to all of a query's scores, which the softmax ignores.
    """

    def __init__(
        self, weights: Mapping[str, Tensor], heads: int, quick_gelu: bool, arithmetic: Arithmetic
    ) -> None:
        def linear(name: str, before: float = 1.0, after: Tensor | float = 1.0) -> Linear:
            scaled = (weights[f"{name}weight"].float().T * (before * after)).T
            return Linear(scaled, weights[f"{name}bias"].float() * after, arithmetic)

        self.heads = heads
        self.before_attention = Norm(weights, "ln_1", arithmetic)
        self._before_mlp = Norm(weights, "ln_2", arithmetic)

        query, key, value = weights["attn.in_proj_weight"].float().chunk(3)
        query_bias, _, value_bias = weights["attn.in_proj_bias"].float().chunk(3)
        scale = (len(query) // heads) ** -0.5
        self.query = Linear(query * scale, query_bias * scale, arithmetic)
        self.key = Linear(key, None, arithmetic)
        self.value = Linear(value, value_bias, arithmetic)
        # [heads, head width, width], for attention with a single query.
        self.key_heads = arithmetic.operand(key.reshape(heads, -1, len(key)))
        self.value_heads = arithmetic.operand(value.reshape(heads, -1, len(value)))
        self.value_bias = arithmetic.exact(value_bias)
        self._output = linear("attn.out_proj.", after=weights.get("ls_1.gamma", 1.0))

        # x·sigmoid(1.702x) = silu(1.702x) / 1.702, and SiLU is a single kernel.
        slope = _QUICK_GELU_SLOPE if quick_gelu else 1.0
        self._quick_gelu = quick_gelu
        self._expand = linear("mlp.c_fc.", after=slope)
        self._contract = linear("mlp.c_proj.", 1 / slope, weights.get("ls_2.gamma", 1.0))

    def finish(self, x: Tensor, attended: Tensor) -> Tensor:
        """The layer's output [n, width], from its input and its heads' outputs side by side."""
        x = x + self._output(attended)
        hidden = self._expand(self._before_mlp(x))
        hidden = F.silu(hidden, not hidden.requires_grad) if self._quick_gelu else F.gelu(hidden)
        return x + self._contract(hidden)
