"""`lightgbm.train`, over a group."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import lightgbm

from .._errors import UsageError, summarize
from .._group.collectives import TcpCollective
from .._group.member import collective
from . import _checks, _counts, _metrics, _network, _start
from ._datasets import Datasets
from ._shard import Shard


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

    The arguments after `group` are those of `lightgbm.train`. The bins, the starting score and the
    metrics that callbacks see are those of all rows.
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
        own_callbacks = list(callbacks or [])
        facts |= {"early stopping": _checks.patience(own_callbacks)}
        model = (
            lightgbm.Booster(model_file=init_model)
            if isinstance(init_model, str | Path)
            else init_model
        )
        facts |= {"init_model": _checks.fingerprint(model)}
        shard = Shard("train_set", train_set, None)
        measured = _measured(shard, valid_sets, valid_names)
        shards = list(dict.fromkeys([shard, *measured.values()]))
        facts |= {"valid_sets": {name: shards.index(each) for name, each in measured.items()}}
        for each in shards:
            facts |= each.facts()
    except Exception as error:
        facts = str(error) if isinstance(error, UsageError) else summarize(error)
    _checks.agree(group, facts)

    combine = _metrics.Combine(
        group, measured, next((name for name, each in measured.items() if each is shard), None)
    )
    fevals = [
        combine.watch(f) for f in ([feval] if callable(feval) else feval or []) if f is not None
    ]
    if group.world_size > 1 and any(getattr(c, "before_iteration", False) for c in own_callbacks):
        own_callbacks.append(_checks.KeepWithinLimits(params))
    with _checks.aborting(group, unless=UsageError):
        datasets = Datasets(group, shards, params, model)
    with _checks.aborting(group):
        start = _start.score(group, shard.fields, params)
        with datasets.built(list(measured.values())) as built, _network.over(group, start):
            booster = lightgbm.train(
                params,
                datasets.train,
                num_boost_round,
                valid_sets=[built[each] for each in measured.values()] or None,
                valid_names=list(measured) or None,
                feval=fevals or None,
                init_model=model,
                callbacks=[combine, *own_callbacks],
            )
    _checks.agree(group, {"the trees that they grew": _checks.fingerprint(booster)})
    if group.world_size == 1:
        return booster
    with _checks.aborting(group):
        chunks = shard.table.chunks(datasets.columns.categories)
        text = _counts.corrected(
            group, booster, model.current_iteration() if model else 0, chunks, params
        )
    # Under voting, ranks differ in figures that describe the trees, so all take rank 0's.
    return booster.model_from_string(group.broadcast_object(text))


def _measured(train: Shard, valid_sets: Any, valid_names: Any) -> dict[str, Shard]:
    """The shards that have metrics, under LightGBM's names for them and in its order."""
    datasets = [valid_sets] if isinstance(valid_sets, lightgbm.Dataset) else list(valid_sets or [])
    names = [valid_names] if isinstance(valid_names, str) else list(valid_names or [])
    shards = {id(train.dataset): train}
    measured: dict[str, Shard] = {}
    for i, dataset in enumerate(datasets):
        if id(dataset) not in shards:
            shards[id(dataset)] = Shard(f"valid_sets[{i}]", dataset, train.dataset)
        name = (
            names[i] if i < len(names) else "training" if dataset is train.dataset else f"valid_{i}"
        )
        if dataset is train.dataset:  # LightGBM measures it once, under its last name
            measured = {known: each for known, each in measured.items() if each is not train}
        if measured.setdefault(name, shards[id(dataset)]).dataset is not dataset:
            raise UsageError(f"two of the valid_sets are named {name!r}")
    return dict(sorted(measured.items(), key=lambda item: item[1] is not train))
