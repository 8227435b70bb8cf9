"""How a benchmark reports. Its docstring is its title and method, and ``measure`` yields rows."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NoReturn

ROOT = Path(__file__).resolve().parent.parent
ROWS_FILE = "BENCH_ROWS_FILE"
"""The variable by which the runner says where it wants the rows."""

Cost = tuple[float, float]
"""Seconds and MB."""


@dataclass(frozen=True)
class Row:
    path: str
    against: str
    measured: str
    target: str = ""
    met: bool | None = None
    """None where there is no target."""

    @property
    def verdict(self) -> str:
        return {True: "met", False: "missed", None: ""}[self.met]


def at_least(target: float | None, ratio: float, path: str, against: str, figures: str) -> Row:
    """A ratio by which we should lead. ``figures`` gives both sides, ours first."""
    close = target is not None and abs(ratio - target) < 0.1
    measured = f"{ratio:,.{2 if close else 1 if ratio < 100 else 0}f}× ({figures})"
    if target is None:
        return Row(path, against, measured)
    return Row(path, against, measured, f"{target:g}×", bool(ratio >= target))


def at_most(
    target: float, value: float, unit: str, path: str, against: str, figures: str = ""
) -> Row:
    measured = f"{value:,.{2 if value < 10 else 1}f}{unit}" + (f" ({figures})" if figures else "")
    return Row(path, against, measured, f"at most {target:,g}{unit}", bool(value <= target))


def growth(
    path: str, against: str, small: Cost, large: Cost, slower: float, larger: float
) -> Iterator[Row]:
    """How many times the time and the memory grow, against the most that each may."""
    (few_s, few_mb), (many_s, many_mb) = small, large
    figures = f"{many_s:.1f} s, {few_s:.1f} s"
    yield at_most(slower, many_s / few_s, "×", f"{path}: time", against, figures)
    figures = f"{many_mb:,.0f} MB, {few_mb:,.0f} MB"
    yield at_most(larger, many_mb / few_mb, "×", f"{path}: memory", against, figures)


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def peak_mb(process: int | str = "self") -> float:
    """The most resident memory that a process has had. Unlike ru_maxrss, it is not inherited."""
    return status_mb("VmHWM", process)


def status_mb(field: str, process: int | str = "self") -> float:
    status = Path(f"/proc/{process}/status").read_text()
    return int(status.partition(f"{field}:")[2].split()[0]) * 1024 / 1e6


def in_fresh_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function of this program in a process of its own, so that its memory is its own."""
    program = Path(sys.argv[0]).resolve()
    call = f"{program.stem}.{function.__name__}(*json.loads(sys.argv[1]))"
    code = f"import json, sys, {program.stem}; print(json.dumps({call}))"
    command = [sys.executable, "-c", code, json.dumps(arguments, default=str)]
    return json.loads(subprocess.check_output(command, cwd=program.parent).splitlines()[-1])


def public_data(name: str) -> Path:
    path = Path(os.environ.get("FEDTASTE_DATA") or ROOT / "data").resolve() / name
    if not path.exists():
        sys.exit(f"There is no {path}. Set FEDTASTE_DATA to the folder that holds {name}.")
    return path


def peer(name: str, program: str = "python") -> Path:
    path = ROOT / f".venv-{name}" / "bin" / program
    if not path.exists():
        sys.exit(f"There is no {path}. `make peers` installs it.")
    return path


def report(measure: Callable[[Path], Iterable[Row]]) -> NoReturn:
    """Run a benchmark in a scratch folder. On its own, it fails if a target is missed."""
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        for row in measure(Path(scratch)):
            rows.append(row)
            target = f"; target {row.target}: {row.verdict}" if row.target else ""
            against = f", against {row.against}" if row.against else ""
            print(f"{row.path}{against}: {row.measured}{target}", flush=True)
    if file := os.environ.get(ROWS_FILE):
        Path(file).write_text(json.dumps([asdict(row) for row in rows]))
        sys.exit()
    sys.exit(any(row.met is False for row in rows))
