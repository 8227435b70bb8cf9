"""A simulation's nodes in Ray actors, each of which runs some of them as threads.

Ray only places the nodes and carries their files. They dial the aggregator like any other node.
No file system is shared: an actor is sent the files that its nodes read, and what they write is
back in the run folder before their results leave, so an interrupted run resumes exactly.
"""

import asyncio
import logging
import math
import os
import socket
import tempfile
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from fedtaste.data.sample import Sample
from fedtaste.errors import FedTasteError
from fedtaste.events import log
from fedtaste.files import write_whole
from fedtaste.wire.transport import split_address
from fedtaste_node.node import Node
from fedtaste_workbench.hosting import (
    MAX_WORKERS,
    Crew,
    Hosts,
    Invitations,
    NodeProgress,
    Work,
    in_threads,
)

SHIPMENT_BYTES = 64 * 2**20
ANSWER_S = 30
PROMPT_S = 5


class Seat(NamedTuple):
    """An actor's share of a machine."""

    machine: str
    cpus: int
    gpus: int


@contextmanager
def on_ray(crew: Crew, cluster: str) -> Iterator[Hosts]:
    ray = connect(cluster)
    machines = {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}
    chosen = seats(machines, crew.settings.device)[: len(crew.parts)]
    address = ray.util.get_node_ip_address()
    # In order of name each kind of node is dealt out evenly, and so is each round's work.
    names, shares = sorted(crew.parts), []
    with _reserved(ray, chosen) as group:
        for number, seat in enumerate(chosen):
            parts = {name: crew.parts[name] for name in names[number :: len(chosen)]}
            settings = crew.settings.model_copy(update={"device": "cuda" if seat.gpus else "cpu"})
            place = ray.util.scheduling_strategies.PlacementGroupSchedulingStrategy(group, number)
            host = ray.remote(num_cpus=seat.cpus, num_gpus=seat.gpus, scheduling_strategy=place)
            actor = host(_Host).remote(seat.cpus)
            shares.append((actor, replace(crew, parts=parts, settings=settings)))
        try:
            yield _Actors(shares, f"[{address}]" if ":" in address else address)
        except ray.exceptions.RayError as error:
            raise FedTasteError(
                "A Ray actor failed or was lost; the same command resumes the run. "
                f"Ray says: {error}"
            ) from None
        finally:
            tidying = [actor.tidy.remote() for actor, _ in shares]
            ray.wait(tidying, num_returns=len(tidying), timeout=ANSWER_S)


@contextmanager
def _reserved(ray: Any, chosen: Sequence[Seat]) -> Iterator[Any]:
    """All the seats or none: two simulations that each held some would wait for ever."""
    group = ray.util.placement_group(
        [{"CPU": seat.cpus, "GPU": seat.gpus} for seat in chosen],
        bundle_label_selector=[{"ray.io/node-id": seat.machine} for seat in chosen],
    )
    try:
        if not group.wait(PROMPT_S):
            log("waiting_for_the_busy_ray_cluster", logging.WARNING, actors=len(chosen))
            while not group.wait(1):  # in short waits, which Ctrl-C can come between
                pass
        yield group
    finally:
        ray.util.remove_placement_group(group)  # this ends its actors


