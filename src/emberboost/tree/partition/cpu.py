"""The pieces that growing a tree on the CPU is cut into. Tasks of one phase may run on any threads at once."""

from __future__ import annotations

from typing import Any

from emberboost.compiler.jit import inline, never_inline
from emberboost.compiler.llvm.intrinsics import prefetch
from emberboost.formulas.language import atomic_add
from emberboost.tree.cpu_workspace import (
    N_NARROW_LANES,
    N_PARTS,
    N_SLICES,
    N_TASKS,
    OUTPUT,
    PARENT,
    ROWS_AHEAD,
    SEARCHES_AT_ONCE,
    TILE_WIDTH,
    Work,
)
from emberboost.tree.evaluate.cpu import search_feature
from emberboost.tree.fixed_point import CENSUS_SIZE, N_EXPONENTS, exponent_of
from emberboost.tree.histogram.cpu import LANES_PER_SWEEP, sum_lanes
from emberboost.tree.partition.routing import IN_FULL, bin_goes_right, bin_of, left_child_of, pack_step, packed_side
from emberboost.tree.state import NO_SLOT

CHUNK_ROWS = 4096


def _chunk(work: Work, task: int) -> tuple[int, int]:
    """Return where a task's share of the parent's rows starts and stops."""
    limits = work.ranges[work.control[PARENT]]
    start = limits[0] + task * CHUNK_ROWS
    return start, min(start + CHUNK_ROWS, limits[1])


