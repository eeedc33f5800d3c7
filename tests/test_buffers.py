"""What may be done with a buffer while a call has it."""

import collections
import mmap
import types
from multiprocessing.shared_memory import SharedMemory

import numpy as np
import pytest
from ranks import DEADLINE, Threads, on_another_thread, raised_by, run

import silvic_net_py as sn

WAIT = "wait for that call's future first"


class Subclass(np.ndarray):
    pass


class Reduced:
    """Shows its array to pickle alone."""

    def __init__(self, array):
        self.get = lambda: array

    def __reduce__(self):
        return np.array, (self.get(),)


def in_an_object_array(array):
    holder = np.empty(1, object)
    holder[0] = array
    return holder


HOLDERS = {
    "itself": lambda a: a,
    "part": lambda a: a[1:3],
    "strided": lambda a: a[::2],
    "reversed": lambda a: a[::-1],
    "transposed": lambda a: a.reshape(2, -1).T,
    "other dtype": lambda a: a.view("M8[s]"),
    "subclass": lambda a: a.view(Subclass),
    "masked": lambda a: np.ma.masked_array(a),
    "nested": lambda a: {"layers": [(0, collections.deque([a]))]},
    "attribute": lambda a: types.SimpleNamespace(weights=a),
    "object array": in_an_object_array,
    "reduced": Reduced,
}


def assert_refused_until_written(written, call):
    """Checks that the call is refused once, and goes through after the wait that it asks for."""
    with Threads(2) as threads:
        group, peer = threads.groups
        future = group.allreduce_async(np.ones(written.shape), out=written)
        with pytest.raises(sn.UsageError, match=WAIT):
            call(group)
        peer.allreduce(np.ones(written.shape))
        assert (future.result(DEADLINE) == 2).all()
        assert type(raised_by(peer.allreduce, "refused")) is TypeError
        return threads.each(call)


def test_strided_bytes_are_not_copied_while_an_async_call_writes_to_them():
    a = np.ones(4)
    gathered = assert_refused_until_written(a, lambda group: group.allgather_bytes(a[::2]))
    assert gathered == [[np.full(2, 2.0).tobytes()] * 2] * 2


def test_bytes_are_not_sent_before_a_strided_result_is_copied_back():
    a = np.ones(4)
    gathered = assert_refused_until_written(a[::2], lambda group: group.allgather_bytes(a))
    assert gathered == [[np.array([2.0, 1, 2, 1]).tobytes()] * 2] * 2


def test_contiguous_bytes_are_sent_after_the_async_call_that_writes_to_them():
    with Threads(2) as threads:
        (group, peer), a = threads.groups, np.ones(4)
        group.allreduce_async(a)
        gathered = on_another_thread(group.allgather_bytes, a)
        peer.allreduce(np.ones(4))
        assert peer.allgather_bytes(b"") == [np.full(4, 2.0).tobytes(), b""]
        assert gathered.result(DEADLINE)[0] == np.full(4, 2.0).tobytes()


@pytest.mark.parametrize("call", ["allgather_object", "broadcast_object"])
@pytest.mark.parametrize("length", [4, 40_000])
@pytest.mark.parametrize("holder", HOLDERS)
def test_an_array_is_not_pickled_while_an_async_call_writes_to_it(holder, length, call):
    a = np.ones(length)
    assert_refused_until_written(a, lambda group: getattr(group, call)(HOLDERS[holder](a)))


@pytest.mark.parametrize("call", ["allgather_object", "broadcast_object"])
@pytest.mark.parametrize("length", [4, 40_000])
def test_a_bytearray_is_not_pickled_while_an_async_call_writes_to_it(length, call):
    raw = bytearray(8 * length)
    assert_refused_until_written(np.frombuffer(raw), lambda g: getattr(g, call)({"raw": [raw]}))


