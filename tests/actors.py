"""Ray actors that know nothing of silvic-net, and what tests run in them."""

import os

import numpy as np
import ray

import silvic_net_py as sn


@ray.remote(num_cpus=0)
class Worker:
    def run(self, fn, *args):
        return fn(*args)


@ray.remote(num_cpus=0)
class AsyncWorker:
    async def run(self, fn, *args):
        return fn(*args)

    async def wait(self, fn):
        return await fn()


def on_all(actors, fn, *args):
    return [actor.run.remote(fn, *args) for actor in actors]


def count_ranks(name="default"):
    group = sn.get_group(name)
    return group.rank, int(group.allreduce(np.ones(1))[0])


def listening_ports():
    """The TCP ports on which this process listens."""
    own = {
        os.path.realpath(f"/proc/self/fd/{fd}").rsplit("/")[-1]
        for fd in os.listdir("/proc/self/fd")
    }
    with open("/proc/self/net/tcp") as table:
        rows = [line.split() for line in table][1:]
    return {int(r[1].split(":")[1], 16) for r in rows if r[3] == "0A" and f"socket:[{r[9]}]" in own}


def has_group():
    try:
        return bool(sn.get_group())
    except sn.UsageError:
        return False
