"""Real training loops lose workers and nodes, and end with the undisturbed bits."""

import os
import re
import subprocess
import sys
from pathlib import Path

import local_ray
import pytest
import ray_recover
import torch
from recovering import strike
from sklearn.datasets import load_digits
from torch.distributed.optim import ZeroRedundancyOptimizer

import silvic_net_py as sn

EXAMPLES = Path(local_ray.__file__).parent


@pytest.mark.timeout(1200)
def test_the_example_loses_a_node_under_ddp_and_under_fsdp2():
    command = [sys.executable, EXAMPLES / "ray_recover.py"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout.count("is bit-identical") == 2, done.stdout + done.stderr
    assert done.stderr.count("going on with 4 workers") == 2
    assert min(map(float, re.findall(r"accuracy ([\d.]+)", done.stdout))) > 0.85
    assert "nothing read its future" not in done.stdout + done.stderr


@pytest.mark.timeout(1200)
def test_ddp_fsdp2_and_zero_each_lose_a_rank_in_mid_epoch(tmp_path, capfd):
    def with_zero():
        model = torch.nn.parallel.DistributedDataParallel(ray_recover.network())
        return model, ZeroRedundancyOptimizer(model.parameters(), torch.optim.Adam, lr=0.01)

    def work(group, is_struck):
        def train(victim, build):
            def before_step(step):
                if is_struck and (group.rank, step) == (victim, 45):
                    strike(tmp_path, build.__name__)

            return ray_recover.train(group, digits, build, before_step)

        builds = ray_recover.with_ddp, ray_recover.with_fsdp2, with_zero
        return [train(victim, build) for victim, build in enumerate(builds)]

    digits, path = (
        load_digits(return_X_y=True),
        f"{EXAMPLES}{os.pathsep}{Path(__file__).parents[1]}",
    )
    with local_ray.cluster(num_cpus=3, runtime_env={"env_vars": {"PYTHONPATH": path}}):
        undisturbed = sn.ray.run(work, 3, args=(False,))
        assert sn.ray.run(work, 3, args=(True,), max_failures=3) == undisturbed
    assert len(list(tmp_path.iterdir())) == 3
    assert all(accuracy > 0.85 for accuracy, _ in undisturbed[0])
    assert "nothing read its future" not in "".join(capfd.readouterr())
