"""Shows whether a custom objective returns what it did in an earlier training."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._buffers import Array
from . import _identity, _trees
from ._journal import Round
from ._shard import Shard
from ._training import Setup


class WatchedObjective:
    """Calls an objective, and takes a digest of what it returns.

    The ranks' digests add up to the same, however the rows are cut among them.
    """

    def __init__(self, objective: Callable[..., Any], setup: Setup, shard: Shard) -> None:
        self._objective, self._setup, self._shard = objective, setup, shard
        self._factors = _identity.row_digests(setup, shard) | np.uint64(1)
        self.digest = 0  # of the last call

    def __call__(self, scores: Array, dataset: Any) -> Any:
        """As the objective."""
        gradients, hessians = found = self._objective(scores, dataset)
        self.digest = 0
        for values in (gradients, hessians):
            bits = np.asarray(values, np.float32).ravel("F").view(np.uint32)
            if bits.size == scores.size:  # or else LightGBM raises
                for column in bits.reshape(-1, len(self._factors)):
                    self.digest = (self.digest * 1_000_003 + int(column @ self._factors)) % 2**64
        return found

    def repeats(self, rounds: list[Round], classes: int) -> bool:
        """A collective. Calls the objective on each round's scores, as the training did.

        That also brings an objective that counts its calls, or draws numbers, to where it was.
        """
        datasets, shard = self._setup.datasets, self._shard
        start = datasets.with_scores(shard).init_score
        scores = _trees.Scores(datasets.rows(shard, keep=True), start, classes)
        trees: list[_trees.Tree] = []
        for each in rounds:
            raw, failed = scores.after(trees).copy("F"), False
            try:
                self(raw if classes > 1 else raw[:, 0], shard.dataset)
            except Exception:  # It may need a callback to run first. If not, it will raise again.
                failed = True
            total, failures = self._setup.group.allreduce(
                np.array([self.digest, failed], np.uint64)
            )
            if failures or int(total) != each.gradients:
                return False
            trees += _trees.read(each.trees)
        return True
