"""Keeps docs/benchmarks.md, which has one section for each scenario."""

import os
import platform
import re
from pathlib import Path

from contenders import ROOT
from scenarios import BETWEEN_HOSTS, ON_ONE_HOST

PAGE = ROOT / "docs" / "benchmarks.md"

_HEAD = """\
# Benchmark results

`make bench` and `make bench-network` write this page, and [Performance](performance.md) explains
it. Each time is the median of interleaved rounds, of a float64 sum allreduce unless the title says
otherwise. The spread after it is half the range of the middle half of those rounds.

Machine: {machine}

![Time against size](allreduce.svg)
"""

_BETWEEN_HOSTS = """\
## Between hosts

The network is emulated: each host is a network namespace, and all hosts share the machine's cores.
Unless the title names other links, it is the slow network: 5 ms one way and 100 Mbit/s for each
host, with cubic and an MTU of 9,000. That is a cloud's network (50 µs, 10 Gbit/s) slowed 100 times,
so that the network sets the time and the cores do not.
"""


def machine() -> str:
    """The CPU, the kernel and the peers' versions."""
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    packages = {
        path.stem.rsplit("-", 1)[0]
        for name in ("openmpi", "mpich", "impi_rt", "mpi4py")
        for path in ROOT.glob(f".tools/*/conda-meta/{name}-[0-9]*.json")
    }
    packages |= {path.stem for path in ROOT.glob(".tools/torch/lib/*/*/torch-*.dist-info")}
    kernel = platform.release().split("-")[0]
    cpu = model[1] if model else platform.machine()
    return (
        f"{os.cpu_count()} cores of {cpu}, Linux {kernel}.\nPeers: {', '.join(sorted(packages))}."
    )


def section(title: str, body: str) -> str:
    """A scenario's part of the page."""
    return f"### {title}\n\n{body.strip()}\n"


def read() -> dict[str, str]:
    """The body of each section of the page, by title."""
    return dict(re.findall(r"(?ms)^### ([^\n]*)\n(.*?)(?=^#|\Z)", PAGE.read_text()))


def write(title: str, body: str) -> None:
    """Replaces or adds one section, and keeps those of the other scenarios as they are."""
    bodies = read() | {title: body}
    parts = [_HEAD.format(machine=machine())]
    for head, scenarios in ((_BETWEEN_HOSTS, BETWEEN_HOSTS), ("## On one host\n", ON_ONE_HOST)):
        if sections := [section(s.title, bodies[s.title]) for s in scenarios if s.title in bodies]:
            parts += [head, *sections]
    PAGE.write_text("\n".join(parts))
