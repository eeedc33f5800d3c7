"""Reads a shard's features, of any kind that LightGBM takes, as matrices of some rows each."""

import copy
import os
from collections.abc import Iterator
from typing import Any

import lightgbm
import numpy as np
from scipy import sparse

from .._buffers import Array
from .._errors import UsageError
from . import _compat

Matrix = Any  # a NumPy array of floats, or a SciPy CSR matrix
Categories = dict[int, list[Any]]  # of each pandas column that has them, by its position

CELLS_A_CHUNK = 1 << 21


class Table:
    """A shard's features."""

    def __init__(self, data: Any) -> None:
        self.names: list[str] | None = None
        self.categories: Categories = {}
        self.ordered: set[int] = set()
        self._chosen: Array | None = None
        self.is_sparse = sparse.issparse(data)
        if isinstance(data, str | os.PathLike):
            raise UsageError("is a file: load this rank's shard into memory")
        self._parts = (
            [sparse.csr_matrix(data)]
            if self.is_sparse
            else data
            if isinstance(data, list)
            else [data]
        )
        shapes = [_shape(part) for part in self._parts]
        self.rows = sum(rows for rows, _ in shapes)
        self.columns = max((columns for _, columns in shapes), default=0)
        if any(rows and columns != self.columns for rows, columns in shapes):
            raise UsageError("has parts with different numbers of columns")
        if library := _library(data):
            self.names = list(map(str, data.column_names if library == "pyarrow" else data.columns))
            self._check_columns(data, library)

    def _check_columns(self, frame: Any, library: str) -> None:
        for i, dtype in enumerate(frame.schema.types if library == "pyarrow" else frame.dtypes):
            if library == "pandas" and dtype == "category":
                self.categories[i] = list(dtype.categories)
                self.ordered |= {i} if dtype.ordered else set()
            elif library == "pandas" and not _compat.takes_pandas_dtype(dtype):
                if not _is_null(frame, i, library):
                    raise UsageError(
                        f"has {dtype} in the column {(self.names or [])[i]!r}, where LightGBM "
                        "takes NumPy's numbers: convert it with astype, to those or to a category"
                    )
            elif not str(dtype).lower().removeprefix("sparse[").startswith(
                _NUMERIC
            ) and not _is_null(frame, i, library):
                raise UsageError(
                    f"has {dtype} in the column {(self.names or [])[i]!r}, where LightGBM takes "
                    "numbers: convert it to integer codes, or to a pandas category"
                )

    def only(self, chosen: Array) -> "Table":
        """A table of some of these rows, whose numbers are sorted."""
        table = copy.copy(self)
        table._chosen, table.rows = chosen, len(chosen)
        return table

    @property
    def is_in_memory(self) -> bool:
        """Whether all rows are there already, which those of a Sequence need not be."""
        return not any(isinstance(part, lightgbm.Sequence) for part in self._parts)

    def chunks(self, categories: Categories) -> Iterator[tuple[int, Matrix]]:
        """Yields the rows in order, each chunk with the number of its first."""
        for first, chunk in self._all_chunks(categories):
            if self._chosen is None:
                yield first, chunk
                continue
            start, end = np.searchsorted(self._chosen, [first, first + chunk.shape[0]]).tolist()
            if start < end:
                yield start, chunk[self._chosen[start:end] - first]

    def _all_chunks(self, categories: Categories) -> Iterator[tuple[int, Matrix]]:
        first = 0
        for part in self._parts:
            rows = _shape(part)[0]
            cells = part.nnz if self.is_sparse else rows * self.columns
            step = max(CELLS_A_CHUNK * rows // max(cells, 1), 1)
            if isinstance(part, lightgbm.Sequence):
                step = part.batch_size
            for start in range(0, rows, step):
                yield first + start, _read(part, start, min(start + step, rows), categories)
            first += rows


class Rows:
    """A table's chunks, to be read more than once. It can keep those that had to be converted."""

    def __init__(self, table: Table, categories: Categories, *, keep: bool) -> None:
        self._table, self._categories, self.count = table, categories, table.rows
        self._kept = list(table.chunks(categories)) if keep and table.is_in_memory else None

    def __iter__(self) -> Iterator[tuple[int, Matrix]]:
        return iter(self._kept or self._table.chunks(self._categories))


_NUMERIC = ("int8", "int16", "int32", "int64", "uint", "float", "halffloat", "double", "bool")


def _library(data: object) -> str | None:
    """The library that a data frame is from."""
    names = (kind.__module__.partition(".")[0] for kind in type(data).__mro__)
    return next((name for name in names if name in ("pandas", "pyarrow", "polars")), None)


def _shape(part: Any) -> tuple[int, int]:
    if isinstance(part, lightgbm.Sequence):
        return len(part), len(part[0]) if len(part) else 0
    shape = getattr(part, "shape", None)
    if shape is None or (len(shape) != 2 and shape[:1] != (0,)):
        raise UsageError(
            f"must have rows and columns, but holds a {type(part).__name__} of shape {shape}"
        )
    return shape[0], shape[-1]


def _is_null(frame: Any, column: int, library: str) -> bool:
    """Whether a column has no value, so that its type says nothing. An old file may have such."""
    if library == "pandas":
        return bool(frame.iloc[:, column].isna().all())
    nulls = (
        frame.column(column).null_count
        if library == "pyarrow"
        else frame.to_series(column).null_count()
    )
    return bool(nulls == frame.shape[0])


def _read(part: Any, start: int, end: int, categories: Categories) -> Matrix:
    library = _library(part)
    if library == "pandas":
        return _from_pandas(part.iloc[start:end], categories)
    rows = part[start:end]
    if library:
        columns = rows.columns if library == "pyarrow" else rows.get_columns()
        return np.column_stack(
            [_from_arrow(c) if library == "pyarrow" else c.cast(float).to_numpy() for c in columns]
        )
    if sparse.issparse(rows):
        return rows.astype(np.float64, copy=False)
    rows = np.asarray(rows)
    return (
        rows if rows.dtype == np.float64 else rows.astype(np.float32, copy=False)
    )  # as LightGBM does


def _from_arrow(column: Any) -> Array:
    if column.null_count == len(column):
        return np.full(len(column), np.nan)
    return np.asarray(column.cast("float64", safe=False))


def _from_pandas(frame: Any, categories: Categories) -> Array:
    import pandas

    matrix = np.empty(frame.shape, order="F")
    for i, (_, column) in enumerate(frame.items()):
        if i in categories:
            own = column.astype("category").cat
            # A missing value has the code -1, and so takes the last entry.
            codes = np.append(pandas.Index(categories[i]).get_indexer(own.categories), -1)[
                own.codes
            ]
            matrix[:, i] = np.where(codes < 0, np.nan, codes)
        elif column.dtype == "category":
            raise UsageError(
                f"the column {column.name!r} has categories, but has none in train_set"
            )
        else:
            matrix[:, i] = (
                column.to_numpy(np.float64, na_value=np.nan) if column.notna().any() else np.nan
            )
    return matrix
