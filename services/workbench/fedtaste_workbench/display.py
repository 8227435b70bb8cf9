"""What a person sees while a simulation runs, and at its end."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from rich import progress as bars
from rich.console import Console

from fedtaste.run_folder import MB
from fedtaste.worker import Progress
from fedtaste_workbench.score_table import show_scores

_HEADLINE = ("i2t_r1", "t2i_r1", "r1_sum", "class_map", "accuracy", "own_accuracy")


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
    final = summary.get("final", {})
    shown = {key: final[key] for key in _HEADLINE if key in final} or final
    title = f"{summary.get('scored_on', 'test').capitalize()} data, %"
    if shown:
        show_scores(title, summary.get("zero_shot", {}), shown)
    else:
        print("There are no scores: no node holds out --min-group samples.")
    traffic, rounds = sum(summary["bytes"].values()) / MB, summary["rounds"]
    print(
        f"{summary['method']}: {rounds} rounds in {summary['seconds']['total']:.0f} s, "
        f"{traffic:.1f} MB in all, {traffic / rounds:.2f} MB a round."
    )
