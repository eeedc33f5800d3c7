"""The names that the docs show. More may be added, and nothing taken away."""

import concurrent.futures
import functools
import inspect
import re
import subprocess
import sys
from inspect import Parameter
from pathlib import Path

import numpy as np
import pytest
from ranks import Threads

import silvic_net_py as sn

EXPORTS = {
    "sn": """AbortedError CollectiveError CollectiveTimeoutError MismatchError PeerLostError
        RendezvousError SilvicError TcpCollective UsageError get_group new_token spawn""",
    "sn.ray": "Job connect run",
    "sn.lightgbm": "train",
}

SIGNATURES = {
    "sn.get_group": "name='default'",
    "sn.new_token": "",
    "sn.spawn": "fn, num_workers, *, args=(), **options",
    "sn.CollectiveError": "message, *, rank=None, peer=None, call=None",
    "sn.TcpCollective.bind": "host, ports=None",
    "sn.TcpCollective.bind_advertised": "host, advertised, ports=None",
    "sn.TcpCollective.connect": "listener, rank, addresses, token, **options",
    "group.allreduce": "a, op='sum', *, out=None",
    "group.allreduce_async": "a, op='sum', *, out=None",
    "group.allreduce_sum_f64": "a",
    "group.allreduce_sum_i64": "a",
    "group.allreduce_max_f64": "a",
    "group.broadcast": "a, root=0",
    "group.barrier": "",
    "group.allgather": "a, *, out=None",
    "group.reduce_scatter": "a, op='sum', *, counts=None",
    "group.allgather_bytes": "data",
    "group.allgather_object": "obj",
    "group.broadcast_object": "obj, root=0",
    "group.stats": "",
    "group.abort": "reason",
    "group.close": "",
    "listener.close": "",
    "future.result": "timeout=None",
    "future.exception": "timeout=None",
    "future.add_done_callback": "fn",
    "sn.ray.run": """fn, num_workers, *, args=(), resources_per_worker=None, max_failures=0,
        interface=None, ports=None, **options""",
    "sn.ray.connect": "actors, *, name='default', interface=None, ports=None, **options",
    "sn.ray.TrainConfig": "*, interface=None, ports=None, **options",
    "sn.ray.Job.get": "self, refs",
    "sn.ray.Job.reconnect": "self, actors",
    "sn.ray.Job.close": "self",
    "sn.lightgbm.train": """group, params, train_set, num_boost_round=100, valid_sets=None,
        valid_names=None, feval=None, init_model=None, keep_training_booster=False,
        callbacks=None""",
}

ATTRIBUTES = """
    group.rank group.world_size group.timeout group.__enter__ group.__exit__
    listener.address listener.__enter__ listener.__exit__ future.__await__
    sn.ray.Job.actors sn.ray.Job.__enter__ sn.ray.Job.__exit__
"""

BASES = {
    "SilvicError": [RuntimeError],
    "UsageError": [sn.SilvicError, ValueError],
    "CollectiveError": [sn.SilvicError],
    "RendezvousError": [sn.CollectiveError],
    "PeerLostError": [sn.CollectiveError],
    "MismatchError": [sn.CollectiveError],
    "CollectiveTimeoutError": [sn.CollectiveError],
    "AbortedError": [sn.CollectiveError],
}

OPTIONS = {
    "timeout": 1800,
    "connect_timeout": 300,
    "heartbeat_timeout": 60,
    "transport": "auto",
    "algorithm": "auto",
    "max_gather_bytes": 8 << 30,
}

FLAGS = {
    "": "--version bench",
    "bench": """--address --ranks --collectives --sizes --transport --algorithm --interface --ports
        --json allreduce broadcast allgather reduce_scatter barrier auto tcp ring""",
}


@pytest.fixture(scope="module")
def find():
    """Looks up a dotted name, from the package or from an object that it hands out."""
    with Threads(1, **OPTIONS) as threads, sn.TcpCollective.bind("127.0.0.1") as listener:
        (group,) = threads.groups
        future = group.allreduce_async(np.ones(1))
        roots = {"sn": sn, "group": group, "listener": listener, "future": future}

        def find(name):
            root, *path = name.split(".")
            return functools.reduce(getattr, path, roots[root])

        yield find


def breaks(released, current):
    """The parameters for which a call that fitted the released signature may now go wrong."""
    old, new = released.parameters, current.parameters
    for place, (name, was) in enumerate(old.items()):
        if was.kind is Parameter.VAR_KEYWORD:
            kept = any(now.kind is was.kind for now in new.values())
        elif (now := new.get(name)) is None:
            kept = False
        elif was.kind is Parameter.KEYWORD_ONLY:
            kept = now.kind in (was.kind, Parameter.POSITIONAL_OR_KEYWORD)
        else:
            kept = now.kind is was.kind and list(new).index(name) == place
        if not kept or (was.default is not was.empty and new[name].default != was.default):
            yield name
    for name, now in new.items():
        variadic = now.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
        if name not in old and now.default is now.empty and not variadic:
            yield name


def signature(parameters):
    return inspect.signature(eval(f"(lambda {parameters}: None)"))


@pytest.mark.parametrize("name", SIGNATURES)
def test_a_released_signature_still_fits(name, find):
    assert list(breaks(signature(SIGNATURES[name]), inspect.signature(find(name)))) == []


@pytest.mark.parametrize(
    ("current", "broken"),
    [
        ("a, op=1, more=2, *, out=None, most=3", []),
        ("a, op=1, out=None", []),
        ("b, op=1, *, out=None", ["a", "b"]),
        ("a, /, op=1, *, out=None", ["a"]),
        ("a, more=2, op=1, *, out=None", ["op"]),
        ("a, op=2, *, out=None", ["op"]),
        ("a, op=1, *, out", ["out"]),
        ("a, op=1, *, out=None, more", ["more"]),
    ],
)
def test_only_an_optional_addition_counts_as_fitting(current, broken):
    assert list(breaks(signature("a, op=1, *, out=None"), signature(current))) == broken


@pytest.mark.parametrize("module", EXPORTS)
def test_released_names_are_still_exported(module, find):
    for name in EXPORTS[module].split():
        assert name in find(module).__all__
        assert callable(find(f"{module}.{name}"))


def test_released_attributes_are_still_there(find):
    for name in ATTRIBUTES.split():
        find(name)
    assert isinstance(find("group"), sn.TcpCollective)
    assert isinstance(find("future"), concurrent.futures.Future)


@pytest.mark.parametrize("name", BASES)
def test_an_error_is_still_caught_as_its_released_bases(name):
    assert all(issubclass(getattr(sn, name), base) for base in BASES[name])


@pytest.mark.parametrize("subcommand", FLAGS)
def test_the_command_still_has_its_released_flags(subcommand):
    command = [Path(sys.executable).with_name("silvic-net"), *subcommand.split(), "--help"]
    words = re.findall(r"[\w-]+", subprocess.check_output(command, text=True))
    assert set(FLAGS[subcommand].split()) <= set(words)
