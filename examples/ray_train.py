"""Histogram gradient boosting over Ray actors, each of which holds a shard of the rows.

Gradients are quantized to integers, whose sums are exact in any order. So the model is the same,
bit for bit, however many workers train it, and this script checks that it is.
"""

import argparse
import dataclasses
import sys
import time
from typing import Any

import local_ray
import numpy as np
import ray
from numpy.typing import NDArray
from sklearn import datasets, metrics, model_selection

import silvic_net_py as sn

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]

BINS = 64
DEPTH = 3
LEARNING_RATE = 0.2
L2 = 1.0
LEVELS = 1 << 15  # that a gradient is rounded to
SAMPLE_ROWS = 20_000  # that the bins are chosen from


@dataclasses.dataclass
class Tree:
    """A full binary tree. At each level, a row goes right if its feature passes the threshold."""

    features: list[Ints]
    thresholds: list[Floats]
    leaves: Floats

    def predict(self, x: Floats) -> Floats:
        """Each row's leaf value."""
        node = np.zeros(len(x), np.int64)
        for features, thresholds in zip(self.features, self.thresholds, strict=True):
            node = 2 * node + (x[np.arange(len(x)), features[node]] > thresholds[node])
        return self.leaves[node]


def fingerprint(model: list[Tree]) -> bytes:
    """Every bit of a model."""
    return b"".join(a.tobytes() for t in model for a in (*t.features, *t.thresholds, t.leaves))


