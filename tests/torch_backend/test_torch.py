import os
import socket
import subprocess
import sys
from pathlib import Path

import local_ray
import pytest
import ray
import torch
from ranks import Threads
from test_docs import samples

HERE = Path(__file__).parent


@pytest.fixture
def port(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def torchrun(script, port):
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    command += ["--master-addr=127.0.0.1", f"--master-port={port}", script]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_collectives_and_ddp_match_gloo_under_torchrun(port):
    assert torchrun(HERE / "job.py", port).count("passed") == 2


def test_collectives_and_ddp_match_gloo_in_ray_actors(port):
    @ray.remote
    class Worker:
        def run(self, rank):
            import job

            return job.main(init_method=f"tcp://127.0.0.1:{port}", rank=rank, world_size=2)

    path = os.pathsep.join([str(HERE), os.environ.get("PYTHONPATH", "")])
    with local_ray.cluster(num_cpus=2, runtime_env={"env_vars": {"PYTHONPATH": path}}):
        actors = [Worker.remote() for _ in range(2)]
        assert ray.get([actor.run.remote(r) for r, actor in enumerate(actors)]) == ["passed"] * 2


@pytest.mark.parametrize("code", samples(torch=True))
def test_a_sample_runs(code, port, tmp_path):
    (tmp_path / "sample.py").write_text(code)
    assert torchrun(tmp_path / "sample.py", port) == ""


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16, torch.int16])
def test_tensors_are_reduced_where_they_lie(dtype):
    inputs = [(100 * torch.randn(40, 30, generator=torch.manual_seed(r))).to(dtype) for r in (0, 1)]

    def work(group):
        own = inputs[group.rank]
        plain, strided = own.clone().requires_grad_(dtype.is_floating_point), own.clone().T
        assert group.allreduce(plain) is plain
        assert torch.equal(plain, inputs[0] + inputs[1])
        assert torch.equal(group.allreduce(strided).T, plain)
        assert torch.equal(group.allgather(own), torch.stack(inputs))
        assert torch.equal(group.reduce_scatter(own), plain.flatten().chunk(2)[group.rank])

    with Threads(2) as threads:
        threads.each(work)


def test_a_tensor_off_the_cpu_is_refused():
    with Threads(1) as threads, pytest.raises(TypeError, match="on meta, and silvic-net takes CPU"):
        threads.groups[0].allreduce(torch.ones(2, device="meta"))


def test_a_thread_that_flushes_denormals_gets_the_same_bits():
    def work(group):
        tiny = torch.ones(100, dtype=torch.int32)
        assert torch.set_flush_denormal(True)
        group.allreduce(tiny.view(torch.float32))
        torch.set_flush_denormal(False)
        return set(tiny.tolist())

    with Threads(2) as threads:
        assert threads.each(work) == [{2}, {2}]
