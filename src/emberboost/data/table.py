"""Feature values as rows of floats, whatever holds them. Missing is NaN and a category is its code."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from emberboost.data.device import array_module

FLOAT32: np.dtype[Any] = np.dtype(np.float32)
FLOAT64: np.dtype[Any] = np.dtype(np.float64)

MAX_ROWS = 2**31 - 1
MAX_FEATURES = 2**24
_CELLS_AT_ONCE = 1 << 20  # Ctrl-C waits for each call into SciPy.


class Table(Protocol):
    n_rows: int
    n_features: int
    dtype: np.dtype[Any]  # float32 only if that holds every value exactly, else float64
    on_device: bool

    def block(self, start: int, stop: int) -> Any:
        """Rows `start` to `stop` (clipped to the end), with any strides: CuPy if `on_device`, else NumPy. Read only."""

    def take(self, rows: NDArray[np.integer[Any]]) -> Any:
        """The rows with these host indices, in that order, as `block` gives them."""


def exact_float_type(dtypes: Iterable[np.dtype[Any]]) -> np.dtype[Any]:
    """float32 if it holds every value of these types, else float64."""
    return FLOAT32 if all(dtype.itemsize <= (4 if dtype.kind == "f" else 2) for dtype in dtypes) else FLOAT64


class ArrayTable:
    """A 2-D NumPy or CuPy array. Floats are never copied; other numbers are converted a block at a time."""

    __slots__ = ("array", "dtype", "n_features", "n_rows", "on_device")

    def __init__(self, array: Any, on_device: bool = False) -> None:
        self.array = array
        self.n_rows: int = array.shape[0]
        self.n_features: int = array.shape[1]
        dtype = array.dtype
        self.dtype: np.dtype[Any] = dtype if dtype is FLOAT64 or dtype is FLOAT32 else exact_float_type([dtype])
        self.on_device = on_device

    def block(self, start: int, stop: int) -> Any:
        return self.array[start:stop].astype(self.dtype, copy=False)

    def take(self, rows: NDArray[np.integer[Any]]) -> Any:
        array = self.array
        # ndarray.take is the faster gather, but it first copies an array that is not row-major.
        taken = array.take(rows, axis=0) if not self.on_device and array.flags.c_contiguous else array[rows]
        return taken.astype(self.dtype, copy=False)


class ColumnTable:
    """One NumPy vector per feature, each in its own type. Blocks are column-major."""

    on_device = False

    def __init__(self, columns: Sequence[NDArray[Any]]) -> None:
        self.columns = columns
        self.n_rows = len(columns[0])
        self.n_features = len(columns)
        self.dtype = exact_float_type(column.dtype for column in columns)

    def block(self, start: int, stop: int) -> Any:
        return self._gather(slice(start, stop), len(range(self.n_rows)[start:stop]))

    def take(self, rows: NDArray[np.integer[Any]]) -> Any:
        return self._gather(rows, len(rows))

    def _gather(self, rows: Any, count: int) -> NDArray[Any]:
        out = np.empty((self.n_features, count), self.dtype)
        for feature, column in enumerate(self.columns):
            out[feature] = column[rows]
        return out.T


class SparseTable:
    """A SciPy sparse matrix, made dense a block at a time. Absent cells are zeros and duplicates add up."""

    on_device = False

    def __init__(self, matrix: Any) -> None:
        self.matrix = matrix.tocsr()
        self.n_rows: int = matrix.shape[0]
        self.n_features: int = matrix.shape[1]
        self.dtype = exact_float_type([matrix.dtype])

    def block(self, start: int, stop: int) -> Any:
        return self.matrix[start:stop].toarray().astype(self.dtype, copy=False)

    def take(self, rows: NDArray[np.integer[Any]]) -> Any:
        out = np.empty((len(rows), self.n_features), self.dtype)
        step = max(_CELLS_AT_ONCE // self.n_features, 1)
        for start in range(0, len(rows), step):
            out[start : start + step] = self.matrix[rows[start : start + step]].toarray()
        return out


class StackedTable:
    """Host tables of one width, one below the other."""

    on_device = False

    def __init__(self, parts: Sequence[Table]) -> None:
        self.parts = parts
        self.starts = np.cumsum([0, *(part.n_rows for part in parts)])
        self.n_rows = int(self.starts[-1])
        self.n_features = parts[0].n_features
        self.dtype = exact_float_type(part.dtype for part in parts)

    def block(self, start: int, stop: int) -> Any:
        pieces = [np.empty((0, self.n_features), self.dtype)]
        for part, first in zip(self.parts, self.starts.tolist(), strict=False):
            if first < stop and start < first + part.n_rows:
                pieces.append(part.block(max(start - first, 0), stop - first))
        return np.concatenate(pieces)

    def take(self, rows: NDArray[np.integer[Any]]) -> Any:
        out = np.empty((len(rows), self.n_features), self.dtype)
        owners = np.searchsorted(self.starts, rows, side="right") - 1
        for owner in np.unique(owners):
            owned = owners == owner
            out[owned] = self.parts[owner].take(rows[owned] - self.starts[owner])
        return out


class ResizedTable:
    """A table cut to `n_features` columns, or padded to them with zeros."""

    def __init__(self, table: Table, n_features: int) -> None:
        self.table = table
        self.n_rows = table.n_rows
        self.n_features = n_features
        self.dtype = table.dtype
        self.on_device = table.on_device

    def block(self, start: int, stop: int) -> Any:
        return self._resize(self.table.block(start, stop))

    def take(self, rows: NDArray[np.integer[Any]]) -> Any:
        return self._resize(self.table.take(rows))

    def _resize(self, block: Any) -> Any:
        if block.shape[1] >= self.n_features:
            return block[:, : self.n_features]
        padded = array_module(block).zeros_like(block, shape=(len(block), self.n_features))
        padded[:, : block.shape[1]] = block
        return padded
