"""The eight calls of ray.util.collective, for a rank to make."""

import numpy as np
from ray.util import collective
from ray.util.collective.types import ReduceOp


def every_call(backend, rank, world, convert=np.asarray, name="default"):
    """Makes the group unless the backend is None. Returns each call's result as a list."""

    def own(scale=1):
        return convert(np.array([1.0, 2.0]) * (rank + 1) * scale)

    if backend:
        collective.init_collective_group(world, rank, backend, name)
    results = {op.name: own() for op in ReduceOp} | {
        call: own() for call in ("reduce", "broadcast", "block", "message")
    }
    for op in ReduceOp:
        collective.allreduce(results[op.name], name, op)
    collective.reduce(results["reduce"], 1, name)
    collective.broadcast(results["broadcast"], 1, name)
    collective.allgather(gathered := [own() for _ in range(world)], own(), name)
    collective.reducescatter(results["block"], [own(10**r) for r in range(world)], name)
    if rank < 2:
        (collective.recv if rank else collective.send)(results["message"], 1 - rank, name)
    collective.barrier(name)
    collective.destroy_collective_group(name)
    return {call: a.tolist() for call, a in results.items()} | {
        "gathered": [a.tolist() for a in gathered]
    }
