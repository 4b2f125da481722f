"""pandas frames of mostly sparse columns, as a SparseTable."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from emberboost.data.table import ColumnTable, SparseTable, Table, exact_float_type


def column_arrays(frame: Any) -> list[Any]:
    # The public way costs ten times as much, as it builds a Series for each column.
    if hasattr(frame, "_iter_column_arrays"):
        return list(frame._iter_column_arrays())
    return [series.array for _, series in frame.items()]


def sparse_table(frame: Any, positions: Sequence[int]) -> SparseTable | None:
    """None unless all these columns are plain numbers, and most of them leave out their zeros."""
    dtypes = frame.dtypes.iloc[list(positions)].tolist()
    is_sparse = [_omits_zeros(dtype) for dtype in dtypes]
    stored = [
        getattr(dtype, "subtype", dtype) if sparse else dtype for dtype, sparse in zip(dtypes, is_sparse, strict=True)
    ]
    if 2 * sum(is_sparse) <= len(dtypes) or not all(isinstance(x, np.dtype) and x.kind in "biuf" for x in stored):
        return None
    arrays, rows, values = column_arrays(frame), [], []
    for position, sparse in zip(positions, is_sparse, strict=True):
        array = arrays[position]
        rows.append(array.sp_index.to_int_index().indices if sparse else np.flatnonzero(array).astype(np.int32))
        values.append(array.sp_values if sparse else np.asarray(array)[rows[-1]])
    row_of_entry = np.concatenate(rows)
    order = np.argsort(row_of_entry, kind="stable")
    starts = np.concatenate([[0], np.bincount(row_of_entry, minlength=len(frame)).cumsum()])
    features = np.repeat(np.arange(len(rows), dtype=np.int32), list(map(len, rows)))
    return SparseTable(
        starts, features[order], np.concatenate(values, dtype=exact_float_type(stored))[order], len(rows)
    )


def sparse_positions(dtypes: Sequence[Any]) -> frozenset[int]:
    """The columns of numbers that leave out their zeros, if they are most of the frame."""
    kinds = {dtype for dtype in set(dtypes) if _omits_zeros(dtype) and dtype.subtype.kind in "biuf"}
    found = frozenset(position for position, dtype in enumerate(dtypes if kinds else ()) if dtype in kinds)
    return found if 2 * len(found) > len(dtypes) else frozenset()


class SparsePart(NamedTuple):
    """The features of a frame that stay sparse, beside others that are read one by one, such as categories."""

    features: frozenset[int] = frozenset()
    table: Any = None  # Of those features, in rising order.

    def completed(self, vectors: Sequence[np.ndarray]) -> Table:
        """`vectors` has every feature's values; those of the sparse ones are not read."""
        if not self.features:
            return ColumnTable(vectors)
        table, others = self.table, [feature for feature in range(len(vectors)) if feature not in self.features]
        if others:
            dense = ColumnTable([vectors[feature] for feature in others])
            table = table.beside(SparseTable.from_dense(dense.block(0, dense.n_rows)))
        features = np.array([*sorted(self.features), *others], np.int32)[table.features]
        return SparseTable(table.starts, features, table.values, len(vectors))


def is_sparse_type(dtype: Any) -> bool:
    return type(dtype).__name__ == "SparseDtype"


def _omits_zeros(dtype: Any) -> bool:
    return (
        is_sparse_type(dtype)
        and isinstance(dtype.fill_value, int | float | np.number | np.bool_)
        and dtype.fill_value == 0
    )
