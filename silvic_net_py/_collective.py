"""The group, and its collectives."""

import copy
import functools
import pickle
import sys
from collections.abc import Callable, Iterable
from typing import Any, NoReturn, ParamSpec, Self, TypeVar, overload

import numpy as np

from . import _buffers, _native, _options, _staging, _stats
from ._async import Future, Pending
from ._errors import UsageError, summarize
from ._gather import Room
from ._native import UNUSUAL, attend, log
from ._rendezvous import Forming, Listener
from ._staging import OPS, Staged

_P = ParamSpec("_P")
_T = TypeVar("_T")
_Out = TypeVar("_Out")

# As engine.Kind numbers them.
_ALLREDUCE, _ALLGATHER_BYTES, _BROADCAST, _BARRIER, _ALLGATHER, _REDUCE_SCATTER = range(1, 7)
_ALLGATHER_OBJECT, _BROADCAST_OBJECT = 7, 8
_ASYNC = 0x100
_BYTES = ord("B")
_NOTHING = bytearray()


class TcpCollective:
    """One rank's membership of a group. All ranks make the same calls, in the same order.

    Get one from `get_group`, `spawn` or `TcpCollective.connect`.
    """

    def __init__(self, formed: Forming) -> None:
        if not isinstance(formed, Forming):
            raise TypeError("get a group from get_group, spawn or TcpCollective.connect")
        self._handle = formed.handle
        self._number = formed.handle.number
        self._shortcut = self._number  # or 0, while an async call has yet to copy back
        self._call = _native.core.call
        self._rank = formed.rank
        self._world_size = len(formed.addresses)
        self._timeout = formed.options.timeout
        self._rooms: list[Room] = []  # at most one, which a gather takes out while it runs
        self._state = "open"
        self._error: Exception | None = None  # a copy, without the frames that hold this group
        self._address = formed.addresses[formed.rank].strip()
        self._pending = Pending(self._number)
        self._last_stats = _stats.fetch(self._number)
        _accelerate()
        log.info("connected %s, with links %s", repr(self), self.stats().transports)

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
        `connect_timeout`, `heartbeat_timeout`, `transport`, `algorithm` and `max_gather_bytes`.
        """
        forming = Forming(listener, rank, addresses, token, _options.Options.parse(options))
        try:
            while not forming.poll():
                attend(forming.handle.number, _native.AGAIN)
        except BaseException as error:
            forming.give_up(f"it was interrupted by {type(error).__name__}")
            raise
        return cls(forming)

    @property
    def rank(self) -> int:
        """This rank's place in the ring, from 0."""
        return self._rank

    @property
    def world_size(self) -> int:
        """The number of ranks."""
        return self._world_size

    @property
    def timeout(self) -> float:
        """The longest, in seconds, that a call may go without progress."""
        return self._timeout

    @timeout.setter
    def timeout(self, value: _options.Duration) -> None:
        timeout = _options.seconds("timeout", value)
        _native.core.bridge_SetTimeout(self._number, _options.nanoseconds(timeout), False)
        self._timeout = timeout

    @overload
    def allreduce(self, a: _T, op: str = "sum", *, out: None = None) -> _T: ...
    @overload
    def allreduce(self, a: object, op: str = "sum", *, out: _Out) -> _Out: ...
    def allreduce(self, a: object, op: str = "sum", *, out: object = None) -> object:
        """Reduces `a` over the ranks, in place or into `out`, and returns what it wrote to."""
        target = a if out is None else out
        if type(op) is str and op in OPS and self._try(_ALLREDUCE, OPS[op], 0, a, target):
            return target
        return self._run(_ALLREDUCE, self._stage(_staging.allreduce, a, op, out))

    def allreduce_async(self, a: object, op: str = "sum", *, out: object = None) -> Future[Any]:
        """Starts an allreduce, and returns a future of its result.

        Leave the buffers alone until then. Calls run in the order made, whether async or not.
        """
        if self._state != "open":
            self._pending.join()
            self._checked(_refuse_buffer)  # which raises what ended the group
        staged = self._stage(_staging.allreduce, a, op, out)
        _native.load()  # which refuses a forked child before it meets a lock
        _buffers.pin(a, out)
        if staged.copies_back:
            self._shortcut = 0
        return self._pending.add(
            staged, lambda: self._start(_ALLREDUCE | _ASYNC, staged), self._explain
        )

    def allreduce_sum_f64(self, a: _T) -> _T:
        """Sums float64 in place."""
        self._checked(_staging.insist, a, "float64")
        return self.allreduce(a)

    def allreduce_sum_i64(self, a: _T) -> _T:
        """Sums int64 in place, wrapping on overflow."""
        self._checked(_staging.insist, a, "int64")
        return self.allreduce(a)

    def allreduce_max_f64(self, a: _T) -> _T:
        """Takes the maximum of float64 in place. A NaN on any rank gives NaN on all."""
        self._checked(_staging.insist, a, "float64")
        return self.allreduce(a, "max")

    def broadcast(self, a: _T, root: int = 0) -> _T:
        """Copies the root's `a`, which may be read-only, over the others'. Returns `a`."""
        plain = type(root) is int and 0 <= root < self._world_size
        if plain and self._try(_BROADCAST, 0, root, a, a):
            return a
        staged = self._stage(_staging.broadcast, a, root, self._rank, self._world_size)
        result: _T = self._run(_BROADCAST, staged)
        return result

    def barrier(self) -> None:
        """Returns once every rank has called it."""
        if status := self._call(self._number, _BARRIER, 0, 0, 0, 0, _NOTHING, _NOTHING, attend):
            self._raise(status)

    def allgather(self, a: object, *, out: object = None) -> Any:
        """Returns every rank's `a`, as an array of shape `(world_size, *a.shape)`."""
        if type(a) is np.ndarray:
            target = out
            if out is None:
                target = self._checked(np.empty, (self._world_size, *a.shape), a.dtype)
            plain = type(target) is np.ndarray and target.ndim and len(target) == self._world_size
            if plain and a is not out and self._try(_ALLGATHER, 0, 0, a, target):
                return target
        return self._run(_ALLGATHER, self._stage(_staging.allgather, a, out, self._world_size))

    def reduce_scatter(
        self, a: object, op: str = "sum", *, counts: Iterable[int] | None = None
    ) -> Any:
        """Reduces `a`, flattened, and returns this rank's block of the result.

        Blocks are `counts` long, or else as even as can be, with the longer ones first.
        """
        rank, world_size = self._rank, self._world_size
        if type(a) is np.ndarray and counts is None and type(op) is str and op in OPS:
            try:
                block = np.empty((a.size + world_size - 1 - rank) // world_size, a.dtype)
                if self._try(_REDUCE_SCATTER, OPS[op], 0, a, block):
                    return block
            except MemoryError:
                pass  # staging meets it again, and counts the refusal
        staged = self._stage(_staging.reduce_scatter, a, op, counts, rank, world_size)
        return self._run(_REDUCE_SCATTER, staged)

    def allgather_bytes(self, data: object) -> list[bytes]:
        """Returns every rank's block, by rank. The blocks may have any lengths."""
        block = data if type(data) is bytes else self._checked(_buffers.raw_bytes, data)
        return self._gather(_ALLGATHER_BYTES, 0, block)

    def allgather_object(self, obj: object) -> list[Any]:
        """Returns every rank's object, by rank, through pickle."""
        return [pickle.loads(b) for b in self._gather(_ALLGATHER_OBJECT, 0, self._pickle(obj))]

    def broadcast_object(self, obj: object, root: int = 0) -> Any:
        """Returns the root's object, through pickle. The other ranks' are ignored."""
        root = self._checked(_options.integer, "root", root, 0, self._world_size - 1)
        own = self._pickle(obj) if root == self._rank else b""
        blocks = self._gather(_BROADCAST_OBJECT, root, own)
        return obj if root == self._rank else pickle.loads(blocks[root])

    def stats(self) -> _stats.Stats:
        """Counts of this rank's work so far, and its transport to each peer."""
        stats = _stats.fetch(self._number) or self._last_stats
        assert stats is not None
        return stats

    def abort(self, reason: str) -> None:
        """Ends the group, from any thread. The other ranks get an AbortedError with the reason."""
        _native.abort(self._number, str(reason))
        self._note_failure(f"aborted: {reason}")
        self._pending.join()

    def close(self) -> None:
        """Leaves the group, and releases all that it holds. May be called again."""
        if self._state != "closed" and self._handle.is_open():
            self._last_stats, self._state = self.stats(), "closed"
            self._handle.close()
            self._pending.join()
            self._rooms.clear()
            log.info("%s", repr(self))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        links = set(self._last_stats.transports.values()) if self._last_stats else set()
        place = f"rank {self._rank} of {self._world_size} at {self._address}"
        return f"<TcpCollective {place}, {'+'.join(sorted(links)) or 'alone'}, {self._state}>"

    def __reduce__(self) -> Any:
        raise TypeError("a group belongs to its process: call get_group() where it is needed")

    def _checked(self, check: Callable[_P, _T], *args: _P.args, **kwargs: _P.kwargs) -> _T:
        """Runs a check of a call's arguments. A refusal counts as a call."""
        try:
            return check(*args, **kwargs)
        except Exception:
            if status := _native.core.bridge_Skip(self._number):
                self._raise(status)
            raise

    def _stage(self, stage: Callable[_P, Staged], *args: _P.args, **kwargs: _P.kwargs) -> Staged:
        unfinished = self._pending.unfinished()  # first, since staging may copy their buffers
        staged = self._checked(stage, *args, **kwargs)
        if not unfinished:
            self._shortcut = self._number
        elif staged.copied or not self._shortcut:
            for _, earlier, _ in unfinished:
                self._checked(staged.follow, earlier)
        return staged

    def _try(self, kind: int, op: int, root: int, source: object, target: object) -> bool:
        """Makes a call if its buffers are plain, and tells whether they were."""
        if not self._shortcut:
            return False
        status = self._call(self._number, kind, op, 0, root, 0, source, target, attend)
        if status < 0:
            self._raise(status)
        return not status

    def _start(self, kind: int, staged: Staged) -> None:
        counts = 0 if staged.counts is None else staged.counts.ctypes.data
        numbers = (self._number, kind, staged.op, staged.format, staged.root, counts)
        source, target = _buffers.exported(staged.source), _buffers.exported(staged.target)
        if status := self._call(*numbers, source, target, attend):
            self._raise(status)

    def _run(self, kind: int, staged: Staged) -> Any:
        self._start(kind, staged)
        return staged.finish()

    def _gather(self, kind: int, root: int, block: object) -> list[bytes]:
        try:
            room = self._rooms.pop()
        except IndexError:
            room = self._checked(Room)
        status = self._call(self._number, kind, 0, _BYTES, root, 0, block, room.memory, room.attend)
        if status:
            self._raise(status)
        blocks = room.split(self._rank, self._world_size)
        if room.worth_keeping():
            self._rooms.append(room)
        return blocks

    def _pickle(self, obj: object) -> bytes:
        """A failure aborts the group, since the other ranks may be waiting already."""
        try:
            return _dumps(obj)
        except Exception as error:
            self.abort(f"it could not pickle its object: {summarize(error)}")
            raise

    def _explain(self, ticket: int) -> Exception:
        error = _native.take_error(ticket)
        if not isinstance(error, UsageError):
            self._error = copy.copy(error)
            self._note_failure(str(error))
        return error

    def _raise(self, status: int) -> NoReturn:
        if status == UNUSUAL:
            self._checked(_refuse_buffer)
        raise self._explain(status) from None

    def _note_failure(self, why: str) -> None:
        if self._state == "open":
            self._state = "failed"
            log.info("%s: %s", repr(self), why)


def _dumps(obj: object) -> bytes:
    try:
        return pickle.dumps(obj, pickle.HIGHEST_PROTOCOL)
    except (pickle.PicklingError, AttributeError):
        # The classes of a driver's script cannot be imported in an actor. Ray sends them by value.
        if (ray := sys.modules.get("ray")) and ray.is_initialized():
            return bytes(ray.cloudpickle.dumps(obj))
        raise


def _refuse_buffer() -> None:
    raise TypeError("the engine cannot get at this buffer's memory")


@functools.cache
def _accelerate() -> None:
    """Puts the shim's shortcuts in place of two methods, once the engine has been loaded."""
    cls: Any = TcpCollective
    cls.allreduce, cls.barrier = _native.core.accelerate(
        cls,
        _ALLREDUCE_IN_PYTHON,
        attend,
        f"allreduce($self, /, a, op='sum', *, out=None)\n--\n\n{_ALLREDUCE_IN_PYTHON.__doc__}",
        f"barrier($self, /)\n--\n\n{cls.barrier.__doc__}",
    )


_ALLREDUCE_IN_PYTHON = TcpCollective.allreduce
TcpCollective.__module__ = "silvic_net_py"
