"""The libraries under comparison, and how each is launched."""

import contextlib
import dataclasses
import json
import os
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from multiprocessing.connection import Connection
from pathlib import Path

import silvic_net_py as sn
from silvic_net_py._bench.measure import Case

ROOT = Path(__file__).resolve().parent.parent
PATIENCE = 90


@dataclasses.dataclass(frozen=True)
class Contender:
    """A library on one transport."""

    name: str
    kind: str
    home: str  # the environment under .tools that holds its Python
    launcher: tuple[str, ...] = ()  # which starts all ranks, given their number
    variables: dict[str, str] = dataclasses.field(default_factory=dict)
    settings: dict[str, str] = dataclasses.field(default_factory=dict)


def silvic(name: str = "silvic-net", **settings: str) -> Contender:
    """This library, in the same interpreter as Open MPI."""
    return Contender(name, "silvic", "openmpi", settings=settings)


def open_mpi(transport: str) -> Contender:
    """Open MPI with its defaults, but for the transport."""
    flags = "--allow-run-as-root --oversubscribe --mca pml ob1 --mca btl_tcp_if_include lo"
    launcher = ("mpirun", *flags.split(), "--mca", "btl", f"{transport},self", "-n")
    # Its launcher would otherwise use every interface for its own traffic.
    return Contender("Open MPI", "mpi", "openmpi", launcher, {"PRTE_MCA_prte_if_include": "lo"})


def mpich(name: str = "MPICH", **variables: str) -> Contender:
    """MPICH."""
    launcher = ("mpiexec", "-launcher", "fork", "-hosts", "127.0.0.1", "-iface", "lo", "-n")
    loopback = {"FI_TCP_IFACE": "lo", "UCX_NET_DEVICES": "lo"}
    return Contender(name, "mpi", "mpich", launcher, loopback | variables)


# MPICH has two ways to TCP. NOLOCAL alone is not enough: UCX would use its own shared memory.
MPICH_TCP = [
    mpich("MPICH, libfabric", MPIR_CVAR_NOLOCAL="1", MPIR_CVAR_CH4_NETMOD="ofi", FI_PROVIDER="tcp"),
    mpich("MPICH, UCX", MPIR_CVAR_NOLOCAL="1", MPIR_CVAR_CH4_NETMOD="ucx", UCX_TLS="tcp,self"),
]
GLOO = Contender("Gloo", "gloo", "torch", variables={"GLOO_SOCKET_IFNAME": "lo"})
IN_RAY = [
    dataclasses.replace(GLOO, name=name, kind=kind, launcher=("python", "-m", "in_ray"))
    for name, kind in [("silvic-net", "silvic"), ("ray.util.collective", "ray.util.collective")]
]


class Team:
    """The running ranks of one contender."""

    def __init__(self, pipes: list[Connection]) -> None:
        self.pipes = pipes

    def tell(self, message: object) -> None:
        """Sends to every rank."""
        for pipe in self.pipes:
            pipe.send(message)

    def answers(self) -> list[float]:
        """Hears from every rank."""
        if not all(pipe.poll(PATIENCE) for pipe in self.pipes):
            raise TimeoutError("a rank hangs")
        return [pipe.recv() for pipe in self.pipes]

    def check(self, case: Case) -> None:
        """Has every rank check its result."""
        self.tell((case, 0))
        self.answers()

    def time(self, case: Case, calls: int) -> float:
        """Seconds a call, on the slowest rank."""
        self.tell((case, calls))
        return max(self.answers())


def _end(process: subprocess.Popen[bytes]) -> None:
    try:
        process.wait(20)
    except subprocess.TimeoutExpired:
        process.terminate()
        process.wait()


@contextlib.contextmanager
def launch(contender: Contender, ranks: int) -> Iterator[Team]:
    """Starts a contender's ranks, and ends them afterwards."""
    tools = ROOT / ".tools" / contender.home / "bin"
    env = os.environ | contender.variables
    env["PYTHONPATH"] = os.pathsep.join(str(ROOT / part) for part in ("", "bench", "examples"))
    env["PATH"] = f"{tools}{os.pathsep}{env['PATH']}"
    with contextlib.ExitStack() as stack:
        path = f"{stack.enter_context(tempfile.TemporaryDirectory())}/driver"
        server = stack.enter_context(socket.create_server(path, family=socket.AF_UNIX))
        server.settimeout(PATIENCE)
        command = ["python", "-m", "rank", path, contender.kind, json.dumps(contender.settings)]
        commands = [command] * ranks
        if contender.launcher:
            commands = [[*contender.launcher, str(ranks), *command]]
        for command in commands:
            stack.callback(_end, subprocess.Popen(command, env=env, stdin=subprocess.DEVNULL))
        team = Team([])
        for rank in range(ranks):
            team.pipes.append(stack.enter_context(Connection(server.accept()[0].detach())))
            team.pipes[rank].send((rank, ranks))
        if contender.kind == "silvic":
            team.tell((team.answers(), sn.new_token()))
        team.answers()
        yield team
        team.tell(None)
