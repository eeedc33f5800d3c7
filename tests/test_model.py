"""Random programs of blocking calls, async calls, refusals and threads, against NumPy.

Each rank has one array. A step is a collective on slices of it, which overlap those of other
steps, so steps do not commute. The model runs the steps one by one. Each rank picks its own way
to make each call, and one rank starts late, so that the others' calls queue.

To cover another collective, add a subclass of `Step`.
"""

import concurrent.futures
import dataclasses
import random

import numpy as np
import reference
from ranks import DEADLINE, Ranks, listen, on_another_thread, raised_by, tell
from wirings import wired

ROUNDS, STEPS = 12, 12


@dataclasses.dataclass
class Step:
    """Arguments for any collective, each of which uses those that it needs."""

    part: slice
    other: slice  # of the same length
    op: str
    root: int

    weight = 1
    has_async_form = False

    def model(self, arrays):
        """Updates every rank's array, and returns each rank's new value, if there is one."""
        raise NotImplementedError

    def call(self, group, array):
        """Makes the blocking call, and returns what `model` does for this rank."""
        raise NotImplementedError

    def start(self, group, array):
        """Makes the async call, and returns its future."""
        raise NotImplementedError

    def parts(self):
        """The slices that it reads or writes."""
        return [self.part]

    def copies(self):
        """Whether it may work on a copy, and so must not overlap an unfinished call."""
        return any(part.step > 1 for part in self.parts())

    def inputs(self, arrays):
        return [array[self.part].copy() for array in arrays]


class Allreduce(Step):
    weight, has_async_form = 5, True

    def model(self, arrays):
        result = reference.allreduce(self.inputs(arrays), self.op)
        for array in arrays:
            array[self.parts()[-1]] = result

    def call(self, group, array):
        group.allreduce(array[self.part], self.op)

    def start(self, group, array):
        return group.allreduce_async(array[self.part], self.op)


class AllreduceInto(Allreduce):
    weight = 3

    def call(self, group, array):
        group.allreduce(array[self.part], self.op, out=array[self.other])

    def start(self, group, array):
        return group.allreduce_async(array[self.part], self.op, out=array[self.other])

    def parts(self):
        return [self.part, self.other]

    def copies(self):
        return super().copies() or overlap(self.part, self.other)


class Broadcast(Step):
    def model(self, arrays):
        for array in arrays:
            array[self.part] = arrays[self.root][self.part]

    def call(self, group, array):
        group.broadcast(array[self.part], self.root)


class Barrier(Step):
    def model(self, arrays):
        pass

    def call(self, group, array):
        group.barrier()

    def parts(self):
        return []


class Allgather(Step):
    def model(self, arrays):
        return [np.stack(self.inputs(arrays))] * len(arrays)

    def call(self, group, array):
        return group.allgather(array[self.part])


class AllgatherBytes(Allgather):
    def call(self, group, array):
        blocks = group.allgather_bytes(array[self.part])
        return np.stack([np.frombuffer(block, array.dtype) for block in blocks])


class AllgatherObject(Allgather):
    def call(self, group, array):
        return np.stack(
            [item["part"] for item in group.allgather_object({"part": array[self.part]})]
        )

    def copies(self):
        return True


class BroadcastObject(Step):
    def model(self, arrays):
        return [self.inputs(arrays)[self.root]] * len(arrays)

    def call(self, group, array):
        return group.broadcast_object([array[self.part]], self.root)[0].copy()

    def copies(self):
        return True


class ReduceScatter(Step):
    def model(self, arrays):
        inputs = self.inputs(arrays)
        return [reference.reduce_scatter(inputs, r, self.op, None) for r in range(len(arrays))]

    def call(self, group, array):
        return group.reduce_scatter(array[self.part], self.op)


class Refusal(Barrier):
    """Every rank is refused, each for a reason of its own."""

    weight, has_async_form = 2, True

    def call(self, group, array):
        self.refuse(group, group.allreduce, array)

    def start(self, group, array):
        self.refuse(group, group.allreduce_async, array)

    def refuse(self, group, method, array):
        mistakes = [{"operator": "sum"}, {"op": "median"}, {"out": array[:1]}]
        mistake = mistakes[(self.root + group.rank) % len(mistakes)]
        assert isinstance(raised_by(method, array, **mistake), TypeError | ValueError)


