"""Puts the shim's C code in front of a method, for calls on plain NumPy arrays."""

import inspect
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from .. import _shim
from .._names import DTYPES, OPS, OPS_OF

_Method = TypeVar("_Method", bound=Callable[..., Any])

_shim.describe_arrays(
    np.ndarray,
    OPS,
    [
        (d.num, DTYPES[d.name], d.itemsize, sum(1 << OPS[op] for op in OPS_OF[d.name]))
        for d in map(np.dtype, np.typecodes["All"])
        if d.name in OPS_OF
    ],
)


def fast_path(
    kind: int = 0,
    *,
    new_out: Callable[[Any, Any], Any] | None = None,
    stacks: bool = False,
    deals: bool = False,
) -> Callable[[_Method], _Method]:
    """Decorates a method whose parameters are named `a`, `op`, `root` and `out`, or some of those.

    The call is in place unless it has `new_out(group, a)` to make its result. `stacks` says that
    the result has one more axis than `a`, with an entry for each rank. `deals` says that the
    first axis of `a` is cut into a part for each rank.

    A method with a `tag` is a message, and has no kind. It may also have `dest` and `source`.
    """
    return lambda method: cast(Any, _Definition(method, kind, (new_out, stacks, deals)))


class _Definition:
    """Becomes a method in C once its class exists, since such a method must know its class."""

    def __init__(
        self, method: Callable[..., Any], kind: int, shapes: tuple[Any, bool, bool]
    ) -> None:
        self._method, self._kind, self._shapes = method, kind, shapes

    def __set_name__(self, owner: type[_shim.Group], name: str) -> None:
        _, *parameters = inspect.signature(self._method).parameters.values()
        bare = inspect.Signature([p.replace(annotation=p.empty) for p in parameters])
        signature = f"($self, /, {str(bare)[1:]}" if parameters else "($self, /)"
        method = _shim.with_fast_path(
            owner,
            self._method,
            name,
            f"{name}{signature}\n--\n\n{self._method.__doc__}",
            tuple(sys.intern(p.name) for p in parameters),
            sum(p.kind != p.KEYWORD_ONLY for p in parameters),
            self._kind,
            OPS[bare.parameters["op"].default] if "op" in bare.parameters else 0,
            *self._shapes,
        )
        setattr(owner, name, method)
