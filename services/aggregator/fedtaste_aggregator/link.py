"""One node's stream, as the aggregator sees it. Every byte in either direction is counted here."""

import asyncio
import time
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

import grpc

from fedtaste.run_folder import Direction
from fedtaste.wire.framing import Assembler, bytes_by_kind, to_frames
from fedtaste.wire.parcels import Sent, digests, without
from fedtaste.wire.v1.federation_pb2 import AggregatorMessage, NodeMessage, Task
from fedtaste_aggregator.guests import Guest
from fedtaste_aggregator.rounds import Assign
from fedtaste_aggregator.store import Traffic

Context: TypeAlias = "grpc.aio.ServicerContext[Any, bytes]"


class Ending(NamedTuple):
    code: grpc.StatusCode
    reason: str


class Packet:
    """A message made ready for the wire once, however many nodes get it."""

    def __init__(self, message: AggregatorMessage) -> None:
        self.body = message.WhichOneof("body") or ""
        self.frames = to_frames(message)
        self.sizes = bytes_by_kind(message, sum(map(len, self.frames)))


class SharedTask:
    """The task of all the nodes that share a parcel. They differ in the fields that they have."""

    body = "task"

    def __init__(self, job: str, task: Assign) -> None:
        self._job = job
        self._task = task
        self._digests = digests(task.parcel)
        self._packets: dict[tuple[str, ...], Packet] = {}

    def packet(self, sent: Sent) -> Packet:
        unchanged, task = sent.unchanged(self._digests), self._task
        if unchanged not in self._packets:
            message = AggregatorMessage(
                task=Task(
                    round=task.round, phase=task.phase, ticket=task.ticket, unchanged=unchanged
                )
            )
            inner = getattr(message.task.parcel, self._job)
            for name, value in without(task.parcel, unchanged).items():
                getattr(inner, name).CopyFrom(value)
            self._packets[unchanged] = Packet(message)
        return self._packets[unchanged]


class Link:
    def __init__(self, context: Context, token: str, guest: Guest, traffic: Traffic) -> None:
        self.token = token
        self.guest = guest
        self.ready = False
        self.owed = 0
        """How many of the tasks sent on this stream have had no result."""
        self.opened = time.monotonic()
        self.ended: asyncio.Future[Ending] = asyncio.get_running_loop().create_future()
        self._context = context
        self._traffic = traffic
        self._sent = Sent()
        self._assembler = Assembler(NodeMessage)
        # One slot for each kind of message: a node that does not read cannot fill the memory.
        self._outbox: dict[str, Packet | SharedTask] = {}
        self._posted = asyncio.Event()

    def post(self, item: Packet | SharedTask) -> None:
        self._outbox[item.body] = item
        self._posted.set()

    def end(self, code: grpc.StatusCode, reason: str) -> None:
        if not self.ended.done():
            self.ended.set_result(Ending(code, reason))

    async def write(self) -> None:
        """Send what is posted, for as long as the stream lasts."""
        while await self._posted.wait():
            self._posted.clear()
            while self._outbox:
                item = self._outbox.pop(next(iter(self._outbox)))
                if isinstance(item, SharedTask):
                    item = item.packet(self._sent)
                    self.owed += 1
                self.count("down", item.sizes)
                for frame in item.frames:
                    await self._context.write(frame)

    async def read(self) -> tuple[NodeMessage, int] | None:
        """The next message and its size, or None at the end of the stream."""
        while isinstance(frame := await self._context.read(), bytes):
            if whole := self._assembler.add(frame):
                self.count("up", bytes_by_kind(*whole))
                return whole
        return None

    def count(self, direction: Direction, sizes: Mapping[str, int]) -> None:
        for kind, size in sizes.items():
            self._traffic[self.guest.name, self.guest.role, direction, kind] += size
