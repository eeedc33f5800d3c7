"""The time of an allreduce on data that packs well, against our own time on dense data."""

import statistics

import tables

import silvic_net_py as sn
from silvic_net_py._bench import measure

CALLS = 4
CASES = {
    "Dense": measure.Case("allreduce", 408_000),
    "Integers within ±2,000": measure.Case("allreduce", 408_000, data="integers"),
    "80% zeros": measure.Case("allreduce", 408_000, data="sparse"),
}


def compare(group: sn.TcpCollective, rounds: int) -> str:
    """Measures, and returns Markdown."""
    library = measure.Silvic(group)
    for case in CASES.values():
        measure.check(library, case)
    samples: dict[str, list[float]] = {name: [] for name in CASES}
    for _ in range(rounds):
        for name, case in CASES.items():
            samples[name].append(group.allreduce(measure.measure(library, case, CALLS), "max"))
    ratios = [tables.ratio(times, samples["Dense"]) for times in samples.values()]
    return tables.markdown(
        ["ms a call", *CASES],
        ["silvic-net", *(tables.duration(statistics.median(t), "ms") for t in samples.values())],
        ["ours / ours on dense data", *(f"{ratio:.2f}" for ratio in ratios)],
    )
