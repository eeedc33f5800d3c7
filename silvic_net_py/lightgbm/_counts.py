"""Gives a model the true number of rows at each node, which SHAP values rest on.

LightGBM's distributed training estimates those from Hessians.
"""

import re
from collections.abc import Iterable

import lightgbm
import numpy as np

from .._buffers import Array
from .._group.collectives import TcpCollective
from . import _checks
from ._table import Matrix

_LEAVES_A_STEP = 1 << 18  # few enough to be counted while they are in cache


def _numbers(tree: str, field: str) -> list[int]:
    found = re.search(f"^{field}=(.*)", tree, re.MULTILINE)
    return list(map(int, found[1].split())) if found else []


def corrected(
    group: TcpCollective,
    booster: lightgbm.Booster,
    first_round: int,
    chunks: Iterable[tuple[int, Matrix]],
    params: _checks.Params,
) -> str:
    """The model's text, with the counts of all ranks' rows in the trees from some round on."""
    head, *trees = re.split(r"^(?=Tree=\d+$)", booster.model_to_string(-1), flags=re.MULTILINE)
    first = first_round * booster.num_model_per_iteration()
    starts = np.cumsum([0, *(_numbers(tree, "num_leaves")[0] for tree in trees[first:])])
    counts, step = np.zeros(starts[-1], np.int64), max(_LEAVES_A_STEP // len(starts), 1)
    for _, chunk in chunks if len(counts) else ():
        for row in range(0, chunk.shape[0], step):
            leaves = booster.predict(
                chunk[row : row + step],
                first_round,
                -1,
                pred_leaf=True,
                **_checks.for_predict(params),
            )
            counts += np.bincount(
                (np.reshape(leaves, (-1, len(starts) - 1)) + starts[:-1]).ravel(),
                minlength=len(counts),
            )
    group.allreduce(counts)
    trees[first:] = map(_with_counts, trees[first:], np.split(counts, starts[1:-1]))
    # LightGBM reads a model without the trees' sizes, which the new counts would change.
    return re.sub("^tree_sizes=.*\n", "", head, flags=re.MULTILINE) + "".join(trees)


def _with_counts(tree: str, leaves: Array) -> str:
    children = list(zip(_numbers(tree, "left_child"), _numbers(tree, "right_child"), strict=True))
    inner = [0] * len(children)
    # A node comes after its parent, and a negative child is the complement of a leaf's number.
    for node in reversed(range(len(children))):
        inner[node] = sum(
            inner[child] if child >= 0 else int(leaves[~child]) for child in children[node]
        )
    for field, values in (("leaf_count", leaves.tolist()), ("internal_count", inner)):
        tree = re.sub(
            f"^{field}=.*",
            f"{field}={' '.join(map(str, values))}",
            tree,
            count=1,
            flags=re.MULTILINE,
        )
    return tree
