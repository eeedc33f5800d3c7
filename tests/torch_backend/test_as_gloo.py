import subprocess
import sys
import traceback

import as_gloo
import pytest
from ranks import Ranks, listen, tell


def serve(group):
    while True:
        try:
            tell(as_gloo.run(*listen()))
        except Exception:
            tell(traceback.format_exc())


@pytest.fixture(scope="module")
def pair():
    with Ranks(serve, 2, deadline=150) as ranks:
        yield ranks


@pytest.mark.parametrize(
    "name", [program.__name__ for program in as_gloo.ON_BOTH + as_gloo.ON_OURS]
)
def test_a_program_gives_what_it_does_on_gloo(name, pair, tmp_path_factory):
    for rank in range(2):
        pair.say(rank, (name, rank, tmp_path_factory.getbasetemp() / "as-gloo"))
    failures = [failure for failure in pair.hear_all() if failure]
    assert not failures, failures[0]


def test_torch_knows_the_backend_without_loading_the_package_or_changing_its_default(tmp_path):
    program = """
import sys, torch.distributed as dist
assert "silvic" in dist.Backend.backend_list and "silvic_net_py" not in sys.modules
assert dist.Backend.default_device_backend_map["cpu"] == "gloo"
dist.init_process_group("silvic", "file://" + sys.argv[1], rank=0, world_size=1)
dist.barrier()
assert dist.new_group(backend="cpu:gloo").name() == "gloo"
"""
    subprocess.run([sys.executable, "-c", program, tmp_path / "store"], cwd=tmp_path, check=True)
