"""A study's picture: a panel for each measure, with bars of one standard deviation."""

import io
import math

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fedtaste_workbench.studies.results import COST, Results, measure_name, spread

MARKERS = "osD^vP*X<>"


def draw(results: Results) -> bytes:
    """A PNG file."""
    study = results.study
    measures = [measure for measure in results.measures if measure != COST]
    panel = {"dots": _dots, "lines": _lines, "cost": _cost}[study.plot]
    height = 4.0
    if study.plot == "dots":
        height = 1.5 + len(study.rows) * (0.2 + 0.06 * len(study.columns))
    figure = Figure((2 + 4 * len(measures), height), dpi=90, layout="constrained")
    panels = figure.subplots(1, len(measures), squeeze=False, sharey=study.plot == "dots")[0]
    for axes, measure in zip(panels, measures, strict=True):
        panel(axes, results, measure)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(color="0.92")
    handles, labels = panels[0].get_legend_handles_labels()
    if len(labels) > 1:
        figure.legend(handles, labels, loc="outside right center", frameon=False)
    figure.suptitle(study.title)
    file = io.BytesIO()
    figure.savefig(file, format="png")
    return file.getvalue()


def _point(results: Results, row: str, column: str, measure: str) -> tuple[float, float]:
    values = list(results.by_seed(row, column, measure).values())
    return spread(values) if values else (math.nan, 0)


def _marker(number: int) -> str:
    return MARKERS[number % len(MARKERS)]


def _dots(axes: Axes, results: Results, measure: str) -> None:
    rows, columns = [row.label for row in results.study.rows], results.study.columns
    for number, column in enumerate(columns):
        means, sds = zip(*(_point(results, r, column.label, measure) for r in rows), strict=True)
        shift = 0.7 * ((number + 0.5) / len(columns) - 0.5)
        heights = [place + shift for place in range(len(rows))]
        axes.errorbar(means, heights, xerr=sds, fmt=_marker(number), label=column.label)
    axes.set_yticks(range(len(rows)), rows)
    axes.set(xlabel=measure_name(measure), ylim=(len(rows) - 0.5, -0.5))


def _lines(axes: Axes, results: Results, measure: str) -> None:
    rows, columns = results.study.rows, [column.label for column in results.study.columns]
    for number, row in enumerate(rows):
        means, sds = zip(*(_point(results, row.label, c, measure) for c in columns), strict=True)
        shift = 0.25 * ((number + 0.5) / len(rows) - 0.5)
        places = [place + shift for place in range(len(columns))]
        axes.errorbar(places, means, sds, marker=_marker(number), label=row.label, elinewidth=0.8)
    slanted = sum(map(len, columns)) > 40
    axes.set_xticks(
        range(len(columns)), columns, rotation=30 * slanted, ha="right" if slanted else "center"
    )
    axes.set_ylabel(measure_name(measure))


def _cost(axes: Axes, results: Results, measure: str) -> None:
    column = results.study.columns[0].label
    for number, row in enumerate(results.study.rows):
        cost, _ = _point(results, row.label, column, COST)
        mean, deviation = _point(results, row.label, column, measure)
        axes.errorbar(cost, mean, deviation, fmt=_marker(number), label=row.label)
    axes.set(xlabel=measure_name(COST), ylabel=measure_name(measure), xlim=(0, None))
