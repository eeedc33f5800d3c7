"""A model's trees, read from its text, and what they do with a shard's rows."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from .. import _shim
from .._buffers import Array
from ._table import Matrix, Rows

# As in pybind/shim/trees.c.
_NUMBERS = ("feature", "left", "right", "decision", "first_word", "words")
_NODE = np.dtype([("threshold", "f8"), *((name, "i4") for name in _NUMBERS)])
_FLOAT32, _FLOAT64, _SPARSE = range(3)

_BLOCK_BYTES = 256 << 10  # of rows, which stay in cache while all trees take them
_TREES_A_STEP = 256  # between two chances for a signal's handler


class Tree(NamedTuple):
    """One with a single leaf has a node too, with that leaf on both sides."""

    nodes: Array
    words: Array  # the sets of categories that go left
    values: Array  # one more than there are nodes
    is_leaf: bool


def read(text: str) -> list[Tree]:
    """The trees in a model's text, or in a part that was cut out of it."""
    bodies = re.split(r"^Tree=\d+\n", text.partition("end of trees")[0], flags=re.MULTILINE)[1:]
    return [_read_tree(dict(re.findall(r"(\w+)=(.*)", body))) for body in bodies]


def cut_out(text: str) -> str:
    """The part of a model's text that holds its trees."""
    end = text.index("\nend of trees\n") + 1
    return text[text.find("\nTree=", 0, end) + 1 or end : end]


def put_in(empty: str, trees: str) -> str:
    """The text of a model that has no trees, with some that were cut out of another."""
    head, end, rest = empty.partition("\nend of trees\n")
    return re.sub("(?m)^tree_sizes=.*\n", "", head) + "\n" + trees + end + rest


def has_single_leaf(trees: str) -> bool:
    """Whether any tree in a text has no split."""
    return "\nnum_leaves=1\n" in trees


def _read_tree(fields: dict[str, str]) -> Tree:
    def numbers(name: str, dtype: Any) -> Array:
        return np.array(fields.get(name, "").split(), dtype)

    values, words = numbers("leaf_value", float), numbers("cat_threshold", np.uint32)
    nodes = np.zeros(max(len(values) - 1, 1), _NODE)
    if len(values) == 1:
        nodes["left"] = nodes["right"] = ~0
        return Tree(nodes, words, np.append(values, 0), True)
    nodes["threshold"] = numbers("threshold", float)
    names = "split_feature", "left_child", "right_child", "decision_type"
    for ours, theirs in zip(_NUMBERS, names, strict=False):
        nodes[ours] = numbers(theirs, np.int32)
    if (categorical := nodes["decision"] & 1 == 1).any():
        bounds, sets = numbers("cat_boundaries", int), nodes["threshold"][categorical].astype(int)
        nodes["first_word"][categorical] = bounds[sets]
        nodes["words"][categorical] = np.diff(bounds)[sets]
    return Tree(nodes, words, values, False)


def _layout(chunk: Matrix) -> tuple[list[Array], tuple[int, ...], int]:
    """The arrays that hold a matrix, what describes it, and the bytes in one of its rows."""
    if sparse.issparse(chunk):
        chunk = chunk if chunk.has_sorted_indices else chunk.sorted_indices()
        arrays = [chunk.data, chunk.indptr.astype(np.int64), chunk.indices.astype(np.int32)]
        arrays[0] = np.ascontiguousarray(arrays[0])
        described = _SPARSE, *(a.ctypes.data for a in arrays), 0, 0
        return arrays, described, 12 * chunk.nnz // max(chunk.shape[0], 1)
    chunk = chunk if chunk.flags.aligned else chunk.copy()
    kind, steps = _FLOAT64 if chunk.dtype == np.float64 else _FLOAT32, np.array(chunk.strides)
    described = kind, chunk.ctypes.data, 0, 0, *(steps // chunk.itemsize).tolist()
    return [chunk], described, chunk.shape[1] * chunk.itemsize


def walk(trees: list[Tree], rows: Rows, scores: Array | None = None) -> Array:
    """Returns the rows at each leaf of each tree in turn, and adds their values to any scores."""
    counts = [np.zeros(0, np.int64)]
    for start in range(0, len(trees), _TREES_A_STEP):
        some = trees[start : start + _TREES_A_STEP]
        sizes = np.array([len(tree.nodes) for tree in some], np.int64)
        parts = list(zip(*some, strict=True))[:3]
        nodes, words, values = map(np.concatenate, parts)
        first_words = np.cumsum([0, *(len(tree.words) for tree in some[:-1])], dtype=np.int32)
        nodes["first_word"] += np.repeat(first_words, sizes)
        addresses = (a.ctypes.data for a in (sizes, nodes, words, values))
        forest = len(some), int(sizes.max()), *addresses
        counts.append(np.zeros(len(values), np.int64))
        for first, chunk in rows:
            _held, matrix, row_bytes = _layout(chunk)
            block = max(_BLOCK_BYTES // max(row_bytes, 1), 256)
            into = 0 if scores is None else scores[first:].ctypes.data
            _shim.walk_trees(matrix, chunk.shape[0], block, forest, counts[-1].ctypes.data, into)
    return np.concatenate(counts)


class Scores:
    """A shard's raw scores, which LightGBM does not hand out. They have the bits of its own."""

    def __init__(self, rows: Rows, start: Array | None, classes: int) -> None:
        self._rows, self._start, self._classes = rows, start, classes
        self._added: list[Tree] = []
        self._scores = self._fresh()

    def _fresh(self) -> Array:
        shape = self._rows.count, self._classes
        return np.zeros(shape, order="F") if self._start is None else self._start.copy("F")

    def after(self, trees: list[Tree]) -> Array:
        """The scores with some trees added, in a column for each class."""
        done = len(self._added)
        if done and (len(trees) < done or trees[done - 1] is not self._added[-1]):
            self._scores, done = self._fresh(), 0
        for column in range(self._classes):
            walk(trees[done + column :: self._classes], self._rows, self._scores[:, column])
        self._added = list(trees)
        return self._scores


def count_lines(trees: list[Tree], counts: Array) -> Iterator[str]:
    """For each tree, the two lines of a model's text that give its rows, from `walk`'s counts."""
    end = 0
    for tree in trees:
        leaves = counts[end : (end := end + len(tree.values))].tolist()
        children = tree.nodes[["left", "right"]].tolist()
        inner = [0] * len(children)
        for node in reversed(range(len(children))):
            inner[node] = sum(inner[c] if c >= 0 else leaves[~c] for c in children[node])
        yield "leaf_count=" + " ".join(map(str, leaves[:1] if tree.is_leaf else leaves))
        yield "internal_count=" + " ".join(map(str, [] if tree.is_leaf else inner))


def with_counts(text: str, first_tree: int, lines: list[str]) -> str:
    """A model's text with other such lines, in the trees from some one on."""
    start, new = text.find(f"\nTree={first_tree}\n"), iter(lines)
    if start < 0 or not lines:
        return text
    rest = re.sub("(?m)^(leaf|internal)_count=.*", lambda old: next(new, old[0]), text[start:])
    # LightGBM reads a model without the trees' sizes, which the new counts would change.
    return re.sub("(?m)^tree_sizes=.*\n", "", text[:start]) + rest
