"""The pieces that growing a tree on the CPU is cut into. Tasks of one phase may run on any threads at once."""

from __future__ import annotations

from typing import Any

import numpy as np

from emberboost.backends.cpu.histograms import (
    LANE_CELLS,
    MAX_ROWS_PER_FLUSH,
    TILE_WIDTH,
    flush,
    subtract,
    sum_packed,
    sum_wide,
)
from emberboost.backends.cpu.intrinsics import prefetch
from emberboost.backends.cpu.jit import never_inline
from emberboost.backends.cpu.spans import Bundle
from emberboost.formulas.feature_choice import is_searched
from emberboost.formulas.fixed_point import CENSUS_SIZE, N_EXPONENTS, exponent_of
from emberboost.formulas.growth import can_split
from emberboost.formulas.language import atomic_add
from emberboost.formulas.records import NO_SLOT
from emberboost.formulas.routing import IN_FULL, bin_goes_right, bin_of, pack_step, packed_side
from emberboost.formulas.split_search import (
    bin_sums,
    category_key,
    is_sortable,
    n_ordered_categories,
    propose_threshold,
    scan_categories,
    scan_thresholds,
)

CHUNK_ROWS = 8192
ROWS_AHEAD = 32
# Places in `control`. Those that all threads poll or update lie on cache lines of their own.
UNCLAIMED, UNFINISHED, LEFT_CURSOR, RIGHT_CURSOR, PAUSED, PHASE = range(0, 96, 16)
N_TASKS, PARENT, N_PARTS, ROUND, OUTPUT, PAUSES_TO_REDUCE, EFFORT, CONTROL_SIZE = range(PHASE + 1, PHASE + 9)


class Work(Bundle):
    """Everything that one tree's tasks read and write."""

    control: Any
    rules: Any
    features: Any
    tiles: Any
    lanes: Any
    groups: Any
    planes: Any
    packed: Any  # u8[tile, row, lane]
    in_bag: Any
    census: Any
    heap: Any
    children: Any
    row_list: Any  # u32[2 * row]: children's rows lie in the other half than their parent's.
    ranges: Any  # i64[node, 2]: where its rows start and stop in the list.
    pool: Any  # i64[slot, word]
    flush_states: Any  # [child, feature]
    candidates: Any  # [child, feature]
    orders: Any  # [child, ...]
    splittable: Any
    tree_features: Any
    node_features: Any  # [child, feature]
    cells: Any  # The rest of these are [thread, ...].
    lefts: Any
    rights: Any
    keys: Any
    growth: Any  # The rest are this tree's parts of the grower's arrays.
    gradients: Any
    nodes: Any
    bitsets: Any
    node_of_row: Any


@never_inline
def take_census(work: Work, task: int, thread: int) -> None:
    """Count a chunk's exponents, and put its rows in the root."""
    start = max(task * CHUNK_ROWS, 0)
    stop = min(start + CHUNK_ROWS, len(work.node_of_row))
    counts, kept, gradients = work.cells[thread], work.lefts[thread], work.gradients
    has_bag, n_kept = work.rules[0].has_bag != 0, 0
    for row in range(start, stop):
        counts[exponent_of(gradients[2 * row])] += 1
        counts[N_EXPONENTS + exponent_of(gradients[2 * row + 1])] += 1
        work.node_of_row[row] = 0
        kept[np.uint64(n_kept)] = row
        n_kept += work.in_bag[row] != 0 if has_bag else True
    for exponent in range(CENSUS_SIZE):
        if counts[exponent]:
            atomic_add(work.census, exponent, counts[exponent])
            counts[exponent] = 0
    copy_rows(kept, n_kept, work.row_list[atomic_add(work.control, LEFT_CURSOR, n_kept) :])


def copy_rows(source: Any, n_rows: int, target: Any) -> None:
    for i in range(n_rows):
        target[i] = source[i]


@never_inline
def partition(work: Work, task: int, thread: int) -> None:
    """Move a chunk of the parent's rows to the two ends of its range in the other half. Sums ignore their order."""
    index = work.control[PARENT]
    node, n_rows = work.nodes[index], len(work.node_of_row)
    feature = work.features[node.feature]
    start = work.ranges[index][0] + task * CHUNK_ROWS
    rows = work.row_list[start : min(start + CHUNK_ROWS, work.ranges[index][1])]
    lefts, rights, n_right = work.lefts[thread], work.rights[thread], 0
    step, plane = pack_step(node, feature), work.planes[feature.first_plane * n_rows :]
    first_word = index * work.rules[0].n_bitset_words
    for i in range(len(rows)):
        row = rows[i]
        prefetch(plane, rows[min(i + ROWS_AHEAD, len(rows) - 1)])
        lefts[np.uint64(i - n_right)], rights[np.uint64(n_right)] = row, row
        if step & IN_FULL:
            b = bin_of(plane, n_rows, 0, feature.n_planes, np.int64(row))
            n_right += bin_goes_right(node, feature, work.bitsets, first_word, b)
        else:
            n_right += packed_side(step, np.int64(plane[row]))
    n_left, target = len(rows) - n_right, work.row_list
    copy_rows(lefts, n_left, target[atomic_add(work.control, LEFT_CURSOR, n_left) :])
    copy_rows(rights, n_right, target[atomic_add(work.control, RIGHT_CURSOR, -n_right) - n_right :])


