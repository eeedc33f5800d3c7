"""What `make bench` compares."""

import dataclasses

from contenders import GLOO, MPICH_TCP, Contender, open_mpi, silvic

from silvic_net_py._bench.measure import SIZES, Case


@dataclasses.dataclass(frozen=True)
class Scenario:
    """One table. The first contender is ours, and the others are its peers."""

    key: str
    title: str
    ranks: int
    contenders: list[Contender]
    cases: list[Case]


ALLREDUCE = [Case("allreduce", size) for size in SIZES]

SCENARIOS = [
    Scenario("2-tcp", "2 ranks, TCP", 2, [silvic(), open_mpi("tcp"), *MPICH_TCP, GLOO], ALLREDUCE),
]
