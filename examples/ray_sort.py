"""Sorts numbers that are spread over Ray actors, by sample sort."""

import argparse

import local_ray
import numpy as np
from numpy.typing import NDArray

import silvic_net_py as sn

SAMPLES = 200  # from each rank; more of them make the parts more even


def shard(rank: int, rows: int) -> NDArray[np.float64]:
    """One rank's numbers. Each rank has another distribution."""
    return np.random.default_rng(rank).normal(rank, 1 + rank, rows)


def sample_sort(group: sn.TcpCollective, rows: int) -> NDArray[np.float64]:
    """Returns this rank's part of the sorted whole. Rank 0 gets the smallest numbers."""
    values = np.sort(shard(group.rank, rows))
    samples = group.allgather(np.quantile(values, np.linspace(0, 1, SAMPLES)))
    bounds = np.quantile(samples, np.arange(1, group.world_size) / group.world_size)
    blocks = np.split(values, np.searchsorted(values, bounds))
    return np.sort(np.concatenate(group.alltoallv(blocks)))


def main() -> None:
    """Sorts, and checks the result against one process's."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--address", help="of a Ray cluster; by default, one starts on loopback")
    parser.add_argument("--workers", type=int, default=4)
    parser.add_argument("--rows", type=int, default=250_000, help="for each worker")
    flags = parser.parse_args()
    with local_ray.cluster(flags.address, **({} if flags.address else {"num_cpus": flags.workers})):
        parts = sn.ray.run(sample_sort, flags.workers, args=(flags.rows,))
    whole = np.concatenate([shard(rank, flags.rows) for rank in range(flags.workers)])
    if not np.array_equal(np.concatenate(parts), np.sort(whole)):
        raise SystemExit("the result is not sorted")
    print(f"sorted {len(whole):,} numbers into parts of {[len(part) for part in parts]}")


if __name__ == "__main__":
    main()