class Worker:
    """Holds a shard. Every worker grows the same trees, from histograms summed over all."""

    def __init__(self, x: Floats, y: Floats, row_numbers: Ints) -> None:
        self.x, self.y, self.row_numbers = x, y, row_numbers

    def prepare(self, model: list[Tree]) -> None:
        """Agrees on bins with the other workers, and scores the shard with the trees so far."""
        group = sn.get_group()
        self.rows = int(group.allreduce_sum_i64(np.array([len(self.x)]))[0])
        # Sampling by row number gives the same sample however the rows are sharded.
        own = self.x[self.row_numbers % (self.rows // SAMPLE_ROWS + 1) == 0]
        sample = np.frombuffer(b"".join(group.allgather_bytes(own))).reshape(-1, own.shape[1])
        self.edges = np.quantile(sample, np.arange(1, BINS) / BINS, axis=0, method="lower").T
        self.bins = [np.searchsorted(*pair) for pair in zip(self.edges, self.x.T, strict=True)]
        self.scores = np.zeros(len(self.x))
        for tree in model:
            self.scores += tree.predict(self.x)

    def boost(self) -> tuple[Tree, float]:
        """Grows one more tree, and returns it with the training loss over all shards."""
        group = sn.get_group()
        p = 1 / (1 + np.exp(-self.scores))
        derivatives = np.stack([p - self.y, p * (1 - p)])
        largest = group.allreduce_max_f64(np.abs(derivatives).max(axis=1, initial=1e-12))
        unit = largest / LEVELS
        tree = self.grow(np.rint(derivatives / unit[:, None]), unit)
        self.scores += tree.predict(self.x)
        loss = np.logaddexp(0, self.scores) - self.y * self.scores
        return tree, float(group.allreduce_sum_f64(np.array([loss.sum()]))[0]) / self.rows

    def grow(self, quantized: Floats, unit: Floats) -> Tree:
        """Splits every node of each level in turn, where that gains the most."""
        tree = Tree([], [], np.empty(0))
        node = np.zeros(len(self.x), np.int64)
        for level in range(DEPTH):
            nodes = np.arange(1 << level)
            # Gradients and hessians, by feature, node and bin.
            sums = self.histogram(quantized, node, len(nodes)).cumsum(axis=3)
            left = sums[..., :-1] * unit[:, None, None, None]
            right = (sums[..., -1:] - sums[..., :-1]) * unit[:, None, None, None]
            gain = left[0] ** 2 / (left[1] + L2) + right[0] ** 2 / (right[1] + L2)
            best = gain.transpose(1, 0, 2).reshape(len(nodes), -1).argmax(axis=1)
            feature, split = np.divmod(best, BINS - 1)
            tree.features.append(feature)
            tree.thresholds.append(self.edges[feature, split])
            values = self.x[np.arange(len(node)), feature[node]]
            node = 2 * node + (values > tree.thresholds[-1][node])
        sides = [side[:, feature, nodes, split] for side in (left, right)]
        gradient, hessian = np.stack(sides, axis=2).reshape(2, -1)
        tree.leaves = -LEARNING_RATE * gradient / (hessian + L2)
        return tree

    def histogram(self, quantized: Floats, node: Ints, nodes: int) -> Ints:
        """Sums the quantized derivatives into bins, over all shards."""
        local = [
            [np.bincount(node * BINS + bins, weights, nodes * BINS) for bins in self.bins]
            for weights in quantized
        ]
        histogram = np.array(local, np.int64).reshape(2, -1, nodes, BINS)
        return sn.get_group().allreduce_sum_i64(histogram)


def start_worker(x: Floats, y: Floats, rank: int, workers: int) -> Any:
    """Starts the actor for one shard. It asks for little CPU, so that a small machine will do."""
    rows = np.array_split(np.arange(len(x)), workers)[rank]
    actor: Any = ray.remote(num_cpus=0.1, scheduling_strategy="SPREAD")(Worker)
    return actor.remote(x[rows], y[rows], rows)


def train(x: Floats, y: Floats, workers: int, rounds: int) -> list[Tree]:
    """Trains a model on a new set of actors."""
    print(f"training on {len(x)} rows with {workers} worker{'s' * (workers > 1)}", flush=True)
    actors = [start_worker(x, y, rank, workers) for rank in range(workers)]
    model: list[Tree] = []
    with sn.ray.connect(actors) as job:
        start = time.perf_counter()
        job.get([actor.prepare.remote(model) for actor in actors])
        while len(model) < rounds:
            tree, loss = job.get([actor.boost.remote() for actor in actors])[0]
            model.append(tree)
            if len(model) % 10 == 0 or len(model) == rounds:
                elapsed = time.perf_counter() - start
                print(f"  round {len(model):3}  loss {loss:.4f}  {elapsed:.1f} s", flush=True)
    return model


def load(synthetic_rows: int | None = None) -> list[Floats]:
    """Training and held-out features, then training and held-out labels."""
    if synthetic_rows:
        x, y = datasets.make_classification(synthetic_rows, 30, n_informative=12, random_state=0)
    else:
        x, y = datasets.load_breast_cancer(return_X_y=True)
    return list(model_selection.train_test_split(x, y.astype(float), stratify=y, random_state=1))


def positive(text: str) -> int:
    """Parses a count."""
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def main() -> None:
    """Trains on many workers and on one, and compares the models."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=positive, default=4, help="actors (default: 4)")
    parser.add_argument("--rounds", type=positive, default=60, help="trees (default: 60)")
    parser.add_argument(
        "--synthetic",
        type=positive,
        nargs="?",
        const=200_000,
        metavar="ROWS",
        help="train on synthetic rows (default: 200000), not on the breast cancer data",
    )
    parser.add_argument("--address", help="an existing Ray cluster, such as auto")
    flags = parser.parse_args()

    x, held_out_x, y, held_out_y = load(flags.synthetic)
    with local_ray.cluster(flags.address):
        model = train(x, y, flags.workers, flags.rounds)
        reference = train(x, y, 1, flags.rounds)
    auc = metrics.roc_auc_score(held_out_y, sum(tree.predict(held_out_x) for tree in model))
    print(f"held-out AUC {auc:.4f}")
    if fingerprint(model) != fingerprint(reference):
        sys.exit("the model differs from the one that a single worker trains")
    print("the model is bit-identical to the one that a single worker trains")


if __name__ == "__main__":
    main()
