"""Bin features on the CPU. A block's searches advance together, so none waits for its own last step."""

from __future__ import annotations

from typing import Any

import numpy as np

from emberboost.binning.edge_kernels import snapped
from emberboost.binning.kernels import MAX_CATEGORY, Binning
from emberboost.compiler.jit import jit, never_inline
from emberboost.formulas.language import f64, i64
from emberboost.runtime.backend import Matrix

BLOCK_ROWS = 256  # A cache line of each stays in the first-level cache from one feature to the next.
VALUE_COST = 3  # In the units of `Backend.map`.


def bin_block(backend: Any, block: Matrix, job: Binning) -> None:
    """Do as the kernel `bin_values` would."""

    def bin_range(start: int, stop: int) -> None:
        rows = (start * BLOCK_ROWS, min(stop * BLOCK_ROWS, block.n_rows))
        _bin_rows(block, *rows, job, np.empty(BLOCK_ROWS), np.empty(BLOCK_ROWS, np.uint32))

    n_features = job.stop_feature - job.first_feature
    backend.run_ranges(-(-block.n_rows // BLOCK_ROWS), VALUE_COST * BLOCK_ROWS * n_features, bin_range)


@jit
def _bin_rows(block: Matrix, start: int, stop: int, job: Binning, values: Any, bins: Any) -> None:
    for row in range(start, stop, BLOCK_ROWS):
        n = min(BLOCK_ROWS, stop - row)
        for f in range(job.first_feature, job.stop_feature):
            feature = job.features[f]
            at = row * block.row_stride + (feature.column - job.first_column) * block.column_stride
            bin_column(block.values[at:], block.row_stride, n, feature, job.edges, job.category_bins, values, bins)
            for byte in range(feature.n_planes):
                plane = job.planes[(feature.first_plane + byte) * job.n_rows + job.first_row + row :]
                for i in range(n):
                    plane[i] = bins[i] >> (8 * byte)


@never_inline
def bin_column(
    column: Any, stride: int, n: int, feature: Any, edges: Any, category_bins: Any, values: Any, bins: Any
) -> None:
    for i in range(n):
        values[i], bins[i] = snapped(f64(column[i * stride])), 0
    if feature.categorical_index >= 0:
        for i in range(n):
            values[i] = f64(i64(values[i])) if -1 < values[i] < MAX_CATEGORY else -1.0
    size, own_edges, nan_bin = i64(feature.n_edges), edges[feature.first_edge :], feature.nan_bin
    while size > 0:  # Each value has from bins[i] to bins[i] + size edges below it.
        half = (size + 1) >> 1
        probes = own_edges[half - 1 :]
        for i in range(n):
            bins[i] += half * i64(probes[bins[i]] < values[i])
        size -= half
    if feature.categorical_index >= 0:
        for i in range(n):
            place = min(bins[i], feature.n_edges - 1)
            bins[i] = category_bins[feature.first_edge + place] if own_edges[place] == values[i] else 0
    for i in range(n):
        bins[i] = nan_bin if values[i] != values[i] else bins[i]
