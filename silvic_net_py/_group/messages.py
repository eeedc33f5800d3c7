"""The group's messages."""

from typing import Any, TypeVar

from .. import _options, _shim
from .._buffers.arrays import contiguous, for_engine, is_scalar
from . import objects, prepare
from .call import Combined, overlap
from .fast_path import fast_path
from .futures import Future
from .member import Member

_T = TypeVar("_T")

_ANY_RANK = -1
_NOTHING = (None, 0, 0, 0)


def _tag(tag: object) -> int:
    return _options.integer("tag", tag, 0, 2**31 - 1)


def _exchange(
    tag: object, send: tuple[object, int] | None, receive: tuple[object, int] | None
) -> Combined:
    """Prepares a send, a receive or both, each of which is a buffer and a rank."""
    tag, parts = _tag(tag), []
    sent: tuple[Any, int, int, int] = _NOTHING
    received: tuple[Any, int, int, int] = _NOTHING
    if receive:
        name = "out" if send else "a"
        if is_scalar(receive[0]):
            raise TypeError(f"{name} is a plain number, which cannot be filled: pass an array")
        parts.append(filled := prepare.filling(0, receive[0], name))
        received = filled.target, receive[1], *for_engine(filled.target.dtype)
    if send:
        parts.append(read := prepare.reading(0, send[0]))
        if overlap(read.source, received[0]):
            read.source = contiguous(read.source.copy())
        sent = read.source, send[1], *for_engine(read.source.dtype)
    for part in parts:
        part.is_message = True

    def submit(group: _shim.Group, call_id: int) -> int:
        return group._exchange(call_id, tag, sent, received)

    def outcome(sender: int | None) -> object:
        return receive and (sender if receive[1] == _ANY_RANK else receive[0])

    return Combined(parts, submit, outcome, (sent[1] if send else received[1], tag, bool(send)))


class Messenger(Member):
    """A group's calls between two ranks. Any thread may make them, beside the collectives."""

    def _peer(self, name: str, rank: object) -> int:
        return _options.integer(name, rank, 0, self._world_size - 1)

    @fast_path()
    def send(self, a: object, dest: int, *, tag: int = 0) -> None:
        """Sends `a` to one rank, and returns once `a` may be reused."""
        self._run_message(_exchange, tag, (a, self._peer("dest", dest)), None)

    @fast_path()
    def recv(self, a: _T, source: int, *, tag: int = 0) -> _T:
        """Fills `a` with the next message of that tag from one rank, and returns it."""
        self._run_message(_exchange, tag, None, (a, self._peer("source", source)))
        return a

    @fast_path()
    def recv_any(self, a: object, *, tag: int = 0) -> int:
        """Fills `a` with a message from whichever rank sends first, and returns that rank."""
        sender: int = self._run_message(_exchange, tag, None, (a, _ANY_RANK))
        return sender

    @fast_path()
    def sendrecv(self, a: object, dest: int, out: _T, source: int, *, tag: int = 0) -> _T:
        """Sends `a` and receives into `out` at once, so a ring of them cannot deadlock."""
        dest, source = self._peer("dest", dest), self._peer("source", source)
        self._run_message(_exchange, tag, (a, dest), (out, source))
        return out

    def send_async(self, a: object, dest: int, *, tag: int = 0) -> Future[None]:
        """Starts a `send`. Leave `a` alone until the future is done."""
        return self._queue_message(_exchange, tag, (a, self._peer("dest", dest)), None)

    def recv_async(self, a: _T, source: int, *, tag: int = 0) -> Future[_T]:
        """Starts a `recv`, and returns a future of `a`."""
        return self._queue_message(_exchange, tag, None, (a, self._peer("source", source)))

    def recv_any_async(self, a: object, *, tag: int = 0) -> Future[int]:
        """Starts a `recv_any`, and returns a future of the rank that sent."""
        return self._queue_message(_exchange, tag, None, (a, _ANY_RANK))

    def send_object(self, obj: object, dest: int, *, tag: int = 0) -> None:
        """Sends an object to one rank, through pickle."""
        dest, tag = self._peer("dest", dest), _tag(tag)
        pickled = objects.dump(self, obj)
        with objects.hold([pickled]):
            self._exchange_object(dest, tag, pickled.parts)

    def recv_object(self, source: int, *, tag: int = 0) -> Any:
        """Returns the next object of that tag from one rank."""
        blocks = self._exchange_object(self._peer("source", source), _tag(tag), [])
        return objects.load(self, blocks)[0]
