"""Dialling the aggregator, holding the stream, and dialling again when it breaks."""

import asyncio
import logging
import random
import re
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import grpc

from fedtaste.errors import FedTasteError, Rejected
from fedtaste.events import log
from fedtaste.invitation import Invitation
from fedtaste.wire.framing import Assembler, to_frames
from fedtaste.wire.parcels import Received, unwrap
from fedtaste.wire.transport import (
    METHOD,
    PROTOCOL,
    REFUSALS,
    SERVICE,
    split_address,
    stream_options,
)
from fedtaste.wire.v1.federation_pb2 import (
    AggregatorMessage,
    Goodbye,
    Heartbeat,
    Hello,
    NodeMessage,
    Result,
    Task,
    Welcome,
)
from fedtaste_node.node import Node

FIRST_DELAY_S = 0.1
MAX_DELAY_S = 5.0
GOODBYE_S = 5.0


async def take_part(node: Node, find_invitation: Callable[[], Invitation]) -> None:
    """Return when the run is complete and the node has its model.

    The invitation is looked up before each attempt, since a local aggregator may change its port.
    """
    own = node.own
    give_up, delay, last_problem = time.monotonic() + own.connect_s, FIRST_DELAY_S, ""
    while True:
        invitation = find_invitation()
        # A node that has its model still dials once: its invitation may now serve another run.
        had_model = node.has_finished(invitation.token)
        stream = _Stream(node, invitation, 2 if had_model else max(give_up - time.monotonic(), 2))
        problem = await stream.hold()
        if stream.finished or had_model:
            return
        if stream.welcomed:
            give_up = time.monotonic() + own.reconnect_s
            log("reconnecting", logging.WARNING, node=node.name, reason=problem)
        if stream.worked:
            delay = FIRST_DELAY_S
        last_problem = problem or last_problem
        if time.monotonic() >= give_up:
            raise FedTasteError(_unreachable(invitation.address, last_problem))
        # Jitter, so that a restarted aggregator is not met by every node at once.
        await asyncio.sleep(delay * random.SystemRandom().uniform(0.5, 1))
        delay = min(2 * delay, MAX_DELAY_S)


def _unreachable(address: str, problem: str) -> str:
    if re.search("certificate|verification", problem, re.IGNORECASE):
        return (
            f"The server at {address} is not the aggregator that this invitation is for: its "
            "certificate does not match. Ask for a new invitation."
        )
    return (
        f"Cannot reach the aggregator at {address} ({problem.rpartition(': ')[2]}). Check that "
        "`fedtaste-aggregator serve` is running, and that this machine may connect to that port."
    )


