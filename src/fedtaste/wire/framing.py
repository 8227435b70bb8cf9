"""Messages to the frames that gRPC carries and back, with the bytes of each kind counted."""

from collections import Counter
from typing import Generic, TypeVar

from google.protobuf.message import DecodeError

from fedtaste.errors import Rejected
from fedtaste.wire.parcels import contents
from fedtaste.wire.v1.federation_pb2 import AggregatorMessage, Chunk, NodeMessage

CHUNK_BYTES = 2**20
MAX_FRAME_BYTES = CHUNK_BYTES + 64
MAX_MESSAGE_BYTES = 256 * 2**20

M = TypeVar("M", NodeMessage, AggregatorMessage)


def to_frames(message: M) -> list[bytes]:
    data = message.SerializeToString()
    if len(data) <= CHUNK_BYTES:
        return [data]
    _check_size(len(data))
    pieces = (data[start : start + CHUNK_BYTES] for start in range(0, len(data), CHUNK_BYTES))
    return [
        type(message)(chunk=Chunk(data=piece, total_bytes=len(data))).SerializeToString()
        for piece in pieces
    ]


class Assembler(Generic[M]):
    """Puts one stream's messages together again."""

    def __init__(self, message_type: type[M]) -> None:
        self._type: type[M] = message_type
        self._pieces = bytearray()
        self._total = 0
        self._frame_bytes = 0

    def add(self, frame: bytes) -> tuple[M, int] | None:
        """The message that this frame completes, if any, and the size of all its frames."""
        message = self._parse(frame)
        self._frame_bytes += len(frame)
        if message.HasField("chunk"):
            chunk = message.chunk
            _check_size(chunk.total_bytes)
            self._total = self._total or chunk.total_bytes
            due = min(CHUNK_BYTES, self._total - len(self._pieces))
            if chunk.total_bytes != self._total or len(chunk.data) != due:
                raise Rejected("a chunk does not fit the message that it is part of")
            self._pieces += chunk.data
            if len(self._pieces) < self._total:
                return None
            message = self._parse(bytes(self._pieces))
            self._pieces, self._total = bytearray(), 0
        elif self._pieces:
            raise Rejected("a chunked message was left unfinished")
        size, self._frame_bytes = self._frame_bytes, 0
        return message, size

    def _parse(self, data: bytes) -> M:
        try:
            return self._type.FromString(data)
        except DecodeError:
            raise Rejected("a message could not be parsed") from None


def bytes_by_kind(message: M, size: int) -> Counter[str]:
    """Share out a message's ``size`` between its parcel's fields. The rest is ``control``.

    Protobuf measures a field by serializing it again. So a lone one gets what the header leaves,
    which includes the few bytes that frame it.
    """
    body = message.WhichOneof("body")
    kinds: Counter[str] = Counter()
    if body in ("ready", "task", "result"):
        inner = getattr(message, body)
        fields = contents(inner if body == "ready" else inner.parcel)
        if len(fields) == 1 and body != "ready":
            header = {f.name: value for f, value in inner.ListFields() if f.name != "parcel"}
            kinds.update(dict.fromkeys(fields, size - type(inner)(**header).ByteSize()))
        else:
            kinds.update({name: value.ByteSize() for name, value in fields.items()})
    rest = {"heartbeat": "heartbeat", "done": "model"}.get(body or "", "control")
    kinds[rest] += size - kinds.total()
    return +kinds


def _check_size(size: int) -> None:
    if size > MAX_MESSAGE_BYTES:
        raise Rejected(f"a message of {size:,} bytes is over the limit of {MAX_MESSAGE_BYTES:,}")
