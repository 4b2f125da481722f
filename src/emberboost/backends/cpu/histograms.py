"""Sum rows' gradients into histograms on the CPU.

A cell has two words, which one vector instruction adds to: the gradient sum, and the hessian sum shifted above the
count. The second is exact up to MAX_PACKED_ROWS rows and wraps around beyond. So larger nodes keep their hessian sums
apart as well, from which the counts follow.
"""

from __future__ import annotations

from typing import Any

from emberboost.backends.cpu.compiler.intrinsics import add_pair, atomic_read, atomic_replace, prefetch, read_pair
from emberboost.backends.cpu.compiler.jit import inline, never_inline, rarely_run
from emberboost.backends.cpu.crew import spin
from emberboost.backends.cpu.packing import LANE_VALUES, TILE_LANES
from emberboost.backends.cpu.work import BUILD_NUMBER, N_NARROW_LANES, OUTPUT, TILE_WIDTH, Work
from emberboost.formulas.feature_choice import is_searched
from emberboost.formulas.fixed_point import fixed_gradient, fixed_hessian
from emberboost.formulas.language import i64
from emberboost.formulas.routing import bin_of

COUNT_BITS = 17
MAX_PACKED_ROWS = 1 << (COUNT_BITS - 1)
LANE_WORDS = 2 * (LANE_VALUES + 4)  # The padding keeps equal bins of different lanes out of one cache set.
FOLD_START = TILE_LANES * LANE_WORDS  # In a thread's cells: room for one feature of a shared lane.
LANES_PER_SWEEP = 4  # Their cells fill half of a first-level cache.
STAGED_ROWS = 2048
ROWS_AHEAD = 32
LOCKED = -1  # A lane's flush state is otherwise the number of the last build that filled it.


def sum_lanes(work: Work, thread: int, side: int, rows: Any, first_lane: int, last_lane: int, turn: int) -> None:
    """Add rows to a child's histogram, for one wide lane or for lanes of one tile. Flushing begins at lane `turn`."""
    nodes, growth = work.nodes[work.control[OUTPUT]], work.growths[work.control[OUTPUT]]
    lanes, n_lanes, cells = work.lanes[thread], 0, work.cells[thread]
    for lane in range(first_lane, last_lane):
        is_used = False
        for member in range(work.lane_starts[lane], work.lane_starts[lane + 1]):
            f = work.members[member]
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
            _sum_wide(work, piece, work.features[work.members[work.lane_starts[first_lane]]], cells)
        for step in range(n_lanes):
            place = (step + turn) % n_lanes
            _flush_lane(work, side, lanes[place], cells[place * LANE_WORDS :], cells[FOLD_START:])


@inline
def _row_words(gradients: Any, row: int, gradient_scale: float, hessian_scale: float) -> tuple[int, int]:
    hessian = fixed_hessian(gradients[2 * row + 1], hessian_scale)
    return fixed_gradient(gradients[2 * row], gradient_scale), (hessian << COUNT_BITS) + 1


