"""The libraries under comparison, and how each is launched."""

import dataclasses
import os
from pathlib import Path

from network import DEVICE, ON_HOST, address

ROOT = Path(__file__).resolve().parent.parent


@dataclasses.dataclass(frozen=True)
class Contender:
    """A library on one transport."""

    name: str
    kind: str
    home: str | None  # the environment under .tools that holds its Python, if not this one
    launcher: tuple[str, ...] = ()  # which starts all ranks, given their number
    variables: dict[str, str] = dataclasses.field(default_factory=dict)
    settings: dict[str, object] = dataclasses.field(default_factory=dict)
    checkout: Path = ROOT  # whose package and rank.py the ranks run
    is_peer: bool = True  # or else it is shown only for reference


def silvic(name: str = "silvic-net", **settings: object) -> Contender:
    """This library, in the same interpreter as Open MPI."""
    return Contender(name, "silvic", "openmpi", settings=settings)


def built_in(checkout: Path, name: str, **settings: object) -> Contender:
    """This library as some checkout has built it, in this interpreter."""
    return Contender(name, "silvic", None, settings=settings, checkout=checkout)


def open_mpi(transport: str) -> Contender:
    """Open MPI with its defaults, but for the transport."""
    flags = "--allow-run-as-root --oversubscribe --mca pml ob1 --mca btl_tcp_if_include lo"
    launcher = ("mpirun", *flags.split(), "--mca", "btl", f"{transport},self", "-n")
    # Its launcher would otherwise use every interface for its own traffic.
    return Contender("Open MPI", "mpi", "openmpi", launcher, {"PRTE_MCA_prte_if_include": "lo"})


def open_mpi_between(hosts: int, ranks: int) -> Contender:
    """Open MPI, launched as over ssh, so that it uses shared memory only within a host."""
    slots = ",".join(f"{address(host)}:{ranks // hosts}" for host in range(hosts))
    # Open MPI gives each rank a core, or yields if there are too few. Here each host believes that
    # all the cores are its own, so that choice is made for it.
    crowded = ranks > len(os.sched_getaffinity(0))
    flags = (
        f"--allow-run-as-root --host {slots} --map-by slot --bind-to none "
        f"--mca mpi_yield_when_idle {crowded:d} --prtemca plm_ssh_no_tree_spawn 1 "
        f"--mca pml ob1 --mca btl sm,tcp,self --mca btl_tcp_if_include {DEVICE}"
    )
    launcher = ("mpirun", *flags.split(), "--prtemca", "plm_ssh_agent", ON_HOST, "-n")
    return Contender("Open MPI", "mpi", "openmpi", launcher, settings={"pin": not crowded})


def intel_mpi(**variables: str) -> Contender:
    """Intel MPI with its defaults, which pin its ranks, but for the transport."""
    launcher = ("mpiexec", "-hosts", "127.0.0.1", "-localhost", "127.0.0.1", "-n")
    home = ROOT / ".tools" / "impi"
    # Activating the environment sets these, by which it finds its tuning tables and its providers.
    paths = {"I_MPI_ROOT": str(home), "FI_PROVIDER_PATH": str(home / "lib")}
    local = {"I_MPI_HYDRA_BOOTSTRAP": "fork", "FI_TCP_IFACE": "lo"}
    return Contender("Intel MPI", "mpi", "impi", launcher, paths | local | variables)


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
INTEL_SHARED = intel_mpi(I_MPI_FABRICS="shm")
# The fabric alone is not enough: small collectives would still go through shared memory.
INTEL_TCP = intel_mpi(I_MPI_FABRICS="ofi", FI_PROVIDER="tcp", I_MPI_COLL_INTRANODE="pt2pt")
NO_COPY = Contender("no copy", "no_copy", "openmpi", is_peer=False)
UNENCRYPTED = dataclasses.replace(silvic("encrypt=False", encrypt=False), is_peer=False)
GLOO = Contender("Gloo", "gloo", "torch", variables={"GLOO_SOCKET_IFNAME": "lo"})
GLOO_BETWEEN = dataclasses.replace(GLOO, variables={"GLOO_SOCKET_IFNAME": DEVICE})
IN_RAY = [
    dataclasses.replace(
        GLOO,
        name=name,
        kind="ray",
        launcher=("python", "-m", "in_ray"),
        settings={"backend": backend},
    )
    for name, backend in [("silvic-net", "silvic"), ("Gloo", "gloo")]
]
