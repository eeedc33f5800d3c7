"""Turns each shard's metrics into those of all rows."""

import collections
import ctypes
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from lightgbm.basic import _LIB, _safe_call  # type: ignore[attr-defined]

from .._buffers import Array
from .._group.collectives import TcpCollective
from .._native import log
from . import _checks
from ._shard import Fields, Shard

_SIGMOIDS = ("binary", "cross_entropy")
_SAMPLES = 64  # of each rank's scores, to cut all scores into even ranges


class _CustomName(str):
    """Tells a custom metric from a built-in one of the same name."""


class Combine:
    """A callback that replaces this rank's results, before any other callback sees them."""

    def __init__(
        self, group: TcpCollective, shards: dict[str, Shard], train_name: str | None
    ) -> None:
        self.order = -math.inf
        self._group, self._shards, self._train_name = group, shards, train_name
        self._warned_of_ties = False

    def watch(self, feval: Callable[..., Any]) -> Callable[..., Any]:
        """Wraps a custom metric, to mark its names and to keep it from a shard with no rows."""

        def watched(predictions: Array, dataset: Any) -> list[Any]:
            if not any(dataset is shard.dataset for shard in self._shards.values()):
                return []
            results = feval(predictions, dataset)
            results = results if isinstance(results, list) else [results]
            return [(_CustomName(name), *rest) for name, *rest in results]

        return watched

    def __call__(self, env: Any) -> None:
        if not self._shards:
            return
        if self._train_name is not None:  # which early stopping must leave out
            env.model.set_train_data_name(self._train_name)
        own = [(r, _share(self._shards[r[0]].fields, r[1])) for r in env.evaluation_result_list]
        by_metric: dict[tuple[str, str, bool, int], list[tuple[Any, float]]] = {}
        for theirs in self._group.allgather_object(own):
            seen: collections.Counter[tuple[str, str, bool]] = collections.Counter()
            for result, share in theirs:
                key = result[0], str(result[1]), isinstance(result[1], _CustomName)
                by_metric.setdefault((*key, seen[key]), []).append((result, share))
                seen[key] += 1
        names = list(self._shards)
        env.evaluation_result_list.clear()
        for (name, metric, custom, _), parts in sorted(
            by_metric.items(), key=lambda item: names.index(item[0][0])
        ):
            first = parts[0][0]
            value = _mean(parts) if custom else self._built_in(env.model, name, metric, parts)
            result = name, metric, value, first[3]
            env.evaluation_result_list.append(
                result if type(first) is tuple else type(first)(*result)
            )
        rough = dict.fromkeys(
            metric for _, metric, custom, _ in by_metric if custom or metric == "auc_mu"
        )
        if (
            rough
            and env.iteration == env.begin_iteration
            and self._group.rank == 0 < self._group.world_size - 1
        ):
            log.warning(
                "these metrics are weighted means of the shards' own, which is exact only "
                "for a mean over rows: %s",
                ", ".join(rough),
            )

    def _built_in(
        self, model: Any, name: str, metric: str, parts: list[tuple[Any, float]]
    ) -> float:
        fields = self._shards[name].fields
        if metric in ("auc", "average_precision", "r2") and self._group.world_size > 1:
            index = model.name_valid_sets.index(name) + 1 if name in model.name_valid_sets else 0
            scores = _predictions(model, index)[: len(fields.label)]
            weights = (
                np.ones(len(scores)) if fields.weight is None else fields.weight.astype(np.float64)
            )
            if metric == "r2":
                return _r2(self._group, scores, fields.label, weights)
            self._warn_of_ties(model, metric, scores)
            return _ranking_metrics(self._group, scores, fields.label > 0, weights)[metric != "auc"]
        if metric == "gamma_deviance":  # a sum
            return float(sum(result[2] for result, share in parts if share))
        return _mean(parts, 2 if metric == "rmse" else 1)

    def _warn_of_ties(self, model: Any, metric: str, scores: Array) -> None:
        """LightGBM ranks raw scores, but hands out only probabilities."""
        if self._warned_of_ties or _checks.objective(model.params) not in _SIGMOIDS:
            return
        if (tied := np.count_nonzero(scores == 1)) > 1:
            self._warned_of_ties = True
            log.warning(
                "%s is not exact: %d rows count as tied, because their probabilities round to 1",
                metric,
                tied,
            )


