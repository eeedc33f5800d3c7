"""`lightgbm.train`, over a group."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np

from .._collective import TcpCollective
from .._errors import UsageError, summarize
from .._member import collective
from . import _checks, _network
from ._bins import CheckBins


@collective
def train(
    group: TcpCollective,
    params: dict[str, Any],
    train_set: lightgbm.Dataset,
    num_boost_round: int = 100,
    valid_sets: list[lightgbm.Dataset] | None = None,
    valid_names: list[str] | None = None,
    feval: Any = None,
    init_model: str | Path | lightgbm.Booster | None = None,
    keep_training_booster: bool = False,
    callbacks: list[Callable[..., Any]] | None = None,
) -> lightgbm.Booster:
    """Trains one model on all ranks' shards, and returns it on each.

    The arguments after `group` are those of `lightgbm.train`. The Datasets must be new ones, not
    yet constructed. Callbacks see metrics that are combined over the ranks.
    """
    if not isinstance(group, TcpCollective):
        raise TypeError(f"the first argument must be a group, not a {type(group).__name__}")
    facts: _checks.Params | str
    try:
        if keep_training_booster:
            raise UsageError("keep_training_booster would go on without the group: use init_model")
        params = _checks.distributed(params, group.world_size)
        facts = _checks.describe_params(params)
        facts |= {"num_boost_round": num_boost_round, "valid_names": valid_names}
        callbacks = list(callbacks or [])
        facts |= {"early stopping": _checks.patience(callbacks)}
        facts |= {"init_model": _checks.fingerprint(init_model)}
        facts |= _checks.describe_data("train_set", train_set, None)
        held_out = [valid_sets] if isinstance(valid_sets, lightgbm.Dataset) else valid_sets or []
        for index, dataset in enumerate(held_out):
            facts |= _checks.describe_data(f"valid_sets[{index}]", dataset, train_set)
    except Exception as error:
        facts = str(error) if isinstance(error, UsageError) else summarize(error)
    _checks.agree(group, facts)

    try:
        with _network.over(group):
            combined: list[Any] = [_CombineMetrics(group), CheckBins(group, train_set.data)]
            combined += callbacks or []
            arguments = (
                num_boost_round,
                valid_sets,
                valid_names,
                feval,
                init_model,
                False,
                combined,
            )
            booster = lightgbm.train(params, train_set, *arguments)
    except BaseException as error:
        group.abort(f"its training raised {summarize(error)}")
        raise
    _checks.agree(group, {"the trees that they grew": _checks.fingerprint(booster)})
    # Under voting, ranks differ in figures that describe the trees, so all take rank 0's.
    own = booster.model_to_string(-1) if group.rank == 0 else None
    return booster.model_from_string(group.broadcast_object(own))


class _CombineMetrics:
    """Replaces each shard's metrics by those of all, before any other callback sees them."""

    def __init__(self, group: TcpCollective) -> None:
        self.order = -math.inf
        self._group = group

    def __call__(self, env: Any) -> None:
        if not (results := env.evaluation_result_list):
            return
        datasets = dict(zip(env.model.name_valid_sets, env.model.valid_sets, strict=True))
        weights = [_weight(datasets.get(r[0], env.model.train_set), r[1]) for r in results]
        values, shares = self._group.allgather(
            np.array([[r[2] for r in results], weights])
        ).T.swapaxes(0, 1)
        for i, result in enumerate(results):
            if not shares[i].any():
                raise UsageError(
                    f"no rank can measure {result[1]} on {result[0]}, since each shard has one "
                    "class or no weight: shuffle its rows across the ranks"
                )
            power = 2 if result[1] == "rmse" else 1
            value = float(np.average(values[i] ** power, weights=shares[i]) ** (1 / power))
            results[i] = type(result)(result[0], result[1], value, result[3])


def _weight(dataset: Any, metric: str) -> float:
    """A shard's share in a metric: its queries, its weights, or its rows."""
    if metric.startswith(("ndcg@", "map@")):
        return len(dataset.get_group())
    if metric in ("auc", "average_precision"):
        positive = dataset.get_label() > 0
        if positive.all() or not positive.any():
            return 0.0  # LightGBM gives a shard of one class a perfect score
    weights = dataset.get_weight()
    return float(dataset.num_data() if weights is None else np.sum(weights, dtype=float))
