"""Counts a job's failures against `max_failures`."""

import collections
import itertools
from collections.abc import Callable


class Budget:
    """A node's workers may die some seconds apart. Its loss is one failure all the same."""

    def __init__(self, most: float, is_up: Callable[[str], bool]) -> None:
        self.most, self._is_up = most, is_up
        self._failures: list[set[str]] = []  # the nodes on which each has lost workers
        self._gone: set[str] = set()
        self._asked: set[str] = set()  # whether they are up, since the last failure

    def spent(self, *further: set[str]) -> int:
        """The failures so far, with any further ones, as far as is known."""
        hit, count = set[str](), 0
        for nodes in [*self._failures, *further]:
            count += not (nodes and nodes <= hit & self._gone)
            hit |= nodes
        return count

    def allows(self, nodes: set[str]) -> bool:
        """Whether the job may get over a loss of workers there, or with no nodes, of a link."""
        if self._failures and self.spent(nodes) > self.most:
            hits = collections.Counter(itertools.chain(nodes, *self._failures))
            twice = {node for node, count in hits.items() if count > 1} - self._asked - self._gone
            self._gone |= {node for node in twice if not self._is_up(node)}
            self._asked |= twice
        return self.spent(nodes) <= self.most

    def spend(self, nodes: set[str]) -> None:
        """Counts a failure that it allows."""
        self._failures.append(nodes)
        self._asked.clear()
