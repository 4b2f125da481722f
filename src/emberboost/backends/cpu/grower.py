"""Grow trees on the CPU, one split at a time.

All threads run one compiled loop. They claim the current phase's tasks, and whoever finishes the last one opens the
next phase. So a hand-off takes about a microsecond, and a thread that the system holds back delays nobody unless it
holds a task. Helpers linger for a moment after a tree, since waking them takes longer than a small tree does.
"""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from emberboost.backends.cpu.growth_tasks import (
    CHUNK_ROWS,
    build_histograms,
    label_rows,
    move_rows,
    partition,
    search_features,
    take_census,
)
from emberboost.backends.cpu.histograms import (
    FOLD_START,
    LANE_WORDS,
    LANES_PER_SWEEP,
    MAX_PACKED_ROWS,
    STAGED_ROWS,
    tile_width,
    unpack,
)
from emberboost.backends.cpu.intrinsics import atomic_read, atomic_replace, relax, yield_core
from emberboost.backends.cpu.jit import compiles_slowly, jit, rarely_run
from emberboost.backends.cpu.packing import TILE_LANES, aligned_zeros, pack_rows
from emberboost.backends.cpu.search import VECTOR_BINS, choose_split
from emberboost.backends.cpu.threads import start_on_thread
from emberboost.backends.cpu.work import (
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
    PAUSED,
    PHASE,
    ROUND,
    SEARCHES_AT_ONCE,
    TOTAL_ROWS,
    UNCLAIMED,
    UNFINISHED,
    Work,
)
from emberboost.backends.grower import Grower, GrowthTask
from emberboost.formulas.feature_choice import choose_features
from emberboost.formulas.fixed_point import CENSUS_SIZE, N_EXPONENTS, scale_gradients, scale_hessians
from emberboost.formulas.growth import assign_slots, begin_tree, end_tree, offer, open_children, open_root, pick_splits
from emberboost.formulas.language import atomic_add
from emberboost.formulas.records import NO_SLOT, Candidate, Child
from emberboost.formulas.split_search import bin_sums

if TYPE_CHECKING:
    from emberboost.backends.cpu.backend import CpuBackend

BEGIN, CENSUS, PARTITION, MOVE, BUILD, SEARCH, LABEL, DONE = range(8)
MIN_PART_ROWS = 4096  # Fewer do not repay a flush of their own.
MIN_CELLS_PER_THREAD = 80_000  # Of the table.
TASKS_PER_THREAD = 4
ROWS_PER_LABEL_TASK = 1 << 16
SPINS_BEFORE_YIELD = 500
SPINS_BEFORE_LEAVING = 2500  # About a millisecond.
EFFORT_BETWEEN_PAUSES = 300_000_000  # Cells summed or searched by each thread; a pause lets Python see Ctrl-C.
DEFAULT_POOL_BYTES = 2 << 30  # Only the slots that get used take memory.


