"""Decides which checkpoint counts, who should hold which state, and who sends it. It does no I/O.

A state is known by its digest. So ranks with equal states hold each other's, and send nothing.
"""

import collections
import dataclasses
import functools
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

Digest = bytes


@dataclasses.dataclass(frozen=True, order=True)
class Checkpoint:
    """What all ranks know of one checkpoint. Of two with one name, the newer is the greater."""

    name: str
    epoch: int  # of the job's claim on its storage, or 0 without storage
    number: int
    states: tuple[Digest, ...]  # by rank
    time: float = dataclasses.field(default=0.0, compare=False)
    # The pieces that all states have, if the states differ and there is storage to write them to.
    common: tuple[bytes, ...] = dataclasses.field(default=(), compare=False)

    def is_uniform(self) -> bool:
        """Whether all ranks have the same state, which then suits a group of any size."""
        return self.states.count(self.states[0]) == len(self.states)

    def suits(self, size: int) -> bool:
        """Whether a group of some size can restore it without `resize`."""
        return size == len(self.states) or self.is_uniform()

    def state_of(self, rank: int) -> Digest:
        """The state of a rank in a group that it suits."""
        return self.states[rank % len(self.states)]


class Inventory(NamedTuple):
    """What one process holds."""

    held: Mapping[Checkpoint, frozenset[Digest]]
    resizable: frozenset[str] = frozenset()  # the names that it has restored with a `resize`


class Outlook(NamedTuple):
    """What some processes could restore between them."""

    holds_state: bool  # they have all states of some checkpoint
    lost: bool  # they know of a name for which they have no whole checkpoint
    size: int | None  # the only size of group that suits their checkpoints, or None for any


class Move(NamedTuple):
    """One state on its way."""

    source: int
    dest: int
    state: Digest


def newest(inventories: Iterable[Inventory]) -> dict[str, Checkpoint | None]:
    """For each name, the newest checkpoint of which every state is held, if there is one."""
    held = collections.defaultdict[Checkpoint, set[Digest]](set)
    for inventory in inventories:
        for checkpoint, states in inventory.held.items():
            held[checkpoint] |= states
    chosen: dict[str, Checkpoint | None] = {}
    for checkpoint in sorted(held):
        is_whole = held[checkpoint].issuperset(checkpoint.states)
        chosen[checkpoint.name] = checkpoint if is_whole else chosen.get(checkpoint.name)
    return chosen


def outlook(inventories: Iterable[Inventory]) -> Outlook:
    """Says whether some processes can go on without the others, and in a group of what size."""
    inventories = list(inventories)
    chosen = newest(inventories)
    whole = list(filter(None, chosen.values()))
    resizable = frozenset[str]().union(*(each.resizable for each in inventories))
    sizes = (len(c.states) for c in whole if not c.is_uniform() and c.name not in resizable)
    return Outlook(bool(whole), len(whole) < len(chosen), next(sizes, None))


@functools.lru_cache(16)
def partners(hosts: tuple[Hashable, ...]) -> list[int]:
    """The rank that holds a second copy of each rank's state. It is on another host if any is.

    Each rank is the partner of one other, unless one host has more than half of the ranks.
    """
    by_host = collections.defaultdict[Hashable, list[int]](list)
    for rank, host in enumerate(hosts):
        by_host[host].append(rank)
    largest, *others = sorted(by_host.values(), key=len, reverse=True)
    rest = [rank for ranks in others for rank in ranks]
    if len(largest) > len(rest) > 0:
        pairs = {rank: rest[i % len(rest)] for i, rank in enumerate(largest)}
        pairs |= dict(zip(rest, largest, strict=False))
    else:
        order, shift = largest + rest, len(largest) if rest else 1
        pairs = dict(zip(order, order[shift:] + order[:shift], strict=True))
    return [pairs[rank] for rank in range(len(hosts))]


def holders(
    checkpoint: Checkpoint,
    held: Sequence[Collection[Digest]],
    hosts: Sequence[Hashable],
    places: Sequence[int | None],
) -> list[set[Digest]]:
    """The states that each rank should hold, so that the loss of any one host loses none.

    `places` has each rank's place in the group that goes on, or None for a rank that leaves.
    """
    staying = [rank for _, rank in sorted((p, r) for r, p in enumerate(places) if p is not None)]
    seconds = partners(tuple(hosts[rank] for rank in staying))
    partner = {rank: staying[second] for rank, second in zip(staying, seconds, strict=True)}
    wanted = [set[Digest]() for _ in places]
    if checkpoint.suits(len(staying)):
        for place, rank in enumerate(staying):
            wanted[rank].add(checkpoint.state_of(place))
            wanted[partner[rank]].add(checkpoint.state_of(place))
        return wanted
    # No state is any rank's own now, so each stays where it is if it can.
    having = _ranks_by_state({rank: held[rank] for rank in staying})
    for index, state in enumerate(dict.fromkeys(checkpoint.states)):
        first, *others = having[state] or [staying[index % len(staying)]]
        has_one_host = hosts[partner[first]] == hosts[first]
        apart = (rank for rank in others if has_one_host or hosts[rank] != hosts[first])
        second = next(apart, partner[first])
        wanted[first].add(state)
        wanted[second].add(state)
    return wanted


def rounds(held: Sequence[Collection[Digest]], wanted: Sequence[set[Digest]]) -> list[list[Move]]:
    """The moves that give each rank what it wants. In a round, a rank sends one and gets one.

    A rank that has received a state passes it on in later rounds.
    """
    having = _ranks_by_state(dict(enumerate(held)))
    lacking = {r: sorted(rest) for r, want in enumerate(wanted) if (rest := want - set(held[r]))}
    planned = []
    while lacking:
        moves: dict[int, Move] = {}  # by source
        idle = {state: iter(ranks) for state, ranks in having.items()}
        for dest, states in lacking.items():
            offers = (Move(r, dest, state) for state in states for r in idle[state])
            if move := next((each for each in offers if each.source not in moves), None):
                moves[move.source] = move
        for _, dest, state in moves.values():
            having[state].append(dest)
            lacking[dest].remove(state)
        lacking = {rank: states for rank, states in lacking.items() if states}
        planned.append(list(moves.values()))
    return planned


def _ranks_by_state(held: Mapping[int, Collection[Digest]]) -> dict[Digest, list[int]]:
    having = collections.defaultdict[Digest, list[int]](list)
    for rank, states in held.items():
        for state in states:
            having[state].append(rank)
    return having
