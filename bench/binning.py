"""What shared bins, true counts and dealing rows cost LightGBM, on 2 even shards."""

import resource
import sys
import time

import boosting
import lightgbm
import numpy as np
from scipy import sparse

import silvic_net_py as sn

# The rows in all, the objective, and whether the data is wide and sparse.
CASES = {
    "dense": (200_000, "binary", False),
    "tall": (2_000_000, "binary", False),
    "sparse": (100_000, "binary", True),
    "dealt": (200_000, "l1", False),
}


def _measure(group: sn.TcpCollective, case: str, sockets: bool) -> str:
    rows, objective, is_sparse = CASES[case]
    if is_sparse:
        random = np.random.default_rng(group.rank)
        x = sparse.random(rows // 2, 10_000, 0.005, "csr", random_state=random)
        y = x @ np.random.default_rng(9).normal(size=10_000) > 0
    else:
        x, y = boosting.shard(group.rank, rows // 2)
    params = boosting.PARAMS | {"objective": objective}
    marks: list[float] = []

    def mark(_: object) -> None:
        marks.append(time.perf_counter())

    group.barrier()
    start = time.perf_counter()
    if sockets:
        params |= boosting.own_sockets(group, "127.0.0.1")
        lightgbm.train(params, lightgbm.Dataset(x, y), 100, callbacks=[mark]).free_network()
    else:
        sn.lightgbm.train(group, params, lightgbm.Dataset(x, y), 100, callbacks=[mark])
    end, peak = time.perf_counter(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
    return (
        f"{end - start:.1f} s ({marks[0] - start:.1f} to the first tree, {end - marks[-1]:.1f} "
        f"after the last), and {group.allreduce(peak, 'max')} MiB at the peak"
    )


if __name__ == "__main__":
    sockets = "--sockets" in sys.argv
    for name in [name for name in CASES if name in sys.argv] or CASES:
        print(f"{name}: {sn.spawn(_measure, 2, args=(name, sockets))[0]}", flush=True)
