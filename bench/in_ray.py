"""Launches ranks as mpirun does, but each inside a Ray actor."""

import json
import sys
from typing import Any

import local_ray
import rank
import ray


class Host:
    """An actor that serves the driver."""

    def run(self, socket: str, kind: str, settings: str) -> None:
        """Is one rank."""
        rank.main(socket, kind, json.loads(settings))


if __name__ == "__main__":
    ranks = int(sys.argv[1])
    with local_ray.cluster(num_cpus=ranks):
        remote: Any = ray.remote(Host)
        actors = [remote.remote() for _ in range(ranks)]
        ray.get([actor.run.remote(*sys.argv[-3:]) for actor in actors])