class _Stream:
    """One connection, from Hello to its end."""

    def __init__(self, node: Node, invitation: Invitation, patience_s: float) -> None:
        self.welcomed = self.worked = self.finished = False
        self._node = node
        self._invitation = invitation
        self._patience_s = min(patience_s, 60)
        self._received = Received()
        self._writing = asyncio.Lock()
        self._last_write = time.monotonic()
        self._call: grpc.aio.StreamStreamCall[bytes, bytes]
        # Only the newest order matters: the aggregator has given up on any before it.
        self._order: Task | bytes | None = None
        self._ordered = asyncio.Event()

    async def hold(self) -> str:
        """Take part until the stream ends, and say why it did. A refusal raises."""
        async with self._channel() as channel:
            metadata = (("authorization", f"Bearer {self._invitation.token}"),)
            self._call = channel.stream_stream(f"/{SERVICE}/{METHOD}")(metadata=metadata)
            try:
                return await self._converse()
            except grpc.aio.AioRpcError as error:
                if error.code() in REFUSALS and not self.finished:
                    raise FedTasteError(
                        f"The aggregator refused {self._node.name}: {_printable(error.details())}"
                    ) from None
                return _printable(error.details())
            except Rejected as error:
                raise FedTasteError(f"The aggregator broke the protocol: {error}") from None

    def _channel(self) -> grpc.aio.Channel:
        invitation = self._invitation
        host, _ = split_address(invitation.address, "The invitation's address")
        options = stream_options(self._node.own.heartbeat_s)
        # Nodes in one process would otherwise share a connection, and gRPC's own backoff.
        options.append(("grpc.use_local_subchannel_pool", 1))
        if invitation.server_name:
            options.append(("grpc.ssl_target_name_override", invitation.server_name))
        if host in ("localhost", "[::1]") or host.startswith("127."):
            options.append(("grpc.enable_http_proxy", 0))
        trusted = invitation.authority.encode() if invitation.authority else None
        credentials = grpc.ssl_channel_credentials(trusted)
        return grpc.aio.secure_channel(f"dns:///{invitation.address}", credentials, options)

    async def _converse(self) -> str:
        node, assembler = self._node, Assembler(AggregatorMessage)
        first = None
        with suppress(TimeoutError):
            async with asyncio.timeout(self._patience_s):
                hello = Hello(protocol=PROTOCOL, name=node.name, role=node.role)
                await self._send(NodeMessage(hello=hello))
                first = await self._receive(assembler)
        if first is None:
            return "no answer"
        if not first.HasField("welcome"):
            raise Rejected("its first message was not a Welcome")
        self.welcomed = True
        log("joined", node=node.name, role=node.role, aggregator=self._invitation.address)
        tasks = [
            asyncio.create_task(part)
            for part in (self._listen(assembler), self._work(first.welcome), self._beat())
        ]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        for task in done:
            task.result()
        return "the stream ended"

    async def _listen(self, assembler: Assembler[AggregatorMessage]) -> None:
        while (message := await self._receive(assembler)) is not None:
            if message.HasField("task"):
                task = self._order = message.task
                self._received.restore(unwrap(self._node.job, task.parcel), task.unchanged)
            elif message.HasField("done"):
                self._order = message.done.model
            elif message.HasField("heartbeat"):
                continue
            else:
                raise Rejected(f"a message of kind {message.WhichOneof('body')} is out of turn")
            self._ordered.set()

    async def _work(self, welcome: Welcome) -> None:
        node = self._node
        await self._send(NodeMessage(ready=await node.prepare(welcome)))
        log("ready", node=node.name)
        while await self._ordered.wait() and isinstance(task := self._order, Task):
            self._ordered.clear()
            reply = await node.perform(task.phase, task.round, unwrap(node.job, task.parcel))
            message = NodeMessage(result=Result(round=task.round, ticket=task.ticket))
            getattr(message.result.parcel, node.job).CopyFrom(reply)
            await self._send(message)
            self.worked = True
        assert isinstance(self._order, bytes)
        await node.finish(self._order, self._invitation.token)
        self.finished = True
        await self._send(NodeMessage(goodbye=Goodbye()))
        await asyncio.sleep(GOODBYE_S)  # the aggregator ends the stream well before this

    async def _beat(self) -> None:
        interval = self._node.own.heartbeat_s
        while True:
            await asyncio.sleep(max(self._last_write + interval - time.monotonic(), interval / 10))
            if time.monotonic() - self._last_write >= interval:
                await self._send(NodeMessage(heartbeat=Heartbeat()))

    async def _send(self, message: NodeMessage) -> None:
        try:
            frames = to_frames(message)
        except Rejected as error:
            raise FedTasteError(f"{self._node.name} cannot send its answer: {error}.") from None
        async with self._writing:
            try:
                for frame in frames:
                    await self._call.write(frame)
            except (grpc.aio.AioRpcError, asyncio.InvalidStateError):
                pass  # the stream has ended; reading gives the reason, or the next attempt does
            self._last_write = time.monotonic()

    async def _receive(self, assembler: Assembler[AggregatorMessage]) -> AggregatorMessage | None:
        frame: Any
        while isinstance(frame := await self._call.read(), bytes):
            if whole := assembler.add(frame):
                return whole[0]
        return None


def _printable(text: str | None) -> str:
    return "".join(char if char.isprintable() else " " for char in text or "")
