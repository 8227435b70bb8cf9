"""Frozen linear maps, on the fastest matrix product that the device has."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from fedtaste.clip.coarse import CoarseProduct

Product = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Arithmetic:
    """Where, and in which type, matrix products run. Everything else stays in float32."""

    device: torch.device
    dtype: torch.dtype
    may_round: bool = False
    """Whether gradients may be multiplied in 8 bits where that is faster."""

    @property
    def float32(self) -> "Arithmetic":
        return Arithmetic(self.device, torch.float32)

    @property
    def half(self) -> torch.dtype:
        """The type of cached tokens: the products' own, or else the more exact 16-bit one."""
        return torch.bfloat16 if self.dtype == torch.bfloat16 else torch.float16

    @property
    def packs_weights(self) -> bool:
        """Whether oneDNN is there. On weights laid out in advance it is up to 3 times faster."""
        return (
            self.device.type == "cpu"
            and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
            and hasattr(torch.ops.mkldnn, "_linear_pointwise")
            and (self.dtype == torch.float32 or has_native_bfloat16(self.device))
        )

    @property
    def gains_from_8_bits(self) -> bool:
        return self.may_round and self.dtype == torch.float32 and self.packs_weights

    def operand(self, tensor: Tensor) -> Tensor:
        return tensor.to(self.device, self.dtype).contiguous()

    def exact(self, tensor: Tensor) -> Tensor:
        return tensor.to(self.device, torch.float32)

    def send(self, tensor: Tensor) -> Tensor:
        """Copy from the host without waiting for the device's queue to drain."""
        if self.device.type == "cuda":
            return tensor.pin_memory().to(self.device, non_blocking=True)
        return tensor


def has_native_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return bool(
        torch.cpu._is_avx512_bf16_supported() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    )


class Linear:
    """``x @ weight.T + bias`` on [n, inputs], differentiable in x alone."""

    def __init__(self, weight: Tensor, bias: Tensor | None, arithmetic: Arithmetic) -> None:
        self._arithmetic = arithmetic
        self._packed = arithmetic.packs_weights
        self._weight = arithmetic.operand(weight)
        if self._packed:
            self._weight = torch.ops.mkldnn._reorder_linear_weight(self._weight, 64)
        convert = arithmetic.exact if self._packed else arithmetic.operand
        self._bias = None if bias is None else convert(bias)
        self._transposed: Product | None = None
        self._lock = threading.Lock()

    def __call__(self, x: Tensor) -> Tensor:
        x = self._arithmetic.operand(x)
        if not self._packed:
            return F.linear(x, self._weight, self._bias)
        if x.requires_grad:
            product: Tensor = _PackedProduct.apply(x, self)
            return product
        return self.packed_product(x)

    def packed_product(self, x: Tensor) -> Tensor:
        y: Tensor = torch.ops.mkldnn._linear_pointwise(x, self._weight, self._bias, "none", [], "")
        return y

    def transposed(self) -> Product:
        """Packed when first needed: layers below the prompts never run backwards."""
        with self._lock:
            if self._transposed is None:
                weight, arithmetic = self._weight.to_dense().T, self._arithmetic
                if arithmetic.gains_from_8_bits:  # A batch's own noise is far above this error.
                    self._transposed = CoarseProduct(weight)
                else:
                    self._transposed = Linear(weight, None, arithmetic).packed_product
            return self._transposed


class _PackedProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, linear: Linear) -> Tensor:
        ctx.linear = linear
        return linear.packed_product(x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.linear.transposed()(gradient.contiguous()), None