def seats(machines: dict[str, dict[str, float]], device: str) -> list[Seat]:
    """One for each GPU, or else one for each few cores. A run never mixes the two kinds."""
    on_gpus = device != "cpu" and any(has.get("GPU", 0) >= 1 for has in machines.values())
    found: list[Seat] = []
    for machine, has in sorted(machines.items()):
        cpus, gpus = int(has.get("CPU", 0)), int(has.get("GPU", 0))
        count = gpus if on_gpus else math.ceil(cpus / MAX_WORKERS)
        found += [Seat(machine, cpus // count, int(on_gpus)) for _ in range(count)]
    if not found or (device.startswith("cuda") and not on_gpus):
        lacking = "GPU" if device.startswith("cuda") else "CPU"
        raise FedTasteError(f"The Ray cluster has no {lacking}. Add a machine, or change --device.")
    return found


def connect(address: str) -> Any:
    """Join the cluster, once: a study's many runs share it, as does a program that uses Ray."""
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    if address == "local":  # despite its name, this keeps Ray on loopback on every system
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    try:
        import ray
    except ImportError:
        raise FedTasteError("--ray needs Ray: pip install '.[ray]' in FedTaste's clone.") from None
    try:
        if not ray.is_initialized():
            if address not in ("local", "auto"):  # Ray would try a wrong address for many minutes
                host, port = split_address(address, "--ray, unless local or auto,")
                socket.create_connection((host.strip("[]"), port), ANSWER_S).close()
            ray.init(address, include_dashboard=False, logging_level="error")
    except (OSError, ValueError, RuntimeError) as error:
        raise FedTasteError(
            f"Cannot use the Ray cluster at {address} ({error}). Give --ray local or, on a machine "
            "of the cluster, auto or the head's HOST:PORT."
        ) from None
    return ray


@dataclass(frozen=True)
class _Written:
    """What has changed in a node's folder."""

    node: str
    files: dict[str, tuple[bytes, bool]]
    """Contents, and whether they are private, by name."""
    gone: set[str]


@dataclass(frozen=True)
class _Actors:
    shares: list[tuple[Any, Crew]]
    interface: str

    def work(self, invited: Invitations, progress: NodeProgress) -> list[Work]:
        return [_direct(actor, crew, invited, progress) for actor, crew in self.shares]


async def _direct(actor: Any, crew: Crew, invited: Invitations, progress: NodeProgress) -> None:
    """Equip one actor and start it, then act on its news to the end."""
    root = await actor.root.remote()
    shipments = _shipments(_files_of(crew), root)
    while shipment := await asyncio.to_thread(next, shipments, None):
        await actor.store.remote(shipment)
    await actor.start.remote(_moved(crew, root), {name: invited[name] for name in crew.parts})
    while (news := await actor.news.remote()) is not None:
        if isinstance(news, Exception):
            raise news
        if isinstance(news, _Written):
            await asyncio.to_thread(_keep, news, crew.folder / news.node)
        else:
            progress(*news)


def _keep(written: _Written, folder: Path) -> None:
    for name, (contents, private) in written.files.items():
        write_whole(folder / name, contents, private=private)
    for name in written.gone:
        (folder / name).unlink(missing_ok=True)


def _files_of(crew: Crew) -> set[Path]:
    files = {file for name in crew.parts for file in (crew.folder / name).glob("*")}
    if crew.job == "retrieval":
        samples = (sample for part in (*crew.parts.values(), crew.public) for sample in part)
        files |= {Path(sample.image) for sample in samples if isinstance(sample.image, str)}
        files |= {crew.settings.weights} if crew.settings.weights else set()
    return files


def _shipments(files: Iterable[Path], root: Path) -> Iterator[dict[Path, bytes]]:
    shipment, size = {}, 0
    for file in files:
        shipment[_under(root, file)] = contents = file.read_bytes()
        if (size := size + len(contents)) >= SHIPMENT_BYTES:
            yield shipment
            shipment, size = {}, 0
    yield shipment


def _under(root: Path, path: Path | str) -> Path:
    """Where a file's copy goes. Distinct paths stay distinct, and keep their names."""
    return root.joinpath(*Path(os.path.abspath(path)).parts[1:])


def _moved(crew: Crew, root: Path) -> Crew:
    """The crew with its files under ``root``."""

    def moved(samples: Sequence[Sample]) -> list[Sample]:
        return [
            s._replace(image=str(_under(root, s.image))) if isinstance(s.image, str) else s
            for s in samples
        ]

    crew = replace(crew, folder=_under(root, crew.folder))
    if crew.job != "retrieval":
        return crew
    weights = crew.settings.weights and _under(root, crew.settings.weights)
    return replace(
        crew,
        parts={name: moved(part) for name, part in crew.parts.items()},
        public=moved(crew.public),
        settings=crew.settings.model_copy(update={"weights": weights}),
    )


class _Host:
    """The actor. Its news is progress, a node's files, a failure, or None at the end."""

    def __init__(self, cpus: int) -> None:
        import torch

        torch.set_num_threads(max(cpus, 1))
        self._scratch = tempfile.TemporaryDirectory(prefix="fedtaste-", ignore_cleanup_errors=True)
        self._news: asyncio.Queue[tuple[Any, asyncio.Event]] = asyncio.Queue()
        self._handled = asyncio.Event()
        self._running: asyncio.Task[None] | None = None

    async def root(self) -> Path:
        return Path(self._scratch.name)

    async def store(self, shipment: dict[Path, bytes]) -> None:
        for path, contents in shipment.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(contents)

    async def start(self, crew: Crew, invited: Invitations) -> None:
        self._running = asyncio.create_task(self._run(crew, invited))

    async def news(self) -> Any:
        """Asking for more says that the last item has been acted on."""
        self._handled.set()
        item, self._handled = await self._news.get()
        return item

    async def tidy(self) -> None:
        """Delete the copies, and again when no worker is left that could write a file."""
        self._scratch.cleanup()
        if self._running:
            self._running.cancel()
            await asyncio.wait([self._running])
        self._scratch.cleanup()

    async def _run(self, crew: Crew, invited: Invitations) -> None:
        loop = asyncio.get_running_loop()

        def progress(name: str, done: int, total: int) -> None:
            loop.call_soon_threadsafe(self._tell, (name, done, total))

        with in_threads(crew, partial(_MirroredNode, self._tell)) as hosts:
            ending: Exception | None = None
            try:
                await asyncio.gather(*hosts.work(invited, progress))
            except (FedTasteError, OSError) as error:
                ending = FedTasteError(str(error))
            except Exception:
                ending = RuntimeError(traceback.format_exc())
            # Leaving the block waits for the workers, which would hold up the news. See `tidy`.
            await self._tell(ending).wait()

    def _tell(self, item: Any) -> asyncio.Event:
        self._news.put_nowait((item, handled := asyncio.Event()))
        return handled


class _MirroredNode(Node):
    def __init__(self, tell: Callable[[_Written], asyncio.Event], *fields: Any) -> None:
        super().__init__(*fields)
        self._tell = tell
        self._seen = self._versions()

    async def perform(self, phase: str, round: int, task: Any) -> Any:
        reply = await super().perform(phase, round, task)
        await self._mirror()
        return reply

    async def finish(self, model: bytes, token: str) -> None:
        await super().finish(model, token)
        await self._mirror()

    async def _mirror(self) -> None:
        before, now = self._seen, self._versions()
        if now != before:
            changed = [self.out / name for name in now if now[name] != before.get(name)]
            files = {f.name: (f.read_bytes(), not f.stat().st_mode & 0o077) for f in changed}
            await self._tell(_Written(self.name, files, before.keys() - now.keys())).wait()
            self._seen = now

    def _versions(self) -> dict[str, tuple[int, int]]:
        found = {file.name: file.stat() for file in self.out.glob("*")}
        return {name: (status.st_ino, status.st_mtime_ns) for name, status in found.items()}
