"""Feature values as they came, which linear leaves are fitted to and scored on."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from emberboost.base.device_arrays import to_host
from emberboost.base.errors import InputError
from emberboost.binning.sparse.values import SparseValues, slots_of
from emberboost.data.table import SparseTable, Table
from emberboost.formulas.language import Array, Real, f64, i32, i64, kernel
from emberboost.model.flat import flatten
from emberboost.model.routing import linear_output
from emberboost.model.tree import Tree
from emberboost.runtime.backend import Backend, Buffer

BLOCK_BYTES = 64 << 20

Values = np.ndarray | SparseTable  # An array is [row, column].


def copy_values(table: Table) -> Values:
    """Return the table on the host, sharing nothing with the user's."""
    if isinstance(table, SparseTable):
        arrays = (table.starts.copy(), table.features.astype(np.int32), table.values.astype(table.dtype))
        return SparseTable(*arrays, table.n_features)
    values = np.empty((table.n_rows, table.n_features), table.dtype)
    block_rows = max(BLOCK_BYTES // (table.n_features * values.itemsize), 1)
    for start in range(0, table.n_rows, block_rows):
        block = table.block(start, start + block_rows)
        values[start : start + block_rows] = to_host(block)
    return values


def take_values(values: Values, rows: np.ndarray) -> Values:
    return values.select(rows) if isinstance(values, SparseTable) else values[rows]


def join_values(left: Values, right: Values) -> Values:
    if isinstance(left, np.ndarray) and isinstance(right, np.ndarray):
        return np.hstack([left, right])
    first, second = (SparseTable.from_dense(side) if isinstance(side, np.ndarray) else side for side in (left, right))
    return first.beside(second)


def values_to_arrays(values: Values | None) -> dict[str, np.ndarray]:
    if isinstance(values, SparseTable):
        return {
            "value_starts": values.starts,
            "value_columns": values.features.astype(np.int32),
            "values": values.values,
        }
    return {} if values is None else {"values": values}


def values_from_arrays(arrays: dict[str, np.ndarray], n_rows: int, n_columns: int) -> Values | None:
    """Rebuild what `values_to_arrays` gave, trusting none of it."""
    if "values" not in arrays:
        return None
    values, starts, columns = (
        np.array(arrays["values"], order="C"),
        arrays.get("value_starts"),
        arrays.get("value_columns"),
    )
    if values.dtype in ("f4", "f8"):
        if starts is None or columns is None:
            if values.shape == (n_rows, n_columns):
                return values
        elif (
            starts.dtype == np.int64
            and starts.shape == (n_rows + 1,)
            and columns.dtype == np.int32
            and columns.ndim == 1
        ):
            adds_up = starts[0] == 0 and starts[-1] == columns.size and (starts[1:] >= starts[:-1]).all()
            if adds_up and values.shape == columns.shape and ((columns >= 0) & (columns < n_columns)).all():
                return SparseTable(np.array(starts), np.array(columns), values, n_columns)
    raise InputError("The stored bins are damaged: their raw values have the wrong shape. Build the Dataset again.")


class RawValues(NamedTuple):
    values: Buffer  # [row, column], or SparseValues.
    width: int

    @classmethod
    def upload(cls, backend: Backend, values: Values | None) -> RawValues:
        """Without values, the result serves constant leaves only."""
        if values is None:
            return cls(backend.empty(0, np.float64), 0)
        if isinstance(values, SparseTable):
            return cls(SparseValues.upload(backend, values), values.n_features)
        return cls(backend.upload(values), values.shape[1])

    def holding(self, backend: Backend, columns: np.ndarray) -> tuple[RawValues, np.ndarray]:
        """Return values as [row, column] that have at least these columns, and the numbers that they have there."""
        if not isinstance(self.values, SparseValues):
            return self, columns
        wanted, places = np.unique(columns, return_inverse=True)
        dense = self.values.spread(backend, slots_of(backend, wanted, self.width), len(wanted))
        return RawValues(dense, len(wanted)), places.astype(np.int32)

    def add_outputs(self, backend: Backend, tree: Tree, leaf_of_row: Buffer, scores: Buffer, output: int) -> None:
        """Add what the tree predicts for each row to scores[output, row]."""
        raw, columns = self.holding(backend, tree.linear.features if tree.linear else np.zeros(0, np.int32))
        if tree.linear:
            tree = replace(tree, linear=replace(tree.linear, features=columns))
        flat, n_rows = flatten([tree]), leaf_of_row.size
        leaves = (backend.upload(flat.values), backend.upload(flat.terms))
        backend.map(
            add_leaf_output, n_rows, leaf_of_row, flat.is_linear, *raw, *leaves, scores, output * n_rows, cost=5
        )


@kernel
def add_leaf_output(
    row: i64,
    leaf_of_row: Array[i32],
    is_linear: bool,
    x: Array[Real],
    width: i64,
    values: Array[f64],
    terms: Array[i64],
    scores: Array[f64],
    first: i64,
) -> None:
    leaf = i64(leaf_of_row[row])
    scores[first + row] += linear_output(x, row * width, 1, values, terms, leaf) if is_linear else values[leaf]
