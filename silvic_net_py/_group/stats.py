"""What a group has done."""

import dataclasses
import json

from .. import _native


@dataclasses.dataclass(frozen=True)
class Stats:
    """A group's work so far.

    Attributes:
        calls: How many collectives have completed.
        bytes_sent: Of payload, to all peers.
        bytes_received: Of payload, from all peers.
        seconds_in_calls: Spent in the engine, on collectives.
        seconds_waiting: The part of that in which nothing could move.
        transports: "tcp" or "shm", for each peer that this rank has a link with.
        wire_bytes_sent: `bytes_sent` after packing.
    """

    calls: int
    bytes_sent: int
    bytes_received: int
    seconds_in_calls: float
    seconds_waiting: float
    transports: dict[int, str]
    wire_bytes_sent: int = 0


@dataclasses.dataclass(frozen=True)
class Record:
    """A collective or a message in a group's history.

    Attributes:
        number: The collective's, or None for a message.
        description: Such as "allreduce(sum, float64[7])".
        started: In seconds since the epoch.
        seconds: How long it took, or None if it is unfinished.
        seconds_waiting: The part of its time in which nothing could move.
    """

    number: int | None
    description: str
    started: float
    seconds: float | None
    seconds_waiting: float


def fetch(handle: int) -> Stats | None:
    """A group's figures, unless it is closed."""
    if not (text := _native.core.bridge_Stats(handle)):
        return None
    stats = json.loads(text)
    return Stats(
        calls=stats["Calls"],
        bytes_sent=stats["BytesSent"],
        bytes_received=stats["BytesReceived"],
        seconds_in_calls=stats["InCalls"] / 1e9,
        seconds_waiting=stats["Waiting"] / 1e9,
        transports=dict(sorted((int(peer), how) for peer, how in stats["Transports"].items())),
        wire_bytes_sent=stats["WireBytesSent"],
    )
