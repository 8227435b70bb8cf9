"""An aggregator from start to finish: its folder, its ports and its clock."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2_grpc

from fedtaste import run_folder
from fedtaste.errors import FedTasteError
from fedtaste.events import log
from fedtaste.files import allow_many_open
from fedtaste.invitation import local_invitation_path, read_invitation, write_invitation
from fedtaste.methods import create_method
from fedtaste.methods.method import Method
from fedtaste.settings import Configuration, Settings
from fedtaste.wire.transport import split_address, stream_options
from fedtaste_aggregator.authority import read_key_pair
from fedtaste_aggregator.coordinator import Coordinator, OnRound
from fedtaste_aggregator.guests import GuestList
from fedtaste_aggregator.service import Service
from fedtaste_aggregator.status import FILE, Status, write_status
from fedtaste_aggregator.store import Store, open_store

TICK_S = 0.25
REMINDER_S = 30
SPARE_FILES = 48
"""What connections may not use up, so that the run folder can always be written."""
# Without this, a second server would bind the same port in silence.
_EXCLUSIVE = ("grpc.so_reuseport", 0)
# Each connection keeps its read buffer, which would otherwise grow to the size of an update.
_SMALL_BUFFERS = ("grpc.experimental.tcp_max_read_buffer_size", 2**16)


@dataclass
class Aggregator:
    """An aggregator that is listening."""

    address: str
    """Where a node on this machine reaches it."""
    coordinator: Coordinator
    store: Store
    status: Status
    """Renewed on each tick. Other threads may read it."""

    async def run(self) -> dict[str, Any]:
        """Play the remaining rounds, write the run's files and return its summary."""
        await self.coordinator.outcome
        return self.export()

    def export(self) -> dict[str, Any]:
        from fedtaste.report import write_report

        if self.coordinator.traffic or "summary" not in self.store.facts:
            self.coordinator.account()
        summary = self.coordinator.summary()
        changed = summary != self.store.facts.get("summary")
        self.store.export(summary)
        if changed or not (self.store.folder / run_folder.REPORT).exists():
            write_report(self.store.folder)
        return summary

    async def keep_time(self) -> None:
        """Drive the deadlines, and say who is awaited so that a quiet run never looks hung."""
        written, reminded = None, 0.0
        while True:
            self.coordinator.tick()
            before, self.status = self.status, self.coordinator.status()
            status, now = self.status, time.monotonic()
            if status.finished_rounds != before.finished_rounds:
                reminded = now
            if status.waiting_for != before.waiting_for or now - reminded >= REMINDER_S:
                reminded = now
                _remind(status)
            if status != written:
                with suppress(OSError):  # the next commit reports a full disk
                    write_status(self.store.folder, status)
                written = status
            await asyncio.sleep(TICK_S)


async def serve(settings: Configuration, folder: Path) -> dict[str, Any]:
    """Run or resume the federation in ``folder``, and return its summary."""
    async with start_aggregator(settings, folder) as aggregator:
        summary = await aggregator.run()
        log("complete", folder=str(folder))
        if settings.linger_s:
            with suppress(asyncio.CancelledError):  # a signal ends the wait; the run is complete
                await asyncio.sleep(settings.linger_s)
            summary = aggregator.export()
    return summary


