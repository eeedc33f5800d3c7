import datetime
import pickle
import subprocess
import sys
import threading

import numpy as np
import pytest
from ranks import DEADLINE, Ranks, Threads, listen, run

import silvic_net_py as sn


def python(code):
    done = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, timeout=DEADLINE
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.strip()


def test_importing_loads_neither_the_engine_nor_an_extra():
    code = """
import sys, silvic_net_py as sn
sn.new_token()
print({"silvic_net_py._core", "ray", "torch", "lightgbm"} & set(sys.modules))"""
    assert python(code) == "set()"


def test_a_missing_extra_is_named():
    code = """
import sys, silvic_net_py as sn
sys.modules["ray"] = None
try: sn.ray
except ImportError as error: print(error)"""
    assert "[ray] extra" in python(code)


@pytest.mark.parametrize("kind", [sn.CollectiveError, *sn.CollectiveError.__subclasses__()])
def test_errors_survive_pickling(kind):
    error = pickle.loads(pickle.dumps(kind("text", rank=1, peer=2, call=3)))
    assert (type(error), str(error), error.rank, error.peer, error.call) == (kind, "text", 1, 2, 3)


@pytest.mark.parametrize(
    ("changes", "kind", "text"),
    [
        ({"rank": 1}, sn.UsageError, "rank 1 is not between 0 and 0"),
        ({"rank": "0"}, TypeError, "rank must be an integer"),
        ({"addresses": []}, sn.UsageError, "0 addresses"),
        ({"addresses": "127.0.0.1:1"}, TypeError, "must be a list"),
        ({"addresses": ["nowhere"]}, sn.UsageError, "address of rank 0"),
        ({"token": ""}, sn.UsageError, "token is empty"),
        ({"token": 5}, TypeError, "token"),
        ({"timeout": 0}, sn.UsageError, "timeout must be positive"),
        ({"timeout": float("nan")}, sn.UsageError, "timeout must be positive"),
        ({"timeout": "5"}, TypeError, "seconds or a timedelta"),
        ({"max_gather_bytes": -1}, sn.UsageError, "max_gather_bytes"),
        ({"transport": "shm"}, sn.UsageError, 'must be "auto" or "tcp"'),
        ({"algorithm": "tree"}, sn.UsageError, 'must be "auto" or "ring"'),
        ({"compress": "no"}, TypeError, "compress must be True or False"),
        ({"timout": 5}, TypeError, "unknown option 'timout'"),
    ],
)
def test_connect_refuses_bad_arguments_and_keeps_the_listener(changes, kind, text):
    listener = sn.TcpCollective.bind("127.0.0.1")
    good = {"rank": 0, "addresses": [listener.address], "token": sn.new_token()}
    with pytest.raises(kind, match=text):
        sn.TcpCollective.connect(listener, **good | changes)
    with sn.TcpCollective.connect(listener, **good, timeout=float("inf")) as group:
        assert (group.rank, group.world_size) == (0, 1)


def test_bind_takes_a_port_or_a_range_and_close_frees_it():
    host = "127.0.5.6"
    first, second = (sn.TcpCollective.bind(host, range(21000, 21002)) for _ in range(2))
    assert (first.address, second.address) == (f"{host}:21000", f"{host}:21001")
    with pytest.raises(sn.RendezvousError, match="21000-21001"):
        sn.TcpCollective.bind(host, range(21000, 21002))
    first.close()
    first.close()
    assert sn.TcpCollective.bind_advertised(host, "::2", 21000).address == "[::2]:21000"
    with pytest.raises(sn.UsageError, match="bind_advertised"):
        sn.TcpCollective.bind("0.0.0.0")
    with pytest.raises(sn.UsageError, match="65535"):
        sn.TcpCollective.bind(host, 70000)


def test_a_closed_group_refuses_calls():
    with Threads(1) as threads:
        (group,) = threads.groups
        group.timeout = datetime.timedelta(minutes=2)
        assert group.timeout == 120
    group.close()
    for call in (lambda: group.allreduce(np.ones(1)), lambda: group.allgather_bytes(b"")):
        with pytest.raises(sn.UsageError, match="closed"):
            call()


def test_two_calls_at_once_are_refused_and_abort_the_group(mode):
    def work(group):
        if group.rank:
            listen()
            # What rank 0 sent before it aborted may be enough for one call.
            return [group.allreduce(np.ones(1)) for _ in range(2)]
        errors = []

        def call():
            with pytest.raises(sn.SilvicError) as caught:
                group.allreduce(np.ones(1))
            errors.append(caught.type)

        other = threading.Thread(target=call)
        other.start()
        call()
        other.join()
        return set(errors)

    with Ranks(work, 4, **mode) as ranks:
        assert ranks.hear(0).value == {sn.UsageError, sn.AbortedError}
        ranks.say_all(but=0)
        ranks.blame(sn.AbortedError, 0, "at once", but=0)


def test_two_groups_run_on_two_threads_while_python_goes_on(mode):
    def work(group):
        listener = sn.TcpCollective.bind("127.0.0.1")
        addresses = [a.decode() for a in group.allgather_bytes(listener.address.encode())]
        second = sn.TcpCollective.connect(listener, group.rank, addresses, "second", **mode)
        sums = {}

        def repeat(member, value):
            sums[value] = {member.allreduce(np.full(2000, value))[-1] for _ in range(200)}

        threads = [threading.Thread(target=repeat, args=pair) for pair in ((group, 1), (second, 5))]
        # Even and odd ranks start them in opposite orders: had a waiting call the GIL, this hangs.
        for thread in threads[:: -1 if group.rank % 2 else 1]:
            thread.start()
        for thread in threads:
            thread.join()
        return sums

    assert run(work, 4, **mode) == [{1: {4}, 5: {20}}] * 4


def test_python_exits_cleanly_with_a_daemon_thread_inside_a_call():
    code = """
import contextlib, threading, numpy as np, silvic_net_py as sn
listeners = [sn.TcpCollective.bind("127.0.0.1") for _ in range(2)]
addresses, running = [l.address for l in listeners], threading.Event()
def loop(rank):
    group = sn.TcpCollective.connect(listeners[rank], rank, addresses, "token")
    with contextlib.suppress(sn.SilvicError):
        while True:
            group.allreduce(np.zeros(500_000))
            running.set()
for rank in range(2):
    threading.Thread(target=loop, args=(rank,), daemon=True).start()
print(running.wait())"""
    assert python(code) == "True"
