"""The group, and its collectives."""

import functools
from collections.abc import Callable, Iterable
from typing import Any, NoReturn, ParamSpec, Self, TypeVar, overload

from . import _buffers, _native, _options
from ._errors import UsageError
from ._gather import Room
from ._native import UNUSUAL, attend
from ._rendezvous import Forming, Listener

_P = ParamSpec("_P")
_T = TypeVar("_T")
_Out = TypeVar("_Out")

# As engine.Kind and engine.Op number them.
_ALLREDUCE, _ALLGATHER_BYTES = 1, 2
_OPS = {"sum": 1, "max": 2, "min": 3}


def _op_code(op: object) -> int:
    code = _OPS.get(_options.text("op", op).lower())
    if code is None:
        raise UsageError(f"unknown op {op!r}; the operators are {', '.join(_OPS)}")
    return code


def _insist(a: object, dtype: str) -> None:
    if (found := _buffers.as_array(a, "a").dtype).name != dtype:
        raise TypeError(f"this call takes {dtype}, not {found}; allreduce takes other dtypes")


class TcpCollective:
    """One rank's membership of a group. All ranks make the same calls, in the same order.

    Get one from `get_group`, `spawn` or `TcpCollective.connect`.
    """

    def __init__(self, formed: Forming) -> None:
        if not isinstance(formed, Forming):
            raise TypeError("get a group from get_group, spawn or TcpCollective.connect")
        self._handle = formed.handle
        self._number = formed.handle.number
        self._call = _native.core().call
        self._rank = formed.rank
        self._world_size = len(formed.addresses)
        self._timeout = formed.options.timeout
        self._rooms: list[Room] = []  # at most one, which a gather takes out while it runs
        self._state = "open"
        _accelerate()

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
        _native.core().bridge_SetTimeout(self._number, _options.nanoseconds(timeout), False)
        self._timeout = timeout

    @overload
    def allreduce(self, a: _T, op: str = "sum", *, out: None = None) -> _T: ...
    @overload
    def allreduce(self, a: object, op: str = "sum", *, out: _Out) -> _Out: ...
    def allreduce(self, a: object, op: str = "sum", *, out: object = None) -> object:
        """Reduces `a` over the ranks, in place or into `out`, and returns what it wrote to."""
        target = a if out is None else out
        if type(op) is str and (code := _OPS.get(op)):
            status = self._call(self._number, _ALLREDUCE, code, 0, a, target, attend)
            if not status:
                return target
            if status != UNUSUAL:
                self._raise(status)
        code = self._checked(_op_code, op)
        return self._run(_ALLREDUCE, code, self._checked(_buffers.stage_reduction, a, out))

    def allreduce_sum_f64(self, a: _T) -> _T:
        """Sums float64 in place."""
        self._checked(_insist, a, "float64")
        return self.allreduce(a)

    def allreduce_sum_i64(self, a: _T) -> _T:
        """Sums int64 in place, wrapping on overflow."""
        self._checked(_insist, a, "int64")
        return self.allreduce(a)

    def allreduce_max_f64(self, a: _T) -> _T:
        """Takes the maximum of float64 in place. A NaN on any rank gives NaN on all."""
        self._checked(_insist, a, "float64")
        return self.allreduce(a, "max")

    def allgather_bytes(self, data: object) -> list[bytes]:
        """Returns every rank's block, by rank. The blocks may have any lengths."""
        block = data if type(data) is bytes else self._checked(_buffers.raw_bytes, data)
        try:
            room = self._rooms.pop()
        except IndexError:
            room = self._checked(Room)
        status = self._call(self._number, _ALLGATHER_BYTES, 0, 1, block, room.memory, room.attend)
        if status:
            self._raise(status)
        blocks = room.split(self._rank, self._world_size)
        if room.worth_keeping():
            self._rooms.append(room)
        return blocks

    def abort(self, reason: str) -> None:
        """Ends the group, from any thread. The other ranks get an AbortedError with the reason."""
        _native.abort(self._number, str(reason))
        self._note_failure()

    def close(self) -> None:
        """Leaves the group, and releases all that it holds. May be called again."""
        self._state = "closed"
        self._handle.close()
        self._rooms.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> Any:
        raise TypeError("a group belongs to its process: call get_group() where it is needed")

    def _checked(self, check: Callable[_P, _T], *args: _P.args, **kwargs: _P.kwargs) -> _T:
        """Runs a check of a call's arguments. A refusal counts as a call."""
        try:
            return check(*args, **kwargs)
        except Exception:
            if status := _native.core().bridge_Skip(self._number):
                self._raise(status)
            raise

    def _run(self, kind: int, op: int, staged: _buffers.Staged) -> Any:
        status = self._call(
            self._number, kind, op, staged.format, staged.source, staged.target, attend
        )
        if status:
            self._raise(status)
        return staged.finish()

    def _raise(self, status: int) -> NoReturn:
        if status == UNUSUAL:
            self._checked(_refuse_buffer)
        error = _native.take_error(status)
        if not isinstance(error, UsageError):
            self._note_failure()
        raise error from None

    def _note_failure(self) -> None:
        if self._state == "open":
            self._state = "failed"


def _refuse_buffer() -> None:
    raise TypeError("the engine cannot get at this buffer's memory")


@functools.cache
def _accelerate() -> None:
    """Puts the shim's shortcut in front of allreduce, once the engine has been loaded."""
    method = TcpCollective.allreduce
    doc = f"allreduce($self, /, a, op='sum', *, out=None)\n--\n\n{method.__doc__}"
    shortcut = _native.core().accelerate(TcpCollective, method, attend, doc)
    TcpCollective.allreduce = shortcut  # type: ignore[method-assign]


TcpCollective.__module__ = "silvic_net_py"
