"""Turns times into tables and a plot."""

import dataclasses
import os
import platform
import re
import statistics
from pathlib import Path

from contenders import ROOT
from matplotlib import figure, rc_context
from scenarios import SCENARIOS, Scenario

from silvic_net_py._bench.measure import format_size

PLOT = ROOT / "docs" / "allreduce.svg"
PAGE = ROOT / "docs" / "benchmarks.md"


@dataclasses.dataclass(frozen=True)
class Result:
    """Seconds a call, by contender, case and round."""

    scenario: Scenario
    samples: dict[str, list[list[float]]]

    @property
    def times(self) -> dict[str, list[float]]:
        """The median of the rounds, by contender and case."""
        return {name: list(map(statistics.median, cases)) for name, cases in self.samples.items()}

    def ratios(self) -> list[float]:
        """Our time over the fastest peer's, by case. Pairing the rounds cancels the drift."""
        return [
            max(statistics.median(a / b for a, b in zip(ours, peer, strict=True)) for peer in peers)
            for ours, *peers in zip(*self.samples.values(), strict=True)
        ]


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
    rows.append(
        ["ours / fastest peer", *(f"{ratio:.{2 if ratio >= 0.01 else 4}f}" for ratio in ratios)]
    )
    lines = [f"### {result.scenario.title}", "", *(f"| {' | '.join(row)} |" for row in rows), ""]
    if len(ratios) > 2:
        lines += [f"Geometric mean {statistics.geometric_mean(ratios):.2f}.", ""]
    return "\n".join(lines)


def _machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    packages = {
        path.stem.rsplit("-", 1)[0]
        for name in ("openmpi", "mpich", "mpi4py", "pytorch-cpu")
        for path in ROOT.glob(f".tools/*/conda-meta/{name}-[0-9]*.json")
    }
    kernel = platform.release().split("-")[0]
    cpu = model[1] if model else platform.machine()
    return (
        f"{os.cpu_count()} cores of {cpu}, Linux {kernel}.\nPeers: {', '.join(sorted(packages))}."
    )


def plot(results: list[Result], path: Path) -> None:
    """Draws time against size for four scenarios, with one colour for each library."""
    drawing = figure.Figure(figsize=(10, 7), layout="constrained")
    colours: dict[str, str] = {}
    for axes, result in zip(drawing.subplots(2, 2, sharex=True).flat, results, strict=True):
        sizes = [case.size for case in result.scenario.cases]
        for name, times in result.times.items():
            colour = colours.setdefault(name, f"C{len(colours)}")
            width = 2.5 if colour == "C0" else 1.2
            axes.loglog(sizes, [t * 1e6 for t in times], ".-", color=colour, lw=width, label=name)
        ticks = [8, 1 << 10, 64 << 10, 1 << 20, 128 << 20]
        axes.set_xticks(ticks, [format_size(size) for size in ticks])
        axes.set(title=result.scenario.title, ylabel="µs a call")
        axes.minorticks_off()
        axes.grid(alpha=0.3)
        axes.legend()
    drawing.suptitle("float64 sum allreduce from Python (lower is better)")
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "silvic-net"}):
        drawing.savefig(path, metadata={"Date": None})


def write(results: list[Result], extra: str) -> None:
    """Rewrites the page of tables, and the plot."""
    plot(results[:4], PLOT)
    head = (
        "# Benchmark results\n\n`make bench` writes this page, and [Performance](performance.md) "
        "explains it. Each time is the median of\ninterleaved rounds, of a float64 sum "
        f"allreduce unless the title says otherwise.\n\nMachine: {_machine()}\n\n"
        "![Time against size](allreduce.svg)\n\n## Tables\n"
    )
    PAGE.write_text("\n".join([head, *map(table, results), extra]))


def update(results: list[Result]) -> None:
    """Rewrites some of the tables, and the plot if its four are among them."""
    if [result.scenario for result in results[:4]] == SCENARIOS[:4]:
        plot(results[:4], PLOT)
    page = PAGE.read_text()
    for result in results:
        section = rf"### {re.escape(result.scenario.title)}\n.*?(?=\n### )"
        page = re.sub(section, table(result), page, flags=re.DOTALL)
    PAGE.write_text(page)