class CpuGrower(Grower):
    def __init__(self, backend: CpuBackend, task: GrowthTask) -> None:
        super().__init__(backend, task, node_capacity=2 * int(task.rules["max_leaves"][0]) - 1)
        rows, n_features, capacity, n_bins = task.rows, len(task.features), self.trees.capacity, task.features["n_bins"]
        if rows.cpu_layout is None:
            rows.cpu_layout = pack_rows(backend, rows)
        packed, total_rows = rows.cpu_layout, task.collective.total_rows(rows.n_rows)
        # Formulas see one feature's histogram at a time.
        max_bins = -(-int(n_bins.max()) // VECTOR_BINS) * VECTOR_BINS
        self.features["first_cell"], self.features["cell_stride"], self.rules["n_cells"] = 0, 1, max_bins
        sizes = (n_bins.astype(np.int64) + 3) & -4  # Whole cache lines, in the order of their lanes.
        first_cells, n_cells = np.empty_like(sizes), int(sizes.sum())
        first_cells[packed.members] = sizes[packed.members].cumsum() - sizes[packed.members]
        n_hessians = n_cells if total_rows > MAX_PACKED_ROWS else 0
        budget = min(task.collective.gather(task.pool_bytes or DEFAULT_POOL_BYTES))
        self.plan_pool(budget // (8 * (2 * n_cells + n_hessians)), max_expansions=1)
        n_threads = min(backend.n_threads, 1 + rows.n_rows * n_features // MIN_CELLS_PER_THREAD)
        control = np.zeros(CONTROL_SIZE, np.int64)
        control[[PAUSED, IS_SHARDED]] = True, task.collective.n_shards > 1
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
            radices=packed.radices,
            growths=self.growths,
            gradients=task.gradients.reshape(task.n_trees, -1),
            nodes=self.trees.nodes.reshape(task.n_trees, -1),
            bitsets=self.trees.bitsets.reshape(task.n_trees, -1),
            node_of_row=self.node_of_row.reshape(task.n_trees, -1),
            census=np.zeros(CENSUS_SIZE, np.int64),
            heap=np.empty(self.size("max_leaves"), np.int32),
            children=np.zeros(2, Child.dtype),
            row_list=np.empty(rows.n_rows, np.uint32),
            spare_rows=np.empty(rows.n_rows, np.uint32),
            n_lefts=np.zeros(_count_chunks(rows.n_rows) + 1, np.int64),
            ranges=np.zeros((capacity, 2), np.int64),
            first_cells=first_cells,
            pool=aligned_zeros((self.size("n_slots"), 2 * n_cells), np.int64),
            hessian_pool=aligned_zeros((self.size("n_slots"), n_hessians), np.int64),
            flush_states=np.zeros((2, len(packed.lane_starts)), np.int64),
            candidates=np.zeros((2, n_features), Candidate.dtype),
            orders=np.zeros((2, 2 * rows.bins.n_categorical * self.size("max_categories")), np.int32),
            splittable=np.zeros(capacity * n_features, np.uint8),
            tree_features=np.zeros(n_features, np.uint8),
            node_features=np.zeros((2, n_features), np.uint8),
            is_present=np.zeros(n_threads, np.int64),
            cells=aligned_zeros((n_threads, max(FOLD_START + LANE_WORDS, 2 * max_bins)), np.int64),
            lanes=aligned_zeros((n_threads, TILE_LANES), np.int64),
            staged_words=staged.view(np.uint64),
            staged_bins=staged,
            staged_sums=aligned_zeros((n_threads, 2 * STAGED_ROWS), np.int64),
            unpacked=aligned_zeros((n_threads, 3 * max_bins), np.int64),
            keys=np.empty((n_threads, rows.bins.max_categorical_bins)),
        )
        _serve(self._work, -1)  # Compile on this thread alone, where Ctrl-C can stop it.

    def start(self, round_number: int) -> None:
        self._work.control[ROUND] = round_number

    def finish(self) -> np.ndarray:
        work, control = self._work, self._work.control
        for output in range(self.task.n_trees):
            control[OUTPUT], control[PHASE] = output, BEGIN
            while control[PHASE] != DONE:
                for thread, is_present in enumerate(work.is_present.tolist()):
                    if thread and not is_present:
                        work.is_present[thread] = 1
                        start_on_thread(partial(_serve, work, thread))
                _serve(work, 0)
                if self.task.collective.n_shards > 1:
                    self._reduce(work)
        growths: np.ndarray = self.growths.copy()
        return growths

    def _reduce(self, work: Work) -> None:
        add_up = self.task.collective.sum
        if work.control[PHASE] == CENSUS:
            work.census[:] = add_up(work.census.copy())
        elif work.control[PHASE] == BUILD:
            children = work.children[: work.growths["n_children"][work.control[OUTPUT]]]
            slots = children["slot"][children["sibling_slot"] == NO_SLOT]
            for pool in (work.pool, work.hessian_pool):
                if pool.size:
                    pool[slots] = add_up(pool[slots])


@jit
@compiles_slowly
def _serve(work: Work, thread: int) -> None:
    """Thread 0 takes the tree on from where it paused, until it pauses again. The others help while there is work."""
    control, n_spins, opens_phase = work.control, 0, thread == 0
    if opens_phase:
        control[PAUSED], control[EFFORT] = 0, 0
    patience = SPINS_BEFORE_LEAVING if thread > 0 else 0
    while thread >= 0 and (n_spins < patience or not atomic_read(control, PAUSED)):
        task = -1
        if opens_phase:
            n_tasks = control[N_TASKS] = control[UNFINISHED] = _open_next_phase(work, thread)
            task, opens_phase = (0 if n_tasks else -1), False
            if n_tasks != 1:
                atomic_add(control, UNCLAIMED if n_tasks else PAUSED, max(n_tasks - 1, 1))
        else:
            n_unclaimed = atomic_read(control, UNCLAIMED)
            if n_unclaimed > 0 and atomic_replace(control, UNCLAIMED, n_unclaimed, n_unclaimed - 1):
                task = control[N_TASKS] - n_unclaimed
        if task >= 0:
            phase, n_spins = control[PHASE], 0
            _run_task(work, phase, task, thread)
            if atomic_add(control, UNFINISHED, -1) == 1:
                if control[IS_SHARDED]:
                    opens_phase = phase != CENSUS and phase != BUILD
                else:
                    opens_phase = control[EFFORT] < EFFORT_BETWEEN_PAUSES * len(work.cells)
                if not opens_phase:
                    atomic_add(control, PAUSED, 1)
        else:
            n_spins += 1
            relax()
            if n_spins > SPINS_BEFORE_YIELD:
                yield_core()
    if thread > 0:
        work.is_present[thread] = 0


def _run_task(work: Work, phase: int, task: int, thread: int) -> None:
    if phase == CENSUS:
        take_census(work, task, thread)
    elif phase == PARTITION:
        partition(work, task)
    elif phase == MOVE:
        move_rows(work, task, work.control[N_TASKS])
    elif phase == BUILD:
        build_histograms(work, task, thread)
    elif phase == SEARCH:
        search_features(work, task, thread)
    else:
        label_rows(work, task)


@rarely_run
def _open_next_phase(work: Work, thread: int) -> int:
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
            _sum_root(work, thread, growth, root)
        control[PHASE] = SEARCH
        return min(len(work.features), 2 * len(work.cells))
    if phase == BUILD or phase == SEARCH:
        return _open_expansion(work, thread)
    control[PHASE] = DONE
    return 0


def _count_chunks(n_rows: int) -> int:
    return max((n_rows + CHUNK_ROWS - 1) // CHUNK_ROWS, 1)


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


def _sum_root(work: Work, thread: int, growth: Any, root: Any) -> None:
    rules, f, gradient, hessian, count = work.rules[0], 0, 0, 0, 0
    while rules.limits_features and not work.tree_features[f]:
        f += 1
    histogram = unpack(work, thread, root, f)
    for b in range(work.features[f].n_bins):
        bin_gradient, bin_hessian, bin_count = bin_sums(rules, work.features[f], histogram, b)
        gradient, hessian, count = gradient + bin_gradient, hessian + bin_hessian, count + bin_count
    open_root(rules, growth, root, gradient, hessian, count)


def _open_build(work: Work, n_rows: int) -> int:
    """Share the work out by rows where there are many, and else by lanes, which lets a task search what it built."""
    control, rules, n_threads, n_tiles = work.control, work.rules[0], len(work.cells), len(work.tiles)
    growth, nodes = work.growths[control[OUTPUT]], work.nodes[control[OUTPUT]]
    for side in range(growth.n_children * rules.limits_features):
        index = growth.first_child + side
        choose_features(rules, nodes, index, work.groups, work.tree_features, work.node_features[side])
    n_wide = len(work.lane_starts) - 1 - control[N_NARROW_LANES]
    n_slices, max_slices = 1, tile_width(work) // LANES_PER_SWEEP
    n_parts, max_parts = 1, max(n_rows // MIN_PART_ROWS, 1)
    while n_slices < max_slices and _is_uneven((n_tiles * n_slices + n_wide) * max_parts, n_threads, 2):
        n_slices = min(2 * n_slices, max_slices)
    n_pieces = n_tiles * n_slices + n_wide
    while n_parts < max_parts and _is_uneven(n_pieces * n_parts, n_threads, TASKS_PER_THREAD):
        n_parts += 1
    control[PHASE], control[N_SLICES], control[N_PARTS] = BUILD, n_slices, n_parts
    control[SEARCHES_AT_ONCE] = n_parts == 1 and growth.first_child > 0 and control[IS_SHARDED] == 0
    control[BUILD_NUMBER] += 1
    control[EFFORT] += n_rows * rules.n_features + 2 * len(work.pool[0])
    return n_pieces * n_parts


def _is_uneven(n_tasks: int, n_threads: int, plenty: int) -> bool:
    return n_tasks % n_threads != 0 and n_tasks < plenty * n_threads


def _open_expansion(work: Work, thread: int) -> int:
    """Give the searched nodes their best splits, pick what is certain, and begin on the next node to expand."""
    control, rules = work.control, work.rules[0]
    growth, nodes = work.growths[control[OUTPUT]], work.nodes[control[OUTPUT]]
    for side in range(growth.n_children):
        choose_split(work, thread, side)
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
