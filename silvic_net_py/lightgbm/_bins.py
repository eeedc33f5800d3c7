"""Makes LightGBM's Datasets, with the bins that one process would find on all rows."""

import contextlib
import ctypes
from typing import Any

import numpy as np
from scipy import sparse

from .._buffers import Array
from .._group.collectives import TcpCollective
from . import _checks, _compat, _network
from ._compat import pointer
from ._shard import Columns, Survey
from ._table import CELLS_A_CHUNK, Matrix, Table

_ZERO = float(np.float32(1e-35))  # LightGBM takes anything smaller for zero
_FLOAT32, _FLOAT64, _INT64 = 0, 1, 3
# LightGBM misreads or leaves out these when it shares the search for bins out among the ranks.
_NEED_ONE_PROCESS = ("max_bin_by_feature", "forcedbins_filename", "monotone_constraints")

Column = tuple[Array, Array]  # the values of a sample that are not zero, and their rows


class Builder:
    """A Dataset's handle, which takes rows in any order until it is finished."""

    def __init__(self, dataset: Any, handle: ctypes.c_void_p) -> None:
        self._handle = handle
        _compat.adopt(dataset, handle)
        _compat.call("DatasetSetWaitForManualFinish", handle, 1)

    def push(self, first_row: int, rows: Matrix) -> None:
        """Bins some consecutive rows."""
        if not rows.shape[0]:
            return
        if not sparse.issparse(rows):
            rows = np.ascontiguousarray(rows)
            kind = _FLOAT64 if rows.dtype == np.float64 else _FLOAT32
            _compat.call(
                "DatasetPushRows", self._handle, pointer(rows), kind, *rows.shape, first_row
            )
            return
        starts, columns = rows.indptr.astype(np.int64), rows.indices.astype(np.int32, copy=False)
        arrays = pointer(starts), _INT64, pointer(columns), pointer(rows.data), _FLOAT64
        sizes = map(ctypes.c_int64, (len(starts), rows.nnz, rows.shape[1], first_row))
        _compat.call("DatasetPushRowsByCSR", self._handle, *arrays, *sizes)

    def finish(self) -> None:
        """Follows the last row."""
        _compat.call("DatasetMarkFinished", self._handle)


def like(dataset: Any, reference: Any, rows: int) -> Builder:
    """Starts a Dataset with the bins of another, which must have no weights or groups yet."""
    handle = ctypes.c_void_p()
    _compat.call(
        "DatasetCreateByReference",
        _compat.handle(reference),
        ctypes.c_int64(rows),
        ctypes.byref(handle),
    )
    return Builder(dataset, handle)


def from_all_ranks(
    group: TcpCollective,
    dataset: Any,
    rows: int,
    table: Table,
    surveys: list[Survey],
    columns: Columns,
    params: _checks.Params,
) -> Builder:
    """Starts a Dataset of so many rows, with bins from a sample of all ranks' tables."""
    text, total = _compat.parameter_text(params), sum(survey.rows for survey in surveys)
    chosen = _choose_rows(total, text)
    own = chosen - sum(survey.rows for survey in surveys[: group.rank])
    parts = [
        chunk[own[slice(*np.searchsorted(own, [first, first + chunk.shape[0]]))] - first]
        for first, chunk in table.chunks(columns.categories)
    ]
    if any(survey.is_sparse for survey in surveys):
        sample = _gather_sparse(group, parts, columns.count)
    else:
        sample = _gather_dense(group, parts, columns.count, len(chosen))
    del parts
    values, places = (
        np.array([column[i].ctypes.data for column in sample], np.uintp) for i in (0, 1)
    )
    counts, handle = np.array([len(column[0]) for column in sample], np.int32), ctypes.c_void_p()
    alone = any(_checks.is_set(params.get(name)) for name in _NEED_ONE_PROCESS)
    with contextlib.nullcontext() if alone else _network.over(group):
        arrays = pointer(values), pointer(places), len(sample), pointer(counts)
        sizes = len(chosen), rows, ctypes.c_int64(total)
        _compat.call("DatasetCreateFromSampledColumn", *arrays, *sizes, text, ctypes.byref(handle))
    return Builder(dataset, handle)


def _choose_rows(total: int, params: bytes) -> Array:
    """The rows that one process would sample, by their numbers over all ranks."""
    count = ctypes.c_int32()
    _compat.call("GetSampleCount", total, params, ctypes.byref(count))
    chosen = np.empty(count.value, np.int32)
    _compat.call("SampleIndices", total, params, pointer(chosen), ctypes.byref(count))
    return np.sort(chosen[: count.value])


def _gather_dense(
    group: TcpCollective, parts: list[Array], columns: int, rows: int
) -> list[Column]:
    """Gathers a few columns at a time, so that the whole sample is held only once."""
    sample, every_row, step = (
        [],
        np.arange(rows, dtype=np.int32),
        max(CELLS_A_CHUNK // 2 // rows, 1),
    )
    for start in range(0, columns, step):
        width = min(step, columns - start)
        own = np.hstack(
            [np.empty((width, 0), np.float32), *(part[:, start : start + step].T for part in parts)]
        )
        for column in np.hstack(group.allgather_object(own), dtype=np.float64):
            kept = ~(np.abs(column) <= _ZERO)
            sample.append((column[kept], every_row if kept.all() else every_row[kept]))
    return sample


def _gather_sparse(group: TcpCollective, parts: list[Matrix], columns: int) -> list[Column]:
    own = sparse.vstack([sparse.csr_matrix((0, columns)), *map(sparse.csr_matrix, parts)], "csr")
    matrix = sparse.vstack(group.allgather_object(own), "csr", np.float64).tocsc()
    matrix.data[np.abs(matrix.data) <= _ZERO] = 0
    matrix.eliminate_zeros()
    cuts = matrix.indptr[1:-1]
    return list(
        zip(
            np.split(matrix.data, cuts),
            np.split(matrix.indices.astype(np.int32, copy=False), cuts),
            strict=True,
        )
    )
