"""A study's figures, and their CSV and Markdown forms."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean, stdev
from textwrap import indent
from typing import Any, NamedTuple

from fedtaste.data.table import write_table
from fedtaste.errors import FedTasteError
from fedtaste.run_folder import MB, read_run
from fedtaste.score_names import score_name
from fedtaste_workbench.studies.grid import Cell, Study

COST = "mb_per_round"


class Result(NamedTuple):
    row: str
    column: str
    seed: int
    run: str
    """The name of the run's folder."""
    values: dict[str, float]
    error: str = ""


def result_of(cell: Cell, run: Path, summary: dict[str, Any]) -> Result:
    if cell.scores == "validation":
        values = read_run(run).rounds[summary["chosen"]["round"]]["scores"]
    elif summary.get("scored_on", "test") != "test":
        raise FedTasteError("The test split has no image with a caption. Add some to it.")
    else:
        values = dict(summary[cell.scores])
    if cell.scores != "zero_shot":
        values[COST] = sum(summary["bytes"].values()) / MB / summary["rounds"]
    return Result(cell.row, cell.column, cell.settings.seed, run.name, values)


def is_results(path: Path) -> bool:
    """Whether the file is a study's CSV, perhaps saved again by a spreadsheet."""
    if not path.is_file():
        return False
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return re.findall(r"\w+", file.read(100))[:4] == list(Result._fields[:4])


def measure_name(measure: str) -> str:
    return "MB a round" if measure == COST else score_name(measure)


def spread(values: Sequence[float]) -> tuple[float, float]:
    """The mean and the sample standard deviation, which is 0 for one value."""
    return fmean(values), stdev(values) if len(values) > 1 else 0


@dataclass
class Results:
    study: Study
    description: str
    """The data and the settings that all cells share. Shown as code, so that paths stay text."""
    results: list[Result] = field(default_factory=list)

    @property
    def failures(self) -> list[Result]:
        return [result for result in self.results if result.error]

    @property
    def seeds(self) -> list[int]:
        return sorted({result.seed for result in self.results})

    @property
    def measures(self) -> list[str]:
        return [m for m in self.study.measures if any(m in r.values for r in self.results)]

    def by_seed(self, row: str, column: str, measure: str) -> dict[int, float]:
        return {r.seed: r.values[measure] for r in self._of(row, column) if measure in r.values}

    def write_csv(self, path: Path) -> None:
        """One line for each cell and seed, with every score."""
        names = list(dict.fromkeys(name for result in self.results for name in result.values))
        lines = (
            [*r[:4], *(round(r.values[n], 3) if n in r.values else "" for n in names), r.error]
            for r in self.results
        )
        write_table(path, [*Result._fields[:4], *names, "error"], lines)

    def markdown(self) -> str:
        study, seeds = self.study, ", ".join(map(str, self.seeds))
        # A heading, and whether it stands over differences from the row ``against``.
        views = [(measure_name(m), m, False) for m in self.measures]
        if study.against:
            views += [(f"{name}, against {study.against}", m, True) for name, m, _ in views]
            views = [view for view in views if view[1:] != (COST, True)]
        over = "Mean ± sd over seeds" if len(self.seeds) > 1 else "One run a cell, with seed"
        blocks = [f"# {study.title}", indent(self.description, "    "), f"{over} {seeds}."]
        if len(study.columns) == 1:
            only = study.columns[0].label
            blocks.append(self._table([(name, only, *view) for name, *view in views]))
        else:
            for name, *view in views:
                columns = [(column.label, column.label, *view) for column in study.columns]
                blocks += [f"## {name}", self._table(columns)]
        if self.failures:
            failed = (f"{' '.join(filter(None, r[:2]))}, seed {r.seed}" for r in self.failures)
            blocks.append(f"Failed, with the reasons in the CSV: {'; '.join(failed)}.")
        return "\n\n".join(blocks) + "\n"

    def _of(self, row: str, column: str) -> list[Result]:
        return [result for result in self.results if result[:2] == (row, column)]

    def _table(self, columns: Sequence[tuple[Any, ...]]) -> str:
        lines = [["", *(heading for heading, *_ in columns)], ["---", *["---:"] * len(columns)]]
        lines += [
            [row.label, *(self._figure(row.label, *view) for _, *view in columns)]
            for row in self.study.rows
        ]
        return "\n".join(f"| {' | '.join(line)} |" for line in lines)

    def _figure(self, row: str, column: str, measure: str, difference: bool) -> str:
        values = self.by_seed(row, column, measure)
        if difference:
            other = self.by_seed(self.study.against or "", column, measure)
            values = {seed: values[seed] - other[seed] for seed in values.keys() & other.keys()}
        if not values:
            return "failed" if any(result.error for result in self._of(row, column)) else ""
        if difference and row == self.study.against:
            return ""
        mean, deviation = spread(list(values.values()))
        digits = 2 if measure == COST else 1
        text = f"{mean:{'+' if difference else ''}z.{digits}f}"
        if len(values) > 1:
            text += f" ± {deviation:.{digits}f}"
        return text + (f" (n = {len(values)})" if len(values) < len(self.seeds) else "")
