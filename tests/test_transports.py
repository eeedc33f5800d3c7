import os
import resource
from pathlib import Path

import numpy as np
import pytest
from calls import Call, draw
from hypothesis import given, settings
from hypothesis import strategies as st
from ranks import Ranks, run

import silvic_net_py as sn


def shared_memory():
    """The size of each queue that this process has mapped."""
    with open("/proc/self/maps") as maps:
        spans = [line.split()[0].split("-") for line in maps if "memfd:silvic-net" in line]
    return [int(end, 16) - int(start, 16) for start, end in spans]


@pytest.mark.parametrize(
    ("world", "options", "queues"),
    [
        (4, {}, 6),
        (4, {"algorithm": "ring"}, 2),
        (4, {"transport": "tcp"}, 0),
        (16, {}, 30),
        (17, {}, 10),
    ],
)
def test_ranks_of_one_host_share_a_bounded_amount_of_memory(world, options, queues):
    def work(group):
        Call("allreduce", (40_000,)).prepare(group)()
        return shared_memory()

    for sizes in run(work, world, **options):
        assert len(sizes) == queues
        assert sum(sizes) < 16 << 20


@pytest.mark.slow
@settings(max_examples=15)
@given(
    st.lists(st.booleans(), min_size=2, max_size=6),
    st.sampled_from(["auto", "ring"]),
    st.randoms(use_true_random=True),
)
def test_any_mix_of_transports_gives_the_same_bits(can_share, algorithm, dice):
    options = {"algorithm": algorithm} if algorithm == "ring" else {}
    script = [draw(dice, len(can_share), options) for _ in range(8)]
    script += [Call("allreduce", (500_001,))]

    def work(rank, join):
        if not can_share[rank]:  # it can map memory, but not create any
            resource.setrlimit(resource.RLIMIT_FSIZE, (1, 1))
        group = join()
        for call in script:
            call.prepare(group)()
        return len(shared_memory())

    queues = run(work, len(can_share), connect=False, algorithm=algorithm)
    assert (sum(queues) > 0) == any(can_share)


def test_nothing_outlives_a_crash():
    """The kernel frees what has no name in the file system, and a rank holds nothing else."""

    def work(group):
        with open("/proc/self/maps") as maps:
            shared = [line.split(None, 5)[5] for line in maps if line.split()[1].endswith("s")]
        held = [os.path.realpath(path) for path in Path("/proc/self/fd").iterdir()]
        with open("/proc/net/unix") as table:
            sockets = [line.split() for line in table][1:]
        names = [
            name
            for _, _, _, _, _, _, inode, *name in sockets
            if name and any(path.endswith(f"socket:[{inode}]") for path in held)
        ]
        group.barrier()
        return shared, held, names

    for shared, held, names in run(work, 3):
        queues = [path for path in shared if "silvic" in path or path.startswith("/dev/shm")]
        assert queues and all(path.startswith("/memfd:") for path in queues)
        assert not any(path.startswith("/dev/shm") for path in held)
        assert all(name.startswith("@") for name, *_ in names)


@pytest.mark.slow
def test_sixty_four_ranks_get_right_results(mode):
    def work(group):
        for n in (1, 63, 700, 3000):
            Call("allreduce", (n,)).prepare(group)()
        Call("allgather_bytes", (100,)).prepare(group)()
        return set(group.allreduce(np.full(300_000, group.rank)))

    assert run(work, 64, **mode) == [{63 * 32}] * 64


def test_ranks_that_differ_in_transport_do_not_form_a_ring():
    def work(rank, join):
        join(transport="tcp" if rank else "auto")

    with Ranks(work, 2, connect=False) as ranks:
        for outcome in ranks.hear_all():
            assert type(outcome.error) is sn.RendezvousError
            assert "transport" in str(outcome.error)
