"""How long a job of 4 workers pauses when one is killed, and what a checkpoint costs."""

import functools
import importlib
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
_PREEMPTION = 2  # among Ray's reasons to drain a node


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


def _drain_pause() -> str:
    """The longest time between two steps of rank 0, while its node is drained."""
    import local_ray
    import ray

    def work(group: sn.TcpCollective) -> list[float]:
        node = ray.get_runtime_context().get_node_id()
        state = group.restore({"times": [], "node": node, "since": 0})
        while state["since"] < 20:
            if len(state["times"]) == 100 and group.rank == 0:
                client = importlib.import_module("ray._private.worker").global_worker.gcs_client
                client.drain_node(node, _PREEMPTION, "a benchmark", int(1000 * (time.time() + 15)))
            time.sleep(0.02)
            state["times"].append(time.monotonic())
            state["since"] += group.broadcast_object(node != state["node"])
            group.checkpoint(state)
        return list(state["times"])

    with local_ray.nodes([WORKERS] * 3):
        pause = np.diff(sn.ray.run(work, WORKERS, max_failures=1)[0]).max() - 0.02
    return f"A move off a drained node pauses the job for {tables.duration(pause, 'ms')} ms.\n"


def _seconds(group: sn.TcpCollective, call: Callable[[], object], count: int) -> float:
    group.barrier()
    start = time.perf_counter()
    for _ in range(count):
        call()
    return group.allreduce(time.perf_counter() - start, "max") / count


def _cost(group: sn.TcpCollective, mebibytes: int, is_own: bool) -> list[str]:
    """Every piece changes between two checkpoints, as in training."""
    large = np.random.default_rng(group.rank if is_own else 0).random((mebibytes // 8, 1 << 20))
    into, own = np.ones_like(large), np.full(512, group.rank + 0.5)
    after, before = ((group.rank + side) % group.world_size for side in (1, -1))

    def checkpoint() -> None:
        large[:, :: 1 << 16] += 1
        own[0] += 1
        group.checkpoint([*large, own])

    def copy() -> None:
        for source, target in zip(large, into, strict=True):
            target[:] = source

    calls = checkpoint, copy, lambda: group.sendrecv(large, after, into, before)
    rounds = [[_seconds(group, call, 2) for call in calls] for _ in range(7)]
    ours, copying, sending = (statistics.median(each) for each in zip(*rounds, strict=True))
    sent = group.stats().bytes_sent
    checkpoint()
    return [
        f"{mebibytes:,} MiB, " + ("each rank's own" if is_own else "shared, and 4 KiB own"),
        *(tables.duration(each, "ms") for each in (ours, copying, sending)),
        f"{ours / (copying + is_own * sending):.2f}",
        f"{(group.stats().bytes_sent - sent) >> 10:,}",
    ]


def _costs(group: sn.TcpCollective) -> str:
    rows = [_cost(group, mebibytes, is_own) for mebibytes in (64, 1024) for is_own in (False, True)]
    head = ["A checkpoint on 2 ranks", "ms", "one copy", "a `sendrecv`", "ratio", "KiB sent"]
    calls = functools.partial(group.checkpoint, {"step": 1, "weights": np.ones(10)}), group.barrier
    small, barrier = (tables.duration(_seconds(group, call, 5000), "µs") for call in calls)
    return (
        f"{tables.markdown(head, *rows)}\nThe ratio is to one copy for a shared state, and to a "
        "copy and a `sendrecv` for a rank's own.\nA checkpoint of a step and 10 weights takes "
        f"{small} µs, and a barrier {barrier} µs.\n"
    )


def table() -> str:
    """Measures, and returns Markdown. Ray runs in a process of its own."""
    variables = {"PYTHONPATH": os.pathsep.join(str(ROOT / p) for p in ("", "bench", "examples"))}
    with tempfile.NamedTemporaryFile("r") as file:
        command = [sys.executable, __file__, file.name]
        subprocess.run(command, env=os.environ | variables, check=True, stdout=sys.stderr)
        return f"{file.read()}\n{sn.spawn(_costs, 2)[0]}"


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(f"{_pauses()}\n{_drain_pause()}")