@asynccontextmanager
async def start_aggregator(
    settings: Configuration,
    folder: Path,
    source: Mapping[str, Any] | None = None,
    on_round: OnRound = lambda record: None,
) -> AsyncIterator[Aggregator]:
    """``source`` describes a simulation's data. Like the settings, it holds for the whole run."""
    method = create_method(settings)
    host, _ = split_address(settings.listen, "--listen")
    key_pairs = read_key_pair(settings.certificate, settings.private_key)
    async with AsyncExitStack() as stack:
        store = stack.enter_context(open_store(folder))
        if store.begun:
            method = _resume(store, settings, source or {})
        store.begin(method.settings.model_dump(mode="json"), method.job, source or {})
        guests = GuestList(folder, settings.local_join)
        coordinator = Coordinator(method, settings, store, guests, on_round)

        # A node's invitation decides, through the name that it asks for, which pair it is shown.
        key_pairs.append(
            (guests.identity.private_key.encode(), guests.identity.certificate.encode())
        )
        most = ("grpc.max_allowed_incoming_connections", max(allow_many_open() - SPARE_FILES, 1))
        server = grpc.aio.server(
            handlers=[Service(coordinator).handler()],
            options=[*stream_options(settings.heartbeat_s), _EXCLUSIVE, _SMALL_BUFFERS, most],
        )
        with _binding(settings.listen, "--listen"):
            port = server.add_secure_port(settings.listen, grpc.ssl_server_credentials(key_pairs))
        await server.start()
        stack.push_async_callback(server.stop, 1)
        stack.callback(coordinator.halt)

        nearby = {"0.0.0.0": "127.0.0.1", "[::]": "[::1]"}.get(host, host)
        coordinator.tick()
        aggregator = Aggregator(f"{nearby}:{port}", coordinator, store, coordinator.status())
        stack.callback((folder / FILE).unlink, missing_ok=True)
        if settings.metrics_listen:
            from fedtaste_aggregator.metrics import serve_metrics

            with _binding(settings.metrics_listen, "--metrics-listen"):
                where = split_address(settings.metrics_listen, "--metrics-listen")
                stack.enter_context(serve_metrics(where, folder, lambda: aggregator.status))
        if settings.health_listen:
            await stack.enter_async_context(_serve_health(settings.health_listen))
        if settings.local_join:
            stack.enter_context(_local_invitation(guests, aggregator.address))
        log(
            "listening", address=f"{host}:{port}", method=method.settings.method, folder=str(folder)
        )
        stack.callback(asyncio.create_task(aggregator.keep_time()).cancel)
        try:
            yield aggregator
        except asyncio.CancelledError:
            coordinator.account()
            raise


def _resume(store: Store, settings: Settings, source: Mapping[str, Any]) -> Method[Any]:
    """The stored settings hold. Any that were given again must agree with them."""
    stored = store.facts["settings"]
    given = settings.model_dump(mode="json", include=set(Settings.model_fields), exclude_unset=True)
    recorded = {**stored, **store.facts["source"]}
    for key, value in {**given, **dict.fromkeys(store.facts["source"]), **source}.items():
        if recorded.get(key) != value:
            raise FedTasteError(
                f"{store.folder} holds a run with {key} {recorded.get(key)!r}, not {value!r}. "
                "Resume it with the same settings, or choose another folder."
            )
    return create_method(Settings(**stored))


def _remind(status: Status) -> None:
    if status.stage == "complete":
        return
    groups: dict[str, Any] = {}
    for name, (_, presence) in sorted(status.nodes.items()):
        groups.setdefault(presence, []).append(name)
    need = {"need": status.waiting_for} if status.waiting_for else {"phase": status.phase}
    log(status.stage, finished_rounds=status.finished_rounds, **need, **groups)


@contextmanager
def _binding(address: str, flag: str) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, OSError):
        raise FedTasteError(
            f"Cannot listen on {address}: the port is in use, or the host is not this machine. "
            f"Choose another with {flag}."
        ) from None


@asynccontextmanager
async def _serve_health(address: str) -> AsyncIterator[None]:
    """On a port of its own, because Kubernetes' gRPC probes cannot speak TLS."""
    split_address(address, "--health-listen")
    server = grpc.aio.server(options=[_EXCLUSIVE])
    health_pb2_grpc.add_HealthServicer_to_server(health.aio.HealthServicer(), server)
    with _binding(address, "--health-listen"):
        server.add_insecure_port(address)
    await server.start()
    try:
        yield
    finally:
        await server.stop(None)


@contextmanager
def _local_invitation(guests: GuestList, address: str) -> Iterator[None]:
    invitation, latest = guests.local_invitation(address), local_invitation_path()
    write_invitation(invitation, guests.folder / "local.invite")
    latest.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    write_invitation(invitation, latest)
    try:
        yield
    finally:
        with suppress(OSError, FedTasteError):
            if read_invitation(latest) == invitation:  # a later run may have taken the place
                latest.unlink()
