"""The plan for checkpoints, against a model in which hosts are lost at every point."""

import collections
import contextlib
import random

import pytest

from silvic_net_py._checkpoint import plan


class Cut(Exception):
    """The group has failed, with its ranks at any points that the protocol allows."""


class Process:
    def __init__(self, host):
        self.host, self.held = host, {}

    def inventory(self):
        return plan.Inventory({c: frozenset(states) for c, states in self.held.items()})


class Job:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.hosts = self.random.randint(1, 4)
        self.ranks = [self.new_process() for _ in range(self.random.randint(2, 7))]
        self.made, self.returned = [], None  # the latter on any rank
        self.may_cut = False
        self.is_settled = True

    def new_process(self):
        return Process(self.random.randrange(self.hosts))

    def cuts(self):
        return self.may_cut and self.random.random() < 0.25

    def on_each(self, processes, action):
        """A step that follows a collective, which a failure may let only some ranks complete."""
        cut = self.cuts()
        for rank, process in enumerate(processes):
            if not cut or self.random.random() < 0.5:
                action(rank, process)
        if cut:
            raise Cut

    def deliver(self, processes, checkpoint, wanted):
        before = [set(process.held.get(checkpoint, ())) for process in processes]
        for moves in plan.rounds(before, wanted):
            assert len({m.source for m in moves}) == len({m.dest for m in moves}) == len(moves) > 0
            for source, dest, state in moves:
                assert state in before[source] and state not in before[dest]

            def move(_, each):
                processes[each.dest].held.setdefault(checkpoint, set()).add(each.state)
                before[each.dest].add(each.state)

            self.on_each(moves, move)
        assert all(want <= have for want, have in zip(wanted, before, strict=True))

    def checkpoint(self):
        kinds, number = self.random.choice([1, 2, 99]), len(self.made) + 1
        ages = [self.random.choice([number, number, 0]) for _ in range(kinds)]
        states = tuple(b"%d of %d" % (r % kinds, ages[r % kinds]) for r in range(len(self.ranks)))
        self.made.append(made := plan.Checkpoint("name", 0, number, states))
        self.on_each(self.ranks, lambda rank, process: process.held.update({made: {states[rank]}}))
        own, hosts = [{state} for state in states], [process.host for process in self.ranks]
        self.deliver(self.ranks, made, plan.holders(made, own, hosts, range(len(states))))

        def commit(_, process):
            process.held, self.returned = {made: process.held[made]}, made

        self.on_each(self.ranks, commit)

    def settle(self, processes, places):
        """Returns the checkpoint that a restore would give."""
        if not (found := plan.newest(p.inventory() for p in processes).get("name")):
            return None
        before = [process.held.get(found, set()) for process in processes]
        wanted = plan.holders(found, before, [process.host for process in processes], places)
        self.deliver(processes, found, wanted)

        def keep(rank, process):
            if processes is self.ranks:
                process.held = {found: wanted[rank]}

        self.on_each(processes, keep)
        return found

    def move(self):
        """Hands some ranks over to new processes. If that fails, the old ones go on."""
        staying = [self.random.choice([each, self.new_process()]) for each in self.ranks]
        both = self.ranks + [each for each in staying if each not in self.ranks]
        self.settle(both, [staying.index(each) if each in staying else None for each in both])
        self.ranks = staying
        self.settle(staying, range(len(staying)))

    def one_loss(self):
        """A host, or one process if all are on one."""
        victim = self.random.choice(self.ranks)
        on_its_host = [each for each in self.ranks if each.host == victim.host]
        return [victim] if on_its_host == self.ranks else on_its_host

    def regroup(self, lost):
        survivors = [each for each in self.ranks if each not in lost]
        if survivors[1:] and self.random.random() < 0.3:
            self.ranks = survivors + [self.new_process()] * self.random.randrange(2)
        else:
            self.ranks = [self.new_process() if each in lost else each for each in self.ranks]


def newest_whole(job):
    """The model: what the ranks hold between them, found the slow way."""
    whole = [
        checkpoint
        for checkpoint in job.made
        if all(any(s in p.held.get(checkpoint, ()) for p in job.ranks) for s in checkpoint.states)
    ]
    return whole[-1] if whole else None


@pytest.mark.parametrize(
    "first_seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in (1000, 2000))]
)
def test_a_checkpoint_that_has_returned_outlives_one_loss_and_two_never_mix_states(first_seed):
    outcomes = collections.Counter()
    for seed in range(first_seed, first_seed + 1000):
        job = Job(seed)
        for _ in range(6):
            job.may_cut = True
            with contextlib.suppress(Cut):
                for _ in range(job.random.randrange(4)):
                    job.checkpoint()
                if job.random.random() < 0.5:
                    job.move()
            is_double = job.random.random() < 0.3
            job.regroup(job.one_loss() + (job.one_loss() if is_double else []))
            with contextlib.suppress(Cut):  # a failure in the restore, with or without a loss
                job.settle(job.ranks, range(len(job.ranks)))
            if is_double and job.random.random() < 0.5:
                job.regroup(job.one_loss())
            job.may_cut, expected = False, newest_whole(job)
            assert plan.outlook(p.inventory() for p in job.ranks).holds_state == bool(expected)
            found = job.settle(job.ranks, range(len(job.ranks)))
            assert found == expected, seed
            assert is_double or not job.returned or (found and found >= job.returned), seed
            if found and found.suits(len(job.ranks)):
                assert all(found.state_of(r) in p.held[found] for r, p in enumerate(job.ranks))
            for process in job.ranks if not found else ():
                process.held = {}
            outcomes[is_double, bool(found)] += 1
            job.returned = found
    assert min(outcomes.values()) > 50 and len(outcomes) == 4


@pytest.mark.parametrize("seed", range(3))
def test_partners_are_on_other_hosts_and_share_the_load(seed):
    draw = random.Random(seed)
    for _ in range(300):
        hosts = tuple(draw.choices("aaabbcd"[: draw.randint(1, 7)], k=draw.randint(2, 12)))
        partners, largest = plan.partners(hosts), max(map(hosts.count, hosts))
        for rank, partner in enumerate(partners):
            assert partner != rank and (hosts[partner] != hosts[rank] or largest == len(hosts))
        others = len(hosts) - largest
        assert max(map(partners.count, partners)) == (-(-largest // others) if others else 1)


def test_one_survivor_reaches_a_thousand_ranks_in_ten_rounds():
    assert len(plan.rounds([{b"state"}] + [set()] * 1023, [{b"state"}] * 1024)) == 10


def test_the_outlook_names_the_one_size_that_states_which_differ_can_have():
    differing, equal = (
        plan.Checkpoint(n, 0, 1, s) for n, s in [("d", (b"1", b"2")), ("e", (b"3",) * 2)]
    )
    first = plan.Inventory({differing: frozenset([b"1"]), equal: frozenset([b"3"])})
    second = plan.Inventory({differing: frozenset([b"2"])})
    assert plan.outlook([first]) == (True, True, None)
    assert plan.outlook([second]) == (False, True, None)
    assert plan.outlook([first, second]) == (True, False, 2)
    assert plan.outlook([first, second._replace(resizable=frozenset("d"))]) == (True, False, None)
