"""Pass a sparse table through a back end, a piece at a time, for a forest that was narrowed to the columns it reads."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from emberboost.binning.sparse.values import SparseValues, absent_cells, slots_of
from emberboost.data.table import SparseTable
from emberboost.predict.stored import ChunkedRows
from emberboost.predict.streaming import empty_result
from emberboost.runtime.backend import Backend, Buffer, Job, Matrix
from emberboost.runtime.chunks import chunks_for

PIECE_BYTES = 64 << 20
SCRATCH_BYTES = 256 << 20
CELLS_PER_ENTRY = 8  # Up to here, spreading all rows of a piece out costs less than the batch kernels save.

SparseJob = Callable[[ChunkedRows, Buffer], None]


class ChosenColumns:
    """Some columns of a sparse table."""

    on_device = is_streamed = False

    def __init__(self, table: SparseTable, columns: NDArray[np.int32]) -> None:
        self.table, self.columns = table, columns
        self.n_rows, self.n_features, self.dtype = table.n_rows, len(columns), table.dtype

    def block(self, start: int, stop: int) -> Any:
        return self.take(np.arange(start, min(stop, self.n_rows)))

    def take(self, rows: NDArray[np.integer[Any]]) -> Any:
        part = self.table.select(rows)
        part = part.keeping(np.isin(part.features, self.columns), self.n_features)
        part.features = self.columns.searchsorted(part.features)
        return part.block(0, part.n_rows)

    def stream(self, backend: Backend, job: Job, sparse_job: SparseJob | None, width: int, dtype: DTypeLike) -> Any:
        """Return the results as [row, width]."""
        table, row_bytes = self.table, self.n_features * self.dtype.itemsize
        if self.n_rows * self.n_features <= CELLS_PER_ENTRY * len(table.values):
            sparse_job = None
        result, slots = empty_result((self.n_rows, width), dtype), slots_of(backend, self.columns, table.n_features)
        max_rows = max(PIECE_BYTES // (width * result.itemsize + (0 if sparse_job else row_bytes) + 1), 1)
        for start, piece in table.pieces(0, self.n_rows if width else 0, max_rows):
            values, out = SparseValues.upload(backend, piece), backend.empty(piece.n_rows * width, dtype)
            if sparse_job:
                wanted, interleaved = chunks_for(backend, 16 * piece.n_rows)
                n_chunks = max(min(wanted, SCRATCH_BYTES // row_bytes), 1)
                scratch = absent_cells(backend, n_chunks * self.n_features, self.dtype, table.absent)
                sparse_job(
                    ChunkedRows(values, n_chunks, interleaved, slots, scratch, self.n_features, table.absent), out
                )
            else:
                dense = values.spread(backend, slots, self.n_features, table.absent)
                job(Matrix(dense, piece.n_rows, self.n_features, 1), out)
            result[start : start + piece.n_rows] = backend.download(out).reshape(-1, width)
        return result
