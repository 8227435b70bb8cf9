"""Agreeing on the classifier's inputs and outputs: columns and classes by name, and their scale."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fedtaste.errors import Rejected
from fedtaste.graph.weights import Floats
from fedtaste.wire import tensors
from fedtaste.wire.v1.graph_pb2 import GraphProfile, GraphSchema

MAX_COLUMNS = 100_000
MAX_CLASSES = 500
MAX_NAME_LENGTH = 300
MAX_VALUE = 1e15
MIN_SCALE = 1e-20


@dataclass(frozen=True, eq=False)
class Schema:
    """A raw value x of a column enters the classifier as (x - shift) / scale."""

    columns: Sequence[str]
    classes: Sequence[str]
    shift: Floats
    scale: Floats

    def encode(self) -> GraphSchema:
        return GraphSchema(
            columns=self.columns,
            classes=self.classes,
            shift=tensors.encode(self.shift),
            scale=tensors.encode(self.scale),
        )

    @classmethod
    def decode(cls, message: GraphSchema) -> Self:
        check_names(message)
        shape = [len(message.columns)]
        shift = tensors.decode(message.shift, shape, "the columns' shift", MAX_VALUE)
        scale = tensors.decode(message.scale, shape, "the columns' scale", MAX_VALUE**2)
        if not message.classes or scale.min() < MIN_SCALE:
            raise Rejected("the schema needs classes and positive scales")
        return cls(list(message.columns), list(message.classes), shift, scale)


def check_names(*messages: GraphProfile | GraphSchema) -> None:
    """Refuse names that are repeated or too long, or too many of them in all."""
    for field, most in ("columns", MAX_COLUMNS), ("classes", MAX_CLASSES):
        lists = [getattr(message, field) for message in messages]
        if max(map(len, lists)) > most or len(set().union(*lists)) > most:
            raise Rejected(f"a federation can have at most {most:,} {field}")
        for names in lists:
            if len(set(names)) < len(names) or max(map(len, names), default=0) > MAX_NAME_LENGTH:
                raise Rejected(
                    f"{field} need distinct names of at most {MAX_NAME_LENGTH} characters"
                )
    if not all(message.columns for message in messages):
        raise Rejected("a graph needs at least one feature column")


def read_statistics(profile: GraphProfile) -> Floats:
    """[3, columns]: the share of non-zero values, the mean and the standard deviation."""
    statistics = tensors.decode(
        profile.column_statistics, [3, len(profile.columns)], "the column statistics", MAX_VALUE
    )
    if statistics[[0, 2]].min() < 0 or statistics[0].max() > 1:
        raise Rejected("the column statistics hold impossible shares or deviations")
    return statistics


def agree_on_schema(profiles: Sequence[GraphProfile]) -> Schema:
    """The union of the owners' columns and classes, scaled so that a typical row has length 1.

    Columns that are mostly non-zero are standardised. The others stay sparse, and their non-zero
    values are brought to about 1. Medians over the owners keep one from deciding the scale.
    """
    columns = sorted({name for profile in profiles for name in profile.columns})
    classes = sorted({name for profile in profiles for name in profile.classes})
    measured = [profile for profile in profiles if profile.HasField("column_statistics")]
    table = np.full((3, len(measured), len(columns)), np.nan)
    for owner, profile in enumerate(measured):
        table[:, owner, positions(profile.columns, columns)] = read_statistics(profile)
    share, mean, deviation = table  # each [owners, columns], NaN where an owner lacks the column
    dense = _median(share, 0) > 0.5
    shift = np.where(dense, _median(mean, 0), 0)
    filled = np.where(dense & np.isfinite(share), 1, share)
    spread = (deviation**2 + (mean - shift) ** 2) / np.maximum(filled, 1e-12)
    scale = np.sqrt(_median(np.where(spread > 0, spread, np.nan), 1))
    row_length = np.sqrt(max(np.median(np.nansum(filled, axis=1)), 1))
    scale = np.clip(scale * row_length, 2 * MIN_SCALE, MAX_VALUE * 1e3)
    return Schema(columns, classes, shift.astype(np.float32), scale.astype(np.float32))


def _median(table: NDArray[np.float64], default: float) -> NDArray[np.float64]:
    """Each column's lower median, which one of two owners cannot raise. NaN counts as no value."""
    counts = np.isfinite(table).sum(axis=0)
    middle = np.sort(table, axis=0)[(counts - 1) // 2, np.arange(len(counts))]
    return np.where(counts > 0, middle, default)


def positions(names: Sequence[str], among: Sequence[str]) -> list[int]:
    """Where each name is, or -1."""
    position = {name: index for index, name in enumerate(among)}
    return [position.get(name, -1) for name in names]
