"""Trains a network on handwritten digits, loses a node on the way, and ends with the same bits.

It needs torch and scikit-learn, and runs on a local Ray cluster of several nodes.
"""

import argparse
import itertools
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import local_ray
import ray
import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

import silvic_net_py as sn

WORKERS, EPOCHS, BATCH, HELD_OUT = 4, 4, 16, 300
NODE_IS_LOST_AT = 35  # a step in the middle of the second epoch


def network() -> Any:
    """Dropout and BatchNorm give each rank a state of its own."""
    torch.manual_seed(0)
    first = nn.Sequential(nn.Linear(64, 128), nn.BatchNorm1d(128), nn.ReLU(), nn.Dropout(0.2))
    return nn.Sequential(first, nn.Linear(128, 10))


def with_ddp() -> tuple[Any, Any]:
    """A model of which each rank has a whole copy, and its optimizer."""
    model = nn.parallel.DistributedDataParallel(network())
    return model, torch.optim.Adam(model.parameters(), 0.01)


def with_fsdp2() -> tuple[Any, Any]:
    """A model of which each rank has a shard, and its optimizer."""
    model = network()
    for module in (model[0], model):
        fully_shard(module)
    return model, torch.optim.Adam(model.parameters(), 0.01)


def train(
    group: sn.TcpCollective,
    digits: tuple[Any, Any],
    build: Callable[[], tuple[Any, Any]],
    before_step: Callable[[int], object],
) -> tuple[float, list[bytes]]:
    """Returns the held-out accuracy, and this rank's parameters and buffers."""
    sn.torch.init_process_group(group)
    x, y = torch.tensor(digits[0] / 16, dtype=torch.float32), torch.tensor(digits[1])
    rows = TensorDataset(x[HELD_OUT:], y[HELD_OUT:])
    sampler: Any = DistributedSampler(rows, shuffle=True)
    # Without a generator of its own, a loader draws from the global one each time that it starts.
    loader = DataLoader(rows, BATCH, sampler=sampler, drop_last=True, generator=torch.Generator())
    model, optimizer = build()
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS * len(loader))
    torch.manual_seed(1 + group.rank)

    # ZeRO keeps this rank's part of the optimizer in `optim`.
    parts = {"model": model, "optimizer": getattr(optimizer, "optim", optimizer), "lr": scheduler}
    step = 0
    if state := group.restore(name=build.__name__):
        for name, part in parts.items():
            part.load_state_dict(state[name])
        optimizer.param_groups[0]["lr"] = scheduler.get_last_lr()[0]
        torch.set_rng_state(state["rng"])
        step = state["step"]

    for epoch in range(step // len(loader), EPOCHS):
        sampler.set_epoch(epoch)
        for images, labels in itertools.islice(loader, step % len(loader), None):
            before_step(step)
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images), labels).backward()
            optimizer.step()
            scheduler.step()
            step += 1
            state = {name: part.state_dict() for name, part in parts.items()}
            state |= {"rng": torch.get_rng_state(), "step": step}
            group.checkpoint(state, name=build.__name__)

    tensors = [t.to_local() if isinstance(t, DTensor) else t for t in model.state_dict().values()]
    bits = [tensor.numpy().tobytes() for tensor in tensors]
    with torch.no_grad():
        guesses = model.eval()(x[:HELD_OUT]).argmax(1)
    return float((guesses == y[:HELD_OUT]).float().mean()), bits


def train_and_lose_a_node(cluster: Any, *arguments: Any) -> list[Any]:
    """Removes the node of rank 0 in mid-training, without notice, and adds another."""
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(1) as threads:
        doomed, removed = Path(folder, "doomed"), Path(folder, "removed")

        def before_step(step: int) -> None:
            if step == NODE_IS_LOST_AT and sn.get_group().rank == 0 and not removed.exists():
                doomed.symlink_to(ray.get_runtime_context().get_node_id())
                time.sleep(60)

        args = *arguments, before_step
        job = threads.submit(sn.ray.run, train, WORKERS, args=args, max_failures=1)
        while not doomed.is_symlink() and not job.done():
            time.sleep(0.1)
        if not job.done():
            (node,) = (n for n in cluster.worker_nodes if n.node_id == doomed.readlink().name)
            removed.touch()
            cluster.remove_node(node, allow_graceful=False)
            local_ray.add_node(cluster, WORKERS // 2)
        return job.result()


def main() -> None:
    """Trains with and without the loss, and compares every rank's model."""
    builds = {"ddp": with_ddp, "fsdp2": with_fsdp2}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", type=str.lower, choices=builds, help="default: both")
    only = parser.parse_args().only
    digits = load_digits(return_X_y=True)
    with local_ray.nodes([WORKERS // 2] * 3) as cluster:
        for name in [only] if only else builds:
            undisturbed = sn.ray.run(train, WORKERS, args=(digits, builds[name], lambda _: None))
            print(f"{name}: held-out accuracy {undisturbed[0][0]:.3f}; again, losing a node")
            if train_and_lose_a_node(cluster, digits, builds[name]) != undisturbed:
                sys.exit(f"{name}: the recovered model differs from the undisturbed one")
            print(f"{name}: the recovered model is bit-identical to the undisturbed one")


if __name__ == "__main__":
    main()
