"""Collective calls as data, each of which can make itself and check its result."""

import dataclasses

import reference

COLLECTIVES = ["allreduce", "allgather_bytes"]
DTYPES = ["float32", "float64", "int32", "int64"]


@dataclasses.dataclass(frozen=True)
class Call:
    collective: str
    shape: tuple
    dtype: str = "float64"
    op: str = "sum"
    seed: int = 0

    def variant(self):
        """A call that must not be taken for this one."""
        if self.collective == "allgather_bytes":
            return dataclasses.replace(self, collective="allreduce")
        return dataclasses.replace(self, shape=(self.shape[0] + 1,))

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


def draw(dice, world):
    length = dice.randrange(dice.choice([2 * world, 1000, 1000, 20_000, 100_000]))
    dtype, op = dice.choice(DTYPES), dice.choice(list(reference.COMBINE))
    return Call(dice.choice(COLLECTIVES), (length,), dtype, op, dice.randrange(1000))
