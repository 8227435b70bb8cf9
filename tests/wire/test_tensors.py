import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from fedtaste.errors import Rejected
from fedtaste.wire import tensors
from fedtaste.wire.v1.tensor_pb2 import Tensor

shapes = array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=19)
values = arrays(np.float32, shapes, elements=st.floats(-1024, 1024, width=32))


@given(values)
def test_float32_is_exact(array):
    assert np.array_equal(tensors.decode(tensors.encode(array), array.shape, "x"), array)


@given(values, st.sampled_from([(16, 2**-11), (8, 0.5 / 127), (4, 0.5 / 7)]))
def test_fewer_bits_err_by_at_most_half_a_step(array, precision):
    bits, step = precision
    message = tensors.encode(array, bits)
    error = np.abs(tensors.decode(message, array.shape, "x") - array).max(initial=0)
    assert error <= np.abs(array).max(initial=0) * step * 1.001 + 1e-7
    assert len(message.data) == (array.size * bits + 7) // 8


def test_four_bit_layout_is_as_the_schema_says():
    message = tensors.encode([14.0, -2.0, 4.0], 4)
    assert message.scales == np.float32(2).tobytes()
    assert message.data == bytes([(8 + 7) | (8 - 1) << 4, (8 + 2) | 8 << 4])


@pytest.mark.parametrize("bits", [4, 8, 16, 32])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 100.0])
def test_values_beyond_the_limit_are_refused(bits, value):
    with pytest.raises(Rejected, match="the update holds values"):
        tensors.decode(tensors.encode([0.0, value], bits), [2], "the update", limit=10)


def test_shapes_and_ranges_are_checked():
    message = tensors.encode_indices([[0, 4]])
    assert tensors.decode_indices(message, [range(3), 2], "x", range(5)).tolist() == [[0, 4]]
    with pytest.raises(Rejected, match="outside 0 to 3"):
        tensors.decode_indices(message, [1, 2], "x", range(4))
    with pytest.raises(Rejected, match=r"shape \[1, 2\]"):
        tensors.decode_indices(message, [2], "x", range(5))
    with pytest.raises(Rejected, match="real numbers"):
        tensors.decode(message, [1, 2], "x")


@given(st.integers(0, 6), st.integers(0, 5), st.binary(max_size=20), st.binary(max_size=5))
def test_any_message_is_refused_or_finite(encoding, size, data, scales):
    message = Tensor(shape=[size], encoding=encoding, data=data, scales=scales)
    try:
        array = tensors.decode(message, [range(6)], "x")
    except Rejected:
        return
    assert array.shape == (size,) and np.isfinite(array).all()
