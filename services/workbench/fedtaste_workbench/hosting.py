"""Where a simulation's nodes run. Here they are threads of the calling process."""

from collections.abc import Callable, Coroutine, Iterator, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from fedtaste.data.sample import Sample
from fedtaste.invitation import Invitation
from fedtaste.methods.method import Job
from fedtaste.settings import Configuration
from fedtaste.spare_cores import lend
from fedtaste_node.connection import take_part
from fedtaste_node.node import Node
from fedtaste_node.roles import create_worker
from fedtaste_workbench.splitting import TEST, role_of

MAX_WORKERS = 8
"""Beyond this, threads mostly wait for the interpreter's lock."""

Invitations = Mapping[str, Invitation]
NodeProgress = Callable[[str, int, int], None]
"""Told a node's name, and how many of how many items it has encoded."""
Work = Coroutine[Any, Any, None]


@dataclass(frozen=True)
class Crew:
    """Nodes to be run."""

    job: Job
    parts: Mapping[str, Any]
    public: Sequence[Sample]
    settings: Configuration
    folder: Path
    """Each node has a folder in this one."""


class Hosts(Protocol):
    @property
    def interface(self) -> str:
        """The address of this machine on which the nodes can reach an aggregator."""

    def work(self, invited: Invitations, progress: NodeProgress) -> list[Work]:
        """What must run side by side for all nodes to take part to the end."""


@dataclass(frozen=True)
class Threads:
    crew: Crew
    executor: Executor
    create_node: Callable[..., Node]
    interface = "127.0.0.1"

    def work(self, invited: Invitations, progress: NodeProgress) -> list[Work]:
        return [
            take_part(self._node(name, progress), partial(invited.__getitem__, name))
            for name in self.crew.parts
        ]

    def _node(self, name: str, progress: NodeProgress) -> Node:
        crew = self.crew
        return self.create_node(
            name,
            role_of(name),
            crew.job,
            partial(create_worker, crew.job, crew.parts[name]),
            crew.settings,
            crew.folder / name,
            self.executor,
            partial(progress, name),
            crew.public,
        )


@contextmanager
def in_threads(crew: Crew, create_node: Callable[..., Node] = Node) -> Iterator[Hosts]:
    """Nodes side by side use the cores better than each of their small products could."""
    import torch

    cores = torch.get_num_threads()
    count = max(1, min(cores, len(crew.parts.keys() - {TEST}), MAX_WORKERS))
    spare = ThreadPoolExecutor(count, "spare", torch.set_num_threads, (cores // count,))

    def equip() -> None:
        torch.set_num_threads(cores // count)
        lend(spare)

    executor = ThreadPoolExecutor(count, "worker", equip)
    try:
        yield Threads(crew, executor, create_node)
    finally:
        executor.shutdown(cancel_futures=True)
        spare.shutdown(cancel_futures=True)
        torch.set_num_threads(cores)
