"""`ray.cancel` stops a loop of calls, none of which waits long enough to be interrupted."""

import concurrent.futures
import contextlib

import numpy as np
import pytest
import ray
from actors import on_all

import silvic_net_py as sn


def polled(group):
    future = group.allreduce_async(np.zeros(1))
    concurrent.futures.wait([future])
    future.result()


CALLS = {
    "allreduce": lambda group: group.allreduce(np.zeros(1)),
    "strided": lambda group: group.allreduce(np.zeros(4)[::2]),
    "scalar": lambda group: group.allreduce(1.0),
    "barrier": lambda group: group.barrier(),
    "allgather_object": lambda group: group.allgather_object("x"),
    "async": lambda group: group.allreduce_async(np.zeros(1)).result(),
    "messages": lambda group: group.sendrecv(np.zeros(1), group.rank, np.zeros(1), group.rank),
    "a receive that never ends": lambda group: group.recv_any(np.zeros(1)),
    "async, polled": polled,
}


@pytest.mark.parametrize("name", CALLS)
def test_cancel_stops_a_loop_of_quick_calls(actors, name, tmp_path):
    call, started = CALLS[name], tmp_path / "started"

    def loop():
        group = sn.get_group()
        group.barrier()
        started.touch()
        while started.exists():
            call(group)

    with sn.ray.connect(actors[:2], timeout=3600), contextlib.ExitStack() as cleanup:
        cleanup.callback(started.unlink, missing_ok=True)  # frees the actors if the test fails
        refs = on_all(actors[:2], loop)
        while not started.exists():
            assert not ray.wait(refs, timeout=0.01)[0], ray.get(refs)
        ray.cancel(refs[1])
        with pytest.raises(sn.AbortedError, match=r"rank 1 .* Ray task was cancelled"):
            ray.get(refs[0], timeout=60)
        with pytest.raises((ray.exceptions.TaskCancelledError, sn.AbortedError)):
            ray.get(refs[1], timeout=60)
