"""One rank of one library. It sleeps until its Team asks for a check or a measurement."""

import functools
import json
import os
import sys
from multiprocessing.connection import Client
from typing import Any

import network
import numpy as np
from no_copy import NoCopy

import silvic_net_py as sn
from silvic_net_py._bench import measure
from silvic_net_py._buffers import Array


class Mpi:
    """Any MPI, through mpi4py."""

    def __init__(self, pin: bool = False) -> None:
        from mpi4py import MPI

        self.mpi, self.comm = MPI, MPI.COMM_WORLD
        self.rank: int = self.comm.rank
        self.world_size: int = self.comm.size
        if pin:
            os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[self.rank]])

    def prepare(self, collective: str, a: Array) -> measure.Prepared:
        """Binds a collective to this rank's input."""
        if collective == "barrier":
            return self.comm.Barrier, np.asarray
        if collective == "broadcast":
            return functools.partial(self.comm.Bcast, a), lambda _: a
        if collective == "ping_pong":
            return measure.ping_pong(self.rank, self.comm.Send, self.comm.Recv, a)
        if collective == "alltoall":
            out = np.empty_like(a)
            return functools.partial(self.comm.Alltoall, a, out), lambda _: out
        if collective == "allgather":
            out = np.empty(self.world_size * len(a), a.dtype)
            return functools.partial(self.comm.Allgather, a, out), lambda _: out
        if collective == "reduce_scatter":
            out = np.empty(len(a) // self.world_size, a.dtype)
            return functools.partial(self.comm.Reduce_scatter_block, a, out), lambda _: out
        return functools.partial(self.comm.Allreduce, self.mpi.IN_PLACE, a), lambda _: a


class Gloo:
    """Gloo or a stand-in for it, through an allreduce like that of torch.distributed."""

    def __init__(self, rank: int, world_size: int, allreduce: Any) -> None:
        self.rank, self.world_size, self.allreduce = rank, world_size, allreduce

    def prepare(self, collective: str, a: Array) -> measure.Prepared:
        """Binds an allreduce to this rank's input."""
        import torch

        return functools.partial(self.allreduce, torch.from_numpy(a)), lambda _: a


def serve(driver: Any, library: measure.Library) -> None:
    """Answers the driver until it hangs up."""

    def await_start() -> None:
        driver.send(None)
        driver.recv()

    driver.send(None)
    while request := driver.recv():
        answer: object = None
        match request:
            case "check", case:
                measure.check(library, case)
            case "time", case, calls, together:
                answer = measure.measure(library, case, calls, await_start if together else None)
            case "run", function, rounds if isinstance(library, measure.Silvic):
                answer = function(library.group, rounds)
            case _:
                raise ValueError(f"this library cannot serve {request}")
        # Open MPI sends only while it is called, so a rank that slept now could strand a peer.
        library.prepare("allreduce", np.zeros(1))[0]()
        driver.send(answer)


def main(socket: str, kind: str, settings: dict[str, Any], host: int | None = None) -> None:
    """Joins the other ranks, from an emulated host or else on loopback."""
    driver = Client(socket)
    driver.send(host or 0)
    rank, world_size = driver.recv()
    library: measure.Library
    if kind == "mpi":
        library = Mpi(**settings)
    elif kind == "no_copy":
        library = NoCopy(rank, f"{socket}.memory")
    elif kind == "gloo":
        import torch.distributed as dist

        dist.init_process_group("gloo", f"file://{socket}.store", rank=rank, world_size=world_size)
        library = Gloo(rank, world_size, dist.all_reduce)
    elif kind == "ray":
        from ray.util.collective import collective

        sn.ray.register_collective()
        collective.init_collective_group(world_size, rank, settings["backend"])
        library = Gloo(rank, world_size, collective.allreduce)
    else:
        listener = sn.TcpCollective.bind("127.0.0.1" if host is None else network.address(host))
        driver.send(listener.address)
        group = sn.TcpCollective.connect(listener, rank, *driver.recv(), **settings)
        library = measure.Silvic(group)
    serve(driver, library)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], json.loads(sys.argv[3]), *map(int, sys.argv[4:]))
