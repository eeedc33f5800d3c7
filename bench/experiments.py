"""The kinds of scenario, and how each is measured."""

import contextlib
import dataclasses
import sys
import time
from collections.abc import Callable

import tables
from contenders import Contender, silvic
from network import Network, emulate
from team import Team, launch

import silvic_net_py as sn
from silvic_net_py._bench.measure import Case, calls_within, format_size


@dataclasses.dataclass(frozen=True)
class Pace:
    """How a comparison spends its time."""

    trials: int  # rounds that only find how many calls fill a sample
    least_rounds: int
    most_rounds: int
    seconds_a_case: float  # after which only the least rounds are run
    seconds_a_sample: float
    unit: str


NOISY = Pace(
    trials=2, least_rounds=5, most_rounds=9, seconds_a_case=12, seconds_a_sample=0.04, unit="µs"
)
# Where the network sets the time, calls are long and all alike.
STEADY = Pace(
    trials=0, least_rounds=2, most_rounds=3, seconds_a_case=3, seconds_a_sample=0.15, unit="ms"
)


def _interleave(teams: dict[str, Team], case: Case, pace: Pace) -> dict[str, list[float]]:
    """Seconds a call, by contender and round. Only one library's ranks are awake at a time."""
    samples: dict[str, list[float]] = {name: [] for name in teams}
    calls = dict.fromkeys(teams, 2)
    order = list(teams)
    deadline = time.monotonic() + pace.seconds_a_case
    for done in range(-pace.trials, pace.most_rounds):
        if done >= pace.least_rounds and time.monotonic() > deadline:
            break
        for name in order:
            samples[name].append(seconds := teams[name].time(case, calls[name]))
            calls[name] = calls_within(pace.seconds_a_sample, case, seconds)
        order.append(order.pop(0))
    return {name: times[pace.trials :] for name, times in samples.items()}


@dataclasses.dataclass(frozen=True)
class Comparison:
    """The same calls on several libraries. The first contender is ours, and the others peers."""

    key: str
    title: str
    ranks: int
    contenders: list[Contender]
    cases: list[Case]
    network: Network | None = None

    def run(self, rounds: int | None) -> str:
        """Measures, and returns Markdown."""
        pace = STEADY if self.network and self.network.microseconds else NOISY
        if rounds:
            pace = dataclasses.replace(pace, least_rounds=rounds, most_rounds=rounds)
        samples: tables.Samples = {contender.name: [] for contender in self.contenders}
        with emulate(self.network), contextlib.ExitStack() as stack:
            teams = {
                contender.name: stack.enter_context(launch(contender, self.ranks, self.network))
                for contender in self.contenders
            }
            for case in self.cases:
                print(f"{self.title}: {format_size(case.size)}", file=sys.stderr)
                for team in teams.values():
                    team.check(case)
                for name, times in _interleave(teams, case, pace).items():
                    samples[name].append(times)
        references = [each.name for each in self.contenders if not each.is_peer]
        return tables.comparison([case.size for case in self.cases], samples, pace.unit, references)


@dataclasses.dataclass(frozen=True)
class Program:
    """A function that runs on our ranks on each host, and makes its own table.

    Without a network, it runs on two ranks of this host.
    """

    key: str
    title: str
    function: Callable[[sn.TcpCollective, int], str]  # of the group and the number of rounds
    network: Network | None
    rounds: int
    home: str | None = None  # as for a contender; this interpreter has LightGBM
    ranks_a_host: int = 1

    def run(self, rounds: int | None) -> str:
        """Measures, and returns Markdown."""
        ours = dataclasses.replace(silvic(), home=self.home)
        ranks = self.network.hosts * self.ranks_a_host if self.network else 2
        with emulate(self.network), launch(ours, ranks, self.network) as team:
            return team.run(self.function, rounds or self.rounds)


@dataclasses.dataclass(frozen=True)
class Standalone:
    """A function that starts its own ranks, and makes its own table."""

    key: str
    title: str
    function: Callable[[], str]

    def run(self, rounds: int | None) -> str:
        """Measures once, whatever the rounds, and returns Markdown."""
        return self.function()


Scenario = Comparison | Program | Standalone
