"""The two collectives that keep a job's state and bring it back."""

from typing import Any

from .._errors import UsageError, summarize
from . import objects
from .checkpoints import Copy, Regroup


def checkpoint(group: Any, state: object) -> None:
    """Keeps a copy of a state, once all ranks have made theirs."""
    kept, copy, problem = group._checkpoints, None, None
    group._pending.await_collectives()  # whose results may be part of the state
    try:
        copy = kept.copy(*objects.dump_state(state))
    except Exception as error:
        problem = error
    votes = kept.votes
    votes[0, 0, 0], votes[0, 0, 1], votes[0, 0, 2] = kept.number, copy is None, kept.may_grow
    group.allreduce(votes.obj, "max")
    number, failed, grows = votes.tolist()[0][0]
    if failed:
        problems = group.allgather_object(problem and summarize(problem))
        rank, why = next((rank, why) for rank, why in enumerate(problems) if why)
        raise UsageError(
            f"rank {rank} cannot pickle its state, so the previous checkpoint stays: {why}"
        ) from problem
    kept.commit(number + 1, copy)
    kept.move_on()
    if grows:
        raise Regroup


def restore(group: Any, default: object) -> Any:
    """Returns a copy of the newest checkpoint that any rank holds, or else `default`."""
    kept = group._checkpoints
    held = group.allgather_object((kept.number, kept.latest and kept.latest.digest()))
    source = max(range(group.world_size), key=lambda rank: held[rank][0])
    if not held[source][0]:
        return default
    if any(lacking := [each != held[source] for each in held]):
        sent = kept.latest and Copy(kept.latest.stream, kept.latest.buffers)
        copy = group.scatter_object([sent if lacks else None for lacks in lacking], source)
        if copy:
            kept.commit(held[source][0], copy)
    return kept.latest.load()
