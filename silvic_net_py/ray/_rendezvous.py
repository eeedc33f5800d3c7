"""Forms a group of actors that know only its name, through Ray's internal store.

Each rank posts its address, a random secret, and a digest of all those that it sees.
All connect once their digests agree. An entry that a crashed group left behind never agrees, since
its digest lacks the living ranks' secrets.
"""

import hashlib
import time
from typing import Any

import ray
from ray.experimental import internal_kv

from .. import _options
from .._errors import CollectiveError, PeerLostError, RendezvousError
from .._group.collectives import TcpCollective

_NAMESPACE = b"silvic-net"


def form(name: str, ranks: tuple[int, ...], rank: int) -> TcpCollective:
    """Returns the group of some ranks, once all have called this."""
    store = internal_kv.internal_kv_get_gcs_client()
    label = repr((ray.get_runtime_context().namespace, name, ranks))
    keys = {r: f"{hashlib.sha256(label.encode()).hexdigest()}/{r}".encode() for r in ranks}
    timeout = _options.Options.parse({}).connect_timeout
    deadline, pause, posted = time.monotonic() + timeout, 0.002, None
    next_check = time.monotonic() + 1
    with TcpCollective.bind(ray.util.get_node_ip_address()) as listener:
        own = [listener.address, _options.new_token()]
        try:
            while True:
                found = store.internal_kv_multi_get(list(keys.values()), _NAMESPACE)
                entries = {r: found.get(key, b"- - -").decode().split() for r, key in keys.items()}
                seen = [own if r == rank else entry[:2] for r, entry in entries.items()]
                digest = hashlib.sha256(repr(seen).encode()).hexdigest()
                if digest != posted:
                    store.internal_kv_put(
                        keys[rank], " ".join([*own, digest]).encode(), True, _NAMESPACE
                    )
                    posted = digest
                if not (
                    behind := [
                        r for r, entry in entries.items() if r != rank and entry[2] != digest
                    ]
                ):
                    break
                if time.monotonic() > deadline:
                    absent = min(behind, key=lambda r: (entries[r][0] != "-", r))
                    raise RendezvousError(
                        f"rank {absent} did not make its first call on the collective group "
                        f"{name!r} within {timeout:g} s",
                        rank=rank,
                        peer=absent,
                    )
                if time.monotonic() > next_check:
                    _check_alive(name, behind, rank)
                    next_check = time.monotonic() + 1
                time.sleep(pause := min(1.5 * pause, 0.1))
            try:
                group = TcpCollective.connect(
                    listener, ranks.index(rank), [entry[0] for entry in seen], digest
                )
            except CollectiveError as error:
                raise renumbered(error, ranks) from None
        finally:
            store.internal_kv_del(keys[rank], False, _NAMESPACE)
    return group


def renumbered(error: CollectiveError, ranks: tuple[int, ...]) -> CollectiveError:
    """An error of the group of some ranks, in the numbers that they have in the whole group."""
    numbers: dict[int | None, int] = dict(enumerate(ranks))
    text = str(error)
    if ranks != tuple(range(len(ranks))):
        text = f"between ranks {ranks[0]} and {ranks[1]}, called 0 and 1 here: {text}"
    return type(error)(
        text, rank=numbers.get(error.rank), peer=numbers.get(error.peer), call=error.call
    )


def _check_alive(name: str, awaited: list[int], rank: int) -> None:
    """Raises if an awaited actor is dead. Only create_collective_group tells who those are."""
    try:
        info: Any = ray.get(ray.get_actor(f"info_{name}").get_info.remote())
    except (ValueError, ray.exceptions.RayActorError):
        return
    actors, _, ranks, *_ = info
    for peer in awaited if actors else ():
        if ray._private.state.actors(actors[ranks.index(peer)].hex()).get("State") == "DEAD":
            raise PeerLostError(
                f"rank {peer} was lost: its actor died before its first call", rank=rank, peer=peer
            )
