"""Grow trees on the CPU, one split at a time.

All threads run one compiled loop for the whole tree. They claim the current phase's tasks, and whoever finishes the
last one opens the next phase. So a hand-off takes about a microsecond, and a thread that the system holds back delays
nobody unless it holds a task.
"""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from emberboost.backends.cpu.growth_tasks import (
    CHUNK_ROWS,
    CONTROL_SIZE,
    EFFORT,
    LEFT_CURSOR,
    N_PARTS,
    N_TASKS,
    OUTPUT,
    PARENT,
    PAUSED,
    PAUSES_TO_REDUCE,
    PHASE,
    RIGHT_CURSOR,
    ROUND,
    UNCLAIMED,
    UNFINISHED,
    Work,
    build_histogram,
    label_rows,
    partition,
    search_features,
    take_census,
)
from emberboost.backends.cpu.histograms import EMPTY, LANE_CELLS, TILE_WIDTH
from emberboost.backends.cpu.intrinsics import atomic_read, atomic_replace, yield_core
from emberboost.backends.cpu.jit import compiles_slowly, jit
from emberboost.backends.cpu.threads import run_on_threads
from emberboost.backends.grower import Grower, GrowthTask
from emberboost.formulas.feature_choice import choose_features
from emberboost.formulas.fixed_point import CENSUS_SIZE, N_EXPONENTS, scale_gradients, scale_hessians
from emberboost.formulas.growth import (
    adopt_split,
    assign_slots,
    begin_tree,
    end_tree,
    offer,
    open_children,
    open_root,
    pick_splits,
)
from emberboost.formulas.language import atomic_add
from emberboost.formulas.records import NO_SLOT, Candidate, Child
from emberboost.formulas.split_search import bin_sums

if TYPE_CHECKING:
    from emberboost.backends.cpu.backend import CpuBackend

BEGIN, CENSUS, PARTITION, BUILD, SEARCH, LABEL, DONE = range(7)
MIN_PART_ROWS = 2048  # Fewer do not repay a flush of their own.
MIN_CELLS_PER_THREAD = 20_000  # Of the table.
SPINS_BEFORE_YIELD = 2000
EFFORT_BETWEEN_PAUSES = 300_000_000  # Cells summed or searched; a pause lets Python see Ctrl-C.
MAX_POOL_BYTES = 4 << 30


