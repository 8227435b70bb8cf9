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
        scores: the part of the run's summary that it shows, if not ``final``.
        other_domain: whether the students' data comes from --image-data and --text-data.
    """

    def __init__(
        self, label: str, *, scores: str | None = None, other_domain: bool = False, **settings: Any
    ) -> None:
        self.label = label
        self.scores = scores
        self.other_domain = other_domain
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

    def shared_settings(self, settings: Configuration, budget: Budget) -> dict[str, Any]:
        """The budget's settings, and over them the user's. A row's or column's win over both."""
        given = settings.model_dump(exclude_unset=True)
        pairs = list(product(self.rows, self.columns))
        for name in given:
            if all(name in row.settings or name in column.settings for row, column in pairs):
                flag = "--" + name.replace("_", "-")
                raise FedTasteError(f"The study {self.name} sets {flag} itself. Leave it out.")
        return {**(self.reduced if budget == "reduced" else {}), **given}

    def cells(self, shared: Mapping[str, Any], seed: int) -> list[Cell]:
        return [
            Cell(
                row.label,
                column.label,
                configure({**shared, **column.settings, **row.settings, "seed": seed}),
                row.scores or column.scores or "final",
                row.other_domain or column.other_domain,
            )
            for column, row in product(self.columns, self.rows)
        ]
