"""What a run is doing now: for ``status``, the metrics and a simulation's progress bar."""

import json
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Literal

import filelock

from fedtaste import run_folder
from fedtaste.files import write_whole
from fedtaste_aggregator.store import run_lock

FILE = "status.json"

Stage = Literal["waiting", "running", "delivering", "complete", "stopped"]
Presence = Literal["invited", "preparing", "ready", "awaited", "disconnected", "absent"]


@dataclass(frozen=True)
class Status:
    stage: Stage
    finished_rounds: int
    rounds: int
    bytes: dict[str, int]
    """Up and down so far, the round in progress included."""
    phase: str | None = None
    waiting_for: str | None = None
    nodes: dict[str, tuple[str, Presence]] = field(default_factory=dict)
    """The role and presence of each node that is invited or has joined."""
    incidents: dict[str, int] = field(default_factory=dict)
    """Counts by kind over the whole run: rejected, stale, missed and quorum_lost."""

    def lines(self) -> list[str]:
        doing = f" for {self.waiting_for}" if self.waiting_for else ""
        doing += f" ({self.phase})" if self.phase else ""
        up, down = (self.bytes.get(direction, 0) / run_folder.MB for direction in ("up", "down"))
        width = max(map(len, self.nodes), default=0)
        return [
            f"Run      {self.stage}{doing}",
            f"Rounds   {self.finished_rounds} of {self.rounds} finished",
            f"Traffic  {up + down:.2f} MB ({up:.2f} up, {down:.2f} down)",
            *(
                f"Node     {name:{width}}  {role:9}  {presence}"
                for name, (role, presence) in sorted(self.nodes.items())
            ),
        ]

    def as_json(self) -> str:
        return json.dumps(asdict(self), indent=2)


def finished_rounds(next_round: int, rounds: int) -> int:
    """Training rounds alone: the set-up and the closing are not counted."""
    return min(max(next_round - 1, 0), rounds)


def write_status(folder: Path, status: Status) -> None:
    write_whole(folder / FILE, status.as_json())


def read_status(folder: Path) -> Status:
    """The aggregator's latest word if one is running, and otherwise what the folder holds."""
    with run_folder.open_database(folder) as database:
        facts = run_folder.read_facts(database)
        moved = dict(database.execute("SELECT direction, SUM(bytes) FROM ledger GROUP BY 1"))
    rounds = facts.get("settings", {}).get("rounds", 0)
    stored = Status(
        stage="complete" if "summary" in facts else "stopped",
        finished_rounds=finished_rounds(facts.get("round", 0), rounds),
        rounds=rounds,
        bytes=moved,
        incidents=facts.get("incidents", {}),
    )
    try:
        with run_lock(folder).acquire(blocking=False):
            return stored
    except filelock.Timeout:
        if not (folder / FILE).exists():
            return replace(stored, stage="waiting")
        return Status(**json.loads((folder / FILE).read_bytes()))
