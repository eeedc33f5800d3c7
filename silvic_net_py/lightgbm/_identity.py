"""Tells one training from another, by all that was passed to it."""

from typing import Any

import lightgbm
import numpy as np
from scipy import sparse

from .._buffers import Array
from . import _checks, _contents
from ._request import Request, is_stock
from ._shard import Shard
from ._training import Setup


def _mixed(numbers: Array) -> Array:
    numbers = (numbers ^ (numbers >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
    return np.asarray(numbers ^ (numbers >> np.uint64(29)))


def _terms(values: Any, columns: Array) -> Array:
    """A number for each value in its column, which is 0 for a zero."""
    values = np.asarray(values, np.float64) + 0.0  # which makes -0 plain 0
    bits = np.where(np.isnan(values), np.nan, values).view(np.uint64)
    return _mixed(_mixed(bits) * (2 * columns.astype(np.uint64) + np.uint64(1)))


def _row_sums(matrix: Any, first_column: int = 0) -> Array:
    if not sparse.issparse(matrix):
        columns = np.arange(matrix.shape[1]) + first_column
        return np.asarray(_terms(matrix, columns).sum(axis=1, dtype=np.uint64))
    terms = np.append(np.uint64(0), _terms(matrix.data, matrix.indices))
    return np.asarray(np.diff(np.cumsum(terms, dtype=np.uint64)[matrix.indptr]))


def row_digests(setup: Setup, shard: Shard) -> Array:
    """A number for each of this rank's rows, from its features and fields."""
    rows = np.zeros(shard.table.rows, np.uint64)
    for first, chunk in setup.datasets.rows(shard):
        rows[first : first + chunk.shape[0]] = _row_sums(chunk)
    for place, (name, values) in enumerate(vars(shard.fields).items(), 1):
        if values is not None and name != "group" and len(rows):
            rows += _row_sums(values.reshape(len(rows), -1), place << 32)
    return _mixed(rows + np.uint64(1))


def _shard_digest(setup: Setup, shard: Shard) -> int:
    """The ranks' digests add up to the same, however the rows or queries are cut among them."""
    digests = row_digests(setup, shard)
    if shard.fields.group is not None:
        sums = np.append(np.uint64(0), np.cumsum(digests, dtype=np.uint64))
        digests = _mixed(np.diff(sums[np.cumsum([0, *shard.fields.group])]) + np.uint64(1))
    return int(digests.sum(dtype=np.uint64))


def of_training(setup: Setup, request: Request, measured: dict[str, Shard]) -> str:
    """A collective. Returns a digest that is the same whenever the same training is asked for.

    Rank 0's functions stand for all. Metrics and callbacks can only change a training alike on
    every rank, and an objective's gradients are checked when the training resumes.

    Raises `Unreadable` on every rank if those functions hold something that cannot be compared.
    """
    group, shards = setup.group, list(dict.fromkeys([request.shard, *measured.values()]))
    rows = group.allreduce(np.array([_shard_digest(setup, each) for each in shards], np.uint64))
    facts = request.facts() | _checks.describe_params(request.for_datasets)
    del facts["num_machines"]
    # Of LightGBM's own callbacks, early stopping is among the facts, and only schedules matter.
    callbacks = [getattr(c, "kwargs", None) if is_stock(c) else c for c in request.callbacks]
    described = (
        lightgbm.__version__,
        sorted(facts.items()),
        rows,
        setup.datasets.columns,
        {name: shards.index(shard) for name, shard in measured.items()},
        request.params.get("objective"),
        request.fevals,
        [callback for callback in callbacks if callback is not None],
    )
    found: str | _contents.Unreadable = ""
    if group.rank == 0:
        try:
            found = _contents.digest(described, known=[shard.dataset for shard in shards])
        except _contents.Unreadable as error:
            found = error
    if isinstance(found := group.broadcast_object(found), _contents.Unreadable):
        raise found
    return str(found)
