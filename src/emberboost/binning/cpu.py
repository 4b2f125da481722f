"""Bin numeric features on the CPU. A block's searches advance together, so none waits for its own last step."""

from __future__ import annotations

from typing import Any

import numpy as np

from emberboost.binning.edge_kernels import snapped
from emberboost.compiler.jit import jit, never_inline
from emberboost.formulas.language import f64, i64
from emberboost.runtime.backend import Matrix

BLOCK_ROWS = 256  # A cache line of each stays in the first-level cache from one feature to the next.


def bin_numbers(
    backend: Any,
    block: Matrix,
    features: np.ndarray,
    edges: np.ndarray,
    planes: np.ndarray,
    n_rows: int,
    first_row: int,
) -> None:
    """Fill the features' planes from `first_row` on, as the formula `bin_values` would."""

    def bin_range(start: int, stop: int) -> None:
        rows = (start * BLOCK_ROWS, min(stop * BLOCK_ROWS, block.n_rows))
        scratch = (np.empty(BLOCK_ROWS), np.empty(BLOCK_ROWS, np.uint32))
        _bin_rows(block, *rows, features, edges, planes, n_rows, first_row, *scratch)

    backend.run_ranges(-(-block.n_rows // BLOCK_ROWS), 3 * BLOCK_ROWS * len(features), bin_range)


@jit
def _bin_rows(
    block: Any,
    start: int,
    stop: int,
    features: Any,
    edges: Any,
    planes: Any,
    n_rows: int,
    first_row: int,
    values: Any,
    bins: Any,
) -> None:
    for row in range(start, stop, BLOCK_ROWS):
        n = min(BLOCK_ROWS, stop - row)
        for f in range(len(features)):
            feature = features[f]
            at = row * block.row_stride + feature.column * block.column_stride
            bin_column(block.values[at:], block.row_stride, n, feature, edges, values, bins)
            for byte in range(feature.n_planes):
                plane = planes[(feature.first_plane + byte) * n_rows + first_row + row :]
                for i in range(n):
                    plane[i] = bins[i] >> (8 * byte)


@never_inline
def bin_column(column: Any, stride: int, n: int, feature: Any, edges: Any, values: Any, bins: Any) -> None:
    for i in range(n):
        values[i], bins[i] = snapped(f64(column[i * stride])), 0
    size, own_edges, nan_bin = i64(feature.n_edges), edges[feature.first_edge :], feature.nan_bin
    while size > 0:  # Each value has from bins[i] to bins[i] + size edges below it.
        half = (size + 1) >> 1
        probes = own_edges[half - 1 :]
        for i in range(n):
            bins[i] += half * i64(probes[bins[i]] < values[i])
        size -= half
    for i in range(n):
        bins[i] = nan_bin if values[i] != values[i] else bins[i]
