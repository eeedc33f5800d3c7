"""What `make bench` compares."""

import dataclasses

from contenders import GLOO, IN_RAY, MPICH_TCP, Contender, mpich, open_mpi, silvic

from silvic_net_py._bench.measure import COLLECTIVES, SIZES, Case


@dataclasses.dataclass(frozen=True)
class Scenario:
    """One table. The first contender is ours, and the others are its peers."""

    key: str
    title: str
    ranks: int
    contenders: list[Contender]
    cases: list[Case]


ALLREDUCE = [Case("allreduce", size) for size in SIZES]

TCP = [silvic(transport="tcp"), open_mpi("tcp")]
SHARED = [silvic(), open_mpi("sm")]
GAPS = [Case("allreduce", size, gap=0.001) for size in (8, 408_000)]


def on_both(key: str, title: str, ranks: int, cases: list[Case]) -> list[Scenario]:
    """A comparison with Open MPI on each transport."""
    return [
        Scenario(f"{key}-{ranks}-tcp", f"{ranks} ranks, TCP, {title}", ranks, TCP, cases),
        Scenario(
            f"{key}-{ranks}-shm", f"{ranks} ranks, shared memory, {title}", ranks, SHARED, cases
        ),
    ]


SCENARIOS = [
    Scenario("2-tcp", "2 ranks, TCP", 2, [*TCP, *MPICH_TCP, GLOO], ALLREDUCE),
    Scenario("2-shm", "2 ranks, shared memory", 2, [*SHARED, mpich()], ALLREDUCE),
    Scenario("4-tcp", "4 ranks, TCP", 4, [*TCP, GLOO], ALLREDUCE),
    Scenario("4-shm", "4 ranks, shared memory", 4, SHARED, ALLREDUCE),
    Scenario(
        "16-tcp",
        "16 ranks, TCP",
        16,
        [*TCP, silvic('silvic-net, algorithm="ring"', transport="tcp", algorithm="ring")],
        ALLREDUCE[:1],
    ),
    Scenario("ray", "2 Ray actors", 2, IN_RAY, ALLREDUCE),
    *on_both("gap", "with 1 ms of computing between calls", 2, GAPS),
    *on_both("growth", "large buffers", 2, [Case("allreduce", n << 20) for n in (16, 160)]),
    *on_both("float32", "float32", 2, [Case("allreduce", size, "float32") for size in SIZES]),
    *on_both("bytes", "allgather_bytes", 2, [Case("allgather_bytes", size) for size in SIZES]),
    *(
        scenario
        for name in COLLECTIVES[1:]
        for ranks in (2, 4)
        for scenario in on_both(
            name, name, ranks, [Case(name, size) for size in ([0] if name == "barrier" else SIZES)]
        )
    ),
]
