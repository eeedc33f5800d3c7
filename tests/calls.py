"""Collective calls as data, each of which can make itself and check its result."""

import dataclasses

import numpy as np
import reference

COLLECTIVES = [
    *["allreduce"] * 3,
    *["allreduce_async", "broadcast", "barrier", "allgather", "reduce_scatter"],
    *["allgather_bytes", "allgather_object", "broadcast_object"],
]


@dataclasses.dataclass(frozen=True)
class Call:
    collective: str
    shape: tuple
    dtype: str = "float64"
    op: str = "sum"
    seed: int = 0
    root: int = 0
    counts: tuple | None = None

    def variant(self):
        """A call that must not be taken for this one."""
        if self.collective in (
            "barrier",
            "allgather_bytes",
            "allgather_object",
            "broadcast_object",
        ):
            return dataclasses.replace(self, collective="allreduce")
        return dataclasses.replace(self, shape=(self.shape[0] + 1,), counts=None)

    def prepare(self, group):
        """Returns a function that makes the call on this rank, and checks the result."""
        ranks = range(group.world_size)
        inputs = [reference.sample(self.seed, rank, self.shape, self.dtype) for rank in ranks]
        call, expected = getattr(self, f"_{self.collective}")(group, inputs, inputs[group.rank])

        def checked():
            result = call()
            same = reference.same_bits if hasattr(expected, "dtype") else lambda a, b: a == b
            assert same(result, expected), f"rank {group.rank} got a wrong result for {self}"

        return checked

    def _allreduce(self, group, inputs, own):
        return lambda: group.allreduce(own.copy(), self.op), reference.allreduce(inputs, self.op)

    def _allgather_bytes(self, group, inputs, own):
        blocks = [a.tobytes()[: a.nbytes * rank // len(inputs)] for rank, a in enumerate(inputs)]
        return lambda: group.allgather_bytes(blocks[group.rank]), blocks

    def _allreduce_async(self, group, inputs, own):
        expected = reference.allreduce(inputs, self.op)
        return lambda: group.allreduce_async(own, self.op, out=own.copy()).result(), expected

    def _broadcast(self, group, inputs, own):
        return lambda: group.broadcast(own.copy(), self.root), inputs[self.root]

    def _barrier(self, group, inputs, own):
        return group.barrier, None

    def _allgather(self, group, inputs, own):
        return lambda: group.allgather(own), np.stack(inputs)

    def _reduce_scatter(self, group, inputs, own):
        expected = reference.reduce_scatter(inputs, group.rank, self.op, self.counts)
        return lambda: group.reduce_scatter(own, self.op, counts=self.counts), expected

    def _allgather_object(self, group, inputs, own):
        objects = [{rank: a.tobytes()[rank:]} for rank, a in enumerate(inputs)]
        return lambda: group.allgather_object(objects[group.rank]), objects

    def _broadcast_object(self, group, inputs, own):
        expected = [inputs[self.root].tobytes()]
        return lambda: group.broadcast_object([own.tobytes()], self.root), expected


def draw(dice, world):
    length = dice.randrange(dice.choice([2 * world, 1000, 1000, 20_000, 100_000]))
    dtype = dice.choice(reference.DTYPES)
    cuts = sorted(dice.choice([0, length, dice.randint(0, length)]) for _ in range(world - 1))
    return Call(
        collective=dice.choice(COLLECTIVES),
        shape=(length,),
        dtype=dtype,
        op=dice.choice(reference.operators(dtype)),
        seed=dice.randrange(1000),
        root=dice.randrange(world),
        counts=dice.choice([None, tuple(np.diff([0, *cuts, length]).tolist())]),
    )
