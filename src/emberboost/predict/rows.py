"""A block of rows as prediction's kernels read it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from emberboost.formulas.language import Array, Real, Struct, i64
from emberboost.runtime.backend import Buffer


class Rows(Struct):
    """Feature values on a back end: row r has feature f at values[r * row_stride + f * column_stride]."""

    values: Array[Real]
    row_stride: i64
    column_stride: i64
    n_rows: i64


Job = Callable[[Rows, Buffer], None]  # Fills a flat buffer with the results for some rows.


def rows_of(block: Any, place: Callable[[Any], Buffer]) -> Rows:
    """A block keeps its order in memory, and is copied only if it has gaps."""
    n_rows, n_features = block.shape
    if abs(block.strides[0]) < abs(block.strides[1]):
        return Rows(place(block.T.ravel()), 1, n_rows, n_rows)
    return Rows(place(block.ravel()), n_features, 1, n_rows)
