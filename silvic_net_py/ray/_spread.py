"""Chooses nodes for workers, so that each rank can keep a copy of its state on another node."""

import collections
from collections.abc import Mapping


def spread(count: int, room: Mapping[str, int], used: Mapping[str, int]) -> list[str]:
    """The nodes of up to `count` new workers, given each node's free places and present workers.

    It takes as few nodes as will do, since ranks on one node talk faster, but at least two. Among
    those it evens out the number of workers.
    """
    free, load = collections.Counter(room), collections.Counter(used)
    nodes = [node for node in load if load[node]]
    for node, places in free.most_common():
        is_enough = len(nodes) >= 2 and sum(free[each] for each in nodes) >= count
        if places and node not in nodes and not is_enough:
            nodes.append(node)
    chosen: list[str] = []
    while len(chosen) < count and (open_nodes := [node for node in nodes if free[node]]):
        chosen.append(node := min(open_nodes, key=load.__getitem__))
        free[node] -= 1
        load[node] += 1
    return sorted(chosen)
