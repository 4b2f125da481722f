"""Sum rows' gradients into histograms on the CPU.

A cell has two words, which one vector instruction adds to: the gradient sum, and the hessian sum shifted above the
count. The second is exact up to MAX_PACKED_ROWS rows and wraps around beyond. So larger nodes keep their hessian sums
apart as well, from which the counts follow.
"""

from __future__ import annotations

from typing import Any

from emberboost.compiler.jit import inline, never_inline, rarely_run
from emberboost.compiler.llvm.intrinsics import add_pair, atomic_read, atomic_replace, copy_items, prefetch, read_pair
from emberboost.formulas.language import i64
from emberboost.runtime.thread_pool import spin
from emberboost.tree.constraints.feature_choice import is_searched
from emberboost.tree.cpu_workspace import BUILD_NUMBER, N_NARROW_LANES, OUTPUT, ROWS_AHEAD, TILE_WIDTH, Work
from emberboost.tree.fixed_point import fixed_gradient, fixed_hessian
from emberboost.tree.histogram.cpu_packing import LANE_VALUES, TILE_LANES, lane_term
from emberboost.tree.partition.routing import bin_of

COUNT_BITS = 17
MAX_PACKED_ROWS = 1 << (COUNT_BITS - 1)
LANE_WORDS = 2 * (LANE_VALUES + 4)  # The padding keeps equal bins of different lanes out of one cache set.
FOLD_START = TILE_LANES * LANE_WORDS  # A thread's cells end with room for one digit, and for one of its features.
CELL_WORDS = FOLD_START + 2 * LANE_WORDS
LANES_PER_SWEEP = 4  # Their cells fill half of a first-level cache.
STAGED_ROWS = 2048
LOCKED = -1  # A lane's flush state is otherwise the number of the last build that filled it.

Cell = tuple[int, int]


def sum_lanes(work: Work, thread: int, side: int, rows: Any, first_lane: int, last_lane: int, turn: int) -> None:
    """Add rows to a child's histogram, for one wide lane or for lanes of one tile. Flushing begins at lane `turn`."""
    nodes, growth = work.nodes[work.control[OUTPUT]], work.growths[work.control[OUTPUT]]
    lanes, n_lanes, cells = work.lanes[thread], 0, work.cells[thread]
    for lane in range(first_lane, last_lane):
        is_used = False
        for member in range(work.lane_starts[lane], work.lane_starts[lane + 1]):
            f = work.members[member].feature
            is_used |= is_searched(work.rules[0], nodes[growth.first_child], f, work.tree_features, work.splittable)
        lanes[n_lanes] = lane
        n_lanes += is_used
    if n_lanes == 0:
        return
    for start in range(0, max(len(rows), 1), MAX_PACKED_ROWS):
        piece = rows[start : start + MAX_PACKED_ROWS]
        if first_lane < work.control[N_NARROW_LANES]:
            _sum_narrow(work, thread, piece, lanes[:n_lanes])
        else:
            _sum_wide(work, piece, work.features[work.members[work.lane_starts[first_lane]].feature], cells)
        for step in range(n_lanes):
            place = (step + turn) % n_lanes
            _flush_lane(work, side, lanes[place], cells[place * LANE_WORDS :], cells[FOLD_START:])


@inline
def _row_words(gradients: Any, row: int, gradient_scale: float, hessian_scale: float) -> Cell:
    hessian = fixed_hessian(gradients[2 * row + 1], hessian_scale)
    return fixed_gradient(gradients[2 * row], gradient_scale), (hessian << COUNT_BITS) + 1


