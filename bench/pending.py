"""What async receives cost while many are pending. It runs on two ranks."""

import statistics
import time
from concurrent.futures import Future

import numpy as np
import numpy.typing as npt
import tables

import silvic_net_py as sn
from silvic_net_py._bench import measure

FEW, MANY = 300, 3000
STANDING = 1000
PING_PONG = measure.Case("ping_pong", 8)
ROUND_TRIPS = 1000

Receive = Future[npt.NDArray[np.int64]]


def _post(group: sn.TcpCollective, tags: list[int]) -> list[Receive]:
    """Rank 0 starts a receive of each tag."""
    if group.rank:
        return []
    return [group.recv_async(np.empty(1, np.int64), 1, tag=tag) for tag in tags]


def _drain(group: sn.TcpCollective, tags: list[int], receives: list[Receive]) -> None:
    """Rank 1 sends what the receives wait for, and rank 0 checks that each got its own message."""
    group.barrier()
    if group.rank:
        for index, tag in enumerate(tags):
            group.send(np.array([index], np.int64), 0, tag=tag)
    if any(receive.result()[0] != index for index, receive in enumerate(receives)):
        raise AssertionError("a receive got another's message")
    group.barrier()


def _post_and_drain(group: sn.TcpCollective, tags: list[int]) -> float:
    group.barrier()
    start = time.perf_counter()
    _drain(group, tags, _post(group, tags))
    return time.perf_counter() - start


def _ping_pong(group: sn.TcpCollective, standing: int) -> float:
    tags = list(range(1, standing + 1))  # the ping-pong has tag 0
    receives = _post(group, tags)
    seconds = measure.measure(measure.Silvic(group), PING_PONG, ROUND_TRIPS)
    _drain(group, tags, receives)
    return seconds


def compare(group: sn.TcpCollective, rounds: int) -> str:
    """Measures, and returns Markdown."""
    measure.check(measure.Silvic(group), PING_PONG)

    def measure_round() -> list[float]:
        return [
            *(_post_and_drain(group, [0] * count) for count in (FEW, MANY)),
            *(_post_and_drain(group, list(range(count))) for count in (FEW, MANY)),
            *(_ping_pong(group, standing) for standing in (0, STANDING)),
        ]

    def row(name: str, first: list[float], second: list[float], unit: str) -> list[str]:
        medians = [tables.duration(statistics.median(times), unit) for times in (first, second)]
        return [name, *medians, f"{tables.ratio(second, first):.2f}"]

    _post_and_drain(group, [0] * FEW)  # a warm-up
    series = [list(times) for times in zip(*(measure_round() for _ in range(rounds)), strict=True)]
    draining = tables.markdown(
        ["ms to post and drain", f"{FEW:,} receives", f"{MANY:,} receives", "ratio"],
        row("One tag", series[0], series[1], "ms"),
        row("A tag for each", series[2], series[3], "ms"),
    )
    standing = tables.markdown(
        ["µs a round trip", "None pending", f"{STANDING:,} pending", "ratio"],
        row("8 B", series[4], series[5], "µs"),
    )
    return f"{draining}\n{standing}"
