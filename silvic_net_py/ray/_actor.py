"""What the driver runs inside each actor, through `__ray_call__`.

None of it blocks for more than a moment: a sync actor runs one task at a time, so clean-up would
queue behind it, and an async actor's event loop would stop.
"""

import collections
import dataclasses
import threading
import time

import ray

from .. import _options
from .._errors import RendezvousError, UsageError
from .._group.collectives import TcpCollective
from .._group.forming import Connecting, Forming, Listener
from .._group.stats import Record, Stats
from .._launch import registry


@dataclasses.dataclass(frozen=True)
class Attempt:
    """One try at forming a job's group. Its key keeps late tasks off the groups of later tries."""

    key: str
    driver: str  # the id of its Ray job
    name: str
    interface: str | None
    ports: _options.Ports
    options: _options.Options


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
    if holder.driver == attempt.driver:
        return False
    return any(job["JobID"] == holder.driver and job["IsDead"] for job in ray._private.state.jobs())


def _listen(attempt: Attempt) -> Listener:
    node = ray.util.get_node_ip_address()
    if attempt.interface is None:
        return Listener(node, None, attempt.ports)
    if attempt.interface in ("0.0.0.0", "::"):
        return Listener(attempt.interface, node, attempt.ports)
    return Listener(attempt.interface, None, attempt.ports, interface=True)


def join(_actor: object, attempt: Attempt, rank: int, addresses: list[str], token: str) -> bool:
    """Works on joining for a moment, and tells whether the group has formed."""
    with _lock:
        membership = _find(attempt)
        if membership is None:
            raise RendezvousError(f"rank {rank} restarted during set-up", rank=rank, peer=rank)
        if membership.forming is None:
            membership.forming = Connecting(
                membership.listener, rank, addresses, token, attempt.options
            )
        if membership.group is None and membership.forming.poll():
            membership.group = registry.groups[attempt.name] = TcpCollective(membership.forming)
        return membership.group is not None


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
                membership.group._close(finish=finish)
            elif membership.forming:
                membership.forming.give_up("the driver gave up on set-up")
            membership.listener.close()
