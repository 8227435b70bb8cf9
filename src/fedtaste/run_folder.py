"""The run folder's layout, and reading it. The aggregator's store is the only writer.

``run.sqlite`` is the record: one transaction a round. The other files are made from it.
"""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

from fedtaste.errors import FedTasteError

FORMAT_VERSION = 1
DATABASE = "run.sqlite"
MODEL = "model.safetensors"
REPORT = "report.html"
SUMMARY = "summary.json"
SETTINGS = "settings.json"
ROUNDS = "rounds.jsonl"
LEDGER = "ledger.csv"
OUTPUTS = (MODEL, REPORT, SUMMARY, SETTINGS, ROUNDS, LEDGER)
MB = 10**6

Direction = Literal["up", "down"]


class LedgerEntry(NamedTuple):
    """The serialized size of all messages of one kind to or from one node in one round."""

    round: int
    node: str
    role: str
    direction: Direction
    kind: str
    bytes: int


@dataclass(frozen=True)
class Run:
    """A run folder as it stood at one moment."""

    settings: dict[str, Any]
    """The training settings."""
    job: str
    """``retrieval`` or ``graph``."""
    rounds: list[dict[str, Any]]
    """Each finished round, from the set-up (0) on: ``round``, ``seconds``, ``nodes`` (who
    answered), ``missed``, ``rejected`` (reasons by node), ``losses``, ``scores``, ``gauges`` and
    ``bytes`` (``up`` and ``down``)."""
    ledger: list[LedgerEntry]
    """Round R + 1 holds the closing exchanges and the delivery of the model."""
    summary: dict[str, Any] | None
    """None while the run is in progress."""
    details: dict[str, Any]
    """What the method left for the report. Empty while the run is in progress."""


def damaged(folder: Path, symptom: str) -> FedTasteError:
    return FedTasteError(
        f"{folder / DATABASE} is damaged: {symptom}. Restore it from a backup, or start again in "
        "a new folder."
    )


@contextmanager
def database_errors(folder: Path) -> Iterator[None]:
    """Word SQLite's failures for the operator."""
    try:
        yield
    except json.JSONDecodeError:
        raise damaged(folder, "one of its records cannot be read") from None
    except sqlite3.DatabaseError as error:
        if not isinstance(error, sqlite3.OperationalError):
            raise damaged(folder, str(error)) from None
        raise FedTasteError(
            f"Cannot use {folder / DATABASE}: {error}. Finished rounds are safe. Check the disk's "
            "space and rights, then run the same command again."
        ) from None


@contextmanager
def open_database(folder: Path) -> Iterator[sqlite3.Connection]:
    """One transaction on an existing run, also while its aggregator is writing."""
    if not (folder / DATABASE).is_file():
        raise FedTasteError(f"{folder} is not a run folder: it has no {DATABASE}.")
    with database_errors(folder), closing(sqlite3.connect(folder / DATABASE)) as database, database:
        database.execute("BEGIN")
        check_format(database, folder)
        yield database


def check_format(database: sqlite3.Connection, folder: Path) -> None:
    (version,) = database.execute("PRAGMA user_version").fetchone()
    if version != FORMAT_VERSION:
        raise FedTasteError(
            f"{folder} has format {version}, but this release reads format {FORMAT_VERSION}. "
            "It is damaged, or a newer FedTaste wrote it."
        )


def read_facts(database: sqlite3.Connection) -> dict[str, Any]:
    """What is recorded once for the whole run, such as ``settings`` and ``summary``."""
    return {key: json.loads(value) for key, value in database.execute("SELECT * FROM facts")}


def read_run(folder: Path) -> Run:
    with open_database(folder) as database:
        facts = read_facts(database)
        if "settings" not in facts:
            raise FedTasteError(f"The run in {folder} has not been started yet.")
        lines = database.execute("SELECT line FROM rounds ORDER BY round").fetchall()
        ledger = database.execute("SELECT * FROM ledger ORDER BY round, node").fetchall()
    return Run(
        settings=facts["settings"],
        job=facts["job"],
        rounds=[json.loads(line) for (line,) in lines],
        ledger=[LedgerEntry(*row) for row in ledger],
        summary=facts.get("summary"),
        details=facts.get("details", {}),
    )
