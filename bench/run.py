"""Times silvic-net beside other libraries, in interleaved rounds, having checked each result."""

import argparse
import contextlib
import fnmatch
import sys

import report
import scale
from contenders import launch
from scenarios import SCENARIOS, Scenario

from silvic_net_py._bench.measure import calls_within, format_size

SECONDS_A_SAMPLE = 0.04


def run(scenario: Scenario, rounds: int) -> report.Result:
    """Measures one scenario. Only one library's ranks are awake at a time."""
    times: dict[str, list[list[float]]] = {contender.name: [] for contender in scenario.contenders}
    with contextlib.ExitStack() as stack:
        teams = {
            c.name: stack.enter_context(launch(c, scenario.ranks)) for c in scenario.contenders
        }
        for case in scenario.cases:
            print(f"{scenario.title}: {format_size(case.size)}", file=sys.stderr)
            calls = {}
            for name, team in teams.items():
                team.check(case)
                trial = calls_within(SECONDS_A_SAMPLE / 4, case, team.time(case, 2))
                calls[name] = calls_within(SECONDS_A_SAMPLE, case, team.time(case, trial))
            samples: dict[str, list[float]] = {name: [] for name in teams}
            order = list(teams)
            for _ in range(rounds):
                for name in order:
                    samples[name].append(teams[name].time(case, calls[name]))
                order.append(order.pop(0))
            for name in teams:
                times[name].append(samples[name])
    return report.Result(scenario, times)


def main() -> None:
    """Runs the chosen scenarios. A run of them all rewrites the tables and the plot in docs/."""
    parser = argparse.ArgumentParser(description=__doc__)
    keys = ", ".join(scenario.key for scenario in SCENARIOS)
    parser.add_argument("only", nargs="*", help=f"patterns for some of: {keys}")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--write", action="store_true", help="put a partial run into docs/ too")
    flags = parser.parse_args()
    chosen = [s for s in SCENARIOS if any(fnmatch.fnmatch(s.key, p) for p in flags.only or ["*"])]
    if not chosen:
        parser.error(f"no such scenario; there are {keys}")
    results = []
    for scenario in chosen:
        results.append(run(scenario, flags.rounds))
        print(report.table(results[-1]), flush=True)
    if not flags.only:
        print(extra := scale.table())
        report.write(results, extra)
    elif flags.write:
        report.update(results)


if __name__ == "__main__":
    main()
