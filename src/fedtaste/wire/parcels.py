"""A job's parcel inside the Parcel message, without the fields that the node already has."""

import secrets
from collections.abc import Collection, Iterable
from typing import Any

import xxhash
from google.protobuf.message import Message

from fedtaste.errors import Rejected
from fedtaste.wire.v1.federation_pb2 import Parcel

_SEED = secrets.randbits(64)
"""Of digests that never leave the process, so that no node can foresee them."""


def wrap(job: str, inner: Any) -> Parcel:
    return Parcel(**{job: inner})


def unwrap(job: str, parcel: Parcel) -> Any:
    if parcel.WhichOneof("job") not in (job, None):
        raise Rejected(f"the parcel does not belong to the {job} job")
    return getattr(parcel, job)


def fields(inner: Message) -> dict[str, Message]:
    return {field.name: value for field, value in inner.ListFields()}


def contents(parcel: Parcel) -> dict[str, Message]:
    """The fields of whichever job's parcel this holds."""
    job = parcel.WhichOneof("job")
    return fields(getattr(parcel, job)) if job else {}


def digests(inner: Message) -> dict[str, bytes]:
    return {
        name: xxhash.xxh3_128_digest(value.SerializeToString(deterministic=True), _SEED)
        for name, value in fields(inner).items()
    }


def without(inner: Message, names: Collection[str]) -> dict[str, Message]:
    return {name: value for name, value in fields(inner).items() if name not in names}


class Sent:
    """The aggregator's memory of the last value of each field that it sent on one stream."""

    def __init__(self) -> None:
        self._digests: dict[str, bytes] = {}

    def unchanged(self, known: dict[str, bytes]) -> tuple[str, ...]:
        """Note the digests of a parcel about to be sent, and name the fields to leave out."""
        names = tuple(name for name in known if self._digests.get(name) == known[name])
        self._digests.update(known)
        return names


class Received:
    """The node's side of ``Sent``."""

    def __init__(self) -> None:
        self._values: dict[str, Message] = {}

    def restore(self, inner: Message, unchanged: Iterable[str]) -> None:
        self._values.update(fields(inner))
        for name in set(unchanged):
            if name not in self._values:
                raise Rejected(f"a task refers to {name[:80]!r}, which was never sent")
            getattr(inner, name).CopyFrom(self._values[name])
