"""Sum rows' gradients into histograms on the CPU."""

from __future__ import annotations

from typing import Any

import numpy as np

from emberboost.backends.cpu.intrinsics import add_pair, atomic_read, atomic_replace, prefetch, yield_core
from emberboost.backends.cpu.jit import inline
from emberboost.formulas.fixed_point import fixed_gradient, fixed_hessian
from emberboost.formulas.language import atomic_add
from emberboost.formulas.routing import bin_of

TILE_WIDTH = 32
# A thread sums into cells of two words: the gradient, and the hessian above the count. One vector add updates both.
COUNT_BITS = 17
MAX_ROWS_PER_FLUSH = 1 << (COUNT_BITS - 1)
LANE_CELLS = 256 + 4  # The padding keeps equal bins of different lanes out of one cache set.
ROWS_AHEAD = 24
EMPTY, LOCKED, FILLED = 0, 1, 2  # A feature's part of a histogram that threads are flushing into.


@inline
def row_words(gradients: Any, row: Any, growth: Any) -> tuple[int, int]:
    hessian = fixed_hessian(gradients[2 * row + 1], growth.hessian_scale)
    return fixed_gradient(gradients[2 * row], growth.gradient_scale), (hessian << COUNT_BITS) + 1


def sum_packed(rows: Any, gradients: Any, growth: Any, bins: Any, n_lanes: int, cells: Any) -> None:
    """`bins` holds the tile's TILE_WIDTH bytes for every row."""
    last = len(rows) - 1
    for i in range(len(rows)):
        later = np.int64(rows[min(i + ROWS_AHEAD, last)])
        prefetch(bins, later * TILE_WIDTH)
        prefetch(gradients, 2 * later)
        row = np.int64(rows[i])
        gradient, hessian_and_count = row_words(gradients, row, growth)
        # Constant bounds unroll the loop, so that each lane's offset is part of its instruction.
        for quartet in range(0, TILE_WIDTH, 4):
            if quartet >= n_lanes:
                break
            for lane in range(quartet, quartet + 4):
                b = np.int64(bins[row * TILE_WIDTH + lane])
                add_pair(cells, 2 * (lane * LANE_CELLS + b), gradient, hessian_and_count)


def sum_wide(rows: Any, gradients: Any, growth: Any, planes: Any, feature: Any, cells: Any) -> None:
    for i in range(len(rows)):
        row = np.int64(rows[i])
        gradient, hessian_and_count = row_words(gradients, row, growth)
        b = bin_of(planes, len(gradients) // 2, feature.first_plane, feature.n_planes, row)
        add_pair(cells, 2 * b, gradient, hessian_and_count)


def flush(cells: Any, feature: Any, histogram: Any, states: Any, f: int) -> None:
    """Move one feature's cells into the shared histogram, and leave them zero."""
    state = atomic_read(states, f)
    while state == LOCKED or not atomic_replace(states, f, state, LOCKED):
        yield_core()
        state = atomic_read(states, f)
    n_cells, kept = len(histogram) // 3, -np.int64(state == FILLED)
    gradients = histogram[feature.first_cell :]
    hessians, counts = gradients[n_cells:], gradients[2 * n_cells :]
    for b in range(feature.n_bins):
        gradients[b] = (gradients[b] & kept) + cells[2 * b]
        hessians[b] = (hessians[b] & kept) + (cells[2 * b + 1] >> COUNT_BITS)
        counts[b] = (counts[b] & kept) + (cells[2 * b + 1] & ((1 << COUNT_BITS) - 1))
    for word in range(2 * feature.n_bins):
        cells[word] = 0
    atomic_add(states, f, FILLED - LOCKED)


def subtract(histogram: Any, sibling: Any, feature: Any) -> None:
    for plane in range(3):
        start = plane * (len(histogram) // 3) + feature.first_cell
        own, other = histogram[start:], sibling[start:]
        for b in range(feature.n_bins):
            own[b] -= other[b]