def _mean(parts: list[tuple[Any, float]], power: int = 1) -> float:
    """A shard that lacks a class has no auc_mu, and gives NaN."""
    known = [
        (r[2] ** power, share)
        for r, share in parts
        if share and not (r[1] == "auc_mu" and math.isnan(r[2]))
    ]
    if not known:
        return math.nan
    values, shares = zip(*known, strict=True)
    return float(np.average(values, weights=shares) ** (1 / power))


def _share(fields: Fields, metric: str) -> float:
    """What LightGBM divides a shard's sum by."""
    if fields.group is not None and metric.startswith(("ndcg@", "map@")):
        if fields.weight is None:
            return len(fields.group)
        return float(
            np.sum(fields.weight / np.repeat(fields.group, fields.group), dtype=np.float64)
        )
    if fields.weight is None or metric == "cross_entropy_lambda":
        return len(fields.label)
    return float(np.sum(fields.weight, dtype=np.float64))


def _predictions(model: Any, index: int) -> Array:
    count = ctypes.c_int64()
    _safe_call(_LIB.LGBM_BoosterGetNumPredict(model._handle, index, ctypes.byref(count)))
    scores = np.empty(count.value)
    _safe_call(
        _LIB.LGBM_BoosterGetPredict(
            model._handle, index, ctypes.byref(count), ctypes.c_void_p(scores.ctypes.data)
        )
    )
    return scores


def _r2(group: TcpCollective, scores: Array, labels: Array, weights: Array) -> float:
    label_sum, weight = group.allreduce(np.array([(weights * labels).sum(), weights.sum()]))
    squares = [
        (weights * (labels - guess) ** 2).sum()
        for guess in (scores, np.full(1, label_sum / weight))
    ]
    residual, total = group.allreduce(np.array(squares))
    return float(1 - residual / total) if total > 1e-35 else float(residual < 1e-35)


def _by_score(rows: Array) -> Array:
    """Sorts rows of a score and two weights, and adds up those of one score."""
    scores, places = np.unique(rows[:, 0], return_inverse=True)
    return np.column_stack(
        [scores, *(np.bincount(places, rows[:, i], len(scores)) for i in (1, 2))]
    )


def _ranking_metrics(
    group: TcpCollective, scores: Array, positive: Array, weights: Array
) -> tuple[float, float]:
    """The AUC and the average precision, by a sort that leaves each rank a range of scores."""
    own = _by_score(np.column_stack([-scores, weights * positive, weights * ~positive]))
    step = max(len(own) // _SAMPLES, 1)
    samples = group.allgather_object((own[::step, 0], step))
    values = np.concatenate([sample for sample, _ in samples])
    order = np.argsort(values)
    stands_for = np.cumsum(
        np.concatenate([np.full(len(sample), rows) for sample, rows in samples])[order]
    )
    bounds = values[order][
        np.searchsorted(
            stands_for, stands_for[-1] * np.arange(1, group.world_size) / group.world_size
        )
    ]
    _, hits, misses = _by_score(
        np.concatenate(group.alltoallv(np.split(own, np.searchsorted(own[:, 0], bounds))))
    ).T

    totals = group.allgather(np.array([hits.sum(), misses.sum()]))
    hits_before, misses_before = totals[: group.rank].sum(axis=0)
    hits_so_far = hits_before + np.cumsum(hits)
    so_far = hits_so_far + misses_before + np.cumsum(misses)
    sums = [
        (misses * (hits_so_far - hits / 2)).sum(),
        (hits * hits_so_far / np.where(so_far, so_far, 1)).sum(),
    ]
    area, precision = group.allreduce(np.array(sums))
    all_hits, all_misses = totals.sum(axis=0)
    if not all_hits or not all_misses:
        return 1.0, 1.0  # as LightGBM has it
    return float(area / (all_hits * all_misses)), float(precision / all_hits)
