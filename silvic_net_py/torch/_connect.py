"""Makes the backend of a new process group, as torch asks."""

import functools
import os
import socket
import sys
import warnings
from typing import Any

import torch.distributed as dist

from .._group.collectives import TcpCollective
from .._group.forming import Listener
from .._launch import registry
from .._native import log
from . import _borrowed, _compat, _store
from ._backend import Backend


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


def create(request: Any, pg_options: object) -> Backend:
    """Forms a group through the request's store."""
    if pg_options is not None:
        warnings.warn(
            f"the silvic backend takes no pg_options, and ignores this {type(pg_options).__name__}",
            stacklevel=2,
        )
    if backend := _borrowed.create(request):
        return backend
    store, rank, timeout = request.store, request.group_rank, request.timeout
    with _listen(store) as listener:
        addresses, token, keys = (
            _store.follow(store, rank, listener.address)
            if rank
            else _store.lead(store, request.group_size, listener.address, timeout.total_seconds())
        )
        group = TcpCollective.connect(listener, rank, addresses, token, timeout=timeout)
    registry.unnamed.add(group)
    for key in keys:
        store.delete_key(key)
    group.barrier()  # so that the store's host outlasts the others' use of it
    return Backend(group)


def replace_gloo() -> None:
    """Has torch make this backend wherever it is asked for Gloo on CPUs."""
    _compat.register_as_gloo(_create_for_gloo)


def _create_for_gloo(request: Any, pg_options: object) -> Backend:
    _announce()
    return create(request, pg_options)


@functools.cache
def _announce() -> None:
    log.warning("SILVIC_REPLACE_GLOO is set, so silvic-net stands in for Gloo")
