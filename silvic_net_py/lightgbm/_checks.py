"""Finds, before training, what would make the ranks' models silently differ."""

import hashlib
import os
from pathlib import Path
from typing import Any

import lightgbm
from lightgbm.basic import _ConfigAliases

from .._collective import TcpCollective
from .._errors import UsageError

Params = dict[str, Any]

_LEARNERS = {
    "data": "data",
    "data_parallel": "data",
    "voting": "voting",
    "voting_parallel": "voting",
}
_REFUSED = {
    "machines": "the group takes the place of LightGBM's own sockets",
    "machine_list_filename": "the group takes the place of LightGBM's own sockets",
    "use_quantized_grad": "it gives wrong models in LightGBM's distributed training",
    "linear_tree": "LightGBM would train each rank's own model",
    "cegb_penalty_feature_coupled": "LightGBM would train each rank's own model",
    "forcedsplits_filename": "LightGBM's distributed training lacks it",
}
_MAY_DIFFER = {"num_threads", "verbosity", "local_listen_port", "time_out"}


def _is_set(value: object) -> bool:
    return str(value).strip().lower() not in ("none", "false", "-", "0", "", "[]")


def _by_main_name(params: Params) -> Params:
    """Spells each parameter by its main name. As in LightGBM, that name wins over an alias."""
    aliases = _ConfigAliases._get_all_param_aliases()
    main = {alias: name for name, spellings in aliases.items() for alias in spellings}
    named: Params = {}
    for key, value in params.items():
        name = main.get(key, key)
        if name in _REFUSED and _is_set(value):
            raise UsageError(f"{key} cannot be used here: {_REFUSED[name]}")
        if value is not None and (key == name or name not in named):
            # The order of a set differs from one process to the next.
            named[name] = sorted(value) if isinstance(value, set) else value
    return named


def distributed(params: Params, world_size: int) -> Params:
    """The parameters to train with."""
    named = {name: value for name, value in _by_main_name(params).items() if name not in _REFUSED}
    learner = str(named.get("tree_learner", "data")).lower()
    if learner not in _LEARNERS:
        raise UsageError(f'tree_learner must be "data" or "voting", not "{learner}"')
    if int(named.get("num_machines", world_size)) != world_size:
        raise UsageError(f"num_machines is not the group's size, {world_size}: leave it out")
    if str(named.get("device_type", "cpu")).lower() != "cpu":
        raise UsageError('device_type must be "cpu"')
    return named | {
        "tree_learner": _LEARNERS[learner],
        "num_machines": world_size,
        "pre_partition": True,
    }


def _shape(data: Any) -> tuple[int, int]:
    if isinstance(data, list):  # of arrays, or of lightgbm.Sequence
        shapes = [_shape(part) for part in data]
        return sum(rows for rows, _ in shapes), max((columns for _, columns in shapes), default=0)
    if isinstance(data, lightgbm.Sequence):
        return len(data), len(data[0]) if len(data) else 0
    return data.shape[0], data.shape[-1]


def describe_data(name: str, dataset: object, train_set: object) -> Params:
    """What the ranks' shards must have in common."""
    if not isinstance(dataset, lightgbm.Dataset):
        raise UsageError(f"{name} must be a lightgbm.Dataset, not a {type(dataset).__name__}")
    data: Any = dataset.data
    if dataset._handle is not None or data is None or dataset.reference not in (None, train_set):
        raise UsageError(
            f"{name} is already constructed, or derives from another Dataset, so its bins would "
            "be this rank's own: make a new Dataset from the shard, and pass it untouched"
        )
    if isinstance(data, str | os.PathLike):
        raise UsageError(f"{name} is a file: load this rank's shard into memory")
    rows, columns = _shape(data)
    if not rows:
        raise UsageError(f"{name} is empty: give each rank some rows")
    facts = {
        "number of columns": columns,
        "column names": list(getattr(data, "column_names", getattr(data, "columns", ()))),
        "feature_name": dataset.feature_name,
        "categorical_feature": dataset.categorical_feature,
        # pandas numbers a column's categories, so a shard that lacks one would shift the rest.
        "categories": [list(getattr(t, "categories", ())) for t in getattr(data, "dtypes", ())],
    }
    facts |= describe_params(_by_main_name(dataset.params or {}))
    return {f"{name}'s {fact}": value for fact, value in facts.items()}


def describe_params(params: Params) -> Params:
    """The parameters that the ranks must have in common."""
    return {
        name: "a function" if callable(value) else getattr(value, "tolist", lambda v=value: v)()
        for name, value in params.items()
        if name not in _MAY_DIFFER
    }


def patience(callbacks: list[Any]) -> list[int]:
    """The rounds that each early-stopping callback waits. Other callbacks may differ by rank."""
    return [c.stopping_rounds for c in callbacks if hasattr(c, "stopping_rounds")]


def fingerprint(model: str | Path | lightgbm.Booster | None) -> str | None:
    """A digest of what a model predicts with. Other fields may differ between ranks."""
    if model is None:
        return None
    text = (
        model.model_to_string(-1)
        if isinstance(model, lightgbm.Booster)
        else Path(model).read_text()
    )
    fields = ("split_feature=", "threshold=", "cat_threshold=", "leaf_value=")
    lines = [line for line in text.splitlines() if line.startswith(fields)]
    return hashlib.sha256("\n".join(lines).encode()).hexdigest()[:16]


def agree(group: TcpCollective, facts: Params | str) -> None:
    """Raises on every rank if any brings a problem in place of its facts, or if those differ."""
    shown = facts if isinstance(facts, str) else {name: repr(v) for name, v in facts.items()}
    everyone = group.allgather_object(shown)
    for rank, theirs in enumerate(everyone):
        if isinstance(theirs, str):
            raise UsageError(f"rank {rank}: {theirs}")
    for rank, theirs in enumerate(everyone):
        for name in everyone[0] | theirs:
            first, other = everyone[0].get(name, "none"), theirs.get(name, "none")
            if first != other:
                raise UsageError(
                    f"the ranks differ in {name}: rank 0 has {first:.200}, "
                    f"and rank {rank} {other:.200}"
                )
