"""The classifier's shape, start and schedule, which the aggregator and the owners share."""

from dataclasses import dataclass

from fedtaste.graph.schema import Schema
from fedtaste.graph.weights import (
    MAX_WEIGHT,
    Adam,
    Floats,
    Layout,
    initial_weights,
    sage_layout,
    size_of,
)
from fedtaste.seeds import random_for
from fedtaste.settings import Settings
from fedtaste.wire import tensors
from fedtaste.wire.v1.tensor_pb2 import Tensor


@dataclass(frozen=True)
class Classifier:
    schema: Schema
    settings: Settings

    @property
    def layout(self) -> Layout:
        schema = self.schema
        return sage_layout(len(schema.columns), self.settings.classifier_width, len(schema.classes))

    def start(self) -> Adam:
        return Adam.at(initial_weights(self.layout, random_for(self.settings.seed, "classifier")))

    def step(self, state: Adam, gradient: Floats, round: int) -> Adam:
        """The rate holds for half of the rounds, and then falls in a straight line."""
        left = 1 - (round - 1) / self.settings.rounds
        rate = self.settings.learning_rate * min(1, 2 * left)
        return state.step(gradient, rate, self.settings.classifier_decay)

    def decode(self, tensor: Tensor, what: str = "the classifier") -> Floats:
        """Weights or a gradient."""
        return tensors.decode(tensor, [size_of(self.layout)], what, MAX_WEIGHT)