@never_inline
def take_census(work: Work, task: int, thread: int) -> None:
    """Count the exponents of some chunks, and send their rows left if they are in the bag."""
    counts, output, n_rows = work.cells[thread], work.control[OUTPUT], len(work.row_list)
    gradients, node_of_row, has_bag = work.gradients[output], work.node_of_row[output], work.rules[0].has_bag != 0
    n_chunks, n_tasks = len(work.n_lefts) - 1, work.control[N_TASKS]
    for chunk in range(n_chunks * task // n_tasks, n_chunks * (task + 1) // n_tasks):
        start, stop = chunk * CHUNK_ROWS, min((chunk + 1) * CHUNK_ROWS, n_rows)
        for row in range(start, stop):
            own = counts[(row & 1) * (CENSUS_SIZE + 8) :]  # Equal exponents in a row would wait for each other.
            own[exponent_of(gradients[2 * row])] += 1
            own[N_EXPONENTS + exponent_of(gradients[2 * row + 1])] += 1
        if has_bag:
            left = start
            for row in range(start, stop):
                node_of_row[row], work.spare_rows[left] = 0, row
                left += work.in_bag[row] != 0
            work.n_lefts[chunk + 1] = left - start
        else:
            for row in range(start, stop):
                work.row_list[row] = row
    for exponent in range(CENSUS_SIZE):
        twin = exponent + CENSUS_SIZE + 8
        if counts[exponent] + counts[twin]:
            atomic_add(work.census, exponent, counts[exponent] + counts[twin])
            counts[exponent], counts[twin] = 0, 0


@never_inline
def partition(work: Work, task: int, thread: int) -> None:
    """Sort a chunk of the parent's rows to the two ends of its spare room."""
    index, output, n_rows = work.control[PARENT], work.control[OUTPUT], len(work.row_list)
    node, (start, stop) = work.nodes[output][index], _chunk(work, task)
    feature, rows, spare = work.features[node.feature], work.row_list[start:stop], work.spare_rows[start:stop]
    plane, n_right = work.planes[feature.first_plane * n_rows :], 0
    bitset = work.bitsets[output][index * work.rules[0].n_bitset_words :]
    if feature.n_planes > 1:
        for i in range(len(rows)):
            b = bin_of(plane, n_rows, 0, feature.n_planes, rows[i])
            n_right = _deal(rows, i, bin_goes_right(node, feature, bitset, 0, b), spare, n_right)
    else:
        sides = _list_sides(node, feature, bitset, work.sides[thread])
        for i in range(len(rows)):
            prefetch(plane, rows[i + ROWS_AHEAD])
            n_right = _deal(rows, i, sides[plane[rows[i]]], spare, n_right)
    work.n_lefts[task + 1] = len(rows) - n_right


@never_inline
def _list_sides(node: Any, feature: Any, bitset: Any, sides: Any) -> Any:
    """Say for each bin whether it goes right."""
    step = pack_step(node, feature)
    if step & IN_FULL:
        for b in range(feature.n_bins):
            sides[b] = bin_goes_right(node, feature, bitset, 0, b)
    else:
        for b in range(feature.n_bins):
            sides[b] = packed_side(step, b)
    return sides


@inline
def _deal(rows: Any, i: int, side: int, spare: Any, n_right: int) -> int:
    """Write a row to its side without a branch, and return how many have gone right."""
    spare[i + ((len(rows) - 1 - i) & -side) - n_right] = rows[i]
    return n_right + side


@never_inline
def move_rows(work: Work, task: int, n_tasks: int) -> None:
    """Bring a sorted chunk back into the list, after the same sides of the chunks before it."""
    (start, stop), first = _chunk(work, task), work.ranges[work.control[PARENT]][0]
    n_before, n_left = work.n_lefts[task], work.n_lefts[task + 1] - work.n_lefts[task]
    spare, lefts = work.spare_rows[start:stop], work.row_list[first + n_before :]
    rights = work.row_list[start + work.n_lefts[n_tasks] - n_before :]
    for i in range(n_left):
        lefts[i] = spare[i]
    for i in range(len(spare) - n_left):
        rights[i] = spare[len(spare) - 1 - i]


@never_inline
def build_histograms(work: Work, task: int, thread: int) -> None:
    """Sum one part of the rows of each child that is built from rows, for a slice of a tile or for one wide lane."""
    control, growth = work.control, work.growths[work.control[OUTPUT]]
    n_parts, n_slices = control[N_PARTS], control[N_SLICES]
    piece, part = task // n_parts, task % n_parts
    first_lane = control[N_NARROW_LANES] + piece - len(work.tiles) * n_slices
    last_lane = first_lane + 1
    if piece < len(work.tiles) * n_slices:
        n_sweeps = control[TILE_WIDTH] // LANES_PER_SWEEP
        last_lane = min((piece + 1) * n_sweeps // n_slices * LANES_PER_SWEEP, control[N_NARROW_LANES])
        first_lane = min(piece * n_sweeps // n_slices * LANES_PER_SWEEP, last_lane)
    for side in range(growth.n_children):
        if work.children[side].sibling_slot == NO_SLOT:
            limits = work.ranges[growth.first_child + side]
            rows = work.row_list[limits[0] : limits[1]]
            rows = rows[len(rows) * part // n_parts : len(rows) * (part + 1) // n_parts]
            turn = part * (last_lane - first_lane) // n_parts  # Parts start flushing apart, so that they rarely wait.
            sum_lanes(work, thread, side, rows, first_lane, last_lane, turn)
    if control[SEARCHES_AT_ONCE]:
        for member in range(work.lane_starts[first_lane], work.lane_starts[last_lane]):
            search_feature(work, thread, work.members[member].feature)


def search_features(work: Work, task: int, thread: int) -> None:
    n_features, n_tasks = len(work.features), work.control[N_TASKS]
    for member in range(n_features * task // n_tasks, n_features * (task + 1) // n_tasks):
        search_feature(work, thread, work.members[member].feature)


@never_inline
def label_rows(work: Work, task: int) -> None:
    """Tell a range of rows in which node they end. Threads that took a node each would share lines."""
    output, n_rows, n_tasks = work.control[OUTPUT], len(work.row_list), work.control[N_TASKS]
    nodes, node_of_row = work.nodes[output], work.node_of_row[output]
    start, stop = n_rows * task // n_tasks, n_rows * (task + 1) // n_tasks
    for index in range(work.growths[output].n_nodes):
        node = nodes[index]
        if node.slot != NO_SLOT and (node.left == 0 or nodes[node.left].slot == NO_SLOT):
            rows = work.row_list[work.ranges[index][0] : work.ranges[index][1]]
            rows = rows[_count_below(rows, start) : _count_below(rows, stop)]
            step = pack_step(node, work.features[node.feature]) if node.pick else IN_FULL
            if step & IN_FULL:
                for row in rows:
                    node_of_row[row] = index
            else:  # Its split needed no partition. Taking it here needs no branch, as it would in the score update.
                plane = work.planes[work.features[node.feature].first_plane * n_rows :]
                for row in rows:
                    node_of_row[row] = left_child_of(step) + packed_side(step, plane[row])


def _count_below(rows: Any, limit: int) -> int:
    low, high = 0, len(rows)
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if rows[middle] < limit else (low, middle)
    return low
