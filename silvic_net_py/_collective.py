"""The group's collectives."""

from collections.abc import Iterable
from typing import Any, Self, TypeVar, overload

import numpy as np

from . import _blocks, _native, _objects, _options, _prepare, _shim
from ._async import Future
from ._buffers import Array
from ._fast_path import fast_path
from ._member import Member, collective
from ._names import Kind
from ._rendezvous import Forming, Listener

_T = TypeVar("_T")
_Out = TypeVar("_Out")


def _new_stack(group: Member, a: Array) -> Array:
    return np.empty((group._world_size, *a.shape), a.dtype)


def _new_chunk(group: Member, a: Array) -> Array:
    return np.empty(_prepare.chunk_length(a.size, group._rank, group._world_size), a.dtype)


class TcpCollective(Member):
    """One rank's membership of a group. All ranks make the same calls, in the same order.

    Get one from `get_group`, `spawn` or `TcpCollective.connect`.
    """

    @staticmethod
    def bind(host: str, ports: _options.Ports = None) -> Listener:
        """Listens on one address of this host, on any port or the first free one of `ports`."""
        return Listener(host, None, ports)

    @staticmethod
    def bind_advertised(host: str, advertised: str, ports: _options.Ports = None) -> Listener:
        """Listens on `host`, which may be "0.0.0.0", and has peers dial "host" or "host:port"."""
        return Listener(host, _options.text("advertised", advertised), ports)

    @classmethod
    def connect(
        cls,
        listener: Listener,
        rank: int,
        addresses: Iterable[str],
        token: str | bytes,
        **options: Any,
    ) -> Self:
        """Joins the group, and returns once the whole ring has formed.

        It takes over the listener, unless it refuses its arguments. The options are `timeout`,
        `connect_timeout`, `heartbeat_timeout`, `transport`, `algorithm`, `compress` and
        `max_gather_bytes`.
        """
        forming = Forming(listener, rank, addresses, token, _options.Options.parse(options))
        try:
            while not forming.poll():
                _native.on_pause(forming.handle.number)
        except BaseException as error:
            forming.give_up(f"it was interrupted by {type(error).__name__}")
            raise
        return cls(forming)

    @overload
    def allreduce(self, a: _T, op: str = "sum", *, out: None = None) -> _T: ...
    @overload
    def allreduce(self, a: object, op: str = "sum", *, out: _Out) -> _Out: ...
    @fast_path(Kind.ALLREDUCE)
    @collective
    def allreduce(self, a: object, op: str = "sum", *, out: object = None) -> object:
        """Reduces `a` over the ranks, in place or into `out`, and returns what it wrote to."""
        return self._run(_prepare.allreduce, a, op, out)

    @collective
    def allreduce_async(self, a: object, op: str = "sum", *, out: object = None) -> Future[Any]:
        """Starts an allreduce, and returns a future of its result.

        Leave the buffers alone until then. Calls run in the order made, whether async or not.
        """
        return self._queue(_prepare.allreduce, a, op, out)

    @collective
    def allreduce_sum_f64(self, a: _T) -> _T:
        """Sums float64 in place."""
        _prepare.require_dtype(a, "float64")
        return self.allreduce(a)

    @collective
    def allreduce_sum_i64(self, a: _T) -> _T:
        """Sums int64 in place, wrapping on overflow."""
        _prepare.require_dtype(a, "int64")
        return self.allreduce(a)

    @collective
    def allreduce_max_f64(self, a: _T) -> _T:
        """Takes the maximum of float64 in place. A NaN on any rank gives NaN on all."""
        _prepare.require_dtype(a, "float64")
        return self.allreduce(a, "max")

    @fast_path(Kind.BROADCAST)
    @collective
    def broadcast(self, a: _T, root: int = 0) -> _T:
        """Copies the root's `a`, which may be read-only, over the others'. Returns `a`."""
        result: _T = self._run(_prepare.broadcast, a, root, self._rank, self._world_size)
        return result

    @fast_path(Kind.BARRIER)
    @collective
    def barrier(self) -> None:
        """Returns once every rank has called it."""
        self._run(_prepare.barrier)

    @fast_path(Kind.ALLGATHER, new_out=_new_stack, stacks=True)
    @collective
    def allgather(self, a: object, *, out: object = None) -> Any:
        """Returns every rank's `a`, as an array of shape `(world_size, *a.shape)`."""
        return self._run(_prepare.allgather, a, out, self._world_size)

    @fast_path(Kind.REDUCE_SCATTER, new_out=_new_chunk)
    @collective
    def reduce_scatter(
        self, a: object, op: str = "sum", *, counts: Iterable[int] | None = None
    ) -> Any:
        """Reduces `a`, flattened, and returns this rank's block of the result.

        Blocks are `counts` long, or else as even as can be, with the longer ones first.
        """
        return self._run(_prepare.reduce_scatter, a, op, counts, self._rank, self._world_size)

    @collective
    def allgather_bytes(self, data: object) -> list[bytes]:
        """Returns every rank's block, by rank. The blocks may have any lengths."""
        if type(data) is bytes:
            return self._gather(Kind.ALLGATHER_BYTES, 0, [data], _shim.COPIES)
        return _blocks.gather_buffer(self, data)

    @collective
    def allgather_object(self, obj: object) -> list[Any]:
        """Returns every rank's object, by rank, through pickle."""
        return _objects.load(
            self, _objects.send(self, Kind.ALLGATHER_OBJECT, 0, obj, _shim.VIEWS_IF_LARGE)
        )

    @collective
    def broadcast_object(self, obj: object, root: int = 0) -> Any:
        """Returns the root's object, through pickle. The other ranks' are ignored."""
        root = _options.integer("root", root, 0, self._world_size - 1)
        if root == self._rank:
            _objects.send(self, Kind.BROADCAST_OBJECT, root, obj, _shim.NO_BLOCKS)
            return obj
        blocks = self._gather(Kind.BROADCAST_OBJECT, root, [], _shim.VIEWS_IF_LARGE)
        return _objects.load(self, [blocks[root]])[0]


TcpCollective.__module__ = "silvic_net_py"
