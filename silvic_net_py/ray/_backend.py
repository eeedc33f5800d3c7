"""The "silvic" backend of ray.util.collective."""

import functools
import threading
from collections.abc import Callable
from typing import Any, TypeGuard

import numpy as np
from ray.util.collective.collective_group.base_collective_group import BaseGroup

from .. import _gloo
from .._buffers import Array
from .._errors import CollectiveError
from .._group import prepare
from .._group.collectives import TcpCollective
from . import _compat, _rendezvous


def _is_plain(tensor: object) -> TypeGuard[Array]:
    """Whether a flat view of it can take the fast path."""
    return type(tensor) is np.ndarray and tensor.flags.c_contiguous


class Backend(BaseGroup):
    """One rank of a collective group.

    The ranks meet in `init_collective_group`, since a name alone would not keep two teams apart
    later. After `create_collective_group` the members are known, but Ray builds this in an actor's
    first call, which the others need not make if it is a message. So there all ranks connect in the
    first collective, and two that exchange messages before that connect by themselves.
    """

    def __init__(self, world_size: int, rank: int, group_name: str) -> None:
        super().__init__(world_size, rank, group_name)
        self._groups: dict[tuple[int, ...], TcpCollective] = {}  # by their ranks
        self._place = rank, world_size
        self._everyone = tuple(range(world_size))
        self._locks: Callable[[tuple[int, ...]], threading.Lock] = functools.cache(
            lambda _: threading.Lock()
        )
        self._members = _compat.declared_members(group_name)
        if not self._members:
            self._all()

    @classmethod
    def backend(cls) -> str:
        return "SILVIC"

    @classmethod
    def check_backend_availability(cls) -> bool:
        return True

    def destroy_group(self) -> None:
        for group in self._groups.values():
            group.close()

    def _of(self, ranks: tuple[int, ...]) -> TcpCollective:
        with self._locks(ranks):
            if ranks not in self._groups:
                self._groups[ranks] = _rendezvous.form(
                    self.group_name, ranks, self.rank, self._members
                )
            return self._groups[ranks]

    def _all(self) -> TcpCollective:
        return self._groups.get(self._everyone) or self._of(self._everyone)

    def _exchange(self, tensor: object, peer: int, *, sends: bool) -> None:
        """Sends or receives, on the group that the two ranks have used for that so far."""
        ranks: tuple[int, ...] = (min(self.rank, peer), max(self.rank, peer))
        if ranks not in self._groups and self._everyone in self._groups:
            ranks = self._everyone
        group, peer = self._of(ranks), ranks.index(peer)
        try:
            if _is_plain(tensor):
                (group.send if sends else group.recv)(np.ravel(tensor), peer)
            else:
                group._run_message(lambda: _gloo.message(group, tensor, peer, 0, sends=sends))
        except CollectiveError as error:
            raise _rendezvous.renumbered(error, ranks) from None

    def allreduce(self, tensor: Any, allreduce_options: Any = None) -> None:
        op, group = _gloo.op_name(_compat.operator(allreduce_options), tensor[0]), self._all()
        if _is_plain(tensor[0]):
            group.allreduce(tensor[0].ravel(), op)
        else:
            _gloo.run(group, prepare.allreduce, tensor[0], op, None)

    def barrier(self, barrier_options: Any = None) -> None:
        self._all().barrier()

    def reduce(self, tensor: Any, reduce_options: Any = None) -> None:
        op = _gloo.op_name(_compat.operator(reduce_options), tensor[0])
        root, place = reduce_options.root_rank, self._place
        _gloo.run(self._all(), prepare.reduce, tensor[0], op, root, None, *place)

    def broadcast(self, tensor: Any, broadcast_options: Any = None) -> None:
        root = broadcast_options.root_rank
        _gloo.run(self._all(), prepare.broadcast, tensor[0], root, *self._place)

    def allgather(self, tensor_list: Any, tensor: Any, allgather_options: Any = None) -> None:
        group = self._all()
        _gloo.run(group, _gloo.gather, tensor_list[0], tensor[0], None, group)

    def reducescatter(
        self, tensor: Any, tensor_list: Any, reducescatter_options: Any = None
    ) -> None:
        op = _gloo.op_name(_compat.operator(reducescatter_options), tensor[0])
        group = self._all()
        _gloo.run(group, _gloo.reduce_scatter, tensor[0], tensor_list[0], op, group)

    def send(self, tensor: Any, send_options: Any) -> None:
        self._exchange(tensor[0], send_options.dst_rank, sends=True)

    def recv(self, tensor: Any, recv_options: Any) -> None:
        self._exchange(tensor[0], recv_options.src_rank, sends=False)
