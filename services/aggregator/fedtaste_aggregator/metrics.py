"""The run as Prometheus sees it. Figures come from the stored ledger, so a restart resets none.

Rounds may be shorter than the scrape interval, so no per-round figure depends on when it is read.
The latest rounds are each exported under their own ``round`` label, and the totals of the training
rounds are read in one transaction with their count, which makes their quotient an exact mean.
"""

import json
import sqlite3
import threading
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, get_args

from prometheus_client import CollectorRegistry, Metric, ProcessCollector, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from fedtaste.run_folder import open_database
from fedtaste_aggregator.status import Presence, Stage, Status

RECENT_ROUNDS = 200
INCIDENTS = ("rejected", "stale", "missed", "quorum_lost")
# Rounds summed by one query, which bounds the memory for catching up with a long run.
_BATCH = 50
_MEASURES = {
    "losses": ("loss", "Training loss"),
    "scores": ("score", "Validation score, in percent"),
    "gauges": ("indicator", "A figure of the method's own, such as active edges"),
}

Series = Mapping[Any, float]
"""Values by their tuple of label values."""


@contextmanager
def serve_metrics(
    address: tuple[str, int], folder: Path, status: Callable[[], Status]
) -> Iterator[None]:
    """Answer scrapes on threads of their own. Raises ``OSError`` if the port cannot be had."""
    registry = CollectorRegistry()
    registry.register(RunCollector(folder, status))
    ProcessCollector(registry=registry)
    host, port = address
    server, _ = start_http_server(port, host.strip("[]"), registry)
    try:
        yield
    finally:
        server.shutdown()
        server.server_close()


class _Totals:
    """Bytes summed over rounds."""

    def __init__(self) -> None:
        self.by_kind: Counter[tuple[str, ...]] = Counter()
        self.by_node: Counter[tuple[str, ...]] = Counter()

    def add(self, database: sqlite3.Connection, part: str, first: int, last: int) -> None:
        for node, role, direction, kind, size in database.execute(
            "SELECT node, role, direction, kind, SUM(bytes) FROM ledger "
            "WHERE round BETWEEN ? AND ? GROUP BY 1, 2, 3, 4",
            (first, last),
        ):
            self.by_kind[part, direction, kind, role] += size
            self.by_node[node, role, direction] += size


class _History:
    """The finished rounds. They never change, so each is read once."""

    def __init__(self) -> None:
        self.last = -1
        self.totals = _Totals()
        self.training_seconds = 0.0
        self.node_incidents: Counter[tuple[str, str]] = Counter()
        self.latest: dict[str, dict[str, float]] = {measure: {} for measure in _MEASURES}
        self.recent: deque[dict[str, Any]] = deque(maxlen=RECENT_ROUNDS)

    def catch_up(self, database: sqlite3.Connection) -> None:
        (newest,) = database.execute("SELECT COALESCE(MAX(round), -1) FROM rounds").fetchone()
        while (first := self.last + 1) <= newest:
            last = min(self.last + _BATCH, newest) if first else 0
            self.totals.add(database, "training" if first else "setup", first, last)
            lines = "SELECT line FROM rounds WHERE round BETWEEN ? AND ? ORDER BY round"
            for (line,) in database.execute(lines, (first, last)):
                record = json.loads(line)
                self._count(record)
                if record["round"] > newest - RECENT_ROUNDS:
                    self._remember(database, record)
            self.last = last

    def _count(self, record: dict[str, Any]) -> None:
        self.training_seconds += record["seconds"] if record["round"] else 0
        for kind in ("missed", "rejected"):
            self.node_incidents.update((node, kind) for node in record[kind])
        for measure, latest in self.latest.items():
            latest.update(record[measure])

    def _remember(self, database: sqlite3.Connection, record: dict[str, Any]) -> None:
        traffic = database.execute(
            "SELECT direction, kind, role, SUM(bytes) FROM ledger WHERE round = ? GROUP BY 1, 2, 3",
            (record["round"],),
        )
        self.recent.append(
            {
                **{key: record[key] for key in ("round", "seconds", *_MEASURES)},
                "nodes": {key: len(record[key]) for key in ("nodes", "missed", "rejected")},
                "bytes": {tuple(row[:3]): row[3] for row in traffic},
            }
        )