def kinds(base=Step):
    return [kind for child in base.__subclasses__() for kind in (child, *kinds(child))]


def overlap(a, b):
    return a.start < b.stop and b.start < a.stop


def clash(a, b):
    shared = any(overlap(x, y) for x in a.parts() for y in b.parts())
    return shared and (a.copies() or b.copies())


@dataclasses.dataclass
class Round:
    seed: int
    size: int
    late: int
    steps: list

    @classmethod
    def draw(cls, dice, world):
        # The calls of a round have one length, so only their results can show a wrong pairing.
        length = dice.choice([3, 100, 20_000])

        def part():
            step = dice.choice([1] * 7 + [2])
            start = dice.randint(0, (4 - step) * length)
            return slice(start, start + step * length, step)

        steps = [
            kind(part(), part(), dice.choice(reference.operators("int64")), dice.randrange(world))
            for kind in dice.choices(kinds(), [kind.weight for kind in kinds()], k=STEPS)
        ]
        return cls(dice.randrange(1 << 30), 4 * length, dice.randrange(world), steps)

    def array(self, rank):
        return reference.sample(self.seed, rank, self.size, "int64")


class Player:
    """One rank's way through a round. It waits only where the documentation says that it must."""

    def __init__(self, group, round_):
        self.group, self.round = group, round_
        self.dice = random.Random(f"{round_.seed} {group.rank}")
        self.array = round_.array(group.rank)
        self.started = []  # each step that was left running, with its future
        self.blocking = []  # the futures of blocking calls on other threads
        self.holds_the_late_rank = group.rank != round_.late

    def wait_for(self, futures, then_blocks=False):
        if self.holds_the_late_rank and (futures or then_blocks):
            self.holds_the_late_rank = False
            tell()
        for future in futures:
            future.result(DEADLINE)

    def make(self, step):
        """Makes a call in some way. Returns its new value, or a future of that."""
        self.wait_for([future for earlier, future in self.started if clash(earlier, step)])
        ways = ["here", "thread", "thread"] + ["async", "async", "async on a thread"] * (
            2 * step.has_async_form
        )
        way = self.dice.choice(ways)
        if way.startswith("async"):
            if way == "async":
                future = step.start(self.group, self.array)
            else:
                future = on_another_thread(step.start, self.group, self.array).result(DEADLINE)
            if future:
                self.started.append((step, future))
            return None
        self.wait_for(self.blocking, then_blocks=way == "here")
        if way == "here":
            return step.call(self.group, self.array)
        future = on_another_thread(step.call, self.group, self.array)
        self.blocking = [future]
        self.started.append((step, future))
        return future

    def play(self):
        if self.group.rank == self.round.late:
            listen()
        values = [self.make(step) for step in self.round.steps]
        self.wait_for([future for _, future in self.started], then_blocks=True)
        future_type = concurrent.futures.Future
        return [v.result() if isinstance(v, future_type) else v for v in values], self.array


@wired("world", shm=[2, 3], tcp=[3], ring=[2])
def test_any_mix_of_calls_gives_what_running_them_one_by_one_does(world, mode):
    dice = random.Random(f"{world} {mode}")
    rounds = [Round.draw(dice, world) for _ in range(ROUNDS)]

    def work(group):
        for round_ in rounds:
            tell(Player(group, round_).play())

    def hear(rank):
        message = ranks.hear(rank)
        if error := getattr(message, "error", None):
            raise error
        return message

    with Ranks(work, world, **mode) as ranks:
        for round_ in rounds:
            arrays = [round_.array(rank) for rank in range(world)]
            expected = [step.model(arrays) or [None] * world for step in round_.steps]
            for rank in set(range(world)) - {round_.late}:
                hear(rank)
            ranks.say(round_.late)
            for rank in range(world):
                values, array = hear(rank)
                for step, value, modelled in zip(round_.steps, values, expected, strict=True):
                    assert np.array_equal(value, modelled[rank]), (rank, step, round_)
                assert np.array_equal(array, arrays[rank]), (rank, round_)
        ranks.values()
