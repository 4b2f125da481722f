"""Bring a table's values to a back end a tile at a time, with no copy on the host beyond a piece for each thread."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeGuard

import numpy as np

from emberboost.data.table import ArrayTable, ColumnTable, Table
from emberboost.runtime.backend import Backend, Matrix


class Tile(NamedTuple):
    rows: range
    columns: range


def is_in_memory(table: Table) -> TypeGuard[ArrayTable | ColumnTable]:
    """Whether any threads can read any of its cells at once."""
    return isinstance(table, ArrayTable | ColumnTable) and not table.on_device


def placed_type(table: Table) -> np.dtype[Any]:
    """Integers travel as they are: kernels widen each as they read it."""
    if isinstance(table, ArrayTable) and not table.on_device and table.array.dtype.kind in "biu":
        return np.dtype(np.uint8 if table.array.dtype.kind == "b" else table.array.dtype.newbyteorder("="))
    return table.dtype


def is_viewed(table: Table) -> bool:
    """Whether kernels could read all of it where it lies."""
    if not isinstance(table, ArrayTable) or table.array.dtype != placed_type(table):
        return False
    return bool(table.on_device or table.array.flags.c_contiguous or table.array.flags.f_contiguous)


def tiles_of(table: Table, n_cells: int) -> list[Tile]:
    """Cover the table with tiles of about this size, which follow the order of its memory."""
    n_rows, n_columns = table.n_rows, table.n_features
    width = (
        min(max(n_cells // max(n_rows, 1), 1), n_columns)
        if is_in_memory(table) and table.is_column_major
        else n_columns
    )
    height = max(n_cells // width, 1)
    return [
        Tile(range(row, min(row + height, n_rows)), range(column, min(column + width, n_columns)))
        for column in range(0, n_columns, width)
        for row in range(0, n_rows, height)
    ]


def place(backend: Backend, table: Table, rows: range | np.ndarray, columns: range) -> Matrix:
    """Make some cells readable by kernels. A table that is not in memory gives all of its columns."""
    if not is_in_memory(table):
        return backend.place_matrix(table.block(rows.start, rows.stop) if isinstance(rows, range) else table.take(rows))
    if isinstance(table, ArrayTable) and isinstance(rows, range) and is_viewed(table):
        block = table.array[rows.start : rows.stop, columns.start : columns.stop]
        if block.flags.c_contiguous or block.flags.f_contiguous:
            return backend.place_matrix(block)
    by_column = table.is_column_major

    def fill(start: int, piece: np.ndarray) -> None:
        for lines, items, out in _rectangles(start, piece, len(rows) if by_column else len(columns)):
            own_rows, own_columns = (rows[items], columns[lines]) if by_column else (rows[lines], columns[items])
            table.copy_to(out.T if by_column else out, _as_index(own_rows), _as_index(own_columns))

    values = backend.assemble(len(rows) * len(columns), placed_type(table), fill)
    return Matrix(values, len(rows), *((1, len(rows)) if by_column else (len(columns), 1)))


@contextmanager
def placing_sample_first(backend: Backend, table: ArrayTable, sampled: np.ndarray) -> Iterator[Matrix]:
    """Place these rising rows, and then the others, which may be on their way until the block ends."""
    n_first, width = len(sampled), table.n_features
    is_other = np.ones(table.n_rows, bool)
    is_other[sampled] = False
    others = np.flatnonzero(is_other)

    def fill(start: int, piece: np.ndarray) -> None:
        # Each call of NumPy's hands the GIL over, so a piece of whole rows makes only one.
        head = piece[: max(n_first * width - start, 0)]
        for rows, at, part in (
            (sampled, start, head),
            (others, start + head.size - n_first * width, piece[head.size :]),
        ):
            for lines, items, out in _rectangles(at, part, width):
                table.copy_to(out, rows[lines], items)

    with backend.assembling(table.n_rows * width, placed_type(table), fill, n_first * width, width) as values:
        yield Matrix(values, table.n_rows, width, 1)


def _as_index(chosen: range | np.ndarray) -> Any:
    return slice(chosen.start, chosen.stop) if isinstance(chosen, range) else chosen


def _rectangles(start: int, piece: np.ndarray, width: int) -> Iterator[tuple[slice, slice, np.ndarray]]:
    """Cut a piece of a flattened matrix into the end of a line, whole lines and the beginning of a line."""
    while piece.size:
        line, item = divmod(start, width)
        n_items = min(width - item, piece.size)
        n_lines = piece.size // width if n_items == width else 1
        size = n_lines * n_items
        yield slice(line, line + n_lines), slice(item, item + n_items), piece[:size].reshape(n_lines, n_items)
        start, piece = start + size, piece[size:]
