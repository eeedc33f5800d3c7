"""Training loops that outlive their workers, and what strikes them."""

import os
import signal
import time
from pathlib import Path

import numpy as np

import silvic_net_py as sn


def once(folder, name):
    """Whether this is the first time that any process asks."""
    try:
        (Path(folder) / name).touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def strike(folder, name, number=signal.SIGKILL):
    if once(folder, name):
        os.kill(os.getpid(), number)


def gradient(step, rank):
    return np.random.default_rng([step, rank]).normal(size=10_000)


def train(group, steps, meanwhile=lambda group, state: None):
    """The state lists each step that was applied, with the group's size then."""
    state = group.restore({"steps": [], "weights": np.zeros(10_000)})
    while (step := len(state["steps"])) < steps:
        meanwhile(group, state)
        state["weights"] -= group.allreduce(gradient(step, group.rank) * (1 + state["weights"] / 9))
        state["steps"].append((step, group.world_size))
        group.checkpoint(state)
    return state | {"process": os.getpid()}


def count(group, steps, meanwhile=lambda group, step: None, **options):
    """Each rank has a number of its own, which starts at 100 times its rank and grows by 1."""
    state = group.restore({"step": 0, "number": 100 * group.rank}, **options)
    while state["step"] < steps:
        meanwhile(group, state["step"])
        state = {"step": state["step"] + 1, "number": state["number"] + group.allreduce(1, "max")}
        group.checkpoint(state)
    return state["number"]


def note_step(folder, group, step):
    """Leaves a file each time that rank 0 begins a step."""
    if group.rank == 0:
        once(folder, f"step {time.monotonic():020.6f} {step}")


def steps_begun(folder):
    return [int(path.name.split()[2]) for path in sorted(Path(folder).glob("step *"))]


def wait_for(condition):
    deadline = time.monotonic() + 150
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def expected(steps):
    """The weights after such steps, by the documented order of a sum."""
    weights = np.zeros(10_000)
    for step, world in steps:
        parts = [np.array_split(gradient(step, r) * (1 + weights / 9), world) for r in range(world)]
        chunks = [sum(parts[(c + r) % world][c] for r in range(world)) for c in range(world)]
        weights -= np.concatenate(chunks)
    return weights


def is_gone(process, within=20):
    deadline, status = time.monotonic() + within, Path(f"/proc/{process}")
    while status.exists() and time.monotonic() < deadline:
        time.sleep(0.02)
    return not status.exists()


def recoveries(caplog):
    return [record.message for record in caplog.records if record.message.startswith("failure ")]


def check_replacement(number, folder, caplog, **options):
    """Strikes one of three workers with a signal, and checks that a new one takes its place."""

    def meanwhile(group, state):
        once(folder, f"{group.rank}-{os.getpid()}")
        if (group.rank, len(state["steps"])) == (1, 5):
            strike(folder, "struck", number)

    for result in sn.ray.run(train, 3, args=(9, meanwhile), max_failures=1, **options):
        assert result["steps"] == [(step, 3) for step in range(9)]
        assert (result["weights"] == expected(result["steps"])).all()
    processes = [[path.name[2:] for path in folder.glob(f"{rank}-*")] for rank in range(3)]
    assert list(map(len, processes)) == [1, 2, 1] and all(map(is_gone, processes[1]))
    assert "lost rank 1; waiting for new workers: 2 of 3 are ready" in caplog.text
    (line,) = recoveries(caplog)
    assert "lost rank 1; going on with 3 workers" in line
