"""Sum sparse rows on the CPU, where a histogram may be far larger than the caches.

A block of rows has its non-zeros dealt into *stripes* of cells. Each stripe is then summed by one thread, within its
cache, so no thread needs a copy of the histogram or a lock. Only the few cells of bundles have a copy for each part.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from emberboost.binning.sparse.bundles import N_CODES, RowCells
from emberboost.compiler.jit import inline, never_inline
from emberboost.compiler.llvm.intrinsics import add_pair, job_of, prefetch, read_pair
from emberboost.formulas.language import Struct, i64
from emberboost.tree.cells import MAX_PACKED_ROWS, slot_start
from emberboost.tree.cpu_workspace import TASKS_PER_THREAD, Workspace, aligned_zeros, run
from emberboost.tree.evaluate.cpu import search_feature
from emberboost.tree.histogram.cpu_cells import builds_hessians_apart, flush, needed_features, row_cell
from emberboost.tree.state import Tree, gradients_of, tree_of

MAX_STRIPE_BITS = 13  # Its cells take 128 KB. The other bits of a dealt word number the row.
STRIPES_PER_THREAD = 8
BLOCK_NONZEROS = 1 << 23
MIN_PART_ROWS = 256
ROWS_AHEAD = 8
LINE_CELLS = 16


class StripedRows(Struct):
    layout: RowCells
    shift: i64  # From a cell to its stripe.
    stripe_starts: Any  # [stripe + 1], in `dealt`.
    dealt: Any
    row_cells: Any  # [row of the block, 2]
    places: Any  # [part, stripe]: its number of non-zeros, then where the next one is dealt to.
    bundle_cells: Any  # [part, word], zero between blocks.


def striped_rows(layout: RowCells, n_threads: int) -> StripedRows:
    shift = min((layout.n_cells // (STRIPES_PER_THREAD * n_threads)).bit_length(), MAX_STRIPE_BITS)
    n_stripes, lengths = ((layout.n_cells - 1) >> shift) + 1, np.diff(np.asarray(layout.starts))
    return StripedRows(
        layout,
        shift,
        stripe_starts=np.zeros(n_stripes + 1, np.int64),
        dealt=np.empty(max(min(BLOCK_NONZEROS, lengths.sum()), lengths.max(initial=0)), np.uint32),
        row_cells=np.empty(2 * min(len(lengths), MAX_PACKED_ROWS), np.int64),
        places=aligned_zeros((n_threads, n_stripes + LINE_CELLS), np.int64),  # Padded, so that parts share no line.
        bundle_cells=aligned_zeros((n_threads, 2 * (layout.n_cells - layout.bundle_start)), np.int64),
    )


def build_sparse(work: Workspace, job_state: Any, n_rows: int, may_search: bool) -> bool:
    """Return whether the features have also been searched, while they were in the cache."""
    for task in range(tree_of(work.batch, 0).state.n_children):
        own = tree_of(work.batch, 0).tasks[task]
        start, stop, adds = work.ranges[own.node][0], work.ranges[own.node][1], False
        while own.is_built and (start < stop or not adds):
            rows = _next_block(work.rows, work.row_list[start:stop])
            _sum_block(work, job_state, task, rows, adds)
            start, adds = start + len(rows), True
    n_jobs = min(len(work.feature_order), STRIPES_PER_THREAD * TASKS_PER_THREAD * work.n_threads)
    run(work, job_state, n_jobs, job_of(_complete_range, (work, n_jobs, may_search)))
    return may_search


def _next_block(striped: StripedRows, rows: Any) -> Any:
    starts, room = striped.layout.starts, len(striped.dealt)
    for i in range(min(len(rows), MAX_PACKED_ROWS) if len(striped.layout.cells) > room else 0):
        room -= starts[rows[i] + 1] - starts[rows[i]]
        if room < 0:
            return rows[:i]
    return rows[: min(len(rows), MAX_PACKED_ROWS)]


def _sum_block(work: Workspace, job_state: Any, task: int, rows: Any, adds: bool) -> None:
    striped, n_parts = work.rows, min(len(rows) // MIN_PART_ROWS + 1, work.n_threads)
    n_stripes, n_dealt = len(striped.stripe_starts) - 1, 0
    run(work, job_state, n_parts, job_of(_count_nonzeros, (striped, rows, n_parts)))
    for stripe in range(n_stripes):
        for part in range(n_parts):
            striped.places[part][stripe], n_dealt = n_dealt, n_dealt + striped.places[part][stripe]
        striped.stripe_starts[stripe + 1] = n_dealt
    run(work, job_state, n_parts, job_of(_deal_nonzeros, (striped, rows, n_parts)))
    for place in range(work.batch.sizes.n_outputs):
        for limb in range(1 + tree_of(work.batch, place).state.is_wide):
            run(work, job_state, n_parts, job_of(_sum_bundles, (work, rows, n_parts, place, limb)))
            run(work, job_state, n_stripes, job_of(_sum_stripe, (work, task, n_parts, place, limb, adds or limb > 0)))


@inline
def _fetch_ahead(rows: Any, at: int, starts: Any, cells: Any) -> None:
    sooner = rows[min(at + ROWS_AHEAD, len(rows) - 1)]
    prefetch(starts, rows[min(at + 2 * ROWS_AHEAD, len(rows) - 1)])
    for nonzero in range(starts[sooner], starts[sooner + 1] + LINE_CELLS - 1, LINE_CELLS):
        prefetch(cells, nonzero)


@never_inline
def _count_nonzeros(data: Any, part: int, thread: int) -> None:
    striped, rows, n_parts = data
    starts, cells, shift, counts = striped.layout.starts, striped.layout.cells, striped.shift, striped.places[part]
    for stripe in range(len(counts)):
        counts[stripe] = 0
    for at in range(len(rows) * part // n_parts, len(rows) * (part + 1) // n_parts):
        _fetch_ahead(rows, at, starts, cells)
        for cell in cells[starts[rows[at]] : starts[rows[at] + 1]]:
            counts[cell >> shift] += 1


@never_inline
def _deal_nonzeros(data: Any, part: int, thread: int) -> None:
    striped, rows, n_parts = data
    starts, cells, shift, places = striped.layout.starts, striped.layout.cells, striped.shift, striped.places[part]
    dealt, mask = striped.dealt, (1 << shift) - 1
    for at in range(len(rows) * part // n_parts, len(rows) * (part + 1) // n_parts):
        _fetch_ahead(rows, at, starts, cells)
        for cell in cells[starts[rows[at]] : starts[rows[at] + 1]]:
            target = places[cell >> shift]
            dealt[target], places[cell >> shift] = (at << MAX_STRIPE_BITS) | (cell & mask), target + 1


@never_inline
def _sum_bundles(data: Any, part: int, thread: int) -> None:
    """Round a part's gradients, and add them to its copy of the bundles."""
    work, rows, n_parts, place, limb = data
    tree, codes, n_bundles = tree_of(work.batch, place), work.rows.layout.codes, work.rows.layout.n_bundles
    gradients, cells, row_cells = gradients_of(tree), work.rows.bundle_cells[part], work.rows.row_cells
    for at in range(len(rows) * part // n_parts, len(rows) * (part + 1) // n_parts):
        later, own = rows[min(at + 2 * ROWS_AHEAD, len(rows) - 1)], codes[rows[at] * n_bundles :]
        prefetch(gradients, 2 * later)
        prefetch(codes, later * n_bundles)
        prefetch(codes, (later + 1) * n_bundles)
        pair = row_cell(tree.state, gradients, rows[at], limb)
        row_cells[2 * at], row_cells[2 * at + 1] = pair
        for bundle in range(n_bundles):
            add_pair(cells, 2 * (bundle * N_CODES + own[bundle]), pair)


@never_inline
def _sum_stripe(data: Any, stripe: int, thread: int) -> None:
    work, task, n_parts, place, limb, adds = data
    striped, first, bundle_start = work.rows, stripe << work.rows.shift, work.rows.layout.bundle_start
    last, row_cells = min(first + (1 << striped.shift), striped.layout.n_cells), striped.row_cells
    cells = work.cells[thread][: 2 * (last - first)]
    for word in striped.dealt[striped.stripe_starts[stripe] : striped.stripe_starts[stripe + 1]]:
        add_pair(cells, 2 * (word & ((1 << MAX_STRIPE_BITS) - 1)), read_pair(row_cells, 2 * (word >> MAX_STRIPE_BITS)))
    for part in range(n_parts):
        copy = striped.bundle_cells[part]
        for at in range(2 * max(first, bundle_start), 2 * last):
            cells[at - 2 * first] += copy[at - 2 * bundle_start]
            copy[at - 2 * bundle_start] = 0
    flush(tree_of(work.batch, place), task, first, cells, adds, limb)


@never_inline
def _complete_range(data: Any, job: int, thread: int) -> None:
    work, n_jobs, searches = data
    batch, layout, n_features = work.batch, work.rows.layout, len(work.feature_order)
    flags, needs_all = needed_features(tree_of(batch, 0))
    for f in work.feature_order[n_features * job // n_jobs : n_features * (job + 1) // n_jobs]:
        if flags[f] == 0 and not needs_all and not batch.policies.is_sequential:
            continue
        for place in range(batch.sizes.n_outputs):
            tree = tree_of(batch, place)
            for task in tree.tasks[: tree.state.n_children]:
                if task.is_built:
                    _complete(tree, layout, f, batch.pool[2 * slot_start(tree, task.slot) :], 2)
                    if builds_hessians_apart(tree):
                        _complete(tree, layout, f, batch.hessian_pool[slot_start(tree, task.slot) :], 1)
        if searches:
            search_feature(work, thread, f)


@inline
def _complete(tree: Tree, layout: RowCells, f: int, words: Any, width: int) -> None:
    """Turn a feature's bins, or its codes in a bundle, into running sums. From zero's bin on, they lack the rest."""
    n_bins, zero_bin, first_code = tree.features[f].n_bins, tree.batch.columns.zero_bins[f], layout.first_code_cells[f]
    own = words[width * tree.features[f].first_cell :]
    below, above = (own, own) if first_code < 0 else (words[width * first_code :], words[width * (first_code - 1) :])
    first, last = 0, 0
    for b in range(zero_bin):
        first, last = first + below[width * b], last + below[width * b + width - 1]
        own[width * b], own[width * b + width - 1] = first, last
    first, last = words[width * layout.total_cell], words[width * layout.total_cell + width - 1]
    for b in range(n_bins - 1, zero_bin, -1):
        cell = above[width * b], above[width * b + width - 1]
        own[width * b], own[width * b + width - 1] = first, last
        first, last = first - cell[0], last - cell[1]
    own[width * zero_bin], own[width * zero_bin + width - 1] = first, last
