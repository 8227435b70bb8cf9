"""Arrays to Tensor messages and back. Decoding trusts nothing about the message."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fedtaste.errors import Rejected
from fedtaste.wire.v1.tensor_pb2 import Tensor

Precision = Literal[4, 8, 16, 32]
"""Bits a value."""

Shape = Sequence[int | range]
"""For each axis, its size or the range of sizes allowed."""

BLOCK = 256
_BITS = {
    Tensor.FLOAT32: 32,
    Tensor.FLOAT16: 16,
    Tensor.QUANTISED8: 8,
    Tensor.QUANTISED4: 4,
}
_ENCODINGS = {bits: encoding for encoding, bits in _BITS.items()}


def encode(array: ArrayLike, bits: Precision = 32) -> Tensor:
    """Pack real numbers. At 8 or 4 bits, each block is scaled by its largest magnitude."""
    values = np.asarray(array, dtype="<f4")
    tensor = Tensor(shape=values.shape, encoding=_ENCODINGS[bits])
    if bits >= 16:
        tensor.data = values.astype(f"<f{bits // 8}", copy=False).tobytes()
        return tensor
    blocks = _in_blocks(values.ravel())
    scales = np.abs(blocks).max(axis=1, keepdims=True) / np.float32(2 ** (bits - 1) - 1)
    # A scale too small to be a normal float has lost the digits that keep the levels in range.
    scales[scales < np.finfo(np.float32).tiny] = 0
    with np.errstate(invalid="ignore"):  # a non-finite value spoils its scale, which is refused
        levels = np.rint(blocks / np.where(scales > 0, scales, 1)).astype(np.int8).ravel()
    if bits == 4:
        halves = (levels + 8).view(np.uint8)
        levels = (halves[0::2] | halves[1::2] << 4).view(np.int8)
    tensor.data = levels[: math.ceil(values.size * bits / 8)].tobytes()
    tensor.scales = scales.tobytes()
    return tensor


def decode(tensor: Tensor, shape: Shape, what: str, limit: float = 1e12) -> NDArray[np.float32]:
    """Unpack real numbers of the given shape, each finite and within ``±limit``.

    The default limit keeps sums of squares finite in float32. The array may be read-only.
    """
    bits = _BITS.get(tensor.encoding)
    if bits is None:
        raise Rejected(f"{what} must hold real numbers")
    size, data = _checked_data(tensor, shape, bits, what)
    values: NDArray[Any]
    if bits >= 16:
        values = np.frombuffer(data, f"<f{bits // 8}").astype(np.float32, copy=False)
    else:
        if len(tensor.scales) != 4 * math.ceil(size / BLOCK):
            raise Rejected(f"{what} has the wrong number of scales")
        levels: NDArray[Any] = np.frombuffer(data, np.int8)
        if bits == 4:
            pairs = levels.view(np.uint8)
            levels = np.stack([pairs & 15, pairs >> 4], axis=1).view(np.int8).ravel() - 8
        with np.errstate(all="ignore"):
            values = _in_blocks(levels) * np.frombuffer(tensor.scales, "<f4")[:, None]
        values = values.ravel()[:size]
    if size and not -limit <= values.min() <= values.max() <= limit:
        raise Rejected(f"{what} holds values that are not finite or are beyond ±{limit:g}")
    return values.reshape(tuple(tensor.shape))


def encode_indices(array: ArrayLike) -> Tensor:
    """Pack whole numbers, such as indices and counts."""
    values = np.asarray(array).astype("<i4")
    return Tensor(shape=values.shape, encoding=Tensor.INT32, data=values.tobytes())


def decode_indices(tensor: Tensor, shape: Shape, what: str, within: range) -> NDArray[np.int64]:
    """Unpack whole numbers of the given shape, each of them in ``within``."""
    if tensor.encoding != Tensor.INT32:
        raise Rejected(f"{what} must hold whole numbers")
    size, data = _checked_data(tensor, shape, 32, what)
    values = np.frombuffer(data, "<i4").astype(np.int64)
    if size and not within.start <= values.min() <= values.max() < within.stop:
        raise Rejected(f"{what} holds numbers outside {within.start} to {within.stop - 1}")
    return values.reshape(tuple(tensor.shape))


def _checked_data(tensor: Tensor, shape: Shape, bits: int, what: str) -> tuple[int, bytes]:
    """The number of values, and their bytes, which protobuf copies each time they are asked for."""
    if len(tensor.shape) != len(shape) or not all(
        size in allowed if isinstance(allowed, range) else size == allowed
        for size, allowed in zip(tensor.shape, shape, strict=True)
    ):
        raise Rejected(f"{what} has shape {list(tensor.shape[:8])}, not {list(shape)}")
    size, data = math.prod(tensor.shape), tensor.data
    if len(data) != (size * bits + 7) // 8:
        raise Rejected(f"{what} has {len(data)} bytes, which does not fit its shape")
    return size, data


def _in_blocks(values: NDArray[Any]) -> NDArray[Any]:
    return np.pad(values, (0, -len(values) % BLOCK)).reshape(-1, BLOCK)
