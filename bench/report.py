"""Turns times into tables."""

import dataclasses
import statistics

from scenarios import Scenario

from silvic_net_py._bench.measure import format_size


@dataclasses.dataclass(frozen=True)
class Result:
    """Seconds a call, by contender and case."""

    scenario: Scenario
    times: dict[str, list[float]]

    def ratios(self) -> list[float]:
        """Our time over the fastest peer's, by case."""
        return [ours / min(peers) for ours, *peers in zip(*self.times.values(), strict=True)]


def microseconds(seconds: float) -> str:
    """A time, to about three digits."""
    value = seconds * 1e6
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def table(result: Result) -> str:
    """A scenario as Markdown."""
    cases, ratios = result.scenario.cases, result.ratios()
    rows = [["µs a call", *(format_size(case.size) for case in cases)]]
    rows.append(["---", *["--:"] * len(cases)])
    rows += [[name, *map(microseconds, times)] for name, times in result.times.items()]
    rows.append(["ours / fastest peer", *(f"{ratio:.2f}" for ratio in ratios)])
    lines = [f"### {result.scenario.title}", "", *(f"| {' | '.join(row)} |" for row in rows), ""]
    if len(ratios) > 2:
        lines += [f"Geometric mean {statistics.geometric_mean(ratios):.2f}.", ""]
    return "\n".join(lines)
