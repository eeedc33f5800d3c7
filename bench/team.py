"""Starts the ranks of a contender, and drives them. rank.py is the other end."""

import contextlib
import json
import os
import shlex
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

from contenders import ROOT, Contender
from network import ON_HOST, Network, address

import silvic_net_py as sn
from silvic_net_py._bench.measure import Case

PATIENCE = 90


class Team:
    """The running ranks of one contender."""

    def __init__(self, pipes: list[Connection], start_together: bool) -> None:
        self.pipes, self.start_together = pipes, start_together

    def tell(self, message: object) -> None:
        """Sends to every rank."""
        for pipe in self.pipes:
            pipe.send(message)

    def answers(self, patience: float = PATIENCE) -> list[Any]:
        """Hears from every rank, in any order, so that one that has died is noticed at once."""
        heard: dict[object, Any] = {}
        while waiting := [pipe for pipe in self.pipes if pipe not in heard]:
            if not (ready := wait(waiting, patience)):
                raise TimeoutError("a rank hangs")
            heard |= {pipe: pipe.recv() for pipe in waiting if pipe in ready}
        return [heard[pipe] for pipe in self.pipes]

    def check(self, case: Case) -> None:
        """Has every rank check its result."""
        self.tell(("check", case))
        self.answers()

    def time(self, case: Case, calls: int) -> float:
        """Seconds a call, on the slowest rank."""
        self.tell(("time", case, calls, self.start_together))
        if self.start_together:
            self.answers()
            self.tell("go")
        return float(max(self.answers()))

    def run(self, function: Callable[[sn.TcpCollective, int], str], rounds: int) -> str:
        """Runs a program on every rank of ours, and returns what it returns on rank 0."""
        self.tell(("run", function, rounds))
        return str(self.answers(PATIENCE * rounds)[0])


def _end(process: subprocess.Popen[bytes]) -> None:
    try:
        process.wait(20)
    except subprocess.TimeoutExpired:
        process.terminate()
        process.wait()


def _environment(contender: Contender) -> dict[str, str]:
    home = contender.home
    programs = ROOT / ".tools" / home / "bin" if home else Path(sys.executable).parent
    env = os.environ | contender.variables
    env["PYTHONPATH"] = os.pathsep.join(
        str(contender.checkout / part) for part in ("", "bench", "examples")
    )
    env["PATH"] = f"{programs}{os.pathsep}{env['PATH']}"
    return env


def _commands(
    contender: Contender, ranks: int, network: Network | None, driver: str
) -> list[list[str]]:
    command = ["python", "-m", "rank", driver, contender.kind, json.dumps(contender.settings)]
    if contender.launcher:
        return [[*contender.launcher, str(ranks), *command]]
    if not network:
        return [command] * ranks
    return [
        [ON_HOST, address(host), "exec", shlex.join([*command, str(host)])]
        for host in range(network.hosts)
        for _ in range(ranks // network.hosts)
    ]


@contextlib.contextmanager
def launch(contender: Contender, ranks: int, network: Network | None) -> Iterator[Team]:
    """Starts a contender's ranks, with consecutive ones on each host, and ends them afterwards."""
    env = _environment(contender)
    with contextlib.ExitStack() as stack:
        path = stack.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm")) + "/driver"
        server = stack.enter_context(socket.create_server(path, family=socket.AF_UNIX))
        server.settimeout(PATIENCE)
        for command in _commands(contender, ranks, network, path):
            # `python -m` looks in its working folder before PYTHONPATH.
            process = subprocess.Popen(
                command, cwd=contender.checkout, env=env, stdin=subprocess.DEVNULL
            )
            stack.callback(_end, process)
        pipes = [stack.enter_context(Connection(server.accept()[0].detach())) for _ in range(ranks)]
        pipes.sort(key=lambda pipe: pipe.recv())  # each says which host it is on
        for rank, pipe in enumerate(pipes):
            pipe.send((rank, ranks))
        # With latency, ranks leave a collective at times that differ by much of a short sample.
        team = Team(pipes, start_together=bool(network and network.microseconds))
        if contender.kind == "silvic":
            team.tell((team.answers(), sn.new_token()))
        team.answers()
        yield team
        team.tell(None)
