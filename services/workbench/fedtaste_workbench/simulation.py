"""A whole federation from one process: the real aggregator and real nodes, over TLS."""

import asyncio
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from fedtaste.errors import FedTasteError
from fedtaste.methods import METHODS, create_method, method_class
from fedtaste.settings import Configuration, configure
from fedtaste.worker import Progress
from fedtaste_aggregator.server import start_aggregator
from fedtaste_node.roles import check_role
from fedtaste_workbench.display import Display
from fedtaste_workbench.hosting import Crew, Hosts, NodeProgress, in_threads
from fedtaste_workbench.identity import resolved
from fedtaste_workbench.ray_hosting import on_ray
from fedtaste_workbench.splitting import Federation, Source, read_source, role_of, split_source

PathLike = str | Path

_SIMULATED = {
    # The nodes wait their turn for the processor, and a failure of one ends the whole simulation.
    **dict.fromkeys(("deadline_s", "grace_s", "connect_s"), 1e9),
    # The settings file may also be a real aggregator's.
    **dict.fromkeys(("health_listen", "certificate", "private_key")),
    "local_join": False,
}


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

        illustrate_simulation(Path(summary["folder"]), source.data, _here(settings), display.task)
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
    settings = resolved(settings)
    method = create_method(settings)
    if method.job != source.job:
        suitable = [name for name in METHODS if method_class(name).job == source.job]
        raise FedTasteError(
            f"{settings.method} cannot use this data. Choose one of: {', '.join(suitable)}."
        )
    federation = split_source(source, _here(settings), display, pooled=method.pooled)
    parts = {name: part for name, part in federation.parts.items() if role_of(name) in method.roles}
    for name, part in parts.items():
        check_role(source.job, part, role_of(name))
    settings = settings.model_copy(update={**_SIMULATED, "min_nodes": len(parts)})
    federation = replace(federation, parts=parts)
    public = federation.public_pairs(settings.public_pairs, settings.seed)
    with ExitStack() as stack:
        out = out or stack.enter_context(_new_folder(settings.method))
        crew = Crew(source.job, parts, public, settings, out / "nodes")
        hosts = stack.enter_context(
            on_ray(crew, settings.ray) if settings.ray else in_threads(crew)
        )
        settings = settings.model_copy(update={"listen": f"{hosts.interface}:0"})
        simulation = _Simulation(federation, hosts, settings, out, display, started)
        return {**simulation.run(), "folder": str(out)}


class _Simulation:
    def __init__(
        self,
        federation: Federation,
        hosts: Hosts,
        settings: Configuration,
        out: Path,
        display: Display,
        started: float,
    ) -> None:
        self._federation = federation
        self._hosts = hosts
        self._settings = settings
        self._out = out
        self._display = display
        self._started = started
        self._stopping = threading.Event()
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
            try:
                async with asyncio.TaskGroup() as group:
                    for work in self._hosts.work(invited, self._encoding_bar()):
                        group.create_task(work)
                    try:
                        await aggregator.coordinator.outcome
                    except asyncio.CancelledError:
                        aggregator.coordinator.halt()  # or it would warn of every node that goes
                        raise
            except ExceptionGroup as failures:
                raise failures.exceptions[0] from None
            return await aggregator.run()

    def _encoding_bar(self) -> NodeProgress:
        bar = self._bars.enter_context(self._display.task("Encoding"))
        encoded = {  # an estimate, until the node's turn comes and it knows
            name: (0, sum((s.image is not None) + len(s.texts) for s in part))
            for name, part in self._federation.parts.items()
            if self._federation.job == "retrieval"
        }

        def progress(name: str, done: int, total: int) -> None:
            if self._stopping.is_set():
                raise FedTasteError("The simulation was stopped.")
            encoded[name] = done, total
            bar(*map(sum, zip(*list(encoded.values()), strict=True)))

        return progress

    def _on_round(self, record: dict[str, Any]) -> None:
        if self._rounds_bar is None:
            self._bars.close()
            self._rounds_bar = self._bars.enter_context(self._display.task("Rounds"))
        self._rounds_bar(min(record["round"], self._rounds), self._rounds)


def _here(settings: Configuration) -> Configuration:
    """With --ray, a GPU that --device asks for is the cluster's, and this machine may have none."""
    elsewhere = settings.ray and settings.device != "cpu"
    return settings.model_copy(update={"device": "auto"}) if elsewhere else settings


@contextmanager
def _new_folder(method: str) -> Iterator[Path]:
    """Made at once, so that no simulation started beside this one takes it too."""
    Path("runs").mkdir(exist_ok=True)
    for number in count(1):
        with suppress(FileExistsError):
            (folder := Path("runs", f"{method}-{number}")).mkdir()
            break
    try:
        yield folder
    finally:
        if not any(folder.iterdir()):
            folder.rmdir()
