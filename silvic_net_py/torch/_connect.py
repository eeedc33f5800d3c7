"""Forms a group through torch's store."""

import datetime
import os
import socket
import sys
from typing import Any

import torch.distributed as dist

from .._group.collectives import TcpCollective
from .._group.forming import Listener
from .._launch import registry
from .._options import new_token
from ._backend import ProcessGroup


def _listen(store: Any) -> Listener:
    """Listens where the user says, else on Ray's address, else on the way to the store's host."""
    if interface := os.environ.get("SILVIC_SOCKET_IFNAME"):
        return Listener(interface, None, None, interface=True)
    if (ray := sys.modules.get("ray")) and ray.is_initialized():
        return Listener(ray.util.get_node_ip_address(), None, None)
    while isinstance(store, dist.PrefixStore):
        store = store.underlying_store
    if not isinstance(store, dist.TCPStore):
        return Listener(socket.gethostname(), None, None)
    family, kind, _, _, address = min(
        socket.getaddrinfo(store.host, store.port, type=socket.SOCK_DGRAM)
    )
    with socket.socket(family, kind) as probe:
        probe.connect(address)  # which picks a route, and sends nothing
        return Listener(probe.getsockname()[0], None, None)


def create(store: Any, rank: int, world_size: int, timeout: datetime.timedelta) -> ProcessGroup:
    """Forms a process group, as torch asks."""
    # The store may outlive a group, or a whole attempt under torchrun.
    prefix = f"silvic/{os.environ.get('TORCHELASTIC_RESTART_COUNT', '0')}"
    with _listen(store) as listener:
        store.set(f"{prefix}/{rank}", f"{listener.address} {new_token()}")
        entries = [store.get(f"{prefix}/{r}").decode().split() for r in range(world_size)]
        addresses, token = [address for address, _ in entries], entries[0][1]
        group = TcpCollective.connect(listener, rank, addresses, token, timeout=timeout)
    registry.unnamed.add(group)
    store.delete_key(f"{prefix}/{rank}")
    group.barrier()
    return ProcessGroup(group)
