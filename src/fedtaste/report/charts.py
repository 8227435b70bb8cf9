"""Where things go in a chart. The templates draw them as SVG."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

WIDTH, HEIGHT = 480, 230
LEFT, RIGHT, TOP, BOTTOM = 46, 468, 10, 194
RING_RADIUS = 170

Points = Sequence[tuple[float, float]]
"""Rounds and their values, in order."""


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    begin: float
    end: float
    ticks: list[float]

    def at(self, value: float) -> float:
        share = (value - self.low) / (self.high - self.low)
        return round(self.begin + share * (self.end - self.begin), 1)


class LineChart(NamedTuple):
    title: str
    x: Axis
    y: Axis
    points: Points
    baseline: tuple[str, float] | None


class Bar(NamedTuple):
    first: int
    last: int
    """The rounds that the bar stands for."""
    layers: list[tuple[str, float, float]]
    """Name, bottom and top."""


class BarChart(NamedTuple):
    x: Axis
    y: Axis
    bars: list[Bar]


def line_chart(title: str, points: Points, baseline: tuple[str, float] | None = None) -> LineChart:
    values = [value for _, value in points]
    thinned = [*points[: -1 : 1 + len(points) // 400], points[-1]]
    x = _round_axis(points[0][0], max(points[-1][0], points[0][0] + 1))
    return LineChart(title, x, _value_axis(min(values), max(values)), thinned, baseline)


def bar_chart(spans: Sequence[range], heights: Mapping[str, Sequence[float]]) -> BarChart:
    """A stack of the named `heights` over each span of rounds."""
    bars = []
    for column, span in enumerate(spans):
        layers, top = [], 0.0
        for name, row in heights.items():
            layers.append((name, top, top := top + row[column]))
        bars.append(Bar(span[0], span[-1], layers))
    x = _round_axis(spans[0][0] - 0.5, spans[-1][-1] + 0.5)
    return BarChart(x, _value_axis(0, max(bar.layers[-1][2] for bar in bars)), bars)


def on_ring(index: int, count: int, radius: float = RING_RADIUS) -> tuple[float, float, float]:
    """x and y about the origin, and the angle in degrees."""
    angle = 2 * math.pi * (index + 0.5) / count - math.pi / 2
    return (
        round(radius * math.cos(angle), 1),
        round(radius * math.sin(angle), 1),
        round(math.degrees(angle), 1),
    )


def _step(span: float) -> float:
    """1, 2 or 5 times a power of ten, for about five ticks."""
    power = 10.0 ** math.floor(math.log10(span / 5))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power * 5 >= span)


def _value_axis(low: float, high: float) -> Axis:
    if math.isclose(low, high, rel_tol=1e-5, abs_tol=1e-12):
        margin = max(1, abs(low) / 100)
        low, high = low - margin * (low != 0), high + margin
    step = _step(high - low)
    ticks = [n * step for n in range(math.floor(low / step), math.ceil(high / step) + 1)]
    return Axis(ticks[0], ticks[-1], BOTTOM, TOP, ticks)


def _round_axis(low: float, high: float) -> Axis:
    step = max(1, _step(high - low))
    ticks = [n * step for n in range(math.ceil(low / step), math.floor(high / step) + 1)]
    return Axis(low, high, LEFT, RIGHT, ticks)
