"""This process's groups."""

import weakref
from collections.abc import Callable
from typing import TypeVar

from .._errors import UsageError
from .._group.collectives import TcpCollective

_T = TypeVar("_T")

groups: dict[str, TcpCollective] = {}  # by name
of_torch: weakref.WeakSet[TcpCollective] = weakref.WeakSet()  # those behind torch.distributed


def get_group(name: str = "default") -> TcpCollective:
    """Returns this process's group of that name, from any thread."""
    try:
        return groups[name]
    except KeyError:
        others = f"; it has {', '.join(map(repr, list(groups)))}" if groups else ""
        raise UsageError(
            f"this process has no group named {name!r}{others}: call get_group inside an actor, "
            "after the driver has passed that actor to sn.ray.connect"
        ) from None


def call(fn: Callable[..., _T], group: TcpCollective, *args: object) -> _T:
    """Runs a launcher's function, and closes its group so that ranks left waiting fail at once."""
    try:
        result = fn(group, *args)
    except RuntimeError as error:
        # torch's C++ side keeps only the text of an error, which would pass for the user's own.
        for used in (group, *of_torch):
            if type(error) is RuntimeError and used._error and str(used._error) in str(error):
                raise used._error from error
        raise
    group.close()
    return result
