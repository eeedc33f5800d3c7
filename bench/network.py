"""Emulated hosts: network namespaces on one switch. Use them only under tests/network/isolated."""

import contextlib
import dataclasses
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

DEVICE = "wire"
ON_HOST = str(Path(__file__).resolve().with_name("on-host"))


@dataclasses.dataclass(frozen=True)
class Network:
    """Hosts, and the link that each has to the switch."""

    hosts: int
    megabits: int = 0  # a second, in each direction; 0 is no limit
    microseconds: int = 0  # from one host to another; a delay needs a limit too
    cap: int = 0  # the megabits a second of one TCP connection, on a network with a delay


def slow(hosts: int) -> Network:
    """A cloud's network (50 µs, 10 Gbit/s) slowed 100 times, so that the cores are no limit."""
    return Network(hosts, megabits=100, microseconds=5000)


def address(host: int) -> str:
    """A host's IP address. The driver, which launches the ranks, follows the last host."""
    return f"10.77.0.{host + 1}"


def _shell(script: str) -> str:
    return subprocess.check_output(["bash", "-ec", script], text=True)


@contextlib.contextmanager
def _delaying_switch(network: Network) -> Iterator[None]:
    """Joins the hosts through switch.c, since many kernels lack netem."""
    with tempfile.TemporaryDirectory() as folder:
        program = f"{folder}/switch"
        source = Path(__file__).with_name("switch.c")
        subprocess.run(["cc", "-O2", "-o", program, source, "-lm"], check=True)
        arguments = map(
            str, (network.hosts + 1, network.microseconds, network.megabits, network.cap)
        )
        with subprocess.Popen([program, *arguments], stdout=subprocess.PIPE) as switch:
            try:
                if not (switch.stdout and switch.stdout.readline()):
                    raise RuntimeError("the switch did not start")
                settings = f"name {DEVICE} mtu 9000 txqueuelen 10000"
                for host in range(network.hosts):
                    _shell(f"ip link set wire{host} netns host{host} {settings}")
                _shell(f"ip link set wire{network.hosts} {settings}")
                yield
            finally:
                switch.terminate()


@contextlib.contextmanager
def _bridge(network: Network) -> Iterator[None]:
    """Joins the hosts by veth pairs, which keep each packet in the kernel."""
    shape = f"root tbf rate {network.megabits}mbit burst 256kb latency 20ms"
    with contextlib.ExitStack() as stack:
        _shell(f"ip link add {DEVICE} type bridge")
        stack.callback(_shell, f"ip link delete {DEVICE}")
        for host in range(network.hosts):
            peer = f"peer name {DEVICE} netns host{host}"
            _shell(f"ip link add port{host} master {DEVICE} up type veth {peer}")
            stack.callback(_shell, f"ip link delete port{host}")
            if network.megabits:
                _shell(f"tc qdisc add dev port{host} {shape}")
                _shell(f"tc -n host{host} qdisc add dev {DEVICE} {shape}")
        yield


def _bring_up(ip: str, host: int) -> None:
    # Cubic is the default of most distributions, whatever this machine's is.
    _shell(f"""
        {ip} link set lo up
        {ip} link set {DEVICE} up
        {ip} address add {address(host)}/24 dev {DEVICE}
        {ip} route change 10.77.0.0/24 dev {DEVICE} congctl cubic""")


@contextlib.contextmanager
def emulate(network: Network | None) -> Iterator[None]:
    """Builds the network, if there is one, and removes it afterwards."""
    with contextlib.ExitStack() as stack:
        if network:
            if len(_shell("ip -oneline link show up").splitlines()) > 1:
                raise SystemExit("This namespace has a way out: use `make bench-network`.")
            for host in range(network.hosts):
                _shell(f"ip netns add host{host}")
                stack.callback(_shell, f"ip netns delete host{host}")
            stack.enter_context((_delaying_switch if network.microseconds else _bridge)(network))
            for host in range(network.hosts):
                _bring_up(f"ip -n host{host}", host)
            _bring_up("ip", network.hosts)
        yield
