"""LightGBM over silvic-net, with shards from Ray Data and checkpoints from Ray Train."""

import argparse
import os
import signal
import tempfile
from pathlib import Path
from typing import Any

import lightgbm
import local_ray
import numpy as np
import ray.data
import ray.train
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer
from ray_train import load, positive
from sklearn import metrics

import silvic_net_py as sn

PARAMS = {"objective": "binary", "num_leaves": 15, "num_threads": 1, "verbosity": -1}
CHECKPOINT_EVERY = 10


def read_model(checkpoint: Any) -> lightgbm.Booster:
    """Loads a checkpoint."""
    with checkpoint.as_directory() as folder:
        return lightgbm.Booster(model_file=Path(folder, "model.txt"))


def train_shard(config: dict[str, Any]) -> None:
    """Runs on every worker, and again from the last checkpoint if Ray Train restarts them."""
    group = sn.get_group()
    batches = ray.train.get_dataset_shard("train").iter_batches()
    rows = np.concatenate([batch["data"] for batch in batches])
    checkpoint = ray.train.get_checkpoint()
    model = read_model(checkpoint) if checkpoint else None
    done = model.current_iteration() if model else 0

    def after_round(env: Any) -> None:
        rounds = env.iteration + 1
        if rounds == config["kill_at"] and group.rank == group.world_size - 1 and not checkpoint:
            os.kill(os.getpid(), signal.SIGKILL)
        if rounds % CHECKPOINT_EVERY == 0 or rounds == config["rounds"]:
            loss = env.evaluation_result_list[0][2]
            with tempfile.TemporaryDirectory() as folder:
                saved = None
                if group.rank == 0:
                    print(f"round {rounds}: loss {loss:.4f}, having started from round {done}")
                    env.model.save_model(Path(folder, "model.txt"))
                    saved = ray.train.Checkpoint.from_directory(folder)
                ray.train.report({"rounds": rounds, "loss": loss, "resumed_at": done}, saved)

    if (left := config["rounds"] - done) > 0:
        shard = lightgbm.Dataset(rows[:, :-1], rows[:, -1])
        sn.lightgbm.train(
            group, PARAMS, shard, left, [shard], init_model=model, callbacks=[after_round]
        )


def main() -> None:
    """Trains on the breast cancer data, and scores the last checkpoint."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=positive, default=2)
    parser.add_argument("--rounds", type=positive, default=50)
    parser.add_argument("--kill-at", type=positive, help="kill a worker in this round, after 10")
    parser.add_argument("--address", help="an existing Ray cluster, which needs --storage too")
    parser.add_argument("--storage", help="a folder for checkpoints that every node can reach")
    flags = parser.parse_args()

    x, held_out_x, y, held_out_y = load()
    cpus: dict[str, Any] = {} if flags.address else {"num_cpus": flags.workers + 2}
    with local_ray.cluster(flags.address, **cpus), tempfile.TemporaryDirectory() as temporary:
        result = DataParallelTrainer(
            train_shard,
            train_loop_config=vars(flags),
            backend_config=sn.ray.TrainConfig(),
            datasets={"train": ray.data.from_numpy(np.column_stack([x, y]))},
            scaling_config=ray.train.ScalingConfig(num_workers=flags.workers),
            run_config=ray.train.RunConfig(
                storage_path=flags.storage or temporary,
                failure_config=ray.train.FailureConfig(max_failures=2),
            ),
        ).fit()
        model = read_model(result.checkpoint)
    print(f"{model.current_iteration()} trees, {result.metrics}")
    print(f"held-out AUC {metrics.roc_auc_score(held_out_y, model.predict(held_out_x)):.4f}")


if __name__ == "__main__":
    main()
