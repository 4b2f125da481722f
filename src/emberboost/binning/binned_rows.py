"""A table's bins on a back end."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from emberboost.binning.bins import Bins
from emberboost.binning.features import Feature
from emberboost.binning.kernels import Binning, take_row
from emberboost.formulas.language import Array, Struct, device_function, i32, i64, u8
from emberboost.runtime.backend import Backend, Buffer, Matrix

# Labels, scores, gradients and lists. A round uses each of their bytes several times, so the bins page first.
STATE_BYTES_PER_ROW = 32


class Columns(Struct):
    """A table's bins feature by feature, which route rows: dense planes of one byte a row, or the non-zeros."""

    n_rows: i64
    bins: Array[u8]  # Dense: [plane, row]. Sparse: [non-zero, byte].
    is_sparse: bool
    bin_bytes: i64
    starts: Array[i64]  # [feature + 1]
    rows: Array[i32]  # [non-zero], rising within a feature.
    zero_bins: Array[i32]  # [feature]


@device_function
def first_at_least(rows: Array[i32], start: i64, stop: i64, row: i64) -> i64:
    """Return the first place from `start` to `stop` that holds at least `row`, or `stop`."""
    size = stop - start
    while size > 0:
        half = (size + 1) >> 1
        start += half & -i64(rows[start + half - 1] < row)
        size -= half
    return start


@device_function
def read_bin(bins: Array[u8], at: i64, n_bytes: i64, step: i64) -> i64:
    b = i64(bins[at])
    for byte in range(1, n_bytes):
        b |= i64(bins[at + byte * step]) << (8 * byte)
    return b


@device_function
def dense_bin(columns: Columns, feature: Feature, row: i64) -> i64:
    return read_bin(columns.bins, feature.first_plane * columns.n_rows + row, feature.n_planes, columns.n_rows)


@device_function
def nonzero_bin(columns: Columns, at: i64) -> i64:
    return read_bin(columns.bins, at * columns.bin_bytes, columns.bin_bytes, 1)


@device_function
def bin_of(columns: Columns, features: Array[Feature], f: i64, row: i64) -> i64:
    if not columns.is_sparse:
        return dense_bin(columns, features[f], row)
    at = first_at_least(columns.rows, columns.starts[f], columns.starts[f + 1], row)
    if at < columns.starts[f + 1] and columns.rows[at] == row:
        return nonzero_bin(columns, at)
    return i64(columns.zero_bins[f])


class BinnedRows:
    """Dense bins, as column-major planes of one byte a row."""

    def __init__(self, backend: Backend, bins: Bins, n_rows: int, planes: Buffer | None = None) -> None:
        self.backend = backend
        self.bins = bins
        self.n_rows = n_rows
        if planes is None:
            planes = backend.empty_if_spare(bins.n_planes * n_rows, np.uint8, STATE_BYTES_PER_ROW * n_rows)
        self.planes = planes
        self.is_streamed = False  # Built in passes, so memory matters more than speed.
        self.row_layouts: dict[Any, Any] = {}  # What histograms are built from, kept for the next model on these rows.

    @cached_property
    def columns(self) -> Columns:
        no_starts, no_rows = self.backend.empty(0, np.int64), self.backend.empty(0, np.int32)
        return Columns(self.n_rows, self.planes, False, 1, no_starts, no_rows, no_rows)

    @property
    def n_bytes(self) -> int:
        return int(self.planes.size)

    def filler(self, sampled: Buffer = None) -> Callable[[Backend, Matrix, int, range], None]:
        """Return `fill(backend, block, first_row, columns)`, for any back end that shares this one's memory.

        On a GPU, a block of all rows may hold the `sampled` ones first.
        """
        from emberboost.binning import cpu, gpu

        bins, used_columns = self.bins, self.bins.features["column"].astype(np.int64)
        features, edges, categories = map(self.backend.upload, (bins.features, bins.edges, bins.category_bins))
        order = self.backend.pick(cpu=(), gpu=(self.backend.empty(0, np.int64) if sampled is None else sampled,))

        def fill(backend: Backend, block: Matrix, first_row: int, columns: range) -> None:
            first, stop = used_columns.searchsorted([columns.start, columns.stop]).tolist()
            job = Binning(columns.start, features, first, stop, edges, categories, self.planes, self.n_rows, first_row)
            backend.pick(cpu=cpu, gpu=gpu).bin_block(backend, block, job, *order)

        return fill

    def take(self, rows: np.ndarray) -> BinnedRows:
        taken, n_planes = BinnedRows(self.backend, self.bins, len(rows)), self.bins.n_planes
        source = (self.planes, self.n_rows, self.backend.upload(rows.astype(np.int32)))
        self.backend.map(take_row, len(rows), *source, n_planes, taken.planes, len(rows), cost=n_planes)
        taken.is_streamed = self.is_streamed
        return taken

    def is_readable_by(self, backend: Backend) -> bool:
        return backend is self.backend or backend.device_type == self.backend.device_type == "cpu"
