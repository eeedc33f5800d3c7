"""What the driver runs inside each actor, through `__ray_call__`.

None of it blocks for more than a moment: a sync actor runs one task at a time, so clean-up would
queue behind it, and an async actor's event loop would stop.
"""

import collections
import dataclasses
import threading
import time
from typing import NamedTuple

import ray

from .. import _options
from .._errors import CollectiveError, RendezvousError, UsageError
from .._group.checkpoints import Checkpoints
from .._group.collectives import TcpCollective
from .._group.forming import Connecting, Forming, Listener
from .._group.stats import Record, Stats
from .._launch import registry
from . import _compat, _pairing


@dataclasses.dataclass(frozen=True)
class Attempt:
    """One try at forming a job's group. Its key keeps late tasks off the groups of later tries."""

    job: str  # the same in all of a job's attempts
    key: str
    driver: str  # the id of its Ray job
    name: str
    interface: str | None
    ports: _options.Ports
    options: _options.Options
    checks_pairing: bool = False  # the user's tasks make the calls, and job.get awaits them
    recovers: bool = False  # the user's function is called again after a failure


Roster = tuple[list[str], str]  # the addresses, and the token


@dataclasses.dataclass(frozen=True)
class Joined:
    """A rank's word that its group has formed."""

    notes_tasks: bool


@dataclasses.dataclass
class _Membership:
    attempt: Attempt
    listener: Listener
    expires: float  # when the name is free again, should the driver vanish during set-up
    forming: Forming | None = None
    group: TcpCollective | None = None

    def in_use(self) -> bool:
        return self.group._state == "open" if self.group else time.monotonic() < self.expires


_lock = threading.RLock()
_memberships: dict[str, _Membership] = {}  # by name
_checkpoints: dict[str, tuple[str, Checkpoints]] = {}  # by name, with the job that they are of
# A threaded or async actor may run an attempt's release before its bind.
_released: collections.deque[str] = collections.deque(maxlen=256)


def _find(attempt: Attempt) -> _Membership | None:
    membership = _memberships.get(attempt.name)
    return membership if membership and membership.attempt.key == attempt.key else None


def bind(_actor: object, attempt: Attempt, replaces: Attempt | None) -> str:
    """Reserves the name, and returns this actor's address."""
    with _lock:
        if replaces:
            release(_actor, replaces)
        if attempt.key in _released:
            raise RendezvousError("the driver gave up on this group")
        if holder := _memberships.get(attempt.name):
            if holder.in_use() and not _driver_is_gone(holder.attempt, attempt):
                raise UsageError(
                    f"this actor is already in a group named {attempt.name!r}: close that job, "
                    "call sn.get_group(name).close() in the actor, or pass another name="
                )
            release(_actor, holder.attempt)
        listener = _listen(attempt)
        expires = time.monotonic() + attempt.options.connect_timeout
        _memberships[attempt.name] = _Membership(attempt, listener, expires)
        return listener.address


def _driver_is_gone(holder: Attempt, attempt: Attempt) -> bool:
    """Whether a driver exited without closing its job, as one of detached actors may."""
    return holder.driver != attempt.driver and _compat.has_exited(holder.driver)


def _listen(attempt: Attempt) -> Listener:
    node = ray.util.get_node_ip_address()
    if attempt.interface is None:
        return Listener(node, None, attempt.ports)
    if attempt.interface in ("0.0.0.0", "::"):
        return Listener(attempt.interface, node, attempt.ports)
    return Listener(attempt.interface, None, attempt.ports, interface=True)


def join(
    _actor: object, attempt: Attempt, rank: int, roster: Roster | None
) -> Joined | CollectiveError | None:
    """Works on joining for a moment. The roster comes only the first time."""
    with _lock:
        membership = _find(attempt)
        if membership is None:
            raise RendezvousError(f"rank {rank} restarted during set-up", rank=rank, peer=rank)
        if membership.forming is None:
            assert roster
            membership.forming = Connecting(membership.listener, rank, *roster, attempt.options)
        try:
            if not membership.forming.poll():
                return None
        except CollectiveError as error:  # Ray would log each that the driver has no need to read
            return error
        membership.group = registry.groups[attempt.name] = TcpCollective(membership.forming)
        membership.group._checkpoints = _checkpoints_of(attempt)
        # Only a sync actor runs its tasks on the main thread, and so in the order submitted.
        notes = attempt.checks_pairing and threading.current_thread() is not threading.main_thread()
        if notes:
            _pairing.start(membership.group)
        return Joined(notes)


def _checkpoints_of(attempt: Attempt) -> Checkpoints:
    job, kept = _checkpoints.get(attempt.name, (None, None))
    if kept is None or job != attempt.job:
        kept = Checkpoints(outlasts_failures=attempt.recovers)
        _checkpoints[attempt.name] = attempt.job, kept
    kept.may_grow = False
    kept.begun.clear()
    return kept


class Standing(NamedTuple):
    """How a rank is left after a failure."""

    holds_state: bool
    lost: int | None  # the rank that it has seen die


def standing(_actor: object, attempt: Attempt) -> Standing:
    """This rank's."""
    with _lock:
        membership, (job, kept) = _find(attempt), _checkpoints.get(attempt.name, (None, None))
        holds_state = job == attempt.job and kept is not None and kept.holds_any()
        return Standing(
            holds_state, membership.group._lost if membership and membership.group else None
        )


def leave(_actor: object, attempt: Attempt, finish: bool = False) -> None:
    """Releases an attempt, and forgets its job's checkpoints."""
    with _lock:
        release(_actor, attempt, finish)
        if _checkpoints.get(attempt.name, (None,))[0] == attempt.job:
            del _checkpoints[attempt.name]


def calls_of(_actor: object, attempt: Attempt, task: str) -> _pairing.Calls | None:
    """The collectives that a task made."""
    membership = _find(attempt)
    return _pairing.calls_of(membership.group, task) if membership and membership.group else None


def take_hidden(_actor: object, _attempt: Attempt) -> CollectiveError | None:
    """The latest error that native code has turned into a plain RuntimeError."""
    return registry.take_hidden()


def report(_actor: object, attempt: Attempt) -> tuple[Stats, list[Record], float | None] | None:
    """This rank's figures and history, and the time unless its group has ended."""
    with _lock:
        membership = _find(attempt)
    if membership is None or membership.group is None:
        return None
    group = membership.group
    return group.stats(), group.history(), time.time() if group._state == "open" else None


def was_member(_actor: object, attempt: Attempt) -> bool:
    """Whether this process has ever had a part in an attempt."""
    with _lock:
        return _find(attempt) is not None or attempt.key in _released


def abort(_actor: object, attempt: Attempt, reason: str) -> None:
    """Ends the group, but keeps it where `get_group` finds it, so that later calls say why."""
    with _lock:
        if (membership := _find(attempt)) and membership.group:
            membership.group._abort_with_children(reason)
            # A rank may be waiting for this one in another library's group instead.
            for group in list(registry.unnamed):
                group.abort(reason)


def release(_actor: object, attempt: Attempt, finish: bool = False) -> None:
    """Closes whatever an attempt holds here, and frees its name. It may finish async work first."""
    with _lock:
        _released.append(attempt.key)
        if membership := _find(attempt):
            del _memberships[attempt.name]
            registry.groups.pop(attempt.name, None)
            if membership.group:
                _pairing.stop(membership.group)
                membership.group._close(finish=finish)
            elif membership.forming:
                membership.forming.give_up("the driver gave up on set-up")
            membership.listener.close()
