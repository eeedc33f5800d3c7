"""Turns times into Markdown tables, and reads them back."""

import statistics
from collections.abc import Sequence

from silvic_net_py._bench.measure import format_size

# Seconds a call, by contender, case and round. The first contender is ours.
Samples = dict[str, list[list[float]]]

_A_SECOND = {"µs": 1e6, "ms": 1e3}
_RATIOS = "ours / fastest peer"


def paired_ratio(ours: Sequence[float], theirs: Sequence[float]) -> float:
    """The median ratio of two series. Pairing the rounds cancels the machine's drift."""
    return statistics.median(a / b for a, b in zip(ours, theirs, strict=True))


def duration(seconds: float, unit: str) -> str:
    """A time, to about three digits."""
    value = seconds * _A_SECOND[unit]
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def markdown(head: list[str], *rows: list[str]) -> str:
    """A table with names in its first column, and figures in the others."""
    rule = ["---", *["--:"] * (len(head) - 1)]
    return "".join(f"| {' | '.join(row)} |\n" for row in (head, rule, *rows))


def comparison(sizes: list[int], samples: Samples, unit: str) -> str:
    """Each contender's median time at each size, and ours over the fastest peer's."""
    ratios = [
        max(paired_ratio(ours, peer) for peer in peers)
        for ours, *peers in zip(*samples.values(), strict=True)
    ]
    table = markdown(
        [f"{unit} a call", *map(format_size, sizes)],
        *(
            [name, *(duration(statistics.median(rounds), unit) for rounds in cases)]
            for name, cases in samples.items()
        ),
        [_RATIOS, *(f"{ratio:.{2 if ratio >= 0.01 else 4}f}" for ratio in ratios)],
    )
    if len(ratios) > 2:
        table += f"\nGeometric mean {statistics.geometric_mean(ratios):.2f}.\n"
    return table


def read_comparison(text: str) -> tuple[str, list[str], dict[str, list[float]]]:
    """The unit, the names of the sizes, and each contender's times, from a comparison's table."""
    lines = [line.strip("| ").split(" | ") for line in text.splitlines() if line.startswith("|")]
    (unit, *sizes), _, *rows = lines
    times = {
        name: [float(cell.replace(",", "")) for cell in cells]
        for name, *cells in rows
        if name != _RATIOS
    }
    return unit, sizes, times
