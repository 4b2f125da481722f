"""Feature values as they came, which linear leaves are fitted to and scored on."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from emberboost.backends.base import Backend, Buffer
from emberboost.data.device import to_host
from emberboost.data.table import Table
from emberboost.formulas.scores import add_leaf_output
from emberboost.model.flat import flatten
from emberboost.model.tree import Tree

BLOCK_BYTES = 64 << 20


def copy_values(table: Table) -> np.ndarray:
    """Return the table as one host array, [row, column], that shares nothing with the user's."""
    values = np.empty((table.n_rows, table.n_features), table.dtype)
    block_rows = max(BLOCK_BYTES // (table.n_features * values.itemsize), 1)
    for start in range(0, table.n_rows, block_rows):
        block = table.block(start, start + block_rows)
        values[start : start + block_rows] = to_host(block)
    return values


class RawValues(NamedTuple):
    values: Buffer  # [row, column]
    width: int

    @classmethod
    def upload(cls, backend: Backend, values: np.ndarray | None) -> RawValues:
        """Without values, the result serves constant leaves only."""
        if values is None:
            return cls(backend.empty(0, np.float64), 0)
        return cls(backend.upload(values), values.shape[1])

    def add_outputs(self, backend: Backend, tree: Tree, leaf_of_row: Buffer, scores: Buffer, output: int) -> None:
        """Add what the tree predicts for each row to scores[output, row]."""
        flat, n_rows = flatten([tree]), leaf_of_row.size
        leaves = (backend.upload(flat.values), backend.upload(flat.terms))
        backend.map(
            add_leaf_output, n_rows, leaf_of_row, flat.is_linear, *self, *leaves, scores, output * n_rows, cost=5
        )
