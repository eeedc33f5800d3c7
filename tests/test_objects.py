"""Arrays inside objects: what arrives, and how much memory that takes."""

import gc

import numpy as np
import pytest
from ranks import Threads, memory, run
from wirings import wired

LARGE = 128 << 20
SLACK = 0.35  # of one copy, for shared memory, scratch and the interpreter


def exchange(group, call, make):
    """Sends `make(rank)`, and returns the objects that were received, by sender."""
    if call == "allgather_object":
        return dict(enumerate(group.allgather_object(make(group.rank))))
    received = group.broadcast_object(make(1) if group.rank == 1 else None, 1)
    return {} if group.rank == 1 else {1: received}


@pytest.fixture(params=["allgather_object", "broadcast_object"])
def call(request):
    return request.param


@pytest.mark.parametrize(
    ("call", "layout", "transport"),
    [
        ("allgather_object", "C", "auto"),
        ("allgather_object", "many", "tcp"),
        ("broadcast_object", "Fortran", "tcp"),
        ("broadcast_object", "read-only", "auto"),
    ],
)
def test_a_large_object_takes_no_memory_but_the_results(call, layout, transport):
    def work(group):
        count = 128 if layout == "many" else 1
        shape, order = (LARGE // 8 // count // 64, 64), "F" if layout == "Fortran" else "C"
        arrays = [np.full(shape, group.rank + 1.0, order=order) for _ in range(count)]
        arrays[0].flags.writeable = layout != "read-only"
        before = memory("VmRSS")
        received = exchange(group, call, lambda _: {"step": 7, "weights": arrays})
        copies = (memory("VmHWM") - before) / LARGE
        for sender, state in received.items():
            assert len(state["weights"]) == count
            assert all(a.min() == a.max() == sender + 1 for a in state["weights"])
        return copies - len(received)

    assert max(run(work, 2, transport=transport)) < SLACK


def test_the_memory_of_received_arrays_is_freed_with_the_last_of_them():
    def work(group):
        sent = [np.ones(LARGE // 16) for _ in range(2)] if group.rank == 0 else None
        before = memory("VmRSS")
        first, second = group.broadcast_object(sent)
        del first
        gc.collect()
        assert second.min() == second.max() == 1
        del second
        return (memory("VmRSS") - before) / LARGE

    assert max(run(work, 2)) < SLACK


def noise(seed, size):
    return np.random.default_rng([seed, size]).integers(0, 256, size, np.uint8)


def assert_arrived(received, sent):
    assert (type(received), received.dtype, received.shape) == (type(sent), sent.dtype, sent.shape)
    assert received.tobytes() == sent.tobytes()
    assert received.flags.aligned
    assert received.flags.writeable or not sent.flags.writeable
    assert received.flags.f_contiguous or not sent.flags.f_contiguous


@wired("edge", shm=[64 << 10, 4 << 20], tcp=[128 << 10], ring=[64 << 10])
def test_arrays_of_any_size_arrive_whole(call, edge, mode):
    def work(group):
        for size in (edge + step for step in (-300, -200, -100, -1, 0, 1, 100)):
            received = exchange(group, call, lambda rank, size=size: [noise(rank, size), "end"])
            for sender, (array, end) in received.items():
                assert_arrived(array, noise(sender, size))
                assert end == "end"

    with Threads(3, **mode) as threads:
        threads.each(work)


def assorted(rank):
    matrix = np.arange(300 * 200.0).reshape(300, 200) + rank
    arrays = [
        *(matrix, matrix.T, matrix[::2], matrix[:, ::-1], np.asfortranarray(matrix), matrix[5:]),
        *(np.empty(0), np.empty((0, 3)), np.array(1.5), matrix[0], np.broadcast_to(1.0, 20_000)),
        np.frombuffer(matrix.tobytes()),
        matrix.view(np.recarray),
    ]
    # An odd length before each dtype would misalign it, were they simply packed.
    for number, dtype in enumerate(["f8", "c16", ">i4", "f2", "M8[s]", "U3", "i1,f8", "?"]):
        arrays += [noise(rank, 70_001 + 2 * number), noise(rank, 70_000).astype(dtype)]
    return arrays


def test_arrays_of_any_layout_and_dtype_arrive_writable_and_aligned(call):
    with Threads(3) as threads:
        for received in threads.each(lambda group: exchange(group, call, assorted)):
            for sender, arrays in received.items():
                for array, sent in zip(arrays, assorted(sender), strict=True):
                    assert_arrived(array, sent)


def test_thousands_of_arrays_arrive_whole(call):
    def many(rank):  # more than one system call can write, and a different number on each rank
        return [np.full(8192 if n % 4 else n, n + rank) for n in range(1500 * (rank == 1) + rank)]

    with Threads(3) as threads:
        for received in threads.each(lambda group: exchange(group, call, many)):
            for sender, arrays in received.items():
                for array, sent in zip(arrays, many(sender), strict=True):
                    assert_arrived(array, sent)


@pytest.mark.parametrize("size", [100, 100_000, 5_000_000])
def test_results_outlive_later_calls_and_the_group(call, size):
    def work(group):
        return [
            exchange(group, call, lambda rank, turn=turn: noise(10 * turn + rank, size))
            for turn in range(4)
        ]

    with Threads(2) as threads:
        results = threads.each(work)
    del threads
    gc.collect()
    for turns in results:
        for turn, received in enumerate(turns):
            for sender, array in received.items():
                assert_arrived(array, noise(10 * turn + sender, size))


@pytest.mark.parametrize("world", [1, 2])
@pytest.mark.parametrize("length", [10, 100_000])
def test_a_write_to_a_gathered_array_changes_no_other(length, world):
    def work(group):
        own = np.zeros(length)
        gathered = group.allgather_object([own, own[:], own])
        for rank, (first, second, again) in enumerate(gathered):
            assert again is first
            first += 2 * rank + 1
            second += 2 * rank + 2
        return [set(a) for a in (own, *(a for arrays in gathered for a in arrays[:2]))]

    with Threads(world) as threads:
        assert threads.each(work) == [[{n} for n in range(2 * world + 1)]] * world


def test_large_bytes_and_bytearrays_keep_their_types(call):
    def make(rank):
        return [kind(noise(rank, 200_000)) for kind in (bytes, bytearray)]

    with Threads(2) as threads:
        for received in threads.each(lambda group: exchange(group, call, make)):
            for sender, blocks in received.items():
                assert blocks == make(sender)
                assert [type(block) for block in blocks] == [bytes, bytearray]


def test_the_root_of_a_broadcast_gets_its_own_object_back():
    state = {"weights": np.ones(100_000)}
    with Threads(2) as threads:
        assert threads.each(lambda group: group.broadcast_object(state) is state) == [True, False]
