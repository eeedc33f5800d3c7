"""How long a job of 4 workers pauses when one is killed, and what a checkpoint costs."""

import functools
import logging
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tables
from contenders import ROOT

import silvic_net_py as sn

WORKERS, ROUNDS = 4, 3


def _step(group: sn.TcpCollective, step: int, folder: Path) -> None:
    """Notes when a worker is killed, and when rank 0 next completes a call."""
    if step == 3 and group.rank == 2 and not (folder / "killed").exists():
        time.sleep(3)  # by when Ray has finished starting
        (folder / "killed").write_text(str(time.monotonic()))
        os.kill(os.getpid(), 9)
    group.allreduce(np.ones(1000))
    if step == 3 and group.rank == 0:
        (folder / "resumed").write_text(str(time.monotonic()))


def _ours(group: sn.TcpCollective, folder: Path) -> None:
    for step in range(group.restore(0), 4):
        _step(group, step, folder)
        group.checkpoint(step + 1)


def _under_ray_train(folder: Path) -> None:
    import ray.train
    from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

    def train() -> None:
        for step in range(3 if ray.train.get_checkpoint() else 0, 4):
            _step(sn.get_group(), step, folder)
            with tempfile.TemporaryDirectory() as saved:
                ray.train.report({}, ray.train.Checkpoint.from_directory(saved))

    failures: Any = ray.train.FailureConfig(max_failures=1)
    run: Any = ray.train.RunConfig(storage_path=str(folder), failure_config=failures)
    scaling: Any = ray.train.ScalingConfig(num_workers=WORKERS)
    backend = sn.ray.TrainConfig()
    DataParallelTrainer(train, backend_config=backend, scaling_config=scaling, run_config=run).fit()


def _pause(run: Callable[[Path], object]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        run(Path(folder))
        return float(Path(folder, "resumed").read_text()) - float(
            Path(folder, "killed").read_text()
        )


def _start_an_actor() -> float:
    """Ray keeps processes ready, which a job's first workers use up."""
    import ray

    kind: Any = ray.remote(type("Idle", (), {}))
    others = [kind.remote() for _ in range(2 * WORKERS)]
    ray.get([actor.__ray_ready__.remote() for actor in others])
    time.sleep(2)
    start = time.monotonic()
    ray.get(kind.remote().__ray_ready__.remote())
    return time.monotonic() - start


def _pauses() -> str:
    import local_ray

    def run(**options: Any) -> float:
        return _pause(lambda f: sn.ray.run(_ours, WORKERS, args=(f,), max_failures=1, **options))

    ways: dict[str, Callable[[], float]] = {
        "Ray Train": lambda: _pause(_under_ray_train),
        "`run`, shrinking": lambda: run(min_workers=3),
        "`run`, with a new worker": run,
        "Ray's own start of one actor": _start_an_actor,
    }
    logging.getLogger("silvic_net_py").setLevel(logging.ERROR)
    with local_ray.cluster(num_cpus=WORKERS + 1, log_to_driver=False):
        by_round = [[way() for way in ways.values()] for _ in range(ROUNDS)]
    times = [statistics.median(each) for each in zip(*by_round, strict=True)]
    return tables.markdown(
        ["From a kill to the next completed call", "ms", "over Ray Train's"],
        *(
            [n, tables.duration(t, "ms"), f"{t / times[0]:.4f}"]
            for n, t in zip(ways, times, strict=True)
        ),
    )


def _costs(group: sn.TcpCollective) -> str:
    def seconds(call: Callable[[], object], count: int) -> float:
        group.barrier()
        start = time.perf_counter()
        for _ in range(count):
            call()
        return group.allreduce(time.perf_counter() - start, "max") / count

    large, into = np.ones((8, 1 << 20)), np.ones((8, 1 << 20))
    small, rows = {"step": 1, "weights": np.ones(10)}, []
    for name, state, other, beside, count in (
        ("64 MiB of arrays", list(large), lambda: np.copyto(into, large), "one copy", 4),
        ("A step and 10 weights", small, group.barrier, "a barrier", 2000),
    ):
        calls = functools.partial(group.checkpoint, state), other
        pairs = [[seconds(call, count) for call in calls] for _ in range(9)]
        ours, theirs = (statistics.median(each) for each in zip(*pairs, strict=True))
        shown = (tables.duration(each, "µs") for each in (ours, theirs))
        rows.append([f"{name}, beside {beside}", *shown, f"{ours / theirs:.2f}"])
    return tables.markdown(["µs", "A checkpoint", "The other", "ratio"], *rows)


def table() -> str:
    """Measures, and returns Markdown. Ray runs in a process of its own."""
    variables = {"PYTHONPATH": os.pathsep.join(str(ROOT / p) for p in ("", "bench", "examples"))}
    with tempfile.NamedTemporaryFile("r") as file:
        command = [sys.executable, __file__, file.name]
        subprocess.run(command, env=os.environ | variables, check=True, stdout=sys.stderr)
        return f"{file.read()}\n{sn.spawn(_costs, WORKERS)[0]}"


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(_pauses())