class RunCollector(Collector):
    """A scrape costs the same in round 2,000 as in round 200."""

    def __init__(self, folder: Path, status: Callable[[], Status]) -> None:
        self._folder = folder
        self._status = status
        self._history = _History()
        self._scraping = threading.Lock()
        self._facts: dict[str, Any] = {}

    def collect(self) -> list[Metric]:
        with self._scraping:
            closing = self._read()
            return [*self._whole_run(closing), *self._each_round(), *self._now(self._status())]

    def _read(self) -> _Totals:
        """Take in what is new. The closing's bytes are returned apart, as they can still grow."""
        history, self._history = self._history, _History()  # a failed read leaves no half sums
        with open_database(self._folder) as database:
            wanted = "SELECT * FROM facts WHERE key IN ('run_id', 'settings', 'scores')"
            self._facts = {key: json.loads(value) for key, value in database.execute(wanted)}
            history.catch_up(database)
            closing, after = _Totals(), self._facts["settings"]["rounds"] + 1
            closing.add(database, "closing", after, after)
        self._history = history
        return closing

    def _whole_run(self, closing: _Totals) -> Iterator[Metric]:
        history, settings = self._history, self._facts["settings"]
        yield self._family("run_info", "The run's method.", "method", {(settings["method"],): 1})
        yield self._family(
            "bytes_total",
            "Serialized bytes of the set-up, the finished training rounds and the closing.",
            "part direction kind role",
            history.totals.by_kind + closing.by_kind,
        )
        yield self._family(
            "node_bytes_total",
            "The same bytes by node.",
            "node role direction",
            history.totals.by_node + closing.by_node,
        )
        for name, help, value in (
            ("rounds_planned", "Training rounds in the whole run.", settings["rounds"]),
            ("rounds_total", "Finished training rounds.", max(history.last, 0)),
            ("training_seconds_total", "Time in those rounds.", history.training_seconds),
            ("set_up", "1 once the set-up, round 0, has finished.", history.last >= 0),
        ):
            yield self._family(name, help, "", {(): value})
        yield self._family(
            "node_incidents_total",
            "Finished rounds that a node missed, or in which its answer was rejected.",
            "node kind",
            history.node_incidents,
        )
        for measure, (name, help) in _MEASURES.items():
            latest = {(key,): value for key, value in history.latest[measure].items()}
            yield self._family(name, f"{help}: the latest.", "name", latest)
        tested = {
            (model, name): value
            for model in ("zero_shot", "final")
            for name, value in (self._facts.get("scores", {}).get(model) or {}).items()
            if isinstance(value, int | float)
        }
        yield self._family("test_score", "The summary's scores, in percent.", "model name", tested)

    def _each_round(self) -> Iterator[Metric]:
        recent = self._history.recent
        moved = {(r["round"], *key): size for r in recent for key, size in r["bytes"].items()}
        yield self._family("round_bytes", "Serialized bytes.", "round direction kind role", moved)
        seconds = {(r["round"],): r["seconds"] for r in recent}
        yield self._family("round_seconds", "The round's length.", "round", seconds)
        nodes = {
            (r["round"], "answered" if key == "nodes" else key): count
            for r in recent
            for key, count in r["nodes"].items()
        }
        yield self._family("round_nodes", "Nodes by outcome.", "round outcome", nodes)
        for measure, (name, help) in _MEASURES.items():
            values = {(r["round"], key): value for r in recent for key, value in r[measure].items()}
            yield self._family(f"round_{name}", f"{help}.", "round name", values)

    def _now(self, status: Status) -> Iterator[Metric]:
        """Zeros are spelt out, because Prometheus sees no increase in a series' first sample."""
        stages = {(stage,): stage == status.stage for stage in get_args(Stage)}
        yield self._family("stage", "1 for the stage that the run is in.", "stage", stages)
        found = Counter(status.nodes.values())
        nodes = {
            (role, presence): found[role, presence]
            for role in {role for role, _ in found}
            for presence in get_args(Presence)
        }
        yield self._family("nodes", "Nodes by presence.", "role presence", nodes)
        counts = dict.fromkeys(INCIDENTS, 0) | status.incidents
        incidents = {(kind,): count for kind, count in counts.items()}
        yield self._family("incidents_total", "Incidents in the whole run.", "kind", incidents)

    def _family(self, name: str, help: str, labels: str, series: Series) -> Metric:
        """Every series names its run, so that two runs' rounds never mix."""
        kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
        family = kind(f"fedtaste_{name}", help, labels=["run", *labels.split()])
        for key, value in series.items():
            family.add_metric([self._facts["run_id"], *map(str, key)], float(value))
        return family
