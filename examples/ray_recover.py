"""Loses two workers in mid-training, and ends with the bits of a run that was never disturbed."""

import argparse
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

import local_ray
import numpy as np
import numpy.typing as npt

import silvic_net_py as sn

WORKERS, STEPS, FEATURES = 4, 40, 20


def batch(step: int, group: sn.TcpCollective) -> tuple[npt.NDArray[Any], npt.NDArray[Any]]:
    """This rank's part of a step's rows. It depends on the step, and not on what came before."""
    x = np.random.default_rng(step).normal(size=(256, FEATURES))[group.rank :: group.world_size]
    return x, x @ np.arange(FEATURES)


def maybe_die(step: int, group: sn.TcpCollective, graves: Path | None) -> None:
    """Kills ranks 0 and 2 at one step, the first time that they come to it."""
    if graves and step == 13 and group.rank in (0, 2) and not (graves / str(group.rank)).exists():
        (graves / str(group.rank)).touch()
        os._exit(1)


def train_with_numpy(group: sn.TcpCollective, graves: Path | None) -> bytes:
    """Fits a linear model."""
    state = group.restore({"step": 0, "weights": np.zeros(FEATURES)})
    while state["step"] < STEPS:
        x, y = batch(state["step"], group)
        maybe_die(state["step"], group, graves)
        state["weights"] -= 0.1 * group.allreduce(x.T @ (x @ state["weights"] - y) / len(x), "mean")
        state["step"] += 1
        group.checkpoint(state)
    return bytes(state["weights"])


def train_with_ddp(group: sn.TcpCollective, graves: Path | None) -> bytes:
    """Fits a small network."""
    import torch

    sn.torch.init_process_group(group)
    torch.manual_seed(0)
    layers = torch.nn.Linear(FEATURES, 64), torch.nn.ReLU(), torch.nn.Linear(64, 1)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers))
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    if state := group.restore():
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
    for step in range(state["step"] if state else 0, STEPS):
        x, y = (torch.from_numpy(each).float() for each in batch(step, group))
        maybe_die(step, group, graves)
        optimizer.zero_grad()
        (model(x)[:, 0] - y).square().mean().backward()
        optimizer.step()
        saved = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
        group.checkpoint(saved | {"step": step + 1})
    return b"".join(bytes(each.detach().numpy()) for each in model.parameters())


def main() -> None:
    """Trains with and without failures, and compares the models."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ddp", action="store_true", help="train with PyTorch, in place of NumPy")
    train = train_with_ddp if parser.parse_args().ddp else train_with_numpy
    with local_ray.cluster(num_cpus=WORKERS), tempfile.TemporaryDirectory() as graves:
        undisturbed = sn.ray.run(train, WORKERS, args=(None,))
        print("training again, with two ranks that will die")
        recovered = sn.ray.run(train, WORKERS, args=(Path(graves),), max_failures=2)
    if recovered != undisturbed:
        sys.exit("the recovered model differs from the undisturbed one")
    print("the recovered model is bit-identical to the undisturbed one")


if __name__ == "__main__":
    main()
