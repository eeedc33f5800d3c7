"""Times LightGBM beside its own sockets, or DistributedDataParallel beside Gloo, with 2 workers."""

import functools
import os
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import boosting
import numpy as np

import silvic_net_py as sn


def _compare(
    title: str, group: sn.TcpCollective, runs: dict[str, Callable[[], object]], rounds: int
) -> None:
    """Interleaves the runs, and prints each one's time over the last one's."""
    times: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(rounds):
        for name, run in runs.items():
            group.barrier()
            start = time.perf_counter()
            run()
            times[name].append(group.allreduce(time.perf_counter() - start, "max"))
    for name, samples in times.items():
        ratio = statistics.median(np.divide(samples, list(times.values())[-1]))
        if group.rank == 0:
            print(f"{title}, {name}: {statistics.median(samples):.3f} s, ratio {ratio:.2f}")


def _free_addresses(group: sn.TcpCollective) -> list[str]:
    (listener := sn.TcpCollective.bind("127.0.0.1")).close()
    return group.allgather_object(listener.address)


def _lightgbm(group: sn.TcpCollective, rows: int) -> None:
    import lightgbm

    listener = sn.TcpCollective.bind("127.0.0.1")
    addresses = group.allgather_object(listener.address)
    tcp = sn.TcpCollective.connect(listener, group.rank, addresses, "bench", transport="tcp")
    x, y = boosting.shard(group.rank, rows // 2)

    def ours(over: sn.TcpCollective) -> None:
        sn.lightgbm.train(over, boosting.PARAMS, lightgbm.Dataset(x, y), 100)

    def theirs() -> None:
        params = boosting.PARAMS | boosting.own_sockets(group, "127.0.0.1")
        lightgbm.train(params, lightgbm.Dataset(x, y), 100).free_network()

    runs: dict[str, Any] = {"default": lambda: ours(group), "TCP": lambda: ours(tcp)}
    _compare(f"LightGBM, {rows} rows", group, runs | {"own sockets": theirs}, 3)


def _ddp(group: sn.TcpCollective) -> None:
    import torch
    import torch.distributed as dist

    import silvic_net_py.torch  # noqa: F401

    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    dist.init_process_group(
        "silvic", f"tcp://{_free_addresses(group)[0]}", rank=group.rank, world_size=2
    )

    def steps(model: Any, optimizer: Any, width: int) -> None:
        for _ in range(20):
            optimizer.zero_grad()
            model(torch.ones(32, width)).square().mean().backward()
            optimizer.step()

    for width in (64, 1024):
        runs: dict[str, Any] = {}
        for backend in ("silvic", "gloo"):
            net = torch.nn.Sequential(*(torch.nn.Linear(width, width) for _ in range(4)))
            over = dist.new_group(backend=backend)
            model = torch.nn.parallel.DistributedDataParallel(net, process_group=over)
            runs[backend] = functools.partial(
                steps, model, torch.optim.SGD(net.parameters(), 1e-4), width
            )
        _compare(f"20 DDP steps, 4 layers of {width}", group, runs, 7)
    dist.destroy_process_group()


if __name__ == "__main__":
    if sys.argv[1:] == ["ddp"]:
        sn.spawn(_ddp, 2)
    else:
        for size in (20_000, 200_000):
            sn.spawn(_lightgbm, 2, args=(size,))
