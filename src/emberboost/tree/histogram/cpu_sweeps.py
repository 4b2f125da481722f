"""The innermost loops of the CPU's histograms: add a block of rows to the cells of up to four feature groups."""

from __future__ import annotations

from typing import Any

from emberboost.compiler.jit import inline, never_inline
from emberboost.compiler.llvm.intrinsics import add_pair, prefetch, read_bytes, read_pair
from emberboost.tree.histogram.cpu_packing import GROUP_VALUES, GROUPS_PER_SWEEP, TILE_GROUPS

GROUP_CELLS = GROUP_VALUES + 4  # The padding keeps equal bins of different groups out of one cache set.
GROUP_WORDS = 2 * GROUP_CELLS
N_SWEEPS = TILE_GROUPS // GROUPS_PER_SWEEP


@never_inline
def sweep(is_single: bool, n_rows: int, bins: Any, sums: Any, groups: Any, base: int, cells: Any, coming: Any) -> None:
    """Take the first four groups, or as many as there are. Each case gets a loop of its own."""
    last = len(groups) - 1
    a, b = bins[groups[0] - base :], bins[groups[min(1, last)] - base :]
    block = a, b, bins[groups[min(2, last)] - base :], bins[groups[min(3, last)] - base :], sums, cells
    are_neighbours = last >= 3 and groups[3] == groups[0] + 3
    if is_single:
        _sweep_groups(len(groups), True, are_neighbours, n_rows, block, coming)
    else:
        _sweep_groups(len(groups), False, are_neighbours, n_rows, block, coming)


@inline
def _sweep_groups(n_groups: int, is_single: bool, are_neighbours: bool, n_rows: int, block: Any, coming: Any) -> None:
    if are_neighbours:
        _sweep_four(is_single, True, n_rows, block, coming)
    elif n_groups == 1:
        _add_rows(1, is_single, False, 0, n_rows, block)
    elif n_groups == 2:
        _add_rows(2, is_single, False, 0, n_rows, block)
    elif n_groups == 3:
        _add_rows(3, is_single, False, 0, n_rows, block)
    else:
        _sweep_four(is_single, False, n_rows, block, coming)


@inline
def _sweep_four(is_single: bool, are_neighbours: bool, n_rows: int, block: Any, coming: Any) -> None:
    """A sweep's share of the next block arrives from memory while this one is added."""
    rows, tile, width, gradients = coming
    n_fetched = max(min(len(rows), n_rows // N_SWEEPS), 0)
    for i in range(n_fetched):
        prefetch(tile, rows[i] * width)
        prefetch(gradients, 2 * rows[i])
        _add_rows(GROUPS_PER_SWEEP, is_single, are_neighbours, i * N_SWEEPS, N_SWEEPS, block)
    _add_rows(GROUPS_PER_SWEEP, is_single, are_neighbours, n_fetched * N_SWEEPS, n_rows - n_fetched * N_SWEEPS, block)


@inline
def _add_rows(n_groups: int, is_single: bool, are_neighbours: bool, start: int, n_rows: int, block: Any) -> None:
    """Bins are read before the additions, which a later read would wait for; those of neighbours even a row before."""
    a, b, c, d, sums, cells = block
    ahead = read_bytes(a, start * TILE_GROUPS) if are_neighbours else 0
    for i in range(n_rows):
        at, pair = (start + i) * TILE_GROUPS, (sums[start + i], 0) if is_single else read_pair(sums, 2 * (start + i))
        if are_neighbours:
            own, ahead = (
                (ahead & 255, ahead >> 8 & 255, ahead >> 16 & 255, ahead >> 24),
                read_bytes(a, at + TILE_GROUPS),
            )
        else:
            own = a[at], b[at], c[at], d[at]
        for group in range(n_groups):
            if is_single:
                cells[own[group] + group * GROUP_CELLS] += pair[0]
            else:
                add_pair(cells, 2 * own[group] + group * GROUP_WORDS, pair)
