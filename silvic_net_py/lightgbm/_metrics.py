"""Turns each shard's built-in metrics into those of all rows."""

import dataclasses
import re
from collections.abc import Callable
from typing import Any

import lightgbm
import numpy as np

from .._buffers import Array
from .._group.collectives import TcpCollective
from . import _bins, _checks, _compat, _datasets, _ranking
from ._compat import Result
from ._shard import Fields

# The parameters that a metric's value can depend on.
_OF_METRICS = """objective metric num_class sigmoid alpha fair_c tweedie_variance_power reg_sqrt
    label_gain eval_at multi_error_top_k auc_mu_weights num_threads""".split()  # noqa: SIM905


@dataclasses.dataclass
class Scored:
    """A shard at some round. LightGBM measures it as one of a booster's Datasets."""

    fields: Fields
    booster: lightgbm.Booster
    dataset: Any
    raw: Callable[[], Array]

    def predictions(self) -> Array:
        """The scores as a custom metric gets them."""
        datasets = [self.booster.train_set, *self.booster.valid_sets]
        index = next(i for i, each in enumerate(datasets) if each is self.dataset)
        return _compat.predictions(self.booster, index)[: len(self.fields.label)]


def without_features(params: _checks.Params, fields: Fields, raw: Array | None = None) -> Scored:
    """A shard with any raw scores, in a booster that serves only to measure it."""
    params = {name: params[name] for name in _OF_METRICS if name in params}
    fields, one = dataclasses.replace(fields, init_score=raw), _datasets.stand_in()
    with _compat.unlogged():
        threads = {"num_threads": params.get("num_threads", 0)}
        train = lightgbm.Dataset(np.zeros((1, 1)), one.label, params=threads).construct()
        measured = _datasets.measurable(fields)
        _bins.like(dataset := lightgbm.Dataset(None), train, len(measured.label)).finish()
        _datasets.set_fields(dataset, measured)
        _datasets.set_fields(train, one)
        booster = lightgbm.Booster(params, train).add_valid(dataset, "")
    return Scored(fields, booster, dataset, lambda: np.asarray(raw))


class Metrics:
    """A training's built-in metrics. Those that rank the rows are ours, and the rest LightGBM's."""

    def __init__(self, group: TcpCollective, params: _checks.Params) -> None:
        self._group, self._params = group, params
        given = params.get("metric", "")
        words = [
            word.strip().lower()
            for word in (given if isinstance(given, str) else ",".join(given)).split(",")
        ]
        self.for_booster: _checks.Params = {}  # what changes in its parameters
        self.for_text: _checks.Params = {}  # and what undoes that in the model's text
        self._order: list[tuple[str, bool]] | None = None
        if group.world_size > 1 and set(words) & set(_ranking.NAMES):
            probe = without_features(params, _datasets.stand_in()).booster
            self._order = [(result[1], result[3]) for result in probe.eval_valid()]
            self.for_booster["metric"] = [w for w in words if w not in _ranking.NAMES] or "None"
            self.for_text["metric"] = re.findall(r"\[metric: (.*)\]", probe.model_to_string())[0]

    def measure(self, name: str, shard: Scored) -> list[Result]:
        """A collective."""
        own = shard.booster.eval(shard.dataset, name)
        if self._group.world_size == 1:
            return list(own)
        values = self._combine(shard, own)
        fields, order = shard.fields, self._order or [(result[1], result[3]) for result in own]
        if wanted := {metric for metric, _ in order} - set(values):
            raw, weights = shard.raw(), _weights(fields)
            if "auc_mu" in wanted:
                costs = self._params.get("auc_mu_weights")
                values["auc_mu"] = _ranking.auc_mu(self._group, raw, fields.label, weights, costs)
            if wanted != {"auc_mu"}:
                areas = _ranking.areas(self._group, raw[:, 0], fields.label > 0, weights)
                values["auc"], values["average_precision"] = areas or (1.0, 1.0)  # as in LightGBM
        return [_compat.result(name, metric, values[metric], higher) for metric, higher in order]

    def _combine(self, shard: Scored, own: list[Result]) -> dict[str, float]:
        fields, values = shard.fields, {}
        sums = np.zeros((len(own), 2))
        for row, (_, metric, value, *_) in zip(sums, own, strict=True):
            if share := _share(fields, metric):
                row[:] = value if metric == "gamma_deviance" else share * value, share
                row[0] *= value if metric == "rmse" else 1
        for result, (total, share) in zip(own, self._group.allreduce(sums), strict=True):
            values[result[1]] = total if result[1] == "gamma_deviance" else total / share
        if "rmse" in values:
            values["rmse"] = np.sqrt(values["rmse"])
        if "r2" in values:
            values["r2"] = _r2(self._group, shard.predictions(), fields.label, _weights(fields))
        return values


def _weights(fields: Fields) -> Array:
    return np.ones(len(fields.label)) if fields.weight is None else fields.weight.astype(np.float64)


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


def _r2(group: TcpCollective, scores: Array, labels: Array, weights: Array) -> float:
    label_sum, weight = group.allreduce(np.array([(weights * labels).sum(), weights.sum()]))
    squares = [
        (weights * (labels - guess) ** 2).sum()
        for guess in (scores, np.full(1, label_sum / weight))
    ]
    residual, total = group.allreduce(np.array(squares))
    return float(1 - residual / total) if total > 1e-35 else float(residual < 1e-35)
