import os
import subprocess
import sys
from pathlib import Path

import local_ray
import pytest
import ray
import torch
from ranks import Threads
from test_docs import run_on_ray, samples

import silvic_net_py as sn

HERE = Path(__file__).parent


def torchrun(script, port):
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    command += ["--master-addr=127.0.0.1", f"--master-port={port}", script]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_collectives_and_ddp_match_gloo_under_torchrun(port):
    assert torchrun(HERE / "job.py", port).count("passed") == 2


@pytest.fixture(scope="module")
def cluster():
    path = os.pathsep.join([str(HERE), str(HERE.parent), os.environ.get("PYTHONPATH", "")])
    variables = {"PYTHONPATH": path, "GLOO_SOCKET_IFNAME": "lo"}
    with local_ray.cluster(num_cpus=2, runtime_env={"env_vars": variables}):
        yield


def test_collectives_and_ddp_match_gloo_in_ray_actors(port, cluster):
    @ray.remote
    class Worker:
        def run(self, rank):
            import job

            return job.main(init_method=f"tcp://127.0.0.1:{port}", rank=rank, world_size=2)

    actors = [Worker.remote() for _ in range(2)]
    assert ray.get([actor.run.remote(r) for r, actor in enumerate(actors)]) == ["passed"] * 2


def test_run_starts_over_when_ddp_loses_a_worker_in_backward(cluster, tmp_path):
    def work(group):
        import job

        marker = tmp_path / "died"
        first = not marker.exists()

        def before():
            if first and group.rank == 1:
                marker.touch()
                os._exit(1)

        job.backward(group, tmp_path / f"store-{first}", before)
        return first

    assert sn.ray.run(work, 2, max_failures=1) == [False, False]


def test_job_get_names_a_worker_that_dies_inside_ddp(cluster, tmp_path):
    @ray.remote
    class Worker:
        def run(self):
            import job

            group = sn.get_group()
            job.backward(group, tmp_path / "store", lambda: group.rank and os._exit(1))

    actors = [Worker.remote() for _ in range(2)]
    with sn.ray.connect(actors) as job, pytest.raises(sn.PeerLostError) as caught:
        job.get([actor.run.remote() for actor in actors])
    assert caught.value.peer == 1


def test_a_users_error_releases_ranks_that_wait_in_backward(cluster, tmp_path):
    @ray.remote
    class Worker:
        def run(self):
            import job

            job.backward(group := sn.get_group(), tmp_path / "store", lambda: 1 / (1 - group.rank))

    with sn.ray.connect([Worker.remote() for _ in range(2)]) as job:
        refs = [actor.run.remote() for actor in job.actors]
        with pytest.raises(ZeroDivisionError):
            job.get(refs)
        with pytest.raises(RuntimeError, match=r"rank 1 .* it raised ZeroDivisionError"):
            ray.get(refs[0], timeout=30)


@pytest.mark.parametrize("code", samples("torch"))
def test_a_sample_runs(code, port, tmp_path):
    (tmp_path / "sample.py").write_text(code)
    if "import ray" in code:
        run_on_ray(tmp_path)
    else:
        assert torchrun(tmp_path / "sample.py", port) == ""


def test_ray_util_collective_gives_what_it_does_on_gloo(cluster):
    def work(backend, rank):
        import collective_calls

        return collective_calls.every_call(backend, rank, 2, torch.from_numpy)

    actors = [ray.remote(num_cpus=0)(type("Worker", (), {})).remote() for _ in range(2)]
    sn.ray.register_collective(actors)
    ours, gloo = (
        ray.get(
            [
                actor.__ray_call__.remote(lambda _, b=b, r=r: work(b, r))
                for r, actor in enumerate(actors)
            ]
        )
        for b in ("silvic", "gloo")
    )
    assert ours == gloo


def test_a_thread_that_flushes_denormals_gets_the_same_bits():
    def work(group):
        tiny = torch.ones(100, dtype=torch.int32)
        assert torch.set_flush_denormal(True)
        group.allreduce(tiny.view(torch.float32))
        torch.set_flush_denormal(False)
        return set(tiny.tolist())

    with Threads(2) as threads:
        assert threads.each(work) == [{2}, {2}]
