"""The `silvic-net` command."""

import argparse
import importlib.metadata
import json
import socket
import sys
from typing import Any

import silvic_net_py as sn

from .._options import MAX_WORLD
from . import measure
from .measure import Case

_SECONDS_A_CASE = 0.2


def _size(text: str) -> int:
    try:
        return measure.parse_size(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="silvic-net")
    version = importlib.metadata.version("silvic-net-py")
    parser.add_argument("--version", action="version", version=version)
    summary = "Checks and times the collectives, on local processes or on a Ray cluster."
    bench = parser.add_subparsers(required=True, dest="command").add_parser(
        "bench", help=summary, description=summary
    )
    bench.add_argument("--address", help="a Ray cluster, such as auto (default: local processes)")
    bench.add_argument("--ranks", type=int, help="default: one on each node, and at least 2")
    bench.add_argument(
        "--collectives", nargs="+", choices=measure.COLLECTIVES, default=measure.COLLECTIVES
    )
    bench.add_argument(
        "--sizes", nargs="+", type=_size, default=measure.SIZES[:-1], help="such as 8 408KB 16MiB"
    )
    bench.add_argument("--transport", choices=["auto", "tcp"], default="auto")
    bench.add_argument("--algorithm", choices=["auto", "ring"], default="auto")
    bench.add_argument("--interface", help="the network interface of a Ray cluster's ranks")
    bench.add_argument(
        "--ports",
        nargs=2,
        type=int,
        metavar=("FIRST", "LAST"),
        help="the ports that they may listen on",
    )
    bench.add_argument("--json", action="store_true", help="print JSON, not tables")
    return parser


def _bus_factor(collective: str, world: int) -> float:
    """How many times the size each rank's link must carry, at the least."""
    share = (world - 1) / world
    return {"allreduce": 2 * share, "broadcast": 1.0}.get(collective, share)


def _program(group: sn.TcpCollective, cases: list[Case]) -> dict[str, Any]:
    library, results = measure.Silvic(group), []
    own = {"rank": group.rank, "node": socket.gethostname(), "address": group._address}
    ranks = group.allgather_object(own | {"transports": group.stats().transports})
    for number, case in enumerate(cases, 1):
        if group.rank == 0:
            step = f"[{number}/{len(cases)}] {case.collective} {measure.format_size(case.size)}"
            print(step, file=sys.stderr, flush=True)
        measure.check(library, case)
        seconds = group.allreduce(measure.measure(library, case, 2), "max")
        for budget in (_SECONDS_A_CASE / 8, _SECONDS_A_CASE):
            calls = measure.calls_within(budget, case, seconds)
            seconds = group.allreduce(measure.measure(library, case, calls), "max")
        bus = case.size * _bus_factor(case.collective, group.world_size) / seconds
        row = {"collective": case.collective, "bytes": case.size, "seconds": seconds}
        results.append(row | {"bus_bytes_per_second": bus})
    return {"ranks": ranks, "results": results}


def _on_ray(flags: argparse.Namespace, cases: list[Case], options: dict[str, Any]) -> Any:
    connect = sn.ray.connect
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    @ray.remote(num_cpus=0)
    class Rank:
        def run(self) -> dict[str, Any]:
            return _program(sn.get_group(), cases)

    ray.init(flags.address)
    nodes = [node["NodeID"] for node in ray.nodes() if node["Alive"]]
    count = max(len(nodes), 2) if flags.ranks is None else flags.ranks
    homes = (
        NodeAffinitySchedulingStrategy(nodes[r * len(nodes) // count], False) for r in range(count)
    )
    actors = [Rank.options(scheduling_strategy=home).remote() for home in homes]  # type: ignore[attr-defined]
    ports = flags.ports and range(flags.ports[0], flags.ports[1] + 1)
    with connect(actors, interface=flags.interface, ports=ports, **options) as job:
        return job.get([actor.run.remote() for actor in actors])[0]


def _print_tables(report: dict[str, Any]) -> None:
    print(f"{'rank':>4}  {'node':<36}  transports")
    for rank in report["ranks"]:
        links = " ".join(f"{peer}:{how}" for peer, how in rank["transports"].items())
        print(f"{rank['rank']:>4}  {rank['node'] + ' ' + rank['address']:<36}  {links}")
    print(f"\n{'collective':<16}{'size':>9}{'latency, us':>15}{'bus MB/s':>12}")
    for row in report["results"]:
        figures = f"{row['seconds'] * 1e6:>15,.1f}{row['bus_bytes_per_second'] / 1e6:>12,.1f}"
        print(f"{row['collective']:<16}{measure.format_size(row['bytes']):>9}{figures}")
    print("\nEvery result was checked.")


def main() -> None:
    """Runs the command."""
    parser = _parser()
    flags = parser.parse_args()
    if not flags.address and (flags.interface or flags.ports):
        parser.error("--interface and --ports are for a Ray cluster: give its --address")
    if flags.ranks is not None and not 1 <= flags.ranks <= MAX_WORLD:
        parser.error(f"--ranks must be between 1 and {MAX_WORLD}")
    if flags.ports and flags.ports[0] > flags.ports[1]:
        parser.error("--ports takes the lower port first")
    cases = [
        Case(collective, size)
        for collective in flags.collectives
        for size in ([0] if collective == "barrier" else flags.sizes)
    ]
    options: dict[str, Any] = {"transport": flags.transport, "algorithm": flags.algorithm}
    options["timeout"] = 60
    try:
        if flags.address:
            report = _on_ray(flags, cases, options)
        else:
            ranks = 2 if flags.ranks is None else flags.ranks
            report = sn.spawn(_program, ranks, args=(cases,), **options)[0]
    except (sn.SilvicError, AssertionError, ImportError, ConnectionError, MemoryError) as error:
        sys.exit(f"silvic-net: {error}")
    if flags.json:
        print(json.dumps(report, indent=2))
    else:
        _print_tables(report)
