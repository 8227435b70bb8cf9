"""Writing the run folder. A round is one SQLite transaction, stored whole or not at all."""

import csv
import io
import json
import secrets
import sqlite3
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from fedtaste import run_folder
from fedtaste.errors import FedTasteError
from fedtaste.files import write_whole
from fedtaste.methods.method import Member
from fedtaste.run_folder import Direction, LedgerEntry, database_errors
from fedtaste.wire.parcels import unwrap, wrap
from fedtaste.wire.v1.federation_pb2 import Parcel
from fedtaste_aggregator.rounds import Checkpoint, Commit

Traffic = Counter[tuple[str, str, Direction, str]]
"""Bytes by node, role, direction and kind."""

# With the usual 4 KB pages, storing the prompts takes hundreds of system calls a round.
_SCHEMA = f"""
PRAGMA page_size = 16384;
BEGIN;
CREATE TABLE facts (key TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE blobs (key TEXT PRIMARY KEY, type TEXT NOT NULL, crc INT NOT NULL, data BLOB NOT NULL);
CREATE TABLE rounds (round INTEGER PRIMARY KEY, line TEXT NOT NULL);
CREATE TABLE ledger (
    round INT, node TEXT, role TEXT, direction TEXT, kind TEXT, bytes INT NOT NULL,
    PRIMARY KEY (round, node, role, direction, kind)
) WITHOUT ROWID;
PRAGMA user_version = {run_folder.FORMAT_VERSION};
COMMIT;
"""


def run_lock(folder: Path) -> filelock.BaseFileLock:
    """Held by the folder's aggregator. The system releases it if the process is killed."""
    return filelock.FileLock(folder / ".lock", thread_local=False)


@contextmanager
def open_store(folder: Path) -> Iterator["Store"]:
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / run_folder.DATABASE).exists():
        for name in run_folder.OUTPUTS:
            if (folder / name).exists():
                raise FedTasteError(
                    f"{folder} has a {name} but no {run_folder.DATABASE}, so a run would overwrite "
                    "it. Choose another folder."
                )
    try:
        held = run_lock(folder).acquire(timeout=1)
    except filelock.Timeout:
        raise FedTasteError(f"Another aggregator is using {folder}.") from None
    with (
        held,
        database_errors(folder),
        closing(sqlite3.connect(folder / run_folder.DATABASE)) as database,
    ):
        yield Store(folder, database)
        # Back to one file, which opens on read-only media too. A reader may prevent it.
        with suppress(sqlite3.OperationalError):
            database.execute("PRAGMA journal_mode = DELETE")


