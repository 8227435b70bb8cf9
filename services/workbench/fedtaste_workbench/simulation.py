"""A whole federation in one process: the real aggregator and real nodes, over TLS on loopback."""

import asyncio
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from fedtaste.data.sample import Sample
from fedtaste.errors import FedTasteError
from fedtaste.methods import METHODS, create_method, method_class
from fedtaste.settings import Configuration, configure
from fedtaste.worker import Progress
from fedtaste_aggregator.server import start_aggregator
from fedtaste_node.connection import take_part
from fedtaste_node.node import Node
from fedtaste_node.roles import check_role, create_worker
from fedtaste_workbench.display import Display
from fedtaste_workbench.splitting import Federation, Source, read_source, role_of, split_source

PathLike = str | Path

MAX_WORKERS = 8
"""Beyond this, threads mostly wait for the interpreter's lock."""
NO_DEADLINE_S = 1e9


def simulate(
    data: PathLike | None = None,
    *,
    out: PathLike | None = None,
    image_data: PathLike | None = None,
    text_data: PathLike | None = None,
    quiet: bool = False,
    **settings: Any,
) -> dict[str, Any]:
    """Do what ``fedtaste simulate`` does, and return summary.json with the run's ``folder`` added.

    Settings are named as the flags are, with underscores: ``simulate("data", local_epochs=2)``.
    """
    paths = [Path(path) if path else None for path in (data, image_data, text_data)]
    return simulate_paths(configure(settings), Path(out) if out else None, Display(quiet), *paths)


def simulate_paths(
    settings: Configuration, out: Path | None, display: Display, *paths: Path | None
) -> dict[str, Any]:
    started = time.monotonic()
    method_class(settings.method)  # a misspelt name is reported before the data is read
    source = read_source(settings, display, *paths)
    summary = simulate_source(source, settings, out, display, started)
    if source.job == "retrieval":
        from fedtaste_workbench.data_views import illustrate_simulation

        illustrate_simulation(Path(summary["folder"]), source.data, settings, display.task)
    return summary


def simulate_source(
    source: Source,
    settings: Configuration,
    out: Path | None,
    display: Display,
    started: float | None = None,
) -> dict[str, Any]:
    """Split data that is already read, and run it. A run that ``out`` holds is resumed."""
    started = started or time.monotonic()
    if source.job == "graph" and "method" not in settings.model_fields_set:
        settings = settings.model_copy(update={"method": "fedsage-plus"})
    method = create_method(settings)
    if method.job != source.job:
        suitable = [name for name in METHODS if method_class(name).job == source.job]
        raise FedTasteError(
            f"{settings.method} cannot use this data. Choose one of: {', '.join(suitable)}."
        )
    federation = split_source(source, settings, display, pooled=method.pooled)
    parts = {name: part for name, part in federation.parts.items() if role_of(name) in method.roles}
    for name, part in parts.items():
        check_role(source.job, part, role_of(name))
    # The nodes wait their turn for the processor, and a failure of one ends the whole simulation.
    patient = dict.fromkeys(("deadline_s", "grace_s", "connect_s"), NO_DEADLINE_S)
    here = {"min_nodes": len(parts), "listen": "127.0.0.1:0", "local_join": False}
    settings = settings.model_copy(update={**patient, **here})
    out = out or _new_folder(settings.method)
    federation = replace(federation, parts=parts)
    public = federation.public_pairs(getattr(method.settings, "public_pairs", 0), settings.seed)
    with _workers(len(parts) - 1) as executor:
        simulation = _Simulation(federation, public, settings, out, display, executor, started)
        return {**simulation.run(), "folder": str(out)}


class _Simulation:
    def __init__(
        self,
        federation: Federation,
        public: Sequence[Sample],
        settings: Configuration,
        out: Path,
        display: Display,
        executor: Executor,
        started: float,
    ) -> None:
        self._federation = federation
        self._public = public
        self._settings = settings
        self._out = out
        self._display = display
        self._executor = executor
        self._started = started
        self._stopping = threading.Event()
        self._encoded: dict[str, tuple[int, int]] = {}
        self._bars = ExitStack()
        self._rounds = 0
        self._rounds_bar: Progress | None = None

    def run(self) -> dict[str, Any]:
        """The event loop gets a thread of its own, since a notebook's thread already has one."""
        loop = asyncio.new_event_loop()
        task = loop.create_task(self._federate())
        with ThreadPoolExecutor(1, "federation") as thread, self._bars:
            try:
                return thread.submit(loop.run_until_complete, task).result()
            finally:
                self._stopping.set()
                loop.call_soon_threadsafe(task.cancel)
                thread.submit(loop.run_until_complete, loop.shutdown_asyncgens())
                thread.submit(loop.close)

    async def _federate(self) -> dict[str, Any]:
        federation = self._federation
        async with start_aggregator(
            self._settings, self._out, federation.identity, self._on_round
        ) as aggregator:
            if aggregator.coordinator.outcome.done():
                return await aggregator.run()
            self._rounds = aggregator.status.rounds
            aggregator.coordinator.seconds["total"] += time.monotonic() - self._started
            roles = {name: role_of(name) for name in federation.parts}
            invited = aggregator.coordinator.guests.invite(roles, aggregator.address, replace=True)
            encoding = self._bars.enter_context(self._display.task("Encoding"))
            try:
                async with asyncio.TaskGroup() as group:
                    for name in federation.parts:
                        node = self._node(name, encoding)
                        group.create_task(take_part(node, partial(invited.__getitem__, name)))
                    await aggregator.coordinator.outcome
            except ExceptionGroup as failures:
                raise failures.exceptions[0] from None
            return await aggregator.run()

    def _node(self, name: str, encoding: Progress) -> Node:
        job, part = self._federation.job, self._federation.parts[name]
        if job == "retrieval":  # an estimate, until the node's turn comes and it knows
            self._encoded[name] = 0, sum((s.image is not None) + len(s.texts) for s in part)

        def progress(done: int, total: int) -> None:
            if self._stopping.is_set():
                raise FedTasteError("The simulation was stopped.")
            self._encoded[name] = done, total
            encoding(*map(sum, zip(*list(self._encoded.values()), strict=True)))

        create, out = partial(create_worker, job, part), self._out / "nodes" / name
        return Node(
            name,
            role_of(name),
            job,
            create,
            self._settings,
            out,
            self._executor,
            progress,
            self._public,
        )

    def _on_round(self, record: dict[str, Any]) -> None:
        if self._rounds_bar is None:
            self._bars.close()
            self._rounds_bar = self._bars.enter_context(self._display.task("Rounds"))
        self._rounds_bar(min(record["round"], self._rounds), self._rounds)


@contextmanager
def _workers(nodes: int) -> Iterator[Executor]:
    """Nodes side by side use the cores better than each of their small products could."""
    import torch

    cores = torch.get_num_threads()
    count = max(1, min(cores, nodes, MAX_WORKERS))
    executor = ThreadPoolExecutor(count, "worker", torch.set_num_threads, (cores // count,))
    try:
        yield executor
    finally:
        executor.shutdown(cancel_futures=True)
        torch.set_num_threads(cores)


def _new_folder(method: str) -> Path:
    number = 1
    while (folder := Path("runs") / f"{method}-{number}").exists():
        number += 1
    return folder
