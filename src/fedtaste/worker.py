"""The node's half of a job: what the connection needs from it, and what it is given."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from fedtaste.data.sample import Sample
from fedtaste.methods.method import P
from fedtaste.settings import NodeSettings, Role, Settings

Progress = Callable[[int, int], None]
"""Told how many items of how many are done."""


@dataclass(frozen=True)
class NodeContext:
    name: str
    role: Role
    run_id: str
    """Differs between runs, so that state kept under ``out`` is never taken for another run's."""
    settings: Settings
    """From the aggregator."""
    own: NodeSettings
    """From this node's operator. The aggregator has no say in these."""
    out: Path
    """This node's folder, for its results and its state. It may not exist yet."""
    progress: Progress = lambda done, total: None
    public: Sequence[Sample] = ()
    """Pairs that every node has, for the methods that need some."""


class Worker(Protocol[P]):
    """Made as ``Worker(data, context)``, which does the slow preparation, such as encoding.

    One worker's calls never overlap, but other workers run in other threads of the same process.
    """

    def describe(self) -> P:
        """The profile that the method sees as ``Member.ready``."""

    def perform(self, phase: str, round: int, task: P) -> P:
        """Answer a task. Raise ``Rejected`` if it is malformed."""

    def finish(self, model: bytes) -> None:
        """Check the final model, which the node then stores, and write any results of its own."""
