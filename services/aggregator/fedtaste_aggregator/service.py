"""The Federation service: checks who is calling and what they send, then tells the coordinator."""

import asyncio
import logging
import time
from collections import defaultdict
from typing import Any, get_args

import grpc
from grpc import StatusCode

from fedtaste.errors import FedTasteError, Rejected
from fedtaste.events import log
from fedtaste.invitation import check_name
from fedtaste.settings import Role
from fedtaste.wire.framing import CHUNK_BYTES, Assembler, bytes_by_kind
from fedtaste.wire.transport import METHOD, PROTOCOL, SERVICE
from fedtaste.wire.v1.federation_pb2 import AggregatorMessage, Heartbeat, NodeMessage
from fedtaste_aggregator.coordinator import Coordinator
from fedtaste_aggregator.guests import Guest
from fedtaste_aggregator.link import Context, Ending, Link, Packet

HELLO_TIMEOUT_S = 30
MAX_PROFILE_BYTES = 16 * 2**20
BURST = 100
REFILL_PER_S = 10


class Allowance:
    """A token bucket for what a node sends unasked. A message costs one, and one more a MiB."""

    def __init__(self) -> None:
        self._left, self._as_of = float(BURST), time.monotonic()

    def spend(self, size: int) -> bool:
        now = time.monotonic()
        self._left = min(BURST, self._left + (now - self._as_of) * REFILL_PER_S)
        self._as_of = now
        if self._left < 1:
            return False
        self._left -= 1 + size / CHUNK_BYTES
        return True


_TOO_FAST = Ending(StatusCode.RESOURCE_EXHAUSTED, "too many messages; slow down")


class Service:
    def __init__(self, coordinator: Coordinator) -> None:
        self._coordinator = coordinator
        self._guests = coordinator.guests
        self._allowances: defaultdict[str, Allowance] = defaultdict(Allowance)

    def handler(self) -> grpc.GenericRpcHandler:
        # No serializers: the links frame and count the bytes themselves.
        join: grpc.RpcMethodHandler[bytes, bytes] = grpc.stream_stream_rpc_method_handler(
            self._join
        )
        return grpc.method_handlers_generic_handler(SERVICE, {METHOD: join})

    async def _join(self, _frames: object, context: Context) -> None:
        link = await self._greet(context)
        if isinstance(link, Link):
            ending = await self._hold(link)
        else:
            ending = link
            log("refused", logging.WARNING, peer=context.peer(), reason=ending.reason)
        context.set_code(ending.code)
        context.set_details(ending.reason[:2000])

    async def _greet(self, context: Context) -> Link | Ending:
        metadata = dict(context.invocation_metadata() or ())
        token = str(metadata.get("authorization", "")).removeprefix("Bearer ")
        if not self._guests.knows(token):  # before a single message is read
            return Ending(StatusCode.UNAUTHENTICATED, "the invitation is unknown or was revoked")
        try:
            frame = await asyncio.wait_for(context.read(), HELLO_TIMEOUT_S)
        except TimeoutError:
            frame = None
        if not isinstance(frame, bytes):
            return Ending(StatusCode.DEADLINE_EXCEEDED, "no Hello arrived")
        try:
            whole = Assembler(NodeMessage).add(frame)
            if whole is None or not whole[0].HasField("hello"):
                raise Rejected("the first message must be a Hello")
            hello = whole[0].hello
            if hello.protocol != PROTOCOL:
                raise Rejected(
                    f"the node speaks protocol {hello.protocol} and the aggregator {PROTOCOL}; "
                    "install the same FedTaste on both"
                )
            if hello.role not in get_args(Role):
                raise Rejected(f"there is no role {hello.role[:80]!r}")
            guest = Guest(check_name(hello.name), hello.role)  # type: ignore[arg-type]
        except FedTasteError as error:
            return Ending(StatusCode.INVALID_ARGUMENT, str(error))
        if not self._guests.permits(token, guest):
            reason = f"this invitation is not for {guest.name} as {guest.role}"
            return Ending(StatusCode.PERMISSION_DENIED, reason)
        if not self._allowances[guest.name].spend(len(frame)):
            return _TOO_FAST
        link = Link(context, token, guest, self._coordinator.traffic)
        link.count("up", bytes_by_kind(*whole))
        return link

    async def _hold(self, link: Link) -> Ending:
        self._coordinator.attach(link)
        pumps: list[asyncio.Future[Any]] = [
            asyncio.create_task(self._read(link)),
            asyncio.create_task(link.write()),
        ]
        try:
            await asyncio.wait([link.ended, *pumps], return_when=asyncio.FIRST_COMPLETED)
        finally:
            for pump in pumps:
                error = pump.exception() if pump.done() and not pump.cancelled() else None
                if isinstance(error, Rejected):
                    link.end(StatusCode.INVALID_ARGUMENT, str(error))
                elif error:
                    link.end(StatusCode.UNAVAILABLE, f"the stream failed ({type(error).__name__})")
                pump.cancel()
            link.end(StatusCode.UNAVAILABLE, "the connection was lost")
            self._coordinator.detach(link)
        return link.ended.result()

    async def _read(self, link: Link) -> None:
        while not link.ended.done() and (whole := await link.read()):
            self._handle(link, *whole)
            del whole  # or every link would hold its last update until the next one comes

    def _handle(self, link: Link, message: NodeMessage, size: int) -> None:
        coordinator = self._coordinator
        self._guests.refresh()
        if not coordinator.still_welcome(link):
            return
        body = message.WhichOneof("body")
        if body == "result" and link.owed:
            link.owed -= 1
        elif not self._allowances[link.guest.name].spend(size):
            link.end(*_TOO_FAST)
            return
        if body == "heartbeat":
            link.post(Packet(AggregatorMessage(heartbeat=Heartbeat())))
        elif body == "ready" and not link.ready:
            if size > MAX_PROFILE_BYTES:
                raise Rejected(f"a profile may have {MAX_PROFILE_BYTES:,} bytes, not {size:,}")
            coordinator.ready(link, message.ready)
        elif body == "result" and link.ready:
            coordinator.answered(link, message.result)
        elif body == "goodbye" and link.ready:
            coordinator.farewell(link)
        else:
            raise Rejected(f"a message of kind {body} is out of turn")
