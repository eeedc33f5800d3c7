"""The arguments that `train` and `cv` have in common, checked and agreed among the ranks."""

import dataclasses
from pathlib import Path
from typing import Any

import lightgbm

from .._errors import UsageError
from .._group.collectives import TcpCollective
from . import _checks, _compat, _custom, _metrics
from ._datasets import Datasets, stand_in
from ._shard import Shard
from ._training import Setup


@dataclasses.dataclass
class Request:
    """One rank's."""

    params: _checks.Params  # by their main names
    for_datasets: _checks.Params  # with the training set's own among them
    rounds: int
    shard: Shard
    fevals: list[_custom.Feval]
    init_model: lightgbm.Booster | None
    callbacks: list[Any]  # in the order of their calls

    def facts(self) -> _checks.Params:
        """What must be the same on all ranks."""
        return (
            {"num_boost_round": self.rounds, "the number of custom metrics": len(self.fevals)}
            | _checks.describe_params(self.params)
            | {"early stopping": _checks.describe_stopping(self.callbacks)}
            | {"init_model": _checks.fingerprint(self.init_model)}
        )

    def set_up(self, group: TcpCollective, shards: list[Shard]) -> Setup:
        """A collective, whose UsageError is the same on all ranks."""
        with _checks.aborting(group, unless=UsageError):
            datasets = Datasets(group, shards, self.for_datasets, self.init_model)
            watches = not all(map(is_stock, self.callbacks))
            is_watched = any(group.allgather_object(watches))
        return Setup(group, datasets, self.init_model, self.fevals, is_watched)


def is_stock(callback: object) -> bool:
    """Whether a callback is one of LightGBM's own, which never read the trees."""
    return type(callback).__module__ == lightgbm.callback.__name__


def read(
    world_size: int,
    params: _checks.Params,
    train_set: lightgbm.Dataset,
    num_boost_round: int,
    feval: Any,
    init_model: str | Path | lightgbm.Booster | None,
    callbacks: Any,
) -> Request:
    """Checks what one rank can."""
    named, shard = _checks.distributed(params, world_size), Shard("train_set", train_set, None)
    if (rounds := named.setdefault("num_iterations", num_boost_round)) <= 0:
        raise UsageError(f"the number of boosting rounds must be greater than 0, not {rounds}")
    _try_out(named)
    _warn_of_ignored(params)
    if isinstance(init_model, str | Path):
        init_model = lightgbm.Booster(model_file=init_model)
    for_datasets = _checks.distributed((train_set.params or {}) | params, world_size)
    ordered = _in_order([*(callbacks or []), *_early_stopping(named)])
    return Request(named, for_datasets, rounds, shard, _custom.listed(feval), init_model, ordered)


def _try_out(params: _checks.Params) -> None:
    """Meets a mistyped parameter now, since an error in mid-training ends the group."""
    if callable(params.get("objective")):
        params = params | {"objective": "none"}
    with _compat.unlogged():
        _compat.parse(params)
    _metrics.without_features(params, stand_in())


def _warn_of_ignored(params: _checks.Params) -> None:
    """LightGBM gets one spelling of each parameter, so it cannot warn of the others itself."""
    named = _checks.by_main_name(params)
    if int(named.get("verbosity", 1)) < 0:
        return
    for key, value in params.items():
        for name, own in _checks.by_main_name({key: value}).items():
            if str(own) != str(named[name]):
                _compat.warn(f"{name} is set={named[name]}, {key}={value} will be ignored")


def _early_stopping(params: _checks.Params) -> list[Any]:
    """The callback that the parameters ask for, if any."""
    rounds = params.get("early_stopping_round", 0)
    if not isinstance(rounds, int):
        raise UsageError(f"early_stopping_round must be an integer, not {rounds!r}")
    delta = params.get("early_stopping_min_delta", 0) if _compat.HAS_MIN_DELTA_PARAMETER else 0
    first_only, verbose = (
        params.get("first_metric_only", False),
        int(params.get("verbosity", 1)) > 0,
    )
    return [lightgbm.early_stopping(rounds, first_only, verbose, delta)] if rounds > 0 else []


def _in_order(callbacks: list[Any]) -> list[Any]:
    """Those that state no order come first, as they were listed."""
    return sorted(dict.fromkeys(callbacks), key=lambda callback: getattr(callback, "order", -1))