@never_inline
def build_histogram(work: Work, task: int, thread: int) -> None:
    """Sum one part of the rows of each child that is built from rows, for one tile."""
    n_parts, growth, cells = work.control[N_PARTS], work.growth[0], work.cells[thread]
    t, part = task // n_parts, task % n_parts
    tile, tile_bytes = work.tiles[t], len(work.node_of_row) * TILE_WIDTH
    for side in range(growth.n_children):
        child = work.children[side]
        if child.sibling_slot != NO_SLOT:
            continue
        first, histogram = work.ranges[growth.first_child + side][0], work.pool[child.slot]
        n_rows = work.ranges[growth.first_child + side][1] - first
        rows = work.row_list[first + n_rows * part // n_parts : first + n_rows * (part + 1) // n_parts]
        for start in range(0, max(len(rows), 1), MAX_ROWS_PER_FLUSH):
            piece = rows[start : start + MAX_ROWS_PER_FLUSH]
            if tile.n_lanes:
                sum_packed(piece, work.gradients, growth, work.packed[t * tile_bytes :], tile.n_lanes, cells)
            else:
                sum_wide(piece, work.gradients, growth, work.planes, work.features[tile.feature], cells)
            n_lanes = max(tile.n_lanes, 1)
            for turn in range(n_lanes):
                lane = (turn + part * n_lanes // n_parts) % n_lanes  # Parts start apart, so that they rarely wait.
                f = work.lanes[t * TILE_WIDTH + lane] if tile.n_lanes else tile.feature
                flush(cells[2 * lane * LANE_CELLS :], work.features[f], histogram, work.flush_states[side], f)
            for lane in range(n_lanes, TILE_WIDTH):  # Spare lanes counted every row in bin 0.
                cells[2 * lane * LANE_CELLS], cells[2 * lane * LANE_CELLS + 1] = 0, 0


@never_inline
def search_features(work: Work, task: int, thread: int) -> None:
    """Find both children's candidates for one range of features."""
    rules, growth, n_tasks = work.rules[0], work.growth[0], work.control[N_TASKS]
    for f in range(rules.n_features * task // n_tasks, rules.n_features * (task + 1) // n_tasks):
        for side in range(growth.n_children):
            index, child = growth.first_child + side, work.children[side]
            node, feature, candidate = work.nodes[index], work.features[f], work.candidates[side][f]
            found, histogram, candidate.gain = False, work.pool[child.slot], 0.0
            if can_split(rules, growth, node) and is_searched(rules, node, f, work.tree_features, work.splittable):
                if child.sibling_slot != NO_SLOT:
                    subtract(histogram, work.pool[child.sibling_slot], feature)
                if feature.categorical_index >= 0:
                    order = work.orders[side][2 * feature.categorical_index * rules.max_categories :]
                    n_ordered = order_categories(rules, growth, feature, histogram, work.keys[thread], order)
                    found = scan_categories(rules, growth, node, feature, histogram, order, n_ordered, candidate)
                else:
                    found = search_thresholds(rules, growth, node, feature, histogram, candidate)
            work.splittable[index * rules.n_features + f] = found


def search_thresholds(rules: Any, growth: Any, node: Any, feature: Any, histogram: Any, candidate: Any) -> bool:
    gain, rank, gradient, hessian, count = scan_thresholds(
        rules,
        growth,
        node,
        feature,
        histogram,
        np.int64(0),
        np.int64(feature.n_bins),
        np.int64(0),
        np.int64(0),
        np.int64(0),
    )
    if rank:
        propose_threshold(rules, node, feature, candidate, gain, rank, gradient, hessian, count)
    return bool(rank)


def order_categories(rules: Any, growth: Any, feature: Any, histogram: Any, keys: Any, order: Any) -> int:
    """Fill `order` as `scan_categories` wants it, by insertion: few of thousands of bins enter either end."""
    if feature.n_bins <= rules.max_one_hot:
        return 0
    size, n_sortable = rules.max_categories, 0
    for b in range(1, feature.n_bins):
        gradient, hessian, count = bin_sums(rules, feature, histogram, b)
        if is_sortable(rules, count):
            key = keys[b] = category_key(rules, growth, gradient, hessian)
            for first in (0, size):
                at = min(n_sortable, size)
                while at > 0 and (key >= keys[order[first + at - 1]] if first else key < keys[order[at - 1]]):
                    if at < size:
                        order[first + at] = order[first + at - 1]
                    at -= 1
                if at < size:
                    order[first + at] = b
            n_sortable += 1
    return n_ordered_categories(rules, n_sortable)


def label_rows(work: Work, index: int) -> None:
    """Tell a node's rows where they are, if it was not partitioned further."""
    node = work.nodes[index]
    if node.slot != NO_SLOT and (node.left == 0 or work.nodes[node.left].slot == NO_SLOT):
        for i in range(work.ranges[index][0], work.ranges[index][1]):
            work.node_of_row[work.row_list[i]] = index
