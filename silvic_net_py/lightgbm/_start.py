"""Works out the starting score of all rows, for the objectives where LightGBM does not."""

import math
from collections.abc import Callable

import numpy as np

from .._buffers import Array
from .._group.collectives import TcpCollective
from . import _checks
from ._shard import Fields

_TAKE_ROOTS = ("regression", "fair", "regression_l1", "quantile", "mape")  # under reg_sqrt
_EPSILON = float(np.float32(1e-15))


def _log(value: float) -> float:
    return math.log(value) if value > 0 else -math.inf


def _logit(mean: float) -> float:
    mean = min(max(mean, _EPSILON), 1 - _EPSILON)
    return math.log(mean / (1 - mean))


_OF_THE_MEAN: dict[str, Callable[[float], float]] = {
    **dict.fromkeys(("regression", "huber", "fair"), float),
    **dict.fromkeys(("poisson", "gamma", "tweedie"), _log),
    "cross_entropy": _logit,
    "cross_entropy_lambda": lambda mean: _log(math.expm1(mean)),
}


def score(group: TcpCollective, fields: Fields, params: _checks.Params) -> float | None:
    """The score, or None for an objective that has none, or whose own is right."""
    objective, labels = _checks.objective(params), fields.label
    if group.world_size == 1 or objective not in (*_OF_THE_MEAN, *_TAKE_ROOTS):
        return None
    if _checks.is_set(params.get("reg_sqrt")) and objective in _TAKE_ROOTS:
        labels = np.sign(labels) * np.sqrt(np.abs(labels))
    weights = np.ones(len(labels)) if fields.weight is None else fields.weight.astype(np.float64)
    if objective == "mape":
        weights /= np.maximum(np.abs(labels), 1)
    own = [(labels * weights).sum(), weights.sum(), (weights != 1).sum()]
    weighted_sum, total, weighted = group.allreduce(np.array(own, np.float64))
    if objective in _OF_THE_MEAN:
        return float(_OF_THE_MEAN[objective](weighted_sum / total))
    alpha = float(np.float32(params.get("alpha", 0.9))) if objective == "quantile" else 0.5
    if weighted:
        return _labels_past(group, labels, weights, [min(alpha * total, total * (1 - 1e-12))])[0]
    place = alpha * (total - 1)
    below, above = _labels_past(group, labels, weights, [math.floor(place), math.ceil(place)])
    return float(np.float32(below + (above - below) * (place % 1)))


def _labels_past(
    group: TcpCollective, labels: Array, weights: Array, amounts: list[float]
) -> list[float]:
    """For each amount, the least label up to which all ranks' rows weigh more than that.

    It halves the range of float32 values, as integers that sort as they do.
    """

    def flip(bits: Array) -> Array:
        return np.asarray(bits ^ ((bits >> 31) & 0x7FFFFFFF))

    keys = flip(labels.view(np.int32).astype(np.int64))
    order = np.argsort(keys)
    keys, up_to = keys[order], np.append(0, np.cumsum(weights[order]))
    low = np.full(len(amounts), -(2**31) - 1)
    for step in reversed(range(32)):
        middle = low + (1 << step)
        low = np.where(
            group.allreduce(up_to[np.searchsorted(keys, middle, "right")]) > amounts, low, middle
        )
    return list(map(float, flip(low + 1).astype(np.int32).view(np.float32)))
