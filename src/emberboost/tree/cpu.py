"""Grow trees on the CPU, one split at a time.

The calling thread takes a tree through its phases in one compiled loop, and shares each phase's tasks out to threads.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from emberboost.compiler.jit import jit, rarely_run
from emberboost.compiler.llvm.intrinsics import job_of
from emberboost.runtime.thread_pool import ThreadPool, parallel_for
from emberboost.tree.constraints.feature_choice import choose_features
from emberboost.tree.cpu_workspace import (
    BUILD_NUMBER,
    CONTROL_SIZE,
    EFFORT,
    IS_SHARDED,
    N_NARROW_LANES,
    N_PARTS,
    N_SLICES,
    N_TASKS,
    N_USED_SLOTS,
    OUTPUT,
    PARENT,
    PHASE,
    ROUND,
    ROWS_AHEAD,
    SEARCHES_AT_ONCE,
    TILE_WIDTH,
    TOTAL_ROWS,
    Work,
)
from emberboost.tree.evaluate.cpu import VECTOR_BINS, choose_split
from emberboost.tree.evaluate.split_search import bin_sums
from emberboost.tree.fixed_point import CENSUS_SIZE, N_EXPONENTS, scale_gradients, scale_hessians
from emberboost.tree.grower import Grower, GrowthTask
from emberboost.tree.histogram.cpu import CELL_WORDS, LANES_PER_SWEEP, MAX_PACKED_ROWS, STAGED_ROWS, unpack
from emberboost.tree.histogram.cpu_packing import LANE_VALUES, TILE_LANES, aligned_zeros, histogram_order, layout_of
from emberboost.tree.partition.cpu import (
    CHUNK_ROWS,
    build_histograms,
    label_rows,
    move_rows,
    partition,
    search_features,
    take_census,
)
from emberboost.tree.plan import assign_slots, begin_tree, end_tree, offer, open_children, open_root, pick_splits
from emberboost.tree.state import NO_SLOT, Candidate, Child

if TYPE_CHECKING:
    from emberboost.runtime.cpu import CpuBackend

BEGIN, CENSUS, PARTITION, MOVE, BUILD, SEARCH, LABEL, DONE = range(8)
# What building histograms costs a thread, in nanoseconds.
GATHER_COST = 8  # Of a row, for each task that reads it. Adding it to a lane costs 1.
FLUSH_COST = 1000  # Of a lane, for each part of the rows.
SEARCH_COST = 2000  # Of a feature, in both children.
PHASE_COST = 5000  # Of a hand-off, with the waiting at its end.
AMPLE_PART_ROWS = 1 << 15  # Parts of this size lose nothing to flushing, and more of them even out slow threads.
MIN_CELLS_PER_THREAD = 80_000  # Of the table.
TASKS_PER_THREAD = 4
ROWS_PER_LABEL_TASK = 1 << 16
EFFORT_BETWEEN_PAUSES = 300_000_000  # Cells summed or searched by each thread; a pause lets Python see Ctrl-C.
DEFAULT_POOL_BYTES = 2 << 30  # Only the slots that get used take memory.


class CpuGrower(Grower):
    def __init__(self, backend: CpuBackend, task: GrowthTask) -> None:
        super().__init__(backend, task, node_capacity=2 * int(task.rules["max_leaves"][0]) - 1)
        rows, n_features, capacity, n_bins = task.rows, len(task.features), self.trees.capacity, task.features["n_bins"]
        packed, total_rows = layout_of(backend, rows, task.by_columns), task.collective.total_rows(rows.n_rows)
        # Formulas see one feature's histogram at a time.
        max_bins = -(-int(n_bins.max()) // VECTOR_BINS) * VECTOR_BINS
        self.features["first_cell"], self.features["cell_stride"], self.rules["n_cells"] = 0, 1, max_bins
        sizes = (n_bins.astype(np.int64) + 3) & -4  # Whole cache lines, in the order of their lanes.
        first_cells, n_cells, order = np.empty_like(sizes), int(sizes.sum()), histogram_order(task.features)
        first_cells[order] = sizes[order].cumsum() - sizes[order]
        n_hessians = n_cells if total_rows > MAX_PACKED_ROWS else 0
        budget = min(task.collective.gather(task.pool_bytes or DEFAULT_POOL_BYTES))
        self.plan_pool(budget // (8 * (2 * n_cells + n_hessians)), max_expansions=1)
        n_threads = min(backend.n_threads, 1 + rows.n_rows * n_features // MIN_CELLS_PER_THREAD)
        control = np.zeros(CONTROL_SIZE, np.int64)
        control[[TILE_WIDTH, IS_SHARDED]] = packed.tile_width, task.collective.n_workers > 1
        control[[TOTAL_ROWS, N_NARROW_LANES]] = total_rows, packed.n_narrow_lanes
        staged = aligned_zeros((n_threads, STAGED_ROWS * TILE_LANES), np.uint8)
        self._work = Work(
            control=control,
            rules=self.rules,
            features=self.features,
            groups=task.groups.reshape(-1),
            planes=rows.planes,
            in_bag=task.in_bag,
            tiles=packed.tiles,
            lane_starts=packed.lane_starts,
            members=packed.members,
            growths=self.growths,
            gradients=task.gradients.reshape(task.n_trees, -1),
            nodes=self.trees.nodes.reshape(task.n_trees, -1),
            bitsets=self.trees.bitsets.reshape(task.n_trees, -1),
            node_of_row=self.node_of_row.reshape(task.n_trees, -1),
            census=np.zeros(CENSUS_SIZE, np.int64),
            heap=np.empty(self.size("max_leaves"), np.int32),
            children=np.zeros(2, Child.dtype),
            row_list=np.zeros(rows.n_rows + ROWS_AHEAD, np.uint32)[: rows.n_rows],
            spare_rows=np.empty(rows.n_rows, np.uint32),
            n_lefts=np.zeros(_count_chunks(rows.n_rows) + 1, np.int64),
            ranges=np.zeros((capacity, 2), np.int64),
            first_cells=first_cells,
            pool=aligned_zeros((self.size("n_slots"), 2 * n_cells), np.int64),
            hessian_pool=aligned_zeros((self.size("n_slots"), n_hessians), np.int64),
            flush_states=np.zeros((2, len(packed.lane_starts)), np.int64),
            candidates=np.zeros((2, n_features), Candidate.dtype),
            orders=np.zeros((2, 2 * rows.bins.n_categorical * self.size("max_categories")), np.int32),
            leading_gains=aligned_zeros((1, 2), np.int64)[0],
            splittable=np.zeros(capacity * n_features, np.uint8),
            tree_features=np.zeros(n_features, np.uint8),
            node_features=np.zeros((2, n_features), np.uint8),
            cells=aligned_zeros((n_threads, max(CELL_WORDS, 2 * max_bins)), np.int64),
            lanes=aligned_zeros((n_threads, TILE_LANES), np.int64),
            staged_words=staged.view(np.uint64),
            staged_bins=staged,
            staged_gradients=aligned_zeros((n_threads, 2 * STAGED_ROWS), np.float32),
            staged_sums=aligned_zeros((n_threads, 2 * STAGED_ROWS), np.int64),
            unpacked=aligned_zeros((n_threads, 4 * max_bins), np.int64),
            keys=np.empty((n_threads, rows.bins.max_categorical_bins)),
            sides=aligned_zeros((n_threads, LANE_VALUES), np.uint8),
        )
        control[PHASE] = DONE
        with ThreadPool.acquire() as thread_pool:
            _grow(self._work, thread_pool.job_state)  # Compile now, with no thread standing by.

    def start(self, round_number: int) -> None:
        self._work.control[ROUND] = round_number

    def finish(self) -> np.ndarray:
        work, control = self._work, self._work.control
        for output in range(self.task.n_trees):
            control[OUTPUT], control[PHASE] = output, BEGIN
            while control[PHASE] != DONE:
                with ThreadPool.acquire() as thread_pool:
                    thread_pool.wake(len(work.cells))
                    _grow(work, thread_pool.job_state)
                if self.task.collective.n_workers > 1:
                    self._reduce(work)
        growths: np.ndarray = self.growths.copy()
        return growths

    def _reduce(self, work: Work) -> None:
        all_reduce = self.task.collective.all_reduce
        if work.control[PHASE] == CENSUS:
            all_reduce([work.census])
        elif work.control[PHASE] == BUILD:
            children = work.children[: work.growths["n_children"][work.control[OUTPUT]]]
            slots = children["slot"][children["sibling_slot"] == NO_SLOT]
            all_reduce([pool[slot] for slot in slots.tolist() for pool in (work.pool, work.hessian_pool)])


@jit
def _grow(work: Work, job_state: Any) -> None:
    """Take the tree on from where it paused, until it is done or pauses again."""
    control, n_threads, job = work.control, len(work.cells), job_of(_run_task, work)
    control[EFFORT] = 0
    while control[PHASE] != DONE and (control[IS_SHARDED] or control[EFFORT] < EFFORT_BETWEEN_PAUSES * n_threads):
        control[N_TASKS] = _open_next_phase(work)
        parallel_for(job_state, n_threads, control[N_TASKS], job)
        if control[IS_SHARDED] and (control[PHASE] == CENSUS or control[PHASE] == BUILD):
            return


def _run_task(work: Work, task: int, thread: int) -> None:
    phase = work.control[PHASE]
    if phase == CENSUS:
        take_census(work, task, thread)
    elif phase == PARTITION:
        partition(work, task, thread)
    elif phase == MOVE:
        move_rows(work, task, work.control[N_TASKS])
    elif phase == BUILD:
        build_histograms(work, task, thread)
    elif phase == SEARCH:
        search_features(work, task, thread)
    else:
        label_rows(work, task)


@rarely_run
def _open_next_phase(work: Work) -> int:
    """Do what lies between two phases, and return the number of tasks of the next: 0 when the tree is done."""
    control, rules, output = work.control, work.rules[0], work.control[OUTPUT]
    phase, growth, root, n_tasks = control[PHASE], work.growths[output], work.nodes[output][0], control[N_TASKS]
    if phase == BEGIN:
        for i in range(CENSUS_SIZE):
            work.census[i] = 0
        control[PHASE] = CENSUS
        return min(len(work.n_lefts) - 1, TASKS_PER_THREAD * len(work.cells))
    if phase == CENSUS:
        _choose_scales(growth, work.census)
        begin_tree(growth, root, work.children[0], control[ROUND], output)
        root.count, control[PARENT], control[N_USED_SLOTS] = control[TOTAL_ROWS], 0, 1  # A bound, until it is summed.
        work.ranges[0][0], work.ranges[0][1], n_tasks = 0, len(work.row_list), len(work.n_lefts) - 1
    if phase == PARTITION or (phase == CENSUS and rules.has_bag):
        for chunk in range(n_tasks):
            work.n_lefts[chunk + 1] += work.n_lefts[chunk]
        control[PHASE] = MOVE
        return n_tasks
    if phase == CENSUS or phase == MOVE:
        left, start, stop = growth.first_child, work.ranges[control[PARENT]][0], work.ranges[control[PARENT]][1]
        middle = start + work.n_lefts[n_tasks] if phase == MOVE else stop
        work.ranges[left][0], work.ranges[left][1] = start, middle
        work.ranges[left + 1][0], work.ranges[left + 1][1] = middle, stop
        return _open_build(work, min(middle - start, stop - middle) if left else middle)
    if phase == BUILD and not control[SEARCHES_AT_ONCE]:
        if growth.first_child == 0:
            _sum_root(work, growth, root)
        control[PHASE] = SEARCH
        return min(len(work.features), TASKS_PER_THREAD * len(work.cells))
    if phase == BUILD or phase == SEARCH:
        return _open_expansion(work)
    control[PHASE] = DONE
    return 0


def _count_chunks(n_rows: int) -> int:
    return max(_divide_up(n_rows, CHUNK_ROWS), 1)


def _choose_scales(growth: Any, census: Any) -> None:
    for start in range(0, CENSUS_SIZE, N_EXPONENTS):
        lowest, highest = N_EXPONENTS, 0
        for exponent in range(1, N_EXPONENTS - 1):
            if census[start + exponent]:
                lowest, highest = min(lowest, exponent), exponent
        if start == 0:
            scale_gradients(growth, census, lowest, highest)
        else:
            scale_hessians(growth, census, lowest, highest)


def _sum_root(work: Work, growth: Any, root: Any) -> None:
    rules, f, gradient, hessian, count = work.rules[0], 0, 0, 0, 0
    while rules.limits_features and not work.tree_features[f]:
        f += 1
    histogram = unpack(work, 0, root, f)
    for b in range(work.features[f].n_bins):
        bin_gradient, bin_hessian, bin_count = bin_sums(rules, work.features[f], histogram, b)
        gradient, hessian, count = gradient + bin_gradient, hessian + bin_hessian, count + bin_count
    open_root(rules, growth, root, gradient, hessian, count)


def _open_build(work: Work, n_rows: int) -> int:
    control, rules, n_tiles = work.control, work.rules[0], len(work.tiles)
    growth, nodes = work.growths[control[OUTPUT]], work.nodes[control[OUTPUT]]
    for side in range(growth.n_children * rules.limits_features):
        index = growth.first_child + side
        choose_features(rules, nodes, index, work.groups, work.tree_features, work.node_features[side])
    n_wide = len(work.lane_starts) - 1 - control[N_NARROW_LANES]
    n_slices, n_parts = _cut_build(work, n_rows, n_wide)
    n_pieces = n_tiles * n_slices + n_wide
    control[PHASE], control[N_SLICES], control[N_PARTS] = BUILD, n_slices, n_parts
    control[SEARCHES_AT_ONCE] = n_parts == 1 and growth.first_child > 0 and control[IS_SHARDED] == 0
    control[BUILD_NUMBER] += 1
    work.leading_gains[0], work.leading_gains[1] = 0, 0
    control[EFFORT] += n_rows * rules.n_features + 2 * len(work.pool[0])
    return n_pieces * n_parts


def _cut_build(work: Work, n_rows: int, n_wide: int) -> tuple[int, int]:
    """Return the quickest cut into slices of a tile's lanes and parts of the rows.

    Each slice gathers the rows again, and each part flushes its lanes. With one part, a task searches what it built.
    """
    n_threads, width, n_features = len(work.cells), work.control[TILE_WIDTH], len(work.features)
    n_sweeps, best, least = max(width // LANES_PER_SWEEP, 1), (1, 1), 1 << 62
    for n_slices in range(1, n_sweeps + 1):
        n_lanes = LANES_PER_SWEEP * _divide_up(n_sweeps, n_slices)
        n_pieces = len(work.tiles) * n_slices + n_wide
        n_ample = min(TASKS_PER_THREAD * n_threads // n_pieces, n_rows // AMPLE_PART_ROWS)
        for n_parts in (
            max(n_ample, 1),
            1,
            max(n_threads // n_pieces, 1),
            max(2 * n_threads // n_pieces, 1),
            n_threads,
        ):
            task = n_rows // n_parts * (GATHER_COST + n_lanes) + n_lanes * FLUSH_COST
            if n_parts == 1:
                cost = _divide_up(n_pieces, n_threads) * (task + _divide_up(n_features, n_pieces) * SEARCH_COST)
            else:
                cost = _divide_up(n_pieces * n_parts, n_threads) * task
                cost += PHASE_COST + _divide_up(n_features, n_threads) * SEARCH_COST
            if cost < least - (least >> 5):  # Near ties go to the earlier, which even out better.
                best, least = (n_slices, n_parts), cost
    return best


def _divide_up(dividend: int, divisor: int) -> int:
    return (dividend + divisor - 1) // divisor


def _open_expansion(work: Work) -> int:
    """Give the searched nodes their best splits, pick what is certain, and begin on the next node to expand."""
    control, rules = work.control, work.rules[0]
    growth, nodes = work.growths[control[OUTPUT]], work.nodes[control[OUTPUT]]
    for side in range(growth.n_children):
        choose_split(work, side)
    if growth.first_child == 0:
        offer(growth, nodes, work.heap, 0)
    parent = pick_splits(rules, growth, nodes, work.features, work.heap)
    if parent < 0:
        end_tree(rules, growth, nodes[0])
        control[PHASE] = LABEL
        return max(len(work.row_list) // ROWS_PER_LABEL_TASK, min(len(work.cells), len(work.n_lefts) - 1))
    open_children(rules, growth, nodes, work.features, parent, growth.n_nodes)
    assign_slots(rules, nodes, parent, work.children, 0)
    growth.first_child, growth.n_children, growth.n_nodes = growth.n_nodes, 2, growth.n_nodes + 2
    for side in range(2):
        child, sibling = work.children[side], work.children[1 - side]
        if child.sibling_slot == NO_SLOT and child.slot < rules.n_kept_slots:
            # Slots are numbered by node, leaves included. Closing the gaps leaves half the pool's pages untouched.
            child.slot = sibling.sibling_slot = nodes[growth.first_child + side].slot = control[N_USED_SLOTS]
            control[N_USED_SLOTS] += 1
    control[PHASE], control[PARENT] = PARTITION, parent
    return _count_chunks(work.ranges[parent][1] - work.ranges[parent][0])
