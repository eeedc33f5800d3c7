"""Collectives and messages as data, each of which can make itself and check its result."""

import dataclasses
import functools
import threading

import numpy as np
import reference

WITH_TWINS = [
    "allreduce",
    "broadcast",
    "barrier",
    "allgather",
    "reduce_scatter",
    "reduce",
    "gather",
]
WITH_TWINS += ["scatter", "alltoall", "allreduce_dict", "broadcast_list"]
OF_ANY_LENGTH = ["allgather_bytes", "allgather_object", "broadcast_object", "alltoallv"]
OF_ANY_LENGTH += ["gather_object", "scatter_object", "split"]
COLLECTIVES = ["allreduce"] * 3 + WITH_TWINS + OF_ANY_LENGTH
MESSAGES = ["sendrecv", "send_and_recv", "send_and_recv_any", "send_and_recv_object"]

_drawing = threading.Lock()


@functools.lru_cache(maxsize=1)
def _inputs(seed, world, shape, dtype):
    """Every rank's array. Ranks that are threads of one process draw them only once."""
    return [reference.sample(seed, rank, shape, dtype) for rank in range(world)]


class AsyncTwins:
    """A group that makes each call by its async twin."""

    def __init__(self, group):
        self.group, self.rank, self.world_size = group, group.rank, group.world_size

    def __getattr__(self, name):
        twin = getattr(self.group, f"{name}_async")
        return lambda *args, **kwargs: twin(*args, **kwargs).result()


@dataclasses.dataclass(frozen=True)
class Call:
    collective: str
    shape: tuple
    dtype: str = "float64"
    op: str = "sum"
    seed: int = 0
    root: int = 0
    counts: tuple | None = None
    by_twin: bool = False

    def variant(self):
        """A collective that must not be taken for this one."""
        if self.collective in ("barrier", *OF_ANY_LENGTH):
            return dataclasses.replace(self, collective="allreduce")
        return dataclasses.replace(self, shape=(self.shape[0] + 1,), counts=None)

    def prepare(self, group):
        """Returns a function that makes the call on this rank, and checks the result."""
        with _drawing:
            inputs = _inputs(self.seed, group.world_size, self.shape, self.dtype)
        if self.by_twin and self.collective in (*WITH_TWINS, "send_and_recv", "send_and_recv_any"):
            group = AsyncTwins(group)
        call, expected = getattr(self, f"_{self.collective}")(group, inputs, inputs[group.rank])

        def checked():
            assert reference.same_bits(call(), expected), (
                f"rank {group.rank} got a wrong result for {self}"
            )

        return checked

    def _allreduce(self, group, inputs, own):
        return lambda: group.allreduce(own.copy(), self.op), reference.allreduce(inputs, self.op)

    def _allgather_bytes(self, group, inputs, own):
        blocks = [a.tobytes()[: a.nbytes * rank // len(inputs)] for rank, a in enumerate(inputs)]
        return lambda: group.allgather_bytes(blocks[group.rank]), blocks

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

    def _on_root(self, group, result):
        return result if group.rank == self.root else None

    def _reduce(self, group, inputs, own):
        def call():
            a = own.copy()
            return [group.reduce(a, self.op, self.root), a]

        result = self._on_root(group, reference.allreduce(inputs, self.op))
        return call, [result, own if result is None else result]

    def _gather(self, group, inputs, own):
        return lambda: group.gather(own, self.root), self._on_root(group, np.stack(inputs))

    def _scatter(self, group, inputs, own):
        stack = self._on_root(group, np.stack(inputs))
        return lambda: group.scatter(stack, self.root, out=np.zeros_like(own)), own

    def _alltoall(self, group, inputs, own):
        parts = [[np.roll(a, to) for to in range(len(inputs))] for a in inputs]
        sent = np.concatenate(parts[group.rank])
        return lambda: group.alltoall(sent), np.concatenate([row[group.rank] for row in parts])

    def _pieces(self, a, count, salt=0):
        cuts = np.random.default_rng([self.seed, salt]).random(count - 1) ** 4 * self.shape[0]
        return np.split(a, np.sort(cuts.astype(int)))

    def _alltoallv(self, group, inputs, own):
        blocks = [self._pieces(a, len(inputs), rank) for rank, a in enumerate(inputs)]
        return lambda: group.alltoallv(blocks[group.rank]), [row[group.rank] for row in blocks]

    def _gather_object(self, group, inputs, own):
        objects = [[a[rank:].view(np.uint8)] for rank, a in enumerate(inputs)]
        return lambda: group.gather_object(objects[group.rank], self.root), self._on_root(
            group, objects
        )

    def _scatter_object(self, group, inputs, own):
        objects = [[a[rank:].view(np.uint8)] for rank, a in enumerate(inputs)]
        return lambda: group.scatter_object(self._on_root(group, objects), self.root), objects[
            group.rank
        ]

    def _allreduce_dict(self, group, inputs, own):
        def call():
            members = list(enumerate(self._pieces(own.copy(), 6)))
            result = group.allreduce(dict(members[:: 1 if group.rank % 2 else -1]), self.op)
            return [result[key] for key in range(6)]

        by_key = zip(*(self._pieces(a, 6) for a in inputs), strict=True)
        return call, [reference.allreduce(list(members), self.op) for members in by_key]

    def _broadcast_list(self, group, inputs, own):
        expected = self._pieces(inputs[self.root], 6)
        return lambda: group.broadcast(self._pieces(own.copy(), 6), self.root), expected

    def _split(self, group, inputs, own):
        def call():
            with group.split(0) as twin:
                return twin.allreduce(own.copy(), self.op)

        return call, reference.allreduce(inputs, self.op)

    def _sendrecv(self, group, inputs, own):
        dest, source = (group.rank + 1) % len(inputs), (group.rank - 1) % len(inputs)
        return lambda: group.sendrecv(own, dest, np.zeros_like(own), source), inputs[source]

    def _pass_on(self, group, inputs, send, receive):
        """Passes the first rank's array along all the others."""

        def call():
            a = receive(group.rank - 1) if group.rank else inputs[0]
            if group.rank + 1 < len(inputs):
                send(a, group.rank + 1, tag=self.seed)
            return a

        return call, inputs[0]

    def _send_and_recv(self, group, inputs, own):
        def receive(source):
            return group.recv(np.zeros_like(own), source, tag=self.seed)

        return self._pass_on(group, inputs, group.send, receive)

    def _send_and_recv_any(self, group, inputs, own):
        def receive(source):
            a = np.zeros_like(own)
            assert group.recv_any(a, tag=self.seed) == source
            return a

        return self._pass_on(group, inputs, group.send, receive)

    def _send_and_recv_object(self, group, inputs, own):
        def receive(source):
            return group.recv_object(source, tag=self.seed)

        return self._pass_on(group, [a.view(np.uint8) for a in inputs], group.send_object, receive)


def draw(dice, world, options, kinds=(*COLLECTIVES, *MESSAGES)):
    length = dice.randrange(dice.choice([2 * world, 1000, 1000, 20_000, 100_000]))
    dtype = dice.choice(reference.DTYPES)
    cuts = sorted(dice.choice([0, length, dice.randint(0, length)]) for _ in range(world - 1))
    return Call(
        collective=dice.choice([k for k in kinds if k != "split" or "algorithm" not in options]),
        shape=(length,),
        dtype=dtype,
        op=dice.choice(reference.operators(dtype)),
        seed=dice.randrange(1000),
        root=dice.randrange(world),
        counts=dice.choice([None, tuple(np.diff([0, *cuts, length]).tolist())]),
        by_twin=dice.random() < 0.3,
    )
