"""Feature values as rows of floats, whatever holds them. Missing is NaN and a category is its code."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from emberboost.base.device_arrays import array_module

FLOAT32: np.dtype[Any] = np.dtype(np.float32)
FLOAT64: np.dtype[Any] = np.dtype(np.float64)

MAX_ROWS = 2**31 - 1
MAX_FEATURES = 2**24
_PIECE_ENTRIES = 1 << 22  # Bounds what is converted at once, and how long Ctrl-C waits.


class Table(Protocol):
    n_rows: int
    n_features: int
    dtype: np.dtype[Any]  # float32 only if that holds every value exactly, else float64
    on_device: bool
    is_streamed: bool  # Read in passes, so memory matters more than speed.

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
    is_streamed = False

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

    @property
    def is_column_major(self) -> bool:
        return bool(abs(self.array.strides[0]) < abs(self.array.strides[1]))

    def copy_to(self, out: NDArray[Any], rows: slice | NDArray[Any], columns: slice) -> None:
        """Fill out[row, column], in its own type, from an array on the host."""
        source = self.array[:, columns]
        if isinstance(rows, slice):
            out[:] = source[rows]
        elif self.is_column_major:
            for target, column in zip(out.T, source.T, strict=True):
                target[:] = column[rows]
        elif source.flags.c_contiguous and source.dtype == out.dtype:
            source.take(rows, axis=0, out=out, mode="clip")  # The default mode goes by way of a buffer.
        else:
            out[:] = source[rows]


class Codes:
    """A category column's codes as its source holds them, with -1 for missing. It reads as floats, with NaN."""

    def __init__(self, codes: NDArray[Any], dtype: np.dtype[Any]) -> None:
        self.codes, self.dtype = codes, dtype

    def __len__(self) -> int:
        return len(self.codes)

    def copy_to(self, out: NDArray[Any], rows: slice | NDArray[Any]) -> None:
        out[:] = codes = self.codes[rows]
        if codes.min(initial=0) < 0:
            np.copyto(out, np.nan, where=codes < 0)


class ColumnTable:
    """One NumPy vector per feature, each in its own type. Blocks are column-major."""

    on_device = is_streamed = False
    is_column_major = True

    def __init__(self, columns: Sequence[NDArray[Any] | Codes]) -> None:
        self.columns = columns
        self.n_rows = len(columns[0])
        self.n_features = len(columns)
        self.dtype = exact_float_type(column.dtype for column in columns)

    def block(self, start: int, stop: int) -> Any:
        return self._gather(slice(start, stop), len(range(self.n_rows)[start:stop]))

    def take(self, rows: NDArray[np.integer[Any]]) -> Any:
        return self._gather(rows, len(rows))

    def copy_to(self, out: NDArray[Any], rows: slice | NDArray[Any], columns: slice) -> None:
        """Fill out[row, column], in its own type."""
        for place, column in enumerate(self.columns[columns]):
            if isinstance(column, Codes):
                column.copy_to(out[:, place], rows)
            else:
                out[:, place] = column[rows]

    def _gather(self, rows: Any, count: int) -> NDArray[Any]:
        out = np.empty((self.n_features, count), self.dtype).T
        self.copy_to(out, rows, slice(None))
        return out