class Store:
    def __init__(self, folder: Path, database: sqlite3.Connection) -> None:
        self.folder = folder
        self._database = database
        (verdict,) = database.execute("PRAGMA quick_check(1)").fetchone()
        if verdict != "ok":
            raise run_folder.damaged(folder, "it fails SQLite's check")
        if not database.execute("SELECT 1 FROM sqlite_master").fetchone():
            if (folder / run_folder.SETTINGS).exists():
                raise run_folder.damaged(folder, "it is empty")
            database.executescript(_SCHEMA)
        run_folder.check_format(database, folder)
        database.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;")
        self.facts = run_folder.read_facts(database)
        self.bytes: Counter[str] = Counter(
            dict(database.execute("SELECT direction, SUM(bytes) FROM ledger GROUP BY 1"))
        )
        self._stored: dict[str, Any] = {}

    @property
    def begun(self) -> bool:
        """Whether a round is stored, which binds the folder to its settings."""
        return "round" in self.facts

    def begin(self, settings: Mapping[str, Any], job: str, source: Mapping[str, Any]) -> None:
        """Record what the run is, unless it has begun, and bring its files up to date."""
        given = {"settings": settings, "job": job, "source": source}
        if not self.begun and any(self.facts.get(key) != given[key] for key in given):
            with self._database:  # a new id, so that nodes keep nothing from other settings
                self._note(run_id=secrets.token_hex(8), **given)
        write_whole(self.folder / run_folder.SETTINGS, _pretty(self.facts["settings"]))
        lines = self._database.execute("SELECT line FROM rounds ORDER BY round")
        write_whole(self.folder / run_folder.ROUNDS, "".join(f"{line}\n" for (line,) in lines))

    def load(self) -> Checkpoint:
        state, members = {}, {}
        for key, kind, crc, data in self._database.execute("SELECT * FROM blobs"):
            if zlib.crc32(data) != crc:
                raise run_folder.damaged(self.folder, f"{key} fails its checksum")
            section, _, name = key.partition("/")
            if section == "state":
                self._stored[key] = state[name] = _unpack(kind, data)
            elif section == "member":
                ready = unwrap(self.facts["job"], Parcel.FromString(data))
                self._stored[key] = members[name] = Member(name, kind, ready)
        absent = frozenset(self.facts.get("absent", ()))
        return Checkpoint(self.facts.get("round", 0), state, members, absent)

    def model(self) -> bytes:
        (data,) = self._database.execute("SELECT data FROM blobs WHERE key = 'model'").fetchone()
        return bytes(data)

    def commit(self, commit: Commit, traffic: Traffic, **facts: Any) -> dict[str, Any]:
        """Store a finished round with its traffic, and return its record."""
        following, number = commit.following, commit.record["round"]
        values = {
            **{f"state/{key}": value for key, value in following.state.items()},
            **{f"member/{name}": member for name, member in following.members.items()},
        }
        with self._database as database:
            gone = [(key,) for key in self._stored.keys() - values.keys()]
            database.executemany("DELETE FROM blobs WHERE key = ?", gone)
            for key, value in values.items():
                if key not in self._stored or self._stored[key] is not value:
                    self._put(key, value)
            self._count(number, traffic)
            self._note(round=following.round, absent=sorted(following.absent), **facts)
            sums = "SELECT direction, SUM(bytes) FROM ledger WHERE round = ? GROUP BY 1"
            moved = {"up": 0, "down": 0, **dict(database.execute(sums, (number,)))}
            record = {**commit.record, "bytes": moved}
            line = json.dumps(record)
            if commit.closing:
                self._put("model", commit.closing.model)
                self._note(scores=commit.closing.summary, details=commit.closing.details)
            else:
                database.execute("INSERT INTO rounds VALUES (?, ?)", (number, line))
        self._stored = values
        if not commit.closing:
            with (self.folder / run_folder.ROUNDS).open("a") as file:
                file.write(line + "\n")
        return record

    def account(self, round: int, traffic: Traffic, **facts: Any) -> None:
        """Store traffic outside a round's transaction: when stopping, or delivering the model."""
        with self._database:
            self._count(round, traffic)
            self._note(**facts)

    def export(self, summary: Mapping[str, Any]) -> None:
        """Write the finished run's files."""
        with self._database:
            self._note(summary=summary)
        write_whole(self.folder / run_folder.MODEL, self.model())
        table = io.StringIO()
        writer = csv.writer(table, lineterminator="\n")
        writer.writerow(LedgerEntry._fields)
        writer.writerows(self._database.execute("SELECT * FROM ledger"))
        write_whole(self.folder / run_folder.LEDGER, table.getvalue())
        write_whole(self.folder / run_folder.SUMMARY, _pretty(summary))

    def _put(self, key: str, value: Any) -> None:
        if isinstance(value, Member):
            kind, data = str(value.role), wrap(self.facts["job"], value.ready).SerializeToString()
        else:
            kind, data = _pack(value)
        row = (key, kind, zlib.crc32(data), data)
        self._database.execute("INSERT OR REPLACE INTO blobs VALUES (?, ?, ?, ?)", row)

    def _count(self, round: int, traffic: Traffic) -> None:
        self._database.executemany(
            "INSERT INTO ledger VALUES (?, ?, ?, ?, ?, ?) "
            # SQLite before 3.35, as in RHEL 9 and Debian 11, needs the key spelt out.
            "ON CONFLICT (round, node, role, direction, kind) "
            "DO UPDATE SET bytes = bytes + excluded.bytes",
            [(round, *key, size) for key, size in traffic.items()],
        )
        for (_, _, direction, _), size in traffic.items():
            self.bytes[direction] += size

    def _note(self, **facts: Any) -> None:
        rows = [(key, json.dumps(value)) for key, value in facts.items()]
        self._database.executemany("INSERT OR REPLACE INTO facts VALUES (?, ?)", rows)
        self.facts.update(facts)


def _pack(value: Any) -> tuple[str, bytes]:
    if isinstance(value, np.ndarray):
        value.flags.writeable = False  # a change in place would be lost in a restart
        buffer = io.BytesIO()
        np.save(buffer, value, allow_pickle=False)
        return "npy", buffer.getvalue()
    return ("bytes", value) if isinstance(value, bytes) else ("json", json.dumps(value).encode())


def _unpack(kind: str, data: bytes) -> Any:
    if kind == "npy":
        return np.load(io.BytesIO(data), allow_pickle=False)
    return data if kind == "bytes" else json.loads(data)


def _pretty(document: Mapping[str, Any]) -> str:
    return json.dumps(document, indent=2) + "\n"
