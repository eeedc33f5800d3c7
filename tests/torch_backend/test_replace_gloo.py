"""SILVIC_REPLACE_GLOO, with the trainers that people use."""

import os
import subprocess
import sys
from pathlib import Path

import local_ray
import pytest
import torch

CAN_REPLACE = torch.__version__ >= (2, 15)
TRAINERS = ["plain", "lightning", "accelerate", "hugging_face", "ray_train"]


def python(*arguments, replace):
    path = [os.path.dirname(local_ray.__file__), os.environ.get("PYTHONPATH", "")]
    variables = {"SILVIC_REPLACE_GLOO": replace, "PYTHONPATH": os.pathsep.join(path)}
    done = subprocess.run(
        [sys.executable, *arguments], env=os.environ | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


def train(script, folder, port, replace):
    """Returns what was logged, and for each rank its backend's module and its results."""
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    launcher = [] if script in ("lightning", "ray_train") else [*launcher, f"--master-port={port}"]
    folder.mkdir()
    log = python(
        *launcher, Path(__file__).with_name("trainers.py"), folder, script, replace=replace
    )
    saved = [torch.load(next(folder.glob(f"*-{rank}"))) for rank in range(2)]
    return log, *zip(*saved, strict=True)


if CAN_REPLACE:

    @pytest.mark.parametrize("script", TRAINERS)
    def test_an_unedited_script_runs_on_us_and_gives_gloos_result(script, tmp_path, port):
        _, backends, expected = train(script, tmp_path / "gloo", port, replace="")
        assert not any("silvic" in backend for backend in backends)
        log, backends, results = train(script, tmp_path / "ours", port, replace="1")
        assert all("silvic" in backend for backend in backends)
        assert 1 <= log.count("stands in for Gloo") <= 2
        torch.testing.assert_close(results, expected, rtol=0, atol=0)
        if script == "lightning":  # which takes means of integers from any backend but Gloo
            results = train("lightning_on_silvic", tmp_path / "named", port, replace="")[2]
            torch.testing.assert_close(results, expected)

else:

    def test_a_torch_that_cannot_replace_gloo_says_so_once():
        log = python("-c", "import torch", replace=" True")
        assert log.count("SILVIC_REPLACE_GLOO has no effect") == 1 and "needs torch 2.15" in log


def test_a_value_that_means_neither_yes_nor_no_is_not_ignored_in_silence():
    assert "must be 1 or 0, not 'silvic'" in python("-c", "import torch", replace="silvic")


def test_a_torch_that_is_too_old_is_told_which_ones_will_do():
    program = """
import pytest, torch, torch.distributed as dist
torch.__version__ = type(torch.__version__)("2.12.1")
with pytest.raises(RuntimeError, match="needs torch 2.13 or later, and this is 2.12.1"):
    dist.init_process_group("silvic", store=dist.HashStore(), rank=0, world_size=1)
print("refused")"""
    assert "refused" in python("-c", program, replace="")