class SparseTable:
    """Compressed rows: row r has `values[starts[r]:starts[r + 1]]` in those `features`. Other cells are `absent`.

    Binning and prediction read these arrays. `block` and `take` serve whatever needs a few rows in full.
    """

    on_device = is_streamed = False

    def __init__(
        self, starts: NDArray[Any], features: NDArray[Any], values: NDArray[Any], n_features: int, absent: float = 0.0
    ) -> None:
        """A row may list its features in any order, but none twice. `absent` is 0 or NaN."""
        self.absent = absent
        self.starts, self.features, self.values = starts.astype(np.int64, copy=False), features, values
        self.n_rows = len(starts) - 1
        self.n_features = n_features
        self.dtype = exact_float_type([values.dtype])

    @classmethod
    def from_scipy(cls, matrix: Any) -> SparseTable:
        """Duplicates add up. A CSR matrix without any is not copied, and none is changed."""
        rows = matrix.tocsr()
        # A new object, because a matrix remembers its answer even after its arrays have changed.
        if not type(rows)((rows.data, rows.indices, rows.indptr), rows.shape).has_canonical_format:
            rows = rows.copy()
            rows.sum_duplicates()
        return cls(rows.indptr, rows.indices[: rows.nnz], rows.data[: rows.nnz], rows.shape[1])

    @classmethod
    def from_dense(cls, block: NDArray[Any]) -> SparseTable:
        rows, features = np.nonzero(block)
        return cls(rows.searchsorted(np.arange(len(block) + 1)), features, block[rows, features], block.shape[1])

    @classmethod
    def stack(cls, parts: Sequence[SparseTable]) -> SparseTable:
        """Tables of one width, one below the other."""
        if len(parts) == 1:
            return parts[0]
        starts = np.cumsum(np.concatenate([[0], *(np.diff(part.starts) for part in parts)]))
        values = np.concatenate([part.values for part in parts], dtype=exact_float_type(part.dtype for part in parts))
        return cls(
            starts, np.concatenate([part.features for part in parts]), values, parts[0].n_features, parts[0].absent
        )

    def block(self, start: int, stop: int) -> Any:
        return self.take(np.arange(start, min(stop, self.n_rows)))

    def take(self, rows: NDArray[np.integer[Any]]) -> Any:
        part, out = self.select(rows), np.full((len(rows), self.n_features), self.absent, self.dtype)
        out[np.repeat(np.arange(len(rows)), np.diff(part.starts)), part.features] = part.values
        return out

    def pieces(self, start: int, stop: int, max_rows: int = MAX_ROWS) -> Iterator[tuple[int, SparseTable]]:
        """Yield these rows in runs, each after its first row's number, in the types that compiled code reads."""
        while start < stop:
            first = self.starts[start]
            end = int(self.starts.searchsorted(first + _PIECE_ENTRIES, side="right")) - 1
            end = min(max(end, start + 1), start + max_rows, stop)
            features, values = (
                np.require(array[first : self.starts[end]], dtype, ["C", "A", "W"])
                for array, dtype in ((self.features, np.dtype(np.int32)), (self.values, self.dtype))
            )
            yield (
                start,
                SparseTable(self.starts[start : end + 1] - first, features, values, self.n_features, self.absent),
            )
            start = end

    def select(self, rows: NDArray[np.integer[Any]]) -> SparseTable:
        """These rows, still compressed."""
        counts = self.starts[rows + 1] - self.starts[rows]
        starts = np.concatenate([[0], np.cumsum(counts)])
        cells = np.repeat(self.starts[rows] - starts[:-1], counts)
        cells += np.arange(starts[-1])
        return SparseTable(starts, self.features[cells], self.values[cells], self.n_features, self.absent)

    def keeping(self, kept: NDArray[np.bool_], n_features: int) -> SparseTable:
        """The table of this width with only the `kept` cells."""
        starts = np.concatenate([[0], np.cumsum(kept)])[self.starts]
        return SparseTable(starts, self.features[kept], self.values[kept], n_features, self.absent)

    def resized(self, n_features: int) -> SparseTable:
        """The table cut to this width, or padded to it with absent cells."""
        if n_features >= self.n_features:
            return SparseTable(self.starts, self.features, self.values, n_features, self.absent)
        return self.keeping(self.features < n_features, n_features)

    def with_missing_gaps(self) -> SparseTable:
        return SparseTable(self.starts, self.features, self.values, self.n_features, np.nan)

    def beside(self, other: SparseTable) -> SparseTable:
        """This table's columns followed by the other's."""
        places = np.repeat(self.starts[1:], np.diff(other.starts))
        features = np.insert(self.features.astype(np.int32), places, other.features + self.n_features)
        values = np.insert(self.values.astype(exact_float_type([self.dtype, other.dtype])), places, other.values)
        return SparseTable(self.starts + other.starts, features, values, self.n_features + other.n_features)


class StackedTable:
    """Host tables of one width, one below the other."""

    on_device = False

    def __init__(self, parts: Sequence[Table]) -> None:
        self.parts = parts
        self.starts = np.cumsum([0, *(part.n_rows for part in parts)])
        self.n_rows = int(self.starts[-1])
        self.n_features = parts[0].n_features
        self.dtype = exact_float_type(part.dtype for part in parts)
        self.is_streamed = any(part.is_streamed for part in parts)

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
        self.is_streamed = table.is_streamed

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
