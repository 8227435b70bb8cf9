"""Networks as flat vectors, which is how they are sent, stored and stepped."""

import math
from collections.abc import Mapping
from typing import Final, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Layout = Mapping[str, tuple[int, ...]]
"""The shape of each part of a vector, in order."""

BITS: Final = 8
"""A value on the wire during training. The aggregator keeps and saves all 32."""
GENERATOR_WIDTH = 16
MAX_WEIGHT = 1e4
MOMENTUM, SQUARE_MOMENTUM = 0.9, 0.99
MAX_INITIAL_FAN_IN = 400


def sage_layout(inputs: int, width: int, outputs: int) -> Layout:
    """Two layers. A matrix's left half acts on the node, and its right half on the neighbours."""
    return {
        "first": (inputs, 2 * width),
        "first_bias": (width,),
        "second": (width, 2 * outputs),
        "second_bias": (outputs,),
    }


def generator_layout(columns: int, classes: int) -> Layout:
    return {
        **sage_layout(columns, GENERATOR_WIDTH, GENERATOR_WIDTH),
        "degree": (GENERATOR_WIDTH, 1),
        "degree_bias": (1,),
        "code": (GENERATOR_WIDTH, classes),
        "prototypes": (classes, columns),
    }


def size_of(layout: Layout) -> int:
    return sum(map(math.prod, layout.values()))


def unpack(vector: Floats, layout: Layout) -> dict[str, Floats]:
    """Views of a vector's parts."""
    parts, start = {}, 0
    for name, shape in layout.items():
        parts[name] = vector[start : (start := start + math.prod(shape))].reshape(shape)
    return parts


def initial_weights(layout: Layout, random: np.random.Generator) -> Floats:
    """Gaussian matrices and zero biases."""
    vector = np.zeros(size_of(layout), np.float32)
    for part in unpack(vector, layout).values():
        if part.ndim == 2:
            part[:] = random.standard_normal(part.shape) / min(len(part), MAX_INITIAL_FAN_IN) ** 0.5
    return vector


class Adam(NamedTuple):
    """Weights with their optimiser's state (Kingma and Ba 2015). A step makes a new one."""

    weights: Floats
    mean: Floats
    square: Floats
    steps: NDArray[np.int64]
    """[1]"""

    @classmethod
    def at(cls, weights: Floats) -> Self:
        return cls(weights, np.zeros_like(weights), np.zeros_like(weights), np.zeros(1, np.int64))

    def step(self, gradient: Floats, rate: float, decay: float) -> Self:
        steps = int(self.steps[0]) + 1
        gradient = gradient + decay * self.weights
        mean = MOMENTUM * self.mean + (1 - MOMENTUM) * gradient
        square = SQUARE_MOMENTUM * self.square + (1 - SQUARE_MOMENTUM) * gradient**2
        rate *= math.sqrt(1 - SQUARE_MOMENTUM**steps) / (1 - MOMENTUM**steps)
        weights = self.weights - rate * mean / (np.sqrt(square) + 1e-8)
        return type(self)(weights.clip(-MAX_WEIGHT, MAX_WEIGHT), mean, square, self.steps + 1)
