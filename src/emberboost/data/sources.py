"""Recognises what the user passed: a block of numbers, or a frame of typed columns."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from emberboost.base.device_arrays import import_array, is_foreign_array, library_of, to_host
from emberboost.base.errors import InputError
from emberboost.data.columns import Column, read_column
from emberboost.data.frame import Frame, UnknownDataError, frame_of, is_pandas_frame
from emberboost.data.schema import Wanted
from emberboost.data.sequence import SequenceTable, is_sequence
from emberboost.data.sparse_frames import column_arrays, is_sparse_type, sparse_positions, sparse_table
from emberboost.data.table import MAX_ROWS, ArrayTable, SparseTable, StackedTable, Table

PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")
_ARROW_STREAM_METHODS = ("read_next_batch", "get_batch", "iter_batches", "scan_batches", "get_fragments", "fragments")


def is_path(data: Any) -> bool:
    """Whether this names a file or a folder, or is a list of them."""
    if not isinstance(data, list | tuple):
        return isinstance(data, str | os.PathLike)
    return len(data) > 0 and all(
        isinstance(x, os.PathLike) or (isinstance(x, str) and (x.endswith(PARQUET_SUFFIXES) or os.path.exists(x)))
        for x in data
    )


def is_stream(data: Any) -> bool:
    """Whether this gives its rows in batches: an Arrow dataset or reader, or an iterator."""
    if library_of(data) == "pyarrow":
        return any(hasattr(type(data), method) for method in _ARROW_STREAM_METHODS)
    if isinstance(data, list | tuple):
        return len(data) > 0 and library_of(data[0]) == "pyarrow" and hasattr(data[0], "column_names")
    if isinstance(data, Iterator):
        return not is_sequence(data) and not hasattr(data, "__array__")
    kind = type(data)
    return hasattr(kind, "__arrow_c_stream__") and not hasattr(kind, "columns") and not hasattr(kind, "__array__")


def pandas_names(frame: Any) -> tuple[str, ...]:
    return tuple(map(str, frame.columns.tolist()))


def open_source(data: Any) -> Table | Frame:
    if isinstance(data, np.ndarray):
        return _from_array(data)
    if isinstance(data, Frame) or hasattr(type(data), "block"):
        return data
    if is_pandas_frame(data):
        return _from_pandas(data)
    if is_stream(data):
        return _from_stream(data)
    if isinstance(data, list | tuple):
        return _from_list(data)
    if hasattr(data, "tocsr"):  # Before Mapping: a DOK matrix is a dict.
        return _from_sparse(data)
    if isinstance(data, Mapping):
        return _from_mapping(data)
    if is_foreign_array(data) and not hasattr(data, "columns"):
        return _from_array(import_array(data))
    if is_sequence(data):
        return SequenceTable(data)
    if isinstance(data, str | os.PathLike):
        raise UnknownDataError(f"{os.fsdecode(data)!r} is a path. Pass it to Dataset or to Booster.predict.")
    return _from_other(data)


def _from_array(array: Any) -> Table | Frame:
    if array.dtype.names and array.ndim == 1:
        return frame_of(array.dtype.names, [array[name] for name in array.dtype.names])
    if array.ndim != 2:
        if array.size == 0:
            raise InputError("The data is empty: it has no rows.")
        raise InputError(
            f"The data must be 2 dimensional (rows, features), but its shape is {array.shape}. "
            "For a single feature, pass data.reshape(-1, 1)."
        )
    if array.dtype.kind == "c":
        raise InputError("Complex data is not supported. Pass the real and imaginary parts as separate features.")
    if not isinstance(array, np.ndarray):
        return ArrayTable(array, on_device=True)
    if type(array) is not np.ndarray:
        if isinstance(array, np.ma.MaskedArray):
            array = np.ma.filled(array.astype(np.float64 if array.dtype.kind in "biuf" else object), np.nan)
        array = np.asarray(array)
    if array.dtype.kind not in "biuf":
        return frame_of(None, list(array.T))
    return ArrayTable(array if array.flags.aligned else array.copy())


def _from_sparse(matrix: Any) -> Table:
    if len(matrix.shape) != 2 or matrix.dtype.kind not in "biuf":
        raise InputError(f"Sparse data must be 2 dimensional and real, not {matrix.dtype} of shape {matrix.shape}.")
    if matrix.shape[0] > MAX_ROWS:  # Making it CSR would take memory for every row.
        raise InputError(f"The data has {matrix.shape[0]:,} rows; the limit is {MAX_ROWS:,}.")
    if library_of(matrix) == "cupyx":
        matrix = matrix.get()
    try:  # SciPy trusts these indices, and writes out of bounds if they are wrong.
        if hasattr(matrix, "check_format"):
            matrix.check_format(full_check=True)
    except ValueError as error:
        raise InputError(f"The sparse matrix is malformed: {error}.") from None
    return SparseTable.from_scipy(matrix)


def _from_pandas(frame: Any) -> Frame:
    names, dtypes = pandas_names(frame), set(frame.dtypes.tolist())
    uniform = len(dtypes) == 1 and all(isinstance(x, np.dtype) and x.kind in "biuf" for x in dtypes)

    def numbers(positions: Sequence[int]) -> Table | None:
        if any(map(is_sparse_type, dtypes)):
            return sparse_table(frame, positions)
        return ArrayTable(frame.to_numpy()) if uniform and list(positions) == list(range(len(names))) else None

    arrays = cache(partial(column_arrays, frame))

    def column(position: int, wanted: Wanted) -> Column:
        array = arrays()[position]  # Making a Series takes as long as binning thousands of values.
        is_plain = type(array) is np.ndarray and array.dtype.kind in "biuf"
        return read_column(array if is_plain else frame.iloc[:, position], names[position], wanted)

    sparse = sparse_positions(frame.dtypes.tolist()) if any(map(is_sparse_type, dtypes)) else frozenset()
    return Frame(names, len(frame), len(names), column, numbers, sparse=sparse)


def _from_mapping(data: Mapping[Any, Any]) -> Frame:
    """Columns by name, or one row if no value is a collection."""
    columns = [to_host(import_array(x)) if is_foreign_array(x) else x for x in data.values()]
    single = [is_cell(column) for column in columns]
    if all(single):
        columns = [[value] for value in columns]
    elif any(single):
        raise InputError(
            f"Column {list(data)[single.index(True)]!r} is a single value, but others are collections. "
            "Pass one value a column for one row, or a list for every column."
        )
    return frame_of(tuple(map(str, data)), columns)


def is_cell(value: Any) -> bool:
    return isinstance(value, str | bytes) or not hasattr(value, "__len__") or getattr(value, "ndim", None) == 0


def _from_list(rows: list[Any] | tuple[Any, ...]) -> Table | Frame:
    if len(rows) == 0:
        raise InputError("The data is empty: it has no rows.")
    if all(hasattr(part, "tocsr") for part in rows):
        return _stack([_from_sparse(part) for part in rows])
    if all(is_sequence(part) or (isinstance(part, np.ndarray) and part.ndim == 2) for part in rows):
        return _stack([open_source(part) for part in [x for x in rows if len(x) or not is_sequence(x)] or rows])
    if all(isinstance(row, Mapping) for row in rows):
        keys = list(dict.fromkeys(key for row in rows for key in row))
        return frame_of(tuple(map(str, keys)), [[row.get(key) for row in rows] for key in keys])
    for i, row in enumerate(rows):
        if is_cell(row) or isinstance(row, Mapping):
            raise InputError(f"The data must be 2 dimensional, a list of rows, but row {i} is {row!r}.")
        if len(row) != len(rows[0]):
            raise InputError(f"Row {i} has {len(row)} values, but row 0 has {len(rows[0])}.")
    try:
        array = np.array(rows)
    except ValueError:  # Nested cells, which reading the columns will name.
        pass
    else:
        if array.dtype.kind in "biuf":
            return _from_array(array)
    return frame_of(None, [list(column) for column in zip(*rows, strict=True)])


def _stack(parts: list[Any]) -> Table:
    for i, part in enumerate(parts):
        if isinstance(part, Frame):
            raise InputError(f"A list of arrays must hold numbers only, but array {i} does not.")
        if part.n_features != parts[0].n_features:
            raise InputError(f"Part {i} has {part.n_features} features, but part 0 has {parts[0].n_features}.")
    return SparseTable.stack(parts) if all(isinstance(part, SparseTable) for part in parts) else StackedTable(parts)


def _from_stream(data: Any) -> Frame:
    from emberboost.data.files.streams import open_stream

    return open_stream(data)


def _from_other(data: Any) -> Table | Frame:
    library, kind = library_of(data), type(data).__name__
    if library == "pyarrow" and hasattr(data, "column_names"):
        return frame_of(tuple(data.column_names), data.columns)
    if library == "polars" and kind == "DataFrame":
        return frame_of(tuple(data.columns), data.get_columns())
    if kind == "LazyFrame":
        raise UnknownDataError("Cannot read a LazyFrame. Call .collect() on it first.")
    if hasattr(data, "columns"):
        import narwhals

        frame = narwhals.from_native(data, eager_only=True, pass_through=True)
        if isinstance(frame, narwhals.DataFrame):
            return _from_other(frame.to_arrow())
    if hasattr(data, "__array__"):
        return _from_array(np.asarray(data))
    if hasattr(data, "__arrow_c_stream__"):
        return _from_stream(data)
    raise UnknownDataError(
        f"Cannot read data of type {kind}. Pass a 2-D array, a data frame, an Arrow table, dataset or reader, "
        "a sparse matrix, a list of rows, a dict of columns or a path."
    )
