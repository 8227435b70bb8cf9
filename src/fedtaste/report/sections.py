"""What a run folder has to show, cut down to what a page can hold."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from fedtaste.report import charts
from fedtaste.run_folder import MB, Run
from fedtaste.score_names import score_name

MAX_COLUMNS = 100
MAX_NODES = 100
MAX_GROUPS = 48
_EDGES_PER_GROUP = 3
_HEADLINE = {"retrieval": ("r1_sum", "class_map"), "graph": ("accuracy", "own_accuracy")}


class Figure(NamedTuple):
    title: str
    value: float
    zero_shot: float | None


def headline(run: Run) -> list[Figure]:
    """The final scores; for a run in progress, the latest on validation data."""
    if run.summary:
        before, after = run.summary.get("zero_shot", {}), run.summary.get("final", {})
    else:
        before = run.rounds[0]["scores"] if run.rounds and run.job == "retrieval" else {}
        after = next((r["scores"] for r in reversed(run.rounds) if r["scores"]), {})
    return [
        Figure(score_name(key), after[key], before.get(key))
        for key in _HEADLINE[run.job]
        if key in after
    ]


def score_charts(run: Run) -> list[charts.LineChart]:
    series = _series(run, "scores")
    start = "zero-shot" if run.job == "retrieval" else "untrained"
    found = []
    for key in [key for key in _HEADLINE[run.job] if key in series] or series:
        first_round, first_score = series[key][0]
        baseline = (start, first_score) if first_round == 0 else None
        found.append(charts.line_chart(score_name(key), series[key], baseline))
    return found


def other_charts(run: Run) -> list[charts.LineChart]:
    """A chart each, since their scales have nothing in common."""
    series = {f"{name}_loss": points for name, points in _series(run, "losses").items()}
    series |= _series(run, "gauges")
    series["seconds_a_round"] = [(r["round"], r["seconds"]) for r in run.rounds[1:]]
    return [
        charts.line_chart(score_name(key), points)
        for key, points in series.items()
        if len(points) > 1
    ]


def _series(run: Run, part: str) -> dict[str, list[tuple[float, float]]]:
    series = defaultdict(list)
    for record in run.rounds:
        for key, value in record[part].items():
            series[key].append((record["round"], value))
    return dict(series)


def _spans(run: Run) -> list[range]:
    """The training rounds in at most `MAX_COLUMNS` runs of equal length."""
    rounds = range(1, len(run.rounds))
    size = max(1, math.ceil(len(rounds) / MAX_COLUMNS))
    return [rounds[first : first + size] for first in range(0, len(rounds), size)]


class Traffic(NamedTuple):
    kinds: dict[str, Counter[str]]
    """Bytes up and down over the whole run, largest kind first."""
    total: int
    in_rounds: int
    """Without the set-up and the closing."""
    chart: charts.BarChart | None


def traffic(run: Run) -> Traffic:
    spans = _spans(run)
    kinds: dict[str, Counter[str]] = defaultdict(Counter)
    heights: dict[str, list[float]] = defaultdict(lambda: [0.0] * len(spans))
    in_rounds = 0
    for entry in run.ledger:
        kinds[entry.kind][entry.direction] += entry.bytes
        if 1 <= entry.round < len(run.rounds):
            column = (entry.round - 1) // len(spans[0])
            heights[entry.kind][column] += entry.bytes / MB / len(spans[column])
            in_rounds += entry.bytes
    kinds = dict(sorted(kinds.items(), key=lambda item: (-item[1].total(), item[0])))
    chart = charts.bar_chart(spans, {kind: heights[kind] for kind in kinds}) if in_rounds else None
    return Traffic(kinds, sum(entry.bytes for entry in run.ledger), in_rounds, chart)


@dataclass
class Attendee:
    role: str = ""
    bytes: Counter[str] = field(default_factory=Counter)
    rounds: Counter[str] = field(default_factory=Counter)
    """How many it answered, missed, and was rejected in."""
    marks: dict[int, str] = field(default_factory=dict)
    """The worst of those three in each column."""
    reason: str = ""
    """For its latest rejection."""


class Attendance(NamedTuple):
    columns: int
    roles: Counter[str]
    nodes: dict[str, Attendee]
    """At most `MAX_NODES`, those with trouble first if some are left out."""


def attendance(run: Run) -> Attendance:
    nodes: dict[str, Attendee] = defaultdict(Attendee)
    for entry in run.ledger:
        nodes[entry.node].role = entry.role
        nodes[entry.node].bytes[entry.direction] += entry.bytes
    spans = _spans(run)
    for mark, key in (("answered", "nodes"), ("missed", "missed"), ("rejected", "rejected")):
        for record in run.rounds[1:]:
            for name in record[key]:
                nodes[name].rounds[mark] += 1
                nodes[name].marks[(record["round"] - 1) // len(spans[0])] = mark
    for record in run.rounds:
        for name, reason in record["rejected"].items():
            nodes[name].reason = f"Rejected in round {record['round']}: {reason}"
    shown = sorted(nodes, key=lambda name: not (nodes[name].reason or nodes[name].rounds["missed"]))
    shown = sorted(shown[:MAX_NODES])
    shown.sort(key=lambda name: nodes[name].role, reverse=True)  # Teachers first, evaluators last.
    roles = Counter(node.role for node in nodes.values())
    return Attendance(len(spans), roles, {name: nodes[name] for name in shown})


class Blueprint(NamedTuple):
    names: list[str]
    """In their order round the ring."""
    edges: list[tuple[int, int, float]]
    """Places in `names` and the affinity, strongest first."""
    group_count: int


def blueprint(run: Run) -> Blueprint | None:
    """The best-connected groups, each with its strongest edges."""
    neighbours: dict[int, dict[int, float]] = defaultdict(dict)
    for one, other, affinity in (run.details.get("blueprint") or {}).get("edges", ()):
        if one != other:
            strongest = max(affinity, neighbours[one].get(other, 0))
            neighbours[one][other] = neighbours[other][one] = strongest
    if not neighbours:
        return None
    left = sorted(neighbours, key=lambda group: -sum(neighbours[group].values()))[:MAX_GROUPS]
    ring = [left.pop(0)]
    while left:  # Alike groups side by side keep most edges short.
        ring.append(max(left, key=lambda group: neighbours[ring[-1]].get(group, 0)))
        left.remove(ring[-1])
    edges = set()
    for place, group in enumerate(ring):
        near = [(neighbours[group][g], at) for at, g in enumerate(ring) if g in neighbours[group]]
        for affinity, at in sorted(near, reverse=True)[:_EDGES_PER_GROUP]:
            edges.add((min(place, at), max(place, at), affinity))
    names = run.details["groups"]
    strongest_first = sorted(edges, key=lambda edge: (-edge[2], edge))
    return Blueprint([names[group] for group in ring], strongest_first, len(names))