class CpuGrower(Grower):
    def __init__(self, backend: CpuBackend, task: GrowthTask) -> None:
        super().__init__(backend, task, node_capacity=2 * int(task.rules["max_leaves"][0]) - 1)
        rows, n_features, capacity = task.rows, len(task.features), self.trees.capacity
        lanes = rows.lane_features(TILE_WIDTH)
        max_bins = int(self.features["n_bins"].max())
        tiles = self.lay_out_histogram(lanes, TILE_WIDTH, interleaves=False, max_cells=max_bins)
        self.plan_pool(self.pool_budget(MAX_POOL_BYTES) // (8 * self.slot_words), max_expansions=1)
        n_threads = self._n_threads = min(backend.n_threads, 1 + rows.n_rows * n_features // MIN_CELLS_PER_THREAD)
        self._control = np.zeros(CONTROL_SIZE, np.int64)
        self._control[PAUSES_TO_REDUCE] = task.collective.n_shards > 1
        shared = {
            "control": self._control,
            "rules": self.rules,
            "features": self.features,
            "tiles": tiles,
            "lanes": lanes,
            "groups": task.groups.reshape(-1),
            "planes": rows.planes,
            "packed": rows.packed(backend, TILE_WIDTH).view(np.uint8),
            "in_bag": task.in_bag,
            "census": np.zeros(CENSUS_SIZE, np.int64),
            "heap": np.empty(self.size("max_leaves"), np.int32),
            "children": np.zeros(2, Child.dtype),
            "row_list": np.empty(2 * rows.n_rows, np.uint32),
            "ranges": np.zeros((capacity, 2), np.int64),
            "pool": np.zeros((self.size("n_slots"), self.slot_words), np.int64),
            "flush_states": np.zeros((2, n_features), np.int64),
            "candidates": np.zeros((2, n_features), Candidate.dtype),
            "orders": np.zeros((2, 2 * rows.bins.n_categorical * self.size("max_categories")), np.int32),
            "splittable": np.zeros(capacity * n_features, np.uint8),
            "tree_features": np.zeros(n_features, np.uint8),
            "node_features": np.zeros((2, n_features), np.uint8),
            "cells": np.zeros((n_threads, 2 * max(TILE_WIDTH * LANE_CELLS, max_bins)), np.int64),
            "lefts": np.empty((n_threads, CHUNK_ROWS), np.uint32),
            "rights": np.empty((n_threads, CHUNK_ROWS), np.uint32),
            "keys": np.empty((n_threads, rows.bins.max_categorical_bins)),
        }
        own = {"growth": self.growths, "gradients": task.gradients, "node_of_row": self.node_of_row}
        own |= {"nodes": self.trees.nodes, "bitsets": self.trees.bitsets}
        self._works = [
            Work(**shared, **{name: np.split(array, task.n_trees)[tree] for name, array in own.items()})
            for tree in range(task.n_trees)
        ]
        _serve(self._works[0], -1)  # Compile on this thread alone, where Ctrl-C can stop it.

    def start(self, round_number: int) -> None:
        self._control[ROUND] = round_number

    def finish(self) -> np.ndarray:
        control = self._control
        for output, work in enumerate(self._works):
            control[OUTPUT], control[PHASE] = output, BEGIN
            while control[PHASE] != DONE:
                control[PAUSED] = control[EFFORT] = 0
                run_on_threads(self._n_threads, partial(self._serve_on, work))
                if control[PAUSES_TO_REDUCE]:
                    self._reduce(work)
        growths: np.ndarray = self.growths.copy()
        return growths

    def _serve_on(self, work: Work, thread: int) -> None:
        try:
            _serve(work, thread)
        finally:
            self._control[PAUSED] = 1  # The others must not wait for a thread that was interrupted before it began.

    def _reduce(self, work: Work) -> None:
        add_up = self.task.collective.sum
        if work.control[PHASE] == CENSUS:
            work.census[:] = add_up(work.census.copy())
        elif work.control[PHASE] == BUILD:
            children = work.children[: work.growth["n_children"][0]]
            slots = children["slot"][children["sibling_slot"] == NO_SLOT]
            work.pool[slots] = add_up(work.pool[slots])


@jit
@compiles_slowly
def _serve(work: Work, thread: int) -> None:
    """Work on the tree until it pauses. Thread 0 opens the phase after the one that the tree paused at."""
    control, n_spins, opens_phase = work.control, 0, thread == 0
    while thread >= 0 and not atomic_read(control, PAUSED):
        if opens_phase:
            n_tasks = control[N_TASKS] = control[UNFINISHED] = _open_next_phase(work)
            atomic_add(control, UNCLAIMED if n_tasks else PAUSED, max(n_tasks, 1))
            opens_phase = False
        n_unclaimed = atomic_read(control, UNCLAIMED)
        if n_unclaimed > 0 and atomic_replace(control, UNCLAIMED, n_unclaimed, n_unclaimed - 1):
            phase, n_spins = control[PHASE], 0
            _run_task(work, phase, control[N_TASKS] - n_unclaimed, thread)
            if atomic_add(control, UNFINISHED, -1) == 1:
                must_reduce = control[PAUSES_TO_REDUCE] != 0 and (phase == CENSUS or phase == BUILD)
                if must_reduce or (phase == SEARCH and control[EFFORT] > EFFORT_BETWEEN_PAUSES):
                    atomic_add(control, PAUSED, 1)
                else:
                    opens_phase = True
        else:
            n_spins += 1
            if n_spins > SPINS_BEFORE_YIELD:
                yield_core()


def _run_task(work: Work, phase: int, task: int, thread: int) -> None:
    if phase == CENSUS:
        take_census(work, task, thread)
    elif phase == PARTITION:
        partition(work, task, thread)
    elif phase == BUILD:
        build_histogram(work, task, thread)
    elif phase == SEARCH:
        search_features(work, task, thread)
    else:
        label_rows(work, task)


def _open_next_phase(work: Work) -> int:
    """Do what lies between two phases, and return the number of tasks of the next: 0 when the tree is done."""
    control, rules, growth, nodes = work.control, work.rules[0], work.growth[0], work.nodes
    phase, n_threads = control[PHASE], len(work.cells)
    if phase == BEGIN:
        control[PHASE], control[LEFT_CURSOR] = CENSUS, 0
        for i in range(CENSUS_SIZE):
            work.census[i] = 0
        return _count_chunks(len(work.node_of_row))
    if phase == CENSUS:
        _choose_scales(growth, work.census)
        begin_tree(growth, nodes[0], work.children[0], control[ROUND], control[OUTPUT])
        work.ranges[0][0], work.ranges[0][1] = 0, control[LEFT_CURSOR]
        return _open_build(work, control[LEFT_CURSOR])
    if phase == PARTITION:
        left, middle = growth.first_child, control[LEFT_CURSOR]
        start, stop = _other_half(work, control[PARENT])
        work.ranges[left][0], work.ranges[left][1] = start, middle
        work.ranges[left + 1][0], work.ranges[left + 1][1] = middle, stop
        return _open_build(work, min(middle - start, stop - middle))
    if phase == BUILD:
        if growth.first_child == 0:
            _sum_root(rules, growth, nodes[0], work.features[0], work.pool[0])
        for side in range(growth.n_children * rules.limits_features):
            choose_features(
                rules, nodes, growth.first_child + side, work.groups, work.tree_features, work.node_features[side]
            )
        control[PHASE] = SEARCH
        return int(min(rules.n_features, 4 * n_threads))
    if phase == SEARCH:
        return _open_expansion(work)
    control[PHASE] = DONE
    return 0


def _other_half(work: Work, index: int) -> tuple[int, int]:
    shift = len(work.node_of_row) * (1 - 2 * (work.nodes[index].depth & 1))
    return work.ranges[index][0] + shift, work.ranges[index][1] + shift


def _count_chunks(n_rows: int) -> int:
    return max((n_rows + CHUNK_ROWS - 1) // CHUNK_ROWS, 1)


def _choose_scales(growth: Any, census: Any) -> None:
    for start in (0, N_EXPONENTS):
        lowest, highest = N_EXPONENTS, 0
        for exponent in range(1, N_EXPONENTS - 1):
            if census[start + exponent]:
                lowest, highest = min(lowest, exponent), exponent
        if start == 0:
            scale_gradients(growth, census, lowest, highest)
        else:
            scale_hessians(growth, census, lowest, highest)


def _sum_root(rules: Any, growth: Any, root: Any, feature: Any, histogram: Any) -> None:
    gradient, hessian, count = 0, 0, 0
    for b in range(feature.n_bins):
        bin_gradient, bin_hessian, bin_count = bin_sums(rules, feature, histogram, b)
        gradient, hessian, count = gradient + bin_gradient, hessian + bin_hessian, count + bin_count
    open_root(rules, growth, root, gradient, hessian, count)


def _open_build(work: Work, n_rows: int) -> int:
    n_tiles, n_threads = len(work.tiles), len(work.cells)
    n_parts = 1
    while (
        n_tiles * n_parts % n_threads and n_tiles * n_parts < 6 * n_threads and n_rows >= (n_parts + 1) * MIN_PART_ROWS
    ):
        n_parts += 1
    work.control[PHASE], work.control[N_PARTS] = BUILD, n_parts
    work.control[EFFORT] += n_rows * work.rules[0].n_features + 10 * work.rules[0].n_cells
    for side in range(2):
        for f in range(work.rules[0].n_features):
            work.flush_states[side][f] = EMPTY
    return n_tiles * n_parts


def _open_expansion(work: Work) -> int:
    """Give the searched nodes their best splits, pick what is certain, and begin on the next node to expand."""
    control, rules, growth, nodes = work.control, work.rules[0], work.growth[0], work.nodes
    for side in range(growth.n_children):
        best, best_gain = -1, 0.0
        for f in range(rules.n_features):
            if work.candidates[side][f].gain > best_gain and (not rules.limits_features or work.node_features[side][f]):
                best, best_gain = f, work.candidates[side][f].gain
        if best >= 0:
            candidate, orders = work.candidates[side][best], work.orders[side]
            adopt_split(rules, nodes, growth.first_child + side, work.features, best, candidate, orders, work.bitsets)
    if growth.first_child == 0:
        offer(growth, nodes, work.heap, np.int64(0))
    parent = pick_splits(rules, growth, nodes, work.features, work.heap)
    if parent < 0:
        end_tree(rules, growth, nodes[0])
        control[PHASE] = LABEL
        return int(growth.n_nodes)
    open_children(rules, growth, nodes, work.features, parent, growth.n_nodes)
    assign_slots(rules, nodes, parent, work.children, 0)
    growth.first_child, growth.n_children, growth.n_nodes = growth.n_nodes, 2, growth.n_nodes + 2
    control[PHASE], control[PARENT] = PARTITION, parent
    control[LEFT_CURSOR], control[RIGHT_CURSOR] = _other_half(work, parent)
    return _count_chunks(work.ranges[parent][1] - work.ranges[parent][0])
