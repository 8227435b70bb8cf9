"""Scores on the terminal."""

from collections.abc import Mapping

from rich.console import Console
from rich.table import Table

from fedtaste.score_names import score_name


def show_scores(title: str, zero_shot: Mapping[str, float], final: Mapping[str, float]) -> None:
    """A row for each final score, beside zero-shot's where there are any."""
    table = Table(title)
    for column in ("Zero-shot", "Final", "Gain") if zero_shot else ("Final",):
        table.add_column(column, justify="right")
    for key, score in final.items():
        cells = [f"{score:.1f}"]
        if zero_shot:
            cells = [f"{zero_shot[key]:.1f}", *cells, f"{score - zero_shot[key]:+z.1f}"]
        table.add_row(score_name(key), *cells)
    Console(markup=False, highlight=False).print(table)
