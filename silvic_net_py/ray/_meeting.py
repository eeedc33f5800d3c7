"""Forms a group of actors that know only its name, through Ray's internal store.

Each rank posts its address, a random secret, and a digest of all those that it sees.
All connect once their digests agree. An entry that a crashed group left behind never agrees, since
its digest lacks the living ranks' secrets.
"""

import hashlib
import time

import ray
from ray.experimental import internal_kv

from .. import _options
from .._collective import TcpCollective
from .._errors import RendezvousError

_NAMESPACE = b"silvic-net"


def meet(name: str, ranks: tuple[int, ...], rank: int) -> TcpCollective:
    """Returns the group of some ranks, once all have called this."""
    store = internal_kv.internal_kv_get_gcs_client()
    label = repr((ray.get_runtime_context().namespace, name, ranks))
    keys = {r: f"{hashlib.sha256(label.encode()).hexdigest()}/{r}".encode() for r in ranks}
    timeout = _options.Options.parse({}).connect_timeout
    deadline, pause, posted = time.monotonic() + timeout, 0.002, None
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
                time.sleep(pause := min(1.5 * pause, 0.1))
            group = TcpCollective.connect(
                listener, ranks.index(rank), [entry[0] for entry in seen], digest
            )
        finally:
            store.internal_kv_del(keys[rank], False, _NAMESPACE)
    group._like_gloo = True
    return group
