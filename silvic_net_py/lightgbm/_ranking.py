"""The metrics that rank all rows. A sort leaves each rank a range of the scores."""

import itertools
import math
from typing import Literal

import numpy as np

from .._buffers import Array
from .._group.collectives import TcpCollective

NAMES = ("auc", "average_precision", "auc_mu")
_SAMPLES = 64  # of each rank's scores, to cut all scores into even ranges


def _by_score(rows: Array, kind: Literal["stable"] | None = None) -> Array:
    """Sorts rows of a score and two weights, and adds up those of one score."""
    rows = rows.take(np.argsort(rows[:, 0], kind=kind), axis=0)
    firsts = np.flatnonzero(np.append(len(rows) > 0, rows[1:, 0] != rows[:-1, 0]))
    if len(firsts) == len(rows):
        return rows
    weights = (np.add.reduceat(rows[:, i], firsts) for i in (1, 2))
    return np.column_stack([rows[firsts, 0], *weights])


def _own_range(group: TcpCollective, own: Array) -> Array:
    step = max(len(own) // _SAMPLES, 1)
    samples = group.allgather_object((own[::step, 0], step))
    values = np.concatenate([sample for sample, _ in samples])
    if not len(values):
        return own
    order = np.argsort(values)
    stands_for = np.cumsum(np.concatenate([np.full(len(s), rows) for s, rows in samples])[order])
    shares = stands_for[-1] * np.arange(1, group.world_size) / group.world_size
    cuts = np.searchsorted(own[:, 0], values[order][np.searchsorted(stands_for, shares)])
    # A stable sort merges runs that are sorted already.
    return _by_score(np.concatenate(group.alltoallv(np.split(own, cuts))), "stable")


def areas(
    group: TcpCollective, scores: Array, positive: Array, weights: Array
) -> tuple[float, float] | None:
    """The AUC and the average precision, unless all rows are of one class."""
    own = _by_score(np.column_stack([-scores, weights * positive, weights * ~positive]))
    _, hits, misses = _own_range(group, own).T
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
        return None
    return float(area / (all_hits * all_misses)), float(precision / all_hits)


def auc_mu(
    group: TcpCollective, scores: Array, labels: Array, weights: Array, given_costs: object
) -> float:
    """The mean AUC over all pairs of classes (Kleiman and Page, 2019)."""
    classes = scores.shape[1]
    if isinstance(given_costs, str):
        given_costs = given_costs.split(",") if given_costs else None
    costs = np.ones(classes**2) if given_costs is None else np.array(given_costs, float)
    costs = costs.reshape(classes, classes) * (1 - np.eye(classes))
    by_pair = []
    for first, second in itertools.combinations(range(classes), 2):
        rows = (labels == first) | (labels == second)
        direction = costs[first] - costs[second]
        distances = sum(step * scores[rows, k] for k, step in enumerate(direction))
        distances *= direction[first] - direction[second]
        found = areas(group, np.asarray(distances), labels[rows] == first, weights[rows])
        by_pair.append(found[0] if found else math.nan)
    return float(np.mean(by_pair))