@never_inline
def _sum_narrow(work: Work, thread: int, rows: Any, lanes: Any) -> None:
    """Gather a block of rows, then sweep it for a few lanes at a time."""
    width, growth, cells = work.control[TILE_WIDTH], work.growths[work.control[OUTPUT]], work.cells[thread]
    tile, first_lane = work.tiles[lanes[0] // width], lanes[0] // width * width
    gradients, bins, sums = work.gradients[work.control[OUTPUT]], work.staged_bins[thread], work.staged_sums[thread]
    n_words = width >> 3 if len(tile) else 0  # Without a tile, `_stage` copies the spare line after it.
    for start in range(0, len(rows), STAGED_ROWS):
        n_rows = min(STAGED_ROWS, len(rows) - start)
        _stage(rows[start:], n_rows, tile, n_words, gradients, growth, work.staged_words[thread], sums)
        for place in range(0 if n_words else len(lanes)):
            _stage_column(work, rows[start:], n_rows, lanes[place], bins[lanes[place] - first_lane :])
        place = 0
        while place + LANES_PER_SWEEP <= len(lanes):
            _sweep_four(n_rows, bins, sums, lanes[place:], first_lane, cells[place * LANE_WORDS :])
            place += LANES_PER_SWEEP
        while place < len(lanes):
            _sweep_one(n_rows, bins[lanes[place] - first_lane :], sums, cells[place * LANE_WORDS :])
            place += 1


@never_inline
def _stage(rows: Any, n_rows: int, tile: Any, n_words: int, gradients: Any, growth: Any, words: Any, sums: Any) -> None:
    last, gradient_scale, hessian_scale = len(rows) - 1, growth.gradient_scale, growth.hessian_scale
    for i in range(n_rows):
        row, later = i64(rows[i]), i64(rows[min(i + ROWS_AHEAD, last)])
        prefetch(tile, later * n_words)
        prefetch(gradients, 2 * later)
        for word in range(TILE_LANES // 8):
            words[i * (TILE_LANES // 8) + word] = tile[row * n_words + word]
        sums[2 * i], sums[2 * i + 1] = _row_words(gradients, row, gradient_scale, hessian_scale)


@rarely_run
def _stage_column(work: Work, rows: Any, n_rows: int, lane: int, bins: Any) -> None:
    last, kept = len(rows) - 1, 0
    for member in range(work.lane_starts[lane], work.lane_starts[lane + 1]):
        f = work.members[member]
        plane, radix = work.planes[work.features[f].first_plane * len(work.row_list) :], work.radices[f]
        for i in range(n_rows):
            prefetch(plane, rows[min(i + 2 * ROWS_AHEAD, last)])
            bins[i * TILE_LANES] = (bins[i * TILE_LANES] & kept) + plane[rows[i]] * radix
        kept = -1


@never_inline
def _sweep_four(n_rows: int, bins: Any, sums: Any, lanes: Any, first_lane: int, cells: Any) -> None:
    a, b = bins[lanes[0] - first_lane :], bins[lanes[1] - first_lane :]
    c, d = bins[lanes[2] - first_lane :], bins[lanes[3] - first_lane :]
    for i in range(n_rows):
        pair, at = read_pair(sums, 2 * i), i * TILE_LANES
        bin_a, bin_b, bin_c, bin_d = a[at], b[at], c[at], d[at]
        add_pair(cells, 2 * bin_a, pair)
        add_pair(cells, 2 * bin_b + LANE_WORDS, pair)
        add_pair(cells, 2 * bin_c + 2 * LANE_WORDS, pair)
        add_pair(cells, 2 * bin_d + 3 * LANE_WORDS, pair)


def _sweep_one(n_rows: int, bins: Any, sums: Any, cells: Any) -> None:
    for i in range(n_rows):
        add_pair(cells, 2 * bins[i * TILE_LANES], read_pair(sums, 2 * i))


def _sum_wide(work: Work, rows: Any, feature: Any, cells: Any) -> None:
    gradients, growth = work.gradients[work.control[OUTPUT]], work.growths[work.control[OUTPUT]]
    for i in range(len(rows)):
        row = i64(rows[i])
        b = bin_of(work.planes, len(work.row_list), feature.first_plane, feature.n_planes, row)
        add_pair(cells, 2 * b, _row_words(gradients, row, growth.gradient_scale, growth.hessian_scale))


@never_inline
def _flush_lane(work: Work, side: int, lane: int, cells: Any, digit_cells: Any) -> None:
    """Move a lane's cells into a histogram that other threads may be adding to, and leave them zero."""
    nodes, growth = work.nodes[work.control[OUTPUT]], work.growths[work.control[OUTPUT]]
    has_large_parent = nodes[nodes[growth.first_child].parent].count > MAX_PACKED_ROWS
    states, slot, number = work.flush_states[side], work.children[side].slot, work.control[BUILD_NUMBER]
    state, n_spins = atomic_read(states, lane), 0
    while state == LOCKED or not atomic_replace(states, lane, state, LOCKED):
        n_spins = spin(n_spins)
        state = atomic_read(states, lane)
    kept = -i64(state == number)
    for member in range(work.lane_starts[lane], work.lane_starts[lane + 1]):
        f, source = work.members[member], cells
        n_bins, first = work.features[f].n_bins, work.first_cells[f]
        if work.radices[f] > 1:
            _fold_digit(cells, n_bins, work.radices[f], digit_cells)
            source = digit_cells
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


def _fold_digit(cells: Any, n_bins: int, radix: int, digit_cells: Any) -> None:
    """Sum a shared lane's cells by their highest digit, and leave them summed by the other digits."""
    for b in range(n_bins):
        gradient, hessian_and_count = 0, 0
        for rest in range(radix):
            at = 2 * (b * radix + rest)
            pair = read_pair(cells, at)
            cells[at], cells[at + 1] = 0, 0
            add_pair(cells, 2 * rest, pair)
            gradient, hessian_and_count = gradient + pair[0], hessian_and_count + pair[1]
        digit_cells[2 * b], digit_cells[2 * b + 1] = gradient, hessian_and_count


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
