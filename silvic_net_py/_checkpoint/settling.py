"""Gives the ranks of a new group the states that they should hold, and the job its storage."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from .._errors import UsageError, summarize
from .._names import Kind
from . import plan
from .claim import Claim
from .courier import Courier
from .keeper import Checkpoints
from .saver import Saver
from .shelf import Held


class Settled(NamedTuple):
    """A checkpoint, and the states of it that each rank holds."""

    checkpoint: plan.Checkpoint
    holders: list[set[plan.Digest]]


def settle(
    group: Any, places: Sequence[int | None] | None = None, *, name: str | None = None
) -> dict[str, Settled | None]:
    """A collective. Returns each name that any rank knows, with None where a state is lost.

    Afterwards each rank holds its own state, and a partner on another host holds it too. In a
    hand-over, `places` has each rank's place in the group that goes on, or None if it leaves.
    With a `name`, it leaves out the others if this group has settled them before.
    """
    kept: Checkpoints = group._checkpoints
    courier, saver = Courier(group, Kind.RESTORE), kept.saver
    with kept.busy:
        only, group._has_settled = name if group._has_settled else None, True
        shared = courier.share((kept.inventory(only), saver and saver.claim))
        inventories, claims = zip(*shared, strict=True)
        if saver:
            claim = max(filter(None, claims), default=None) or _claim(courier, saver, group.rank)
            saver.start(claim, renews=(places[group.rank] if places else group.rank) == 0)
        settled: dict[str, Settled | None] = {}
        with courier.in_step():
            for each, newest in plan.newest(inventories).items():
                settled[each] = _spread(group, newest, inventories, places) if newest else None
        return settled


def _spread(
    group: Any,
    checkpoint: plan.Checkpoint,
    inventories: Sequence[plan.Inventory],
    places: Sequence[int | None] | None,
) -> Settled:
    courier, shelf = Courier(group, Kind.RESTORE), group._checkpoints.shelf(checkpoint.name)
    shelf.is_resizable = any(checkpoint.name in each.resizable for each in inventories)
    before = [inventory.held.get(checkpoint, frozenset()) for inventory in inventories]
    wanted = plan.holders(checkpoint, before, group._hosts, places or range(group.world_size))
    held = next((each for each in shelf.held if each.checkpoint == checkpoint), None)
    if held is None:
        shelf.add(held := Held(checkpoint, {}, group.rank))
    if rounds := plan.rounds(before, wanted):
        courier.deliver(rounds, held.copies, shelf)
        courier.gather(b"\0")  # no rank lets go of a state until its new holders have it
    if places is None:  # a hand-over may yet fail, and the old group go on
        shelf.keep_only(
            Held(checkpoint, {s: held.copies[s] for s in wanted[group.rank]}, group.rank)
        )
        shelf.free_spare()
    return Settled(checkpoint, wanted)


def _claim(courier: Courier, saver: Saver, rank: int) -> Claim:
    """Rank 0 claims the storage, and then every rank checks that it can use it."""
    claim, problem = None, None
    try:
        claim = saver.take_claim() if rank == 0 else None
    except Exception as error:
        problem = _describe(error)
    claim, problem = courier.share((claim, problem))[0]
    if not problem:
        try:
            saver.probe(claim)
        except Exception as error:
            problem = _describe(error)
    for other, why in enumerate(courier.share(problem)):
        if why:
            if claim and rank == 0:
                saver.give_up(claim)
            raise UsageError(f"rank {other} cannot use the storage {saver.shown}: {why}")
    assert isinstance(claim, Claim)
    return claim


def _describe(error: Exception) -> str:
    return str(error) if isinstance(error, UsageError) else summarize(error)
