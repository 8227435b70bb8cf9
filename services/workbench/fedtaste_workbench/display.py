"""What a person sees while a simulation runs, and at its end."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from rich import progress as bars
from rich.console import Console
from rich.table import Table

from fedtaste.run_folder import MB
from fedtaste.worker import Progress

_SCORES = {
    "i2t_r1": "Image to text R@1",
    "t2i_r1": "Text to image R@1",
    "r1_sum": "R@1 sum",
    "class_map": "Class mAP",
}


class Display:
    """Progress goes to stderr, leaving stdout to the results."""

    def __init__(self, quiet: bool = False) -> None:
        self._console = Console(stderr=True, quiet=quiet, markup=False, highlight=False)

    def say(self, lines: Iterable[str]) -> None:
        for line in lines:
            self._console.print(line, soft_wrap=True)

    @contextmanager
    def task(self, title: str) -> Iterator[Progress]:
        """A progress bar, which any thread may move. One that is never moved leaves no trace."""
        with bars.Progress(
            bars.TextColumn("{task.description:18}", markup=False),
            bars.BarColumn(),
            bars.MofNCompleteColumn(),
            bars.TimeElapsedColumn(),
            console=self._console,
            disable=self._console.quiet,
            refresh_per_second=4,
        ) as bar:
            task = bar.add_task(title, total=None)
            try:
                yield lambda done, total: bar.update(task, completed=done, total=total)
            finally:
                if bar.tasks[0].total is None:
                    bar.live.transient = True
                    bar.remove_task(task)


def show_summary(summary: Mapping[str, Any]) -> None:
    before, after = summary.get("zero_shot", {}), summary.get("final", {})
    table = Table("Test data, %")
    for column in ("Zero-shot", "Final", "Gain") if before else ("Final",):
        table.add_column(column, justify="right")
    for key in [key for key in _SCORES if key in after] or after:
        cells = [f"{after[key]:.1f}"]
        if before:
            cells = [f"{before[key]:.1f}", *cells, f"{after[key] - before[key]:+.1f}"]
        table.add_row(_SCORES.get(key, key.replace("_", " ").capitalize()), *cells)
    console = Console(markup=False, highlight=False)
    console.print(table)
    traffic, rounds = sum(summary["bytes"].values()) / MB, summary["rounds"]
    console.print(
        f"{summary['method']}: {rounds} rounds in {summary['seconds']['total']:.0f} s, "
        f"{traffic:.1f} MB in all, {traffic / rounds:.2f} MB a round."
    )