@never_inline
def _sum_narrow(work: Work, thread: int, rows: Any, lanes: Any) -> None:
    """Gather a block of rows, then sweep it for a few lanes at a time."""
    width, growth, cells = work.control[TILE_WIDTH], work.growths[work.control[OUTPUT]], work.cells[thread]
    tile, first_lane = work.tiles[lanes[0] // width], lanes[0] // width * width
    gradients, gathered = work.gradients[work.control[OUTPUT]], work.staged_gradients[thread]
    bins, sums = work.staged_bins[thread], work.staged_sums[thread]
    n_words = width >> 3 if len(tile) else 0  # Without a tile, `_stage` copies the spare line after it.
    for start in range(0, len(rows), STAGED_ROWS):
        block = rows[start : start + STAGED_ROWS]
        _stage(block, tile, n_words, gradients, work.staged_words[thread], gathered)
        _round(len(block), gathered, growth.gradient_scale, growth.hessian_scale, sums)
        for place in range(0 if n_words else len(lanes)):
            _stage_column(work, block, lanes[place], bins[lanes[place] - first_lane :])
        for place in range(0, len(lanes), LANES_PER_SWEEP):
            _sweep(len(block), bins, sums, lanes[place:], first_lane, cells[place * LANE_WORDS :])


@never_inline
def _stage(rows: Any, tile: Any, n_words: int, gradients: Any, words: Any, gathered: Any) -> None:
    for i in range(len(rows)):
        row, later = rows[i], rows[i + ROWS_AHEAD]
        prefetch(tile, later * n_words)
        prefetch(gradients, 2 * later)
        copy_items(tile, row * n_words, words, i * (TILE_LANES // 8), TILE_LANES // 8)
        copy_items(gradients, 2 * row, gathered, 2 * i, 2)


@never_inline
def _round(n_rows: int, gradients: Any, gradient_scale: float, hessian_scale: float, sums: Any) -> None:
    for i in range(n_rows):
        sums[2 * i], sums[2 * i + 1] = _row_words(gradients, i, gradient_scale, hessian_scale)


@rarely_run
def _stage_column(work: Work, rows: Any, lane: int, bins: Any) -> None:
    kept = 0
    for member in work.members[work.lane_starts[lane] : work.lane_starts[lane + 1]]:
        plane, radix, offset = work.planes[member.first_plane * len(work.row_list) :], member.radix, member.offset
        for i in range(len(rows)):
            prefetch(plane, rows[i + ROWS_AHEAD])
            bins[i * TILE_LANES] = (bins[i * TILE_LANES] & kept) + lane_term(plane[rows[i]], radix, offset)
        kept = -1


@never_inline
def _sweep(n_rows: int, bins: Any, sums: Any, lanes: Any, first_lane: int, cells: Any) -> None:
    """Add rows to the first four lanes, or to as many as there are. Each count gets a loop of its own."""
    if len(lanes) == 1:
        _sweep_lanes(1, n_rows, bins, sums, lanes, first_lane, cells)
    elif len(lanes) == 2:
        _sweep_lanes(2, n_rows, bins, sums, lanes, first_lane, cells)
    elif len(lanes) == 3:
        _sweep_lanes(3, n_rows, bins, sums, lanes, first_lane, cells)
    else:
        _sweep_lanes(4, n_rows, bins, sums, lanes, first_lane, cells)


@inline
def _sweep_lanes(n_lanes: int, n_rows: int, bins: Any, sums: Any, lanes: Any, first_lane: int, cells: Any) -> None:
    a, b = bins[lanes[0] - first_lane :], bins[lanes[1 % n_lanes] - first_lane :]
    c, d = bins[lanes[2 % n_lanes] - first_lane :], bins[lanes[3 % n_lanes] - first_lane :]
    for i in range(n_rows):
        pair, at = read_pair(sums, 2 * i), i * TILE_LANES
        own = a[at], b[at], c[at], d[at]  # Read first: a later read would have to wait for the additions.
        for lane in range(n_lanes):
            add_pair(cells, 2 * own[lane] + lane * LANE_WORDS, pair)


def _sum_wide(work: Work, rows: Any, feature: Any, cells: Any) -> None:
    gradients, growth = work.gradients[work.control[OUTPUT]], work.growths[work.control[OUTPUT]]
    for i in range(len(rows)):
        row = i64(rows[i])
        b = bin_of(work.planes, len(work.row_list), feature.first_plane, feature.n_planes, row)
        add_pair(cells, 2 * b, _row_words(gradients, row, growth.gradient_scale, growth.hessian_scale))


@never_inline
def _flush_lane(work: Work, side: int, lane: int, cells: Any, spare: Any) -> None:
    """Move a lane's cells into a histogram that other threads may be adding to, and leave them zero."""
    nodes, growth = work.nodes[work.control[OUTPUT]], work.growths[work.control[OUTPUT]]
    has_large_parent = nodes[nodes[growth.first_child].parent].count > MAX_PACKED_ROWS
    states, slot, number = work.flush_states[side], work.children[side].slot, work.control[BUILD_NUMBER]
    state, n_spins = atomic_read(states, lane), 0
    while state == LOCKED or not atomic_replace(states, lane, state, LOCKED):
        n_spins = spin(n_spins)
        state = atomic_read(states, lane)
    kept, digit, total, is_new_digit = -i64(state == number), cells, (0, 0), True
    for member in work.members[work.lane_starts[lane] : work.lane_starts[lane + 1]]:
        n_bins, first = work.features[member.feature].n_bins, work.first_cells[member.feature]
        if is_new_digit:
            digit = spare if member.radix > 1 else cells
            if member.radix > 1:
                _fold_digit(cells, member.n_values, member.radix, digit)
            total = _sum_cells(digit, member.n_values if member.offset else 0)
        source, is_new_digit = spare[LANE_WORDS:] if member.offset else digit, member.offset == 0
        if member.offset:
            _take_feature(digit, total, member.offset, n_bins, source)
        if has_large_parent:
            hessians = work.hessian_pool[slot][first:]
            for b in range(n_bins):
                hessians[b] = (hessians[b] & kept) + (source[2 * b + 1] >> COUNT_BITS)
        _move(source, work.pool[slot][2 * first :], 2 * n_bins, state == number)
    atomic_replace(states, lane, LOCKED, number)


@never_inline
def _move(source: Any, target: Any, n_words: int, adds: bool) -> None:
    if adds:
        for word in range(n_words):
            target[word] += source[word]
    else:
        for word in range(n_words):
            target[word] = source[word]
    for word in range(n_words):
        source[word] = 0


def _fold_digit(cells: Any, n_values: int, radix: int, digit_cells: Any) -> None:
    """Sum a shared lane's cells by their highest digit, and leave them summed by the other digits."""
    for b in range(n_values):
        gradient, hessian_and_count = 0, 0
        for rest in range(radix):
            at = 2 * (b * radix + rest)
            pair = read_pair(cells, at)
            cells[at], cells[at + 1] = 0, 0
            add_pair(cells, 2 * rest, pair)
            gradient, hessian_and_count = gradient + pair[0], hessian_and_count + pair[1]
        digit_cells[2 * b], digit_cells[2 * b + 1] = gradient, hessian_and_count


@rarely_run
def _sum_cells(cells: Any, n_cells: int) -> Cell:
    gradient, hessian_and_count = 0, 0
    for b in range(n_cells):
        gradient, hessian_and_count = gradient + cells[2 * b], hessian_and_count + cells[2 * b + 1]
    return gradient, hessian_and_count


@rarely_run
def _take_feature(digit: Any, total: Cell, offset: int, n_bins: int, own: Any) -> None:
    """Take one feature's cells out of a shared digit. Its rows are in the first bin of all the others."""
    for word in range(2, 2 * n_bins):
        own[word], digit[2 * offset + word] = digit[2 * offset + word], 0
    taken = _sum_cells(own[2:], n_bins - 1)
    add_pair(digit, 0, taken)
    own[0], own[1] = total[0] - taken[0], total[1] - taken[1]


def subtract_sibling(work: Work, child: Any, count: int, f: int) -> None:
    first, n_bins = work.first_cells[f], work.features[f].n_bins
    _subtract(work.pool[child.slot][2 * first :], work.pool[child.sibling_slot][2 * first :], 2 * n_bins)
    if count > MAX_PACKED_ROWS:
        _subtract(work.hessian_pool[child.slot][first:], work.hessian_pool[child.sibling_slot][first:], n_bins)


@never_inline
def _subtract(own: Any, other: Any, n_words: int) -> None:
    for word in range(n_words):
        own[word] -= other[word]


@never_inline
def unpack(work: Work, thread: int, node: Any, f: int) -> Any:
    """Return one feature's histogram in the three planes that formulas read."""
    first, n_cells, histogram = work.first_cells[f], work.rules[0].n_cells, work.unpacked[thread]
    cells, hessians = work.pool[node.slot][2 * first :], work.hessian_pool[node.slot][first:]
    for b in range(work.features[f].n_bins):
        hessian = hessians[b] if node.count > MAX_PACKED_ROWS else cells[2 * b + 1] >> COUNT_BITS
        histogram[b], histogram[n_cells + b] = cells[2 * b], hessian
        histogram[2 * n_cells + b] = cells[2 * b + 1] - (hessian << COUNT_BITS)
    return histogram