UNRELATED = {
    "plain": lambda matrix, source: {"loss": 1.0, "raw": bytearray(8)},
    "another array": lambda matrix, source: np.ones(40_000),
    "another row": lambda matrix, source: matrix[1],
    "an empty part": lambda matrix, source: matrix[0, :0],
    "the input": lambda matrix, source: source,
}


@pytest.mark.parametrize("name", UNRELATED)
def test_an_object_that_no_async_call_writes_to_goes_through(name):
    with Threads(2) as threads:
        (group, peer), matrix, source = threads.groups, np.ones((2, 4)), np.ones(4)
        group.allreduce_async(source, out=matrix[0])
        sent = UNRELATED[name](matrix, source)
        gathered = on_another_thread(group.allgather_object, sent)
        peer.allreduce(np.ones(4))
        np.testing.assert_equal(peer.allgather_object(None), [sent, None])
        np.testing.assert_equal(gathered.result(DEADLINE), [sent, None])


def test_the_object_that_a_broadcast_ignores_may_be_one_that_is_being_written():
    with Threads(2) as threads:
        (group, peer), a = threads.groups, np.ones(4)
        group.allreduce_async(a)
        received = on_another_thread(group.broadcast_object, a, 1)
        peer.allreduce(np.ones(4))
        assert peer.broadcast_object("x", 1) == received.result(DEADLINE) == "x"


def mapped(kind):
    """An owner of memory, and an array over it that does not keep the owner open."""
    if kind == "mmap":
        owner = buffer = mmap.mmap(-1, 64)
    else:
        owner = SharedMemory(create=True, size=64)
        owner.unlink()
        buffer = owner.buf
    return owner, np.ndarray(8, buffer=buffer)


STARTS = {
    "allreduce": lambda g, a: on_another_thread(g.allreduce, a),
    "view": lambda g, a: on_another_thread(g.allreduce, a[2:].reshape(2, 3)),
    "strided": lambda g, a: on_another_thread(g.allreduce, a[::2]),
    "memoryview": lambda g, a: on_another_thread(g.allreduce, memoryview(a)),
    "input": lambda g, a: on_another_thread(g.allreduce, a, out=np.empty(8)),
    "out": lambda g, a: on_another_thread(g.allreduce, np.ones(8), out=a),
    "broadcast": lambda g, a: on_another_thread(g.broadcast, a, 1),
    "allgather": lambda g, a: on_another_thread(g.allgather, a),
    "reduce_scatter": lambda g, a: on_another_thread(g.reduce_scatter, a),
    "allgather_bytes": lambda g, a: on_another_thread(g.allgather_bytes, a),
    "async": lambda g, a: g.allreduce_async(a),
    "async strided": lambda g, a: g.allreduce_async(a[::2]),
    "async out": lambda g, a: g.allreduce_async(np.ones(8), out=a),
}


@pytest.mark.parametrize("kind", ["mmap", "SharedMemory"])
@pytest.mark.parametrize("name", STARTS)
def test_mapped_memory_can_be_closed_only_after_its_call(name, kind):
    def work(_):  # in a process of its own, since a call into unmapped memory would crash
        with Threads(2) as threads:
            (group, peer), (owner, a) = threads.groups, mapped(kind)
            call = STARTS[name](group, a)
            during = type(raised_by(owner.close))
            if during is not BufferError:
                return during, None
            STARTS[name](peer, np.ones(8)).result(DEADLINE)
            call.result(DEADLINE)
            return during, raised_by(owner.close)

    assert run(work, 1) == [(BufferError, None)]


@pytest.mark.parametrize("name", ["allreduce", "async"])
def test_mapped_memory_can_be_closed_after_its_call_has_failed(name):
    with Threads(2) as threads:
        group, (owner, a) = threads.groups[0], mapped("mmap")
        call = STARTS[name](group, a)
        group.abort("enough")
        assert type(call.exception(DEADLINE)) is sn.AbortedError
        owner.close()
