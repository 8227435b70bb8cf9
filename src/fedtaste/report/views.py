"""The parts of a report that are made from samples, and so only where the data is."""

from dataclasses import dataclass
from typing import NamedTuple

from fedtaste.data.sample import Modality


class Point(NamedTuple):
    x: float
    y: float
    """Both from 0 to 1."""
    group: int
    modality: Modality


class Shown(NamedTuple):
    """A query or a result."""

    modality: Modality
    content: str
    """A text, or an image as a JPEG file in base64."""
    right: bool = False


class Example(NamedTuple):
    query: Shown
    before: list[Shown]
    after: list[Shown]


@dataclass(frozen=True)
class DataViews:
    """Pairs hold zero-shot CLIP's view, then the trained model's."""

    description: str
    """Which samples these are."""
    groups: list[str]
    affinities: tuple[list[list[float]], ...]
    """Mean scores [image group][text group]."""
    maps: tuple[list[Point], ...]
    examples: list[Example]
