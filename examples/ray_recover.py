"""Loses an actor in mid-training, replaces it, and ends with the model of an undisturbed run."""

import os
import sys
import time
from typing import Any

import local_ray
import ray
from ray_train import Floats, Tree, Worker, fingerprint, load, start_worker, train

import silvic_net_py as sn

WORKERS = 4
ROUNDS = 30


class DoomedWorker(Worker):
    """Dies between two collectives of its 13th tree."""

    trees = 0

    def grow(self, quantized: Floats, unit: Floats) -> Tree:
        """Grows a tree, while it lives."""
        self.trees += 1
        if self.trees == 13:
            os._exit(1)
        return super().grow(quantized, unit)


def train_through_failures(x: Floats, y: Floats, actors: list[Any]) -> list[Tree]:
    """Trains to the end. The driver holds the model, so a failure costs one round."""
    model: list[Tree] = []
    with sn.ray.connect(actors) as job:
        while len(model) < ROUNDS:
            try:
                # Survivors may disagree on whether the last round completed, so all start from
                # the driver's model. They keep their shards.
                job.get([actor.prepare.remote(model) for actor in actors])
                while len(model) < ROUNDS:
                    model.append(job.get([actor.boost.remote() for actor in actors])[0][0])
            except sn.PeerLostError as error:
                if error.peer is None:
                    raise
                print(f"in round {len(model) + 1}: {error}", flush=True)
                ray.kill(actors[error.peer])  # in case it is only frozen
                actors[error.peer] = start_worker(x, y, error.peer, WORKERS)
                ray.get(actors[error.peer].__ray_ready__.remote())
                start = time.perf_counter()
                job.reconnect(actors)
                print(f"a new group formed in {1000 * (time.perf_counter() - start):.0f} ms")
    return model


def main() -> None:
    """Trains with and without a failure, and compares the models."""
    x, _, y, _ = load()
    with local_ray.cluster():
        undisturbed = train(x, y, WORKERS, ROUNDS)
        print("training again, with a rank that will die")
        classes = [DoomedWorker if rank == 2 else Worker for rank in range(WORKERS)]
        actors = [start_worker(x, y, rank, WORKERS, cls) for rank, cls in enumerate(classes)]
        recovered = train_through_failures(x, y, actors)
    if fingerprint(recovered) != fingerprint(undisturbed):
        sys.exit("the recovered model differs from the undisturbed one")
    print("the recovered model is bit-identical to the undisturbed one")


if __name__ == "__main__":
    main()
