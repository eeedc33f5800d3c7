"""The process survives odd addresses, other libraries' signal handlers, and its own settings."""

import ctypes
import os
import re
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from ranks import Ranks, run, tell

import silvic_net_py as sn

SA_ONSTACK = 0x08000000


def printed_by(code, **variables):
    """Runs code in a new process, since Go reads the environment that its process started with."""
    command, folder = [sys.executable, "-c", code], Path(__file__).parent
    return subprocess.check_output(command, cwd=folder, env=os.environ | variables, text=True)


def test_empty_arrays_at_an_address_that_is_no_pointer_give_an_empty_result():
    # Rust's libraries, such as polars, give an empty column the address 8.
    code = """
import ctypes, numpy as np, ranks
empty = np.frombuffer((ctypes.c_char * 0).from_address(8), np.float64)
columns = [empty[:] for _ in range(5000)]
assert columns[0].ctypes.data == 8
with ranks.Threads(2) as group:
    for _ in range(3):
        print({a.size for result in group.each(lambda g: g.allreduce(columns)) for a in result})
        group.each(lambda g: g.split(0).close())"""
    # Go checks a stack's pointers when it moves the stack, as it does after a collection.
    assert printed_by(code, GOGC="1") == "{0}\n" * 3


class SignalAction(ctypes.Structure):
    """glibc's struct sigaction."""

    _fields_ = (
        ("handler", ctypes.c_void_p),
        ("mask", ctypes.c_uint64 * 16),
        ("flags", ctypes.c_int),
        ("restorer", ctypes.c_void_p),
    )


def action_for(number):
    action = SignalAction()
    assert ctypes.CDLL(None).sigaction(number, None, ctypes.byref(action)) == 0
    return action


def handle_as_polars_does(number):
    """Installs a handler that does nothing, and lacks SA_ONSTACK. Returns what it installed."""
    signal.signal(number, lambda *_: None)
    action = action_for(number)
    action.flags &= ~SA_ONSTACK
    assert ctypes.CDLL(None).sigaction(number, ctypes.byref(action), None) == 0
    return action


def test_a_storm_of_signals_to_a_handler_without_a_signal_stack_does_no_harm():
    def work(group):
        handle_as_polars_does(signal.SIGINT)
        tell()
        total = 0
        for _ in range(60):
            with group.split(0) as child:
                total += child.allreduce(1)
        return total

    with Ranks(work, 2) as ranks:
        ranks.hear_all()
        for _ in range(5_000_000):
            if ranks.pipes[0].poll(0):
                break
            ranks.signal(0, signal.SIGINT)
        assert ranks.values() == [120] * 2


@pytest.mark.parametrize("way_in", ["stats", "allreduce"])
def test_a_later_handler_gets_a_signal_stack_and_is_otherwise_left_alone(way_in):
    def work(group):
        theirs = handle_as_polars_does(signal.SIGUSR1)
        if way_in == "stats":
            group.stats()
        else:  # a thread's first call begins with a pause
            thread = threading.Thread(target=group.allreduce, args=(np.ones(1),))
            thread.start()
            thread.join()
        now = action_for(signal.SIGUSR1)
        assert (now.handler, now.mask[0]) == (theirs.handler, theirs.mask[0])
        return now.flags ^ theirs.flags

    assert run(work, 1) == [SA_ONSTACK]


def test_the_engines_threads_block_signals_and_the_callers_mask_stays():
    def work(group):
        pythons = {str(thread.native_id) for thread in threading.enumerate()}
        masks = [
            int((task / "status").read_text().split("SigBlk:")[1].split()[0], 16)
            for task in Path("/proc/self/task").iterdir()
            if task.name not in pythons
        ]
        assert masks
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGALRM, signal.SIGUSR1):
            assert all(mask >> (number - 1) & 1 for mask in masks), number
        return signal.pthread_sigmask(signal.SIG_BLOCK, ())

    def bind(rank):
        signal.pthread_sigmask(signal.SIG_SETMASK, {signal.SIGUSR2})
        return sn.TcpCollective.bind("127.0.0.1")

    assert run(work, 1, bind=bind) == [{signal.SIGUSR2}]


def printed_in_fips_mode(mode):
    code = """
import ranks, silvic_net_py as sn
try:
    with ranks.Threads(2) as group: print(group.each(lambda rank: rank.allreduce(1)))
except sn.UsageError as error: print(error)"""
    return printed_by(code, GODEBUG=f"fips140={mode}")


@pytest.mark.parametrize("mode", ["only", "1"])
def test_a_fips_mode_that_cannot_work_is_an_error(mode):
    assert re.search(rf"fips140={mode}\b.*FIPS", printed_in_fips_mode(mode))


def test_a_group_works_with_fips_on():
    assert printed_in_fips_mode("on") == "[2, 2]\n"


@pytest.mark.parametrize("threads", [0, 3])
def test_too_few_threads_to_load_the_engine_is_an_error_until_the_limit_is_raised(threads):
    # The limit does not bind root. The effective user may stay root's, with no capabilities.
    code = f"""
import ctypes, os, resource, silvic_net_py as sn
if os.getuid() == 0:
    os.setresuid(2_000_000 + os.getpid(), 0, 0)
    header, nothing = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
    assert ctypes.CDLL(None).capset(header, nothing) == 0
before = resource.getrlimit(resource.RLIMIT_NPROC)
resource.setrlimit(resource.RLIMIT_NPROC, (1 + {threads}, before[1]))
try: sn.TcpCollective.bind("127.0.0.1")
except sn.RendezvousError as error: print(error)
resource.setrlimit(resource.RLIMIT_NPROC, before)
print(sn.TcpCollective.bind("127.0.0.1").address)"""
    error, address = printed_by(code).splitlines()
    assert "ulimit -u" in error and "pids.max" in error
    assert address.startswith("127.0.0.1:")
