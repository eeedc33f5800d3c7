"""Shows the user's own metrics all ranks' rows."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .._errors import UsageError
from .._group.collectives import TcpCollective
from . import _compat
from ._compat import Result
from ._metrics import Scored
from ._shard import Fields

Feval = Callable[..., Any]


def listed(feval: Any) -> list[Feval]:
    """The functions in an argument, which may be one, several or none."""
    return [each for each in ([feval] if callable(feval) else feval or []) if each is not None]


@contextlib.contextmanager
def showing(dataset: Any, fields: Fields) -> Iterator[None]:
    """Has a Dataset answer with other fields. It stays the object that a function may know."""

    def get_field(name: str) -> Any:
        values = getattr(fields, name)
        if values is None:
            return None
        if name == "group":
            return np.cumsum([0, *values], dtype=np.int32)
        return (values[:, 0] if values.shape[1:] == (1,) else values).copy()

    def get_data() -> None:
        raise UsageError("this Dataset stands for all ranks' rows, whose features are not gathered")

    shown = dict.fromkeys(vars(fields)) | {"get_field": get_field, "get_data": get_data}
    shown |= {"num_data": lambda: len(fields.label), "label": fields.label}
    shown |= {"weight": fields.weight, "group": fields.group, "construct": lambda: dataset}
    saved = {name: value for name, value in vars(dataset).items() if name in shown}
    vars(dataset).update(shown)
    try:
        yield
    finally:
        for name in shown:
            del vars(dataset)[name]
        vars(dataset).update(saved)


def measure(
    group: TcpCollective, name: str, shard: Scored, dataset: Any, whole: Fields, fevals: list[Feval]
) -> list[Result]:
    """A collective, in which every rank calls the functions on all rows' predictions."""
    predictions, results = np.concatenate(group.allgather_object(shard.predictions())), []
    with showing(dataset, whole):
        for feval in fevals:
            found = feval(predictions, dataset)
            for metric, value, higher_is_better in found if isinstance(found, list) else [found]:
                results.append(_compat.result(name, metric, value, higher_is_better))
    return results
