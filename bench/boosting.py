"""A boosting round of LightGBM over us, against one over its own sockets."""

import logging
import math
import statistics
import time
from collections.abc import Callable
from typing import Any

import network
import numpy as np
import tables

import silvic_net_py as sn
from silvic_net_py._buffers import Array

ROWS = 10_000  # on each rank
TREES = 2
PARAMS: dict[str, Any] = {
    "objective": "binary",
    "num_leaves": 63,
    "tree_learner": "data",
    "num_threads": 1,
    "verbosity": -1,
    "force_col_wise": True,
}


def shard(rank: int, rows: int) -> tuple[Array, Array]:
    """A rank's 100 features, and its labels."""
    x = np.random.default_rng(rank).normal(size=(rows, 100))
    return x, np.sin(x[:, :10]).sum(axis=1) + x[:, 10] * x[:, 11] > 0


def own_sockets(group: sn.TcpCollective, host: str) -> dict[str, Any]:
    """The parameters that have LightGBM join the ranks by itself, on free ports."""
    (listener := sn.TcpCollective.bind(host)).close()
    machines = group.allgather_object(listener.address)
    port = int(listener.address.split(":")[1])
    return {"machines": machines, "local_listen_port": port, "pre_partition": True}


def _timer(group: sn.TcpCollective, times: list[float]) -> list[Callable[[Any], None]]:
    """Callbacks that note when the set-up is over on every rank, and when each round is."""

    def start(_: object) -> None:
        if not times:
            group.barrier()
            times.append(time.perf_counter())

    def lap(_: object) -> None:
        times.append(time.perf_counter())

    vars(start).update(before_iteration=True, order=math.inf)
    return [start, lap]


def compare(group: sn.TcpCollective, rounds: int) -> str:
    """Measures with one rank on each host, and returns Markdown."""
    import lightgbm

    # Its sockets report their progress whatever the verbosity.
    lightgbm.register_logger(logging.getLogger("lightgbm"))
    x, y = shard(group.rank, ROWS)

    def ours(callbacks: list[Any]) -> lightgbm.Booster:
        return sn.lightgbm.train(group, PARAMS, lightgbm.Dataset(x, y), TREES, callbacks=callbacks)

    def theirs(callbacks: list[Any]) -> lightgbm.Booster:
        params = PARAMS | own_sockets(group, network.address(group.rank))
        model = lightgbm.train(params, lightgbm.Dataset(x, y), TREES, callbacks=callbacks)
        return model.free_network()

    trainers = {"silvic-net": ours, "LightGBM's own sockets": theirs}
    samples: dict[str, list[float]] = {name: [] for name in trainers}
    for _ in range(rounds):
        errors = []
        for name, train in trainers.items():
            times: list[float] = []
            model = train(_timer(group, times))
            samples[name].append(group.allreduce(times[-1] - times[0], "max") / TREES)
            errors.append(group.allreduce(float(np.square(y - model.predict(x)).sum())))
        if not math.isclose(*errors, rel_tol=0.01):
            raise AssertionError(f"the two models differ: their squared errors are {errors}")
    return tables.markdown(
        ["ms a round", f"{PARAMS['num_leaves']} leaves"],
        *([name, tables.duration(statistics.median(t), "ms")] for name, t in samples.items()),
        ["ours / own sockets", f"{tables.ratio(*samples.values()):.2f}"],
    )


def compare_whole_calls(group: sn.TcpCollective, rounds: int) -> str:
    """The same for whole calls on one host, from the rows to the model."""
    import lightgbm

    lightgbm.register_logger(logging.getLogger("lightgbm"))
    x = np.random.default_rng(group.rank).normal(size=(600_000, 30))
    y = np.sin(x[:, :10]).sum(axis=1) + x[:, 10] * x[:, 11] > 0
    params = PARAMS | {"num_leaves": 31, "metric": "auc"}

    def seconds(*, ours: bool, validates: bool) -> float:
        data = lightgbm.Dataset(x[:500_000], y[:500_000])
        valid = [lightgbm.Dataset(x[500_000:], y[500_000:], data)] if validates else None
        sockets = own_sockets(group, "127.0.0.1")
        start = time.perf_counter()
        if ours:
            sn.lightgbm.train(group, params, data, 100, valid)
        else:
            lightgbm.train(params | sockets, data, 100, valid).free_network()
        return group.allreduce(time.perf_counter() - start, "max")

    rows = []
    for name, validates in (("No metric", False), ("AUC on 100,000 more rows a rank", True)):
        pairs = [
            [seconds(ours=ours, validates=validates) for ours in (True, False)]
            for _ in range(rounds)
        ]
        times = list(map(list, zip(*pairs, strict=True)))
        medians = (f"{statistics.median(each):.2f}" for each in times)
        rows.append([name, *medians, f"{tables.ratio(*times):.2f}"])
    return tables.markdown(["Seconds", "silvic-net", "LightGBM's own sockets", "ratio"], *rows)
