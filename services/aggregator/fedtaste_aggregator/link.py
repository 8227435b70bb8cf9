"""One node's stream, as the aggregator sees it. Every byte in either direction is counted here."""

import asyncio
import time
from collections.abc import AsyncIterator
from typing import Any, NamedTuple, TypeAlias

import grpc

from fedtaste.run_folder import Direction
from fedtaste.wire.framing import Assembler, bytes_by_kind, to_frames
from fedtaste.wire.parcels import Sent
from fedtaste.wire.v1.federation_pb2 import AggregatorMessage, NodeMessage
from fedtaste_aggregator.guests import Guest
from fedtaste_aggregator.rounds import Assign
from fedtaste_aggregator.store import Traffic

Context: TypeAlias = "grpc.aio.ServicerContext[Any, bytes]"


class Ending(NamedTuple):
    code: grpc.StatusCode
    reason: str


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
        # One slot for each kind of message: a node that does not read cannot fill the memory.
        self._outbox: dict[str, AggregatorMessage | tuple[str, Assign, dict[str, bytes]]] = {}
        self._posted = asyncio.Event()

    def post(self, message: AggregatorMessage) -> None:
        self._outbox[message.WhichOneof("body") or ""] = message
        self._posted.set()

    def post_task(self, job: str, task: Assign, digests: dict[str, bytes]) -> None:
        self._outbox["task"] = (job, task, digests)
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
                message = self._task_message(*item) if isinstance(item, tuple) else item
                frames = to_frames(message)
                self.count("down", message, sum(map(len, frames)))
                for frame in frames:
                    await self._context.write(frame)

    async def read(self) -> AsyncIterator[tuple[NodeMessage, int]]:
        assembler = Assembler(NodeMessage)
        while isinstance(frame := await self._context.read(), bytes):
            if whole := assembler.add(frame):
                self.count("up", *whole)
                yield whole

    def count(self, direction: Direction, message: Any, size: int) -> None:
        for kind, part in bytes_by_kind(message, size).items():
            self._traffic[self.guest.name, self.guest.role, direction, kind] += part

    def _task_message(self, job: str, task: Assign, digests: dict[str, bytes]) -> AggregatorMessage:
        message = AggregatorMessage()
        body = message.task
        body.round, body.phase, body.ticket = task.round, task.phase, task.ticket
        body.unchanged.extend(self._sent.omit(task.parcel, digests, getattr(body.parcel, job)))
        self.owed += 1
        return message
