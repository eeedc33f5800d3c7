"""The group, and its collectives."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self, TypeVar, overload

import numpy as np

from .. import _checkpoint, _options, _shim
from .._buffers.arrays import Array
from .._buffers.containers import CONTAINERS
from .._errors import CollectiveError
from .._names import OPS, Kind
from . import many, objects, prepare, ragged
from .fast_path import fast_path
from .forming import Connecting, Listener, Splitting
from .futures import Future
from .member import Member, collective
from .messages import Messenger

_T = TypeVar("_T")
_Out = TypeVar("_Out")


def _new_stack(group: Member, a: Array) -> Array:
    return np.empty((group._world_size, *a.shape), a.dtype)


def _new_chunk(group: Member, a: Array) -> Array:
    return np.empty(prepare.chunk_length(a.size, group._rank, group._world_size), a.dtype)


class TcpCollective(Messenger):
    """One rank's membership of a group. All ranks make the same collectives, in the same order.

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
        `connect_timeout`, `heartbeat_timeout`, `transport`, `algorithm`, `compress`, `encrypt`,
        `streams`, `max_gather_bytes`, `storage` and `save_interval`.
        """
        forming = Connecting(listener, rank, addresses, token, _options.Options.parse(options))
        forming.wait()
        group = cls(forming)
        if forming.options.storage:
            try:
                _checkpoint.settle(group)
            except BaseException:
                group._close(finish=False)
                raise
        return group

    @collective
    def split(self, color: int | None, key: int = 0) -> Self | None:
        """Returns a new group of the ranks with this color, ordered by `key` and then by rank.

        A rank whose color is None gets None. The new group has this one's options, and is closed
        on its own.
        """
        most = 2**63 - 1
        if color is not None:
            color = int(color) if isinstance(color, bool | np.bool_) else color
            color = _options.integer("color", color, -most, most)
        key = _options.integer("key", key, -most, most)
        options = dataclasses.replace(self._options, timeout=self._timeout, storage=None)
        forming = Splitting(self._number, color, key, self._address, options)
        try:
            forming.wait()
        except CollectiveError as error:
            if error.call:  # it is this group's, and not the new one's
                self._note_failure(str(error))
            raise
        if color is None:
            forming.handle.close()
            return None
        child = type(self)(forming)
        child._descend_from(self, forming.place().in_parent)
        return child

    @overload
    def allreduce(self, a: _T, op: str = "sum", *, out: None = None) -> _T: ...
    @overload
    def allreduce(self, a: object, op: str = "sum", *, out: _Out) -> _Out: ...
    @fast_path(Kind.ALLREDUCE)
    @collective
    def allreduce(self, a: object, op: str = "sum", *, out: object = None) -> object:
        """Reduces `a` over the ranks, in place or into `out`, and returns what it wrote to.

        `a` may also be nested dicts, lists and tuples of arrays, which are reduced in place.
        """
        if out is None and isinstance(a, CONTAINERS):
            code = OPS[prepare.op_name(op)]
            if many.run_if_plain(self, Kind.ALLREDUCE_MANY, a, code, 0, True):
                return a
        return self._run(many.allreduce, a, op, out)

    @collective
    def allreduce_async(self, a: object, op: str = "sum", *, out: object = None) -> Future[Any]:
        """Starts an allreduce, and returns a future of its result.

        Leave the buffers alone until then. Calls run in the order made, whether async or not.
        """
        return self._queue(many.allreduce, a, op, out)

    @collective
    def allreduce_sum_f64(self, a: _T) -> _T:
        """Sums float64 in place."""
        prepare.require_dtype(a, "float64")
        return self.allreduce(a)

    @collective
    def allreduce_sum_i64(self, a: _T) -> _T:
        """Sums int64 in place, wrapping on overflow."""
        prepare.require_dtype(a, "int64")
        return self.allreduce(a)

    @collective
    def allreduce_max_f64(self, a: _T) -> _T:
        """Takes the maximum of float64 in place. A NaN on any rank gives NaN on all."""
        prepare.require_dtype(a, "float64")
        return self.allreduce(a, "max")

    @fast_path(Kind.BROADCAST)
    @collective
    def broadcast(self, a: _T, root: int = 0) -> _T:
        """Copies the root's `a`, which may be read-only, over the others'. Returns `a`.

        `a` may also be nested dicts, lists and tuples of arrays.
        """
        if isinstance(a, CONTAINERS):
            root = self._peer("root", root)
            if many.run_if_plain(self, Kind.BROADCAST_MANY, a, 0, root, root != self._rank):
                return a
        result: _T = self._run(many.broadcast, a, root, self._rank, self._world_size)
        return result

    @fast_path(Kind.BARRIER)
    @collective
    def barrier(self) -> None:
        """Returns once every rank has called it."""
        self._run(prepare.barrier)

    @fast_path(Kind.ALLGATHER, new_out=_new_stack, stacks=True)
    @collective
    def allgather(self, a: object, *, out: object = None) -> Any:
        """Returns every rank's `a`, as an array of shape `(world_size, *a.shape)`."""
        return self._run(prepare.allgather, a, out, self._world_size)

    @fast_path(Kind.REDUCE_SCATTER, new_out=_new_chunk)
    @collective
    def reduce_scatter(
        self, a: object, op: str = "sum", *, counts: Iterable[int] | None = None
    ) -> Any:
        """Reduces `a`, flattened, and returns this rank's block of the result.

        Blocks are `counts` long, or else as even as can be, with the longer ones first.
        """
        return self._run(prepare.reduce_scatter, a, op, counts, self._rank, self._world_size)

    @collective
    def reduce(self, a: object, op: str = "sum", root: int = 0, *, out: object = None) -> Any:
        """On the root, does what `allreduce` would. The others get None, with `a` untouched."""
        return self._run(prepare.reduce, a, op, root, out, self._rank, self._world_size)

    @collective
    def gather(self, a: object, root: int = 0, *, out: object = None) -> Any:
        """On the root, does what `allgather` would. The others get None."""
        return self._run(prepare.gather, a, root, out, self._rank, self._world_size)

    @collective
    def scatter(self, a: object, root: int = 0, *, out: _Out) -> _Out:
        """Fills rank r's `out` with the root's `a[r]`, and returns it. Others may pass None."""
        self._run(prepare.scatter, a, root, out, self._rank, self._world_size)
        return out

    @fast_path(Kind.ALLTOALL, new_out=lambda _, a: np.empty_like(a), deals=True)
    @collective
    def alltoall(self, a: object, *, out: object = None) -> Any:
        """Cuts the first axis into equal parts, and sends part r to rank r.

        The result has `a`'s shape, and its part r came from rank r.
        """
        return self._run(prepare.alltoall, a, out, self._world_size)

    @collective
    def alltoallv(self, blocks: Iterable[object]) -> list[Any]:
        """Sends `blocks[r]` to rank r, and returns what each rank sent here.

        The blocks of all ranks have one dtype, and may differ only in their first axis.
        """
        return ragged.alltoallv(self, blocks)

    @collective
    def broadcast_async(self, a: _T, root: int = 0) -> Future[_T]:
        """Starts a `broadcast`, under the rules of `allreduce_async`."""
        return self._queue(many.broadcast, a, root, self._rank, self._world_size)

    @collective
    def barrier_async(self) -> Future[None]:
        """Starts a `barrier`, under the rules of `allreduce_async`."""
        return self._queue(prepare.barrier)

    @collective
    def allgather_async(self, a: object, *, out: object = None) -> Future[Any]:
        """Starts an `allgather`, under the rules of `allreduce_async`."""
        return self._queue(prepare.allgather, a, out, self._world_size)

    @collective
    def reduce_scatter_async(
        self, a: object, op: str = "sum", *, counts: Iterable[int] | None = None
    ) -> Future[Any]:
        """Starts a `reduce_scatter`, under the rules of `allreduce_async`."""
        return self._queue(prepare.reduce_scatter, a, op, counts, self._rank, self._world_size)

    @collective
    def reduce_async(
        self, a: object, op: str = "sum", root: int = 0, *, out: object = None
    ) -> Future[Any]:
        """Starts a `reduce`, under the rules of `allreduce_async`."""
        return self._queue(prepare.reduce, a, op, root, out, self._rank, self._world_size)

    @collective
    def gather_async(self, a: object, root: int = 0, *, out: object = None) -> Future[Any]:
        """Starts a `gather`, under the rules of `allreduce_async`."""
        return self._queue(prepare.gather, a, root, out, self._rank, self._world_size)

    @collective
    def scatter_async(self, a: object, root: int = 0, *, out: _Out) -> Future[_Out]:
        """Starts a `scatter`, under the rules of `allreduce_async`."""
        return self._queue(prepare.scatter, a, root, out, self._rank, self._world_size)

    @collective
    def alltoall_async(self, a: object, *, out: object = None) -> Future[Any]:
        """Starts an `alltoall`, under the rules of `allreduce_async`."""
        return self._queue(prepare.alltoall, a, out, self._world_size)

    @collective
    def allgather_bytes(self, data: object) -> list[bytes]:
        """Returns every rank's block, by rank. The blocks may have any lengths."""
        if type(data) is bytes:
            return self._gather(Kind.ALLGATHER_BYTES, 0, [data], _shim.COPIES)
        return ragged.gather_buffer(self, data)

    @collective
    def allgather_object(self, obj: object) -> list[Any]:
        """Returns every rank's object, by rank, through pickle."""
        return objects.load(
            self, objects.send(self, Kind.ALLGATHER_OBJECT, 0, obj, _shim.VIEWS_IF_LARGE)
        )

    @collective
    def broadcast_object(self, obj: object, root: int = 0) -> Any:
        """Returns the root's object, through pickle. The other ranks' are ignored."""
        root = self._peer("root", root)
        if root == self._rank:
            objects.send(self, Kind.BROADCAST_OBJECT, root, obj, _shim.NO_BLOCKS)
            return obj
        received = self._gather(Kind.BROADCAST_OBJECT, root, [], _shim.VIEWS_IF_LARGE)
        return objects.load(self, [received[root]])[0]

    @collective
    def gather_object(self, obj: object, root: int = 0) -> list[Any] | None:
        """Returns every rank's object on the root, through pickle. The others get None."""
        root = self._peer("root", root)
        received = objects.deal(self, Kind.GATHER_OBJECT, root, [obj])
        return objects.load(self, received) if root == self._rank else None

    @collective
    def scatter_object(self, objs: Iterable[object] | None, root: int = 0) -> Any:
        """Returns the root's `objs[rank]`, through pickle. The other ranks' are ignored."""
        root, dealt = self._peer("root", root), []
        if root == self._rank:
            dealt = ragged.one_for_each_rank("objs", objs, self._world_size)
        received = objects.deal(self, Kind.SCATTER_OBJECT, root, dealt)
        return objects.load(self, [received[root]])[0]

    @collective
    def checkpoint(self, state: object, *, name: str = "default") -> None:
        """Keeps a copy of each rank's `state`, which outlives the loss of any one host.

        The states may differ between the ranks. Checkpoints of different names have nothing to do
        with each other. If any rank cannot pickle its state, all raise, and the previous
        checkpoint stays.
        """
        _checkpoint.checkpoint(self, state, _checkpoint.checked_name(name))

    @collective
    def restore(
        self,
        default: Any = None,
        *,
        name: str = "default",
        resize: Callable[[Sequence[Any]], Any] | None = None,
    ) -> Any:
        """Returns this rank's state of the newest complete checkpoint, or else `default`.

        If the checkpoint was made by a group of another size, every rank calls `resize` with the
        old ranks' states, and returns its result. Equal states suit any size without `resize`.
        """
        if not (resize is None or callable(resize)):
            raise TypeError(f"resize must be a function, not {type(resize).__name__}")
        return _checkpoint.restore(self, default, _checkpoint.checked_name(name), resize)


TcpCollective.__module__ = "silvic_net_py"
