"""Lets a training go on where it was, when `sn.ray.run` calls the user's function again."""

import contextlib
import dataclasses
import hashlib
import numbers
from collections.abc import Iterator
from typing import Any, NamedTuple

import lightgbm
import numpy as np
from scipy import sparse

from .._buffers import Array
from .._group.collectives import TcpCollective
from . import _checks
from ._request import Request, is_stock
from ._rounds import Progress
from ._shard import Shard
from ._training import Setup, Training

# Of all the trainings since the last checkpoint. Beyond this, the oldest would be trained again.
_MOST_BYTES = 256 << 20
# Where a function or a partial one keeps what it was made with.
_SETTINGS = ("__qualname__", "__defaults__", "__kwdefaults__", "func", "args", "keywords")
_MOST_SETTINGS = 100  # a longer list is data


class _Kept(NamedTuple):
    text: str
    progress: Progress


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


def _digest_of_rows(setup: Setup, shard: Shard) -> int:
    """The ranks' digests add up to the same, however the rows or queries are cut among them."""
    rows = np.zeros(shard.table.rows, np.uint64)
    for first, chunk in setup.datasets.rows(shard):
        rows[first : first + chunk.shape[0]] = _row_sums(chunk)
    for place, (name, values) in enumerate(vars(shard.fields).items(), 1):
        if values is not None and name != "group" and len(rows):
            rows += _row_sums(values.reshape(len(rows), -1), place << 32)
    if shard.fields.group is not None:
        sums = np.append(np.uint64(0), np.cumsum(_mixed(rows + np.uint64(1)), dtype=np.uint64))
        rows = np.diff(sums[np.cumsum([0, *shard.fields.group])])
    return int(_mixed(rows + np.uint64(1)).sum(dtype=np.uint64))


def _identity(value: Any, depth: int = 4) -> object:
    """A function's code, and the plain values that it holds. Arrays may be of a rank's own rows."""
    if isinstance(value, numbers.Number | str | bytes):
        return value
    if isinstance(value, dict):
        value = list(value.items())
    if depth and isinstance(value, list | tuple) and len(value) <= _MOST_SETTINGS:
        return [_identity(each, depth - 1) for each in value]
    if not (depth and callable(value)) or isinstance(value, type):
        return None
    held = [getattr(value, name, None) for name in _SETTINGS]
    held.append(getattr(getattr(value, "__self__", value), "__dict__", None))
    if code := getattr(value, "__code__", None):
        held += [code.co_code, code.co_consts, [value.__globals__.get(n) for n in code.co_names]]
        held += [cell.cell_contents for cell in value.__closure__ or ()]
    return type(value).__name__, [_identity(each, depth - 1) for each in held]


def _key(setup: Setup, request: Request, measured: dict[str, Shard]) -> bytes:
    """What is the same whenever the same training is asked for."""
    shards = list(dict.fromkeys([request.shard, *measured.values()]))
    rows = np.array([_digest_of_rows(setup, shard) for shard in shards], np.uint64)
    facts = request.facts() | _checks.describe_params(request.for_datasets)
    del facts["num_machines"]
    schedules = [
        {name: _identity(v) if callable(v) else v for name, v in callback.kwargs.items()}
        for callback in request.callbacks
        if is_stock(callback) and hasattr(callback, "kwargs")
    ]
    functions = map(_identity, filter(callable, [request.params.get("objective"), *request.fevals]))
    whole = sorted(facts.items()), setup.group.allreduce(rows).tolist(), setup.datasets.columns
    described = *whole, {n: shards.index(s) for n, s in measured.items()}, schedules, [*functions]
    return hashlib.sha256(repr(described).encode()).digest()


class Resumption:
    """Finds the most rounds that any rank has kept of a training. Making one is a collective."""

    def __init__(self, setup: Setup, request: Request, measured: dict[str, Shard]) -> None:
        group: TcpCollective = setup.group
        self._checkpoints = kept = group._checkpoints
        self.model: lightgbm.Booster | None = None
        self.progress, self._key = Progress(), None
        # A round of the other kinds depends on more of the earlier ones than their trees.
        is_plain = _checks.word(request.params, "boosting", "gbdt") in ("gbdt", "gbrt", "goss")
        if not (kept.outlasts_failures and is_plain):
            return
        digest = group.broadcast_object(_key(setup, request, measured))
        kept.begun[digest] += 1
        self._key = digest, kept.begun[digest]
        own: _Kept | None = kept.progress.get(self._key)
        rounds = group.allgather_object(len(own.progress.history) if own else 0)
        if max(rounds):
            own = kept.progress[self._key] = group.broadcast_object(own, rounds.index(max(rounds)))
            self.model = lightgbm.Booster(model_str=own.text)
            self.progress = dataclasses.replace(own.progress, history=list(own.progress.history))

    @contextlib.contextmanager
    def keeping(self, training: Training) -> Iterator[None]:
        """Keeps the rounds that a block has completed, however it ends."""
        now, then = map(_checks.describe_params, (training.booster.params, self.progress.params))
        if reset := {n: v for n, v in then.items() if v != now.get(n) and n != "num_machines"}:
            training.reset_parameter(reset)
        try:
            yield
        finally:
            if self._key and self.progress.history:
                # A round that failed may have left trees, and one that found no split leaves none.
                first = training.first_round
                text = training.booster.model_to_string(first + len(self.progress.history))
                kept = self._checkpoints.progress
                kept[self._key] = _Kept(text, self.progress)
                while len(kept) > 1 and sum(len(each.text) for each in kept.values()) > _MOST_BYTES:
                    del kept[next(iter(kept))]
