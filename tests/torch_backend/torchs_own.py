"""Runs the backend tests that torch ships, with our backend in Gloo's place under its own name.

A test that fails is run on Gloo too. The outcomes are printed as JSON.
"""

import json
import multiprocessing.connection
import os
import sys
import tempfile

os.environ |= {"BACKEND": "gloo", "WORLD_SIZE": "3", "GLOO_SOCKET_IFNAME": "lo"}

import torch._dynamo
from torch.distributed import distributed_c10d
from torch.testing._internal import common_distributed
from torch.testing._internal.distributed import distributed_test

SKIPS = {skip.exit_code for skip in common_distributed.TEST_SKIPS.values()}
fork = multiprocessing.get_context("fork")


class Suite(distributed_test.TestDistBackend, distributed_test.DistributedTest._DistTestBase):
    pass


def run_rank(rank, name, store, backend, log):
    stock = distributed_c10d._new_process_group_helper

    def swapped(size, own, ranks, asked, *args, **kwargs):
        return stock(size, own, ranks, backend if asked == "gloo" else asked, *args, **kwargs)

    os.dup2(log.fileno(), 1)
    os.dup2(log.fileno(), 2)
    distributed_c10d._new_process_group_helper = swapped
    torch.set_num_threads(1)
    pipe, _other_end = fork.Pipe()
    Suite._run(rank, name, store, pipe)


def run(name, backend):
    common_distributed.initialize_temp_directories()
    with tempfile.TemporaryFile("w+") as log:
        store = os.path.join(os.environ["TEMP_DIR"], "store")
        ranks = [
            fork.Process(target=run_rank, args=(r, name, store, backend, log)) for r in range(3)
        ]
        for rank in ranks:
            rank.start()
        waiting = list(ranks)
        while waiting and not any(rank.exitcode for rank in ranks):
            if not (over := multiprocessing.connection.wait([r.sentinel for r in waiting], 60)):
                break
            for rank in [r for r in waiting if r.sentinel in over]:
                rank.join()
                waiting.remove(rank)
        codes = {rank.exitcode for rank in ranks}
        for rank in ranks:
            rank.kill()
            rank.join()
        common_distributed.cleanup_temp_dir()
        log.seek(0)
        return (
            "passed"
            if codes == {0}
            else "skipped"
            if codes & SKIPS
            else f"failed: {log.read()[-1500:]}"
        )


outcomes = {}
for name in sys.argv[1:] or [name for name in dir(Suite) if name.startswith("test_")]:
    skipped = getattr(getattr(Suite, name), "__unittest_skip__", False)
    outcomes[name] = "skipped" if skipped else run(name, "silvic")
    if outcomes[name].startswith("failed") and run(name, "gloo") != "passed":
        outcomes[name] = "fails on Gloo too"
print(json.dumps(outcomes))
