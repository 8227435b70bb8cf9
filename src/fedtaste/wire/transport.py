"""What both ends must agree on to hold a gRPC stream."""

import os
import re

from fedtaste.errors import FedTasteError
from fedtaste.wire.framing import MAX_FRAME_BYTES

# gRPC's core logs each failed handshake to stderr. We report what matters ourselves.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")

import grpc

# Freeing one large block makes glibc keep freed memory up to that size (see mallopt(3)). Otherwise
# each copy of each message gets fresh pages from the kernel, which costs as much as TLS does.
bytes(16 * 2**20)

PROTOCOL = 1
SERVICE = "fedtaste.v1.Federation"
METHOD = "Join"

REFUSALS = (
    grpc.StatusCode.UNAUTHENTICATED,
    grpc.StatusCode.PERMISSION_DENIED,
    grpc.StatusCode.FAILED_PRECONDITION,
    grpc.StatusCode.INVALID_ARGUMENT,
)
"""The endings of a call after which a node does not dial again."""


def stream_options(heartbeat_s: float) -> list[tuple[str, int | str]]:
    """Options for servers and channels alike. Compression stays off, as it would hide bytes."""
    interval = int(heartbeat_s * 1000)
    return [
        ("grpc.max_receive_message_length", MAX_FRAME_BYTES),
        ("grpc.keepalive_time_ms", interval),
        ("grpc.keepalive_timeout_ms", 2 * interval),
        # Without this second timeout, a dead peer takes a minute to notice.
        ("grpc.http2.ping_timeout_ms", 2 * interval),
        ("grpc.http2.max_pings_without_data", 0),
        ("grpc.http2.min_ping_interval_without_data_ms", 250),
    ]


def split_address(address: str, flag: str) -> tuple[str, int]:
    """The host (an IPv6 one in its brackets) and the port of ``HOST:PORT``."""
    match = re.fullmatch(r"([\w.-]+|\[[0-9a-fA-F:.]+\]):(\d{1,5})", address, re.ASCII)
    if not match or int(match[2]) > 65535:
        raise FedTasteError(f"{flag} must be HOST:PORT, such as 127.0.0.1:7878, not {address!r}.")
    return match[1], int(match[2])
