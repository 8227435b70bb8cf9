"""What a study is: rows and columns of settings, each cell of which is run with several seeds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any, Literal

from fedtaste.errors import FedTasteError
from fedtaste.settings import Configuration, configure

Budget = Literal["reduced", "full"]


class Variant:
    """A row or a column: its label, and the settings that make it.

    Args:
        scores: the part of the run's summary that it shows, if not ``final``; or ``validation``,
            the validation scores of the delivered round, before any calibration.
        other_domain: whether the students' data comes from --image-data and --text-data.
        reduced: settings of its own under --budget reduced.
    """

    def __init__(
        self,
        label: str,
        *,
        scores: str | None = None,
        other_domain: bool = False,
        reduced: Mapping[str, Any] = {},
        **settings: Any,
    ) -> None:
        self.label = label
        self.scores = scores
        self.other_domain = other_domain
        self.reduced = reduced
        self.settings = settings


@dataclass(frozen=True)
class Cell:
    """One row and column at one seed."""

    row: str
    column: str
    settings: Configuration
    scores: str
    other_domain: bool


@dataclass(frozen=True)
class Study:
    name: str
    title: str
    job: Literal["retrieval", "graph"]
    rows: Sequence[Variant]
    measures: Sequence[str]
    """Scores of the summary, or ``mb_per_round``. Those that the data lacks are left out."""
    columns: Sequence[Variant] = (Variant(""),)
    reduced: Mapping[str, Any] = field(default_factory=dict)
    """The settings of --budget reduced."""
    seeds: int = 3
    against: str | None = None
    """The label of a row from which the others' differences are shown, seed by seed."""
    plot: Literal["dots", "lines", "cost"] = "dots"
    """``lines`` joins each row's columns, and ``cost`` sets scores against ``mb_per_round``."""

    @property
    def needs_other_domain(self) -> bool:
        return any(variant.other_domain for variant in (*self.rows, *self.columns))

    def cells(self, given: Mapping[str, Any], budget: Budget, seed: int) -> list[Cell]:
        """The user's settings win over the budget's, and a row's or column's over both."""
        pairs = list(product(self.columns, self.rows))
        for name in given:
            if all(name in row.settings or name in column.settings for column, row in pairs):
                flag = "--" + name.replace("_", "-")
                raise FedTasteError(f"The study {self.name} sets {flag} itself. Leave it out.")
        cells = []
        for column, row in pairs:
            base = {**self.reduced, **column.reduced, **row.reduced} if budget == "reduced" else {}
            settings = configure({**base, **given, **column.settings, **row.settings, "seed": seed})
            scores = row.scores or column.scores or "final"
            other_domain = row.other_domain or column.other_domain
            cells.append(Cell(row.label, column.label, settings, scores, other_domain))
        return cells
