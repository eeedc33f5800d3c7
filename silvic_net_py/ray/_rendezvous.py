"""Forms a group of actors that know only its name, through Ray's internal store.

Each rank posts its address, a random secret, and a digest of all those that it sees.
All connect once their digests agree. An entry that a crashed group left behind never agrees, since
its digest lacks the living ranks' secrets.
"""

import hashlib
import time

import ray

from .. import _options
from .._errors import CollectiveError, PeerLostError, RendezvousError
from .._group.collectives import TcpCollective
from . import _compat


def form(name: str, ranks: tuple[int, ...], rank: int, members: dict[int, str]) -> TcpCollective:
    """Returns the group of some ranks, once all have called this. `members` may be unknown."""
    label = repr((ray.get_runtime_context().namespace, name, ranks, sorted(members.items())))
    keys = {r: f"{hashlib.sha256(label.encode()).hexdigest()}/{r}".encode() for r in ranks}
    with TcpCollective.bind(ray.util.get_node_ip_address()) as listener:
        try:
            addresses, token = _agree(keys, rank, listener.address, _Wait(name, rank, members))
            try:
                return TcpCollective.connect(listener, ranks.index(rank), addresses, token)
            except CollectiveError as error:
                raise renumbered(error, ranks) from None
        finally:
            _compat.delete_key(keys[rank])


class _Wait:
    """Passes the time between two looks at the store, or raises if it is no use."""

    def __init__(self, name: str, rank: int, members: dict[int, str]) -> None:
        self._name, self._rank, self._members = name, rank, members
        self._timeout = _options.Options.parse({}).connect_timeout
        self._deadline, self._next_check = time.monotonic() + self._timeout, time.monotonic() + 1
        self._pause = 0.002

    def __call__(self, awaited: list[int]) -> None:
        if time.monotonic() > self._deadline:
            raise RendezvousError(
                f"rank {awaited[0]} did not join the collective group {self._name!r} within "
                f"{self._timeout:g} s",
                rank=self._rank,
                peer=awaited[0],
            )
        if self._members and time.monotonic() > self._next_check:
            for peer in filter(lambda peer: _compat.is_dead(self._members[peer]), awaited):
                text = f"rank {peer} was lost: its actor died before its first call"
                raise PeerLostError(text, rank=self._rank, peer=peer)
            self._next_check = time.monotonic() + 1
        self._pause = min(1.5 * self._pause, 0.1)
        time.sleep(self._pause)


def _agree(keys: dict[int, bytes], rank: int, address: str, wait: _Wait) -> tuple[list[str], str]:
    """The ranks' addresses, and a token."""
    own, posted = [address, _options.new_token()], "-"
    _compat.write_key(keys[rank], " ".join([*own, posted]).encode())
    while True:
        found = _compat.read_keys(list(keys.values()))
        if absent := [r for r, key in keys.items() if key not in found]:
            while not _compat.read_keys([keys[absent[0]]]):
                wait(absent)
            continue
        entries = {r: found[key].decode().split() for r, key in keys.items()}
        seen = [own if r == rank else entry[:2] for r, entry in entries.items()]
        if (digest := hashlib.sha256(repr(seen).encode()).hexdigest()) != posted:
            _compat.write_key(keys[rank], " ".join([*own, posted := digest]).encode())
        if not (behind := [r for r, entry in entries.items() if r != rank and entry[2] != digest]):
            return [entry[0] for entry in seen], digest
        wait(behind)


def renumbered(error: CollectiveError, ranks: tuple[int, ...]) -> CollectiveError:
    """An error of the group of some ranks, in the numbers that they have in the whole group."""
    numbers: dict[int | None, int] = dict(enumerate(ranks))
    text = str(error)
    if ranks != tuple(range(len(ranks))):
        text = f"between ranks {ranks[0]} and {ranks[1]}, called 0 and 1 here: {text}"
        if error.peer is not None:
            text = f"rank {numbers[error.peer]} is at fault, {text}"
    return type(error)(
        text, rank=numbers.get(error.rank), peer=numbers.get(error.peer), call=error.call
    )
