"""Batch prediction on the CPU: a block of rows becomes keys, then passes through one tree at a time."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from emberboost.compiler.jit import Compiled, inline, jit
from emberboost.formulas.language import i64
from emberboost.predict.compact import NARROW_NODE, SLOT_SHIFT, CompactForest
from emberboost.predict.keys import TESTS_SET, is_outside_set, read_key
from emberboost.runtime.backend import Buffer, Job, Matrix, host_matrix
from emberboost.runtime.cpu import CpuBackend

LANES = 1 << SLOT_SHIFT  # Rows that walk together, to hide each other's latency. Their keys lie as [slot, lane].
KEY_BYTES = 16 << 10  # Half of a first-level cache; the tree gets the rest.
MIN_GROUPS, MAX_GROUPS = 8, 32
UNCHECKED_STEPS = 10  # In a deeper tree it pays to ask, from half this depth on, whether all lanes have arrived.
CHUNK_BYTES = 64 << 20
LOCATES_COMPACTLY = True


def chunk_bytes(backend: CpuBackend) -> int:
    return CHUNK_BYTES


def pass_through(backend: CpuBackend, block: np.ndarray, job: Job, target: np.ndarray) -> None:
    job(host_matrix(block), target.reshape(-1))


def score_rows(
    backend: CpuBackend, forest: CompactForest, rows: Matrix, n_outputs: int, trees: range, divisor: float, out: Buffer
) -> bool:
    """Fill out[row, output]. The trees add to the outputs in turn. Any forest allows that."""
    is_narrow = forest.nodes.dtype == NARROW_NODE
    key_type = np.dtype(np.uint32 if is_narrow else np.uint64)
    group_keys = len(forest.slots) * LANES
    n_groups = min(max(KEY_BYTES // (group_keys * key_type.itemsize), MIN_GROUPS), MAX_GROUPS)
    block, score = n_groups * LANES, _scorer(is_narrow, forest.has_sets)

    def score_blocks(start: int, stop: int) -> None:
        keys, sums = np.zeros(n_groups * group_keys, key_type), np.empty(n_outputs * block)
        own = start * block, min(stop * block, rows.n_rows)
        score(rows, own, forest, (n_outputs, trees.start, trees.stop, divisor), keys, sums, out)

    backend.run_ranges(-(-rows.n_rows // block), block * (len(trees) + len(forest.slots)), score_blocks)
    return True


@inline
def _step(nodes: Any, keys: Any, sets: Any, at: Any, lane: int) -> Any:
    node = nodes[at]
    return node.child + (keys[node.test + lane] > node.threshold)


@inline
def _step_with_sets(nodes: Any, keys: Any, sets: Any, at: Any, lane: int) -> Any:
    node = nodes[at]
    test = i64(node.test)
    key = keys[(test & -LANES) + lane]
    if test & TESTS_SET:
        return node.child + is_outside_set(key, node.threshold, test, sets)
    return node.child + (key > node.threshold)


@cache
def _scorer(is_narrow: bool, has_sets: bool) -> Compiled:
    step: Callable[..., Any] = _step_with_sets if has_sets else _step

    def add_tree(nodes: Any, values: Any, sets: Any, depth: int, keys: Any, sums: Any) -> None:
        a = b = c = d = e = f = g = h = 0
        first_check = depth if depth <= UNCHECKED_STEPS else UNCHECKED_STEPS // 2
        previous = 0
        for level in range(depth):
            a, b = step(nodes, keys, sets, a, 0), step(nodes, keys, sets, b, 1)
            c, d = step(nodes, keys, sets, c, 2), step(nodes, keys, sets, d, 3)
            e, f = step(nodes, keys, sets, e, 4), step(nodes, keys, sets, f, 5)
            g, h = step(nodes, keys, sets, g, 6), step(nodes, keys, sets, h, 7)
            if level >= first_check:
                reached = a + b + c + d + e + f + g + h  # Children lie after their parents, so any move raises this.
                if reached == previous:
                    break
                previous = reached
        sums[0] += values[a]
        sums[1] += values[b]
        sums[2] += values[c]
        sums[3] += values[d]
        sums[4] += values[e]
        sums[5] += values[f]
        sums[6] += values[g]
        sums[7] += values[h]

    inline(add_tree)

    def score_range(rows: Matrix, own: Any, forest: Any, summation: Any, keys: Any, sums: Any, out: Any) -> None:
        (start, stop), (n_outputs, first_tree, last_tree, divisor) = own, summation
        n_slots, block = len(forest.slots), len(sums) // n_outputs
        for first in range(start, stop, block):
            count = min(block, stop - first)
            for row in range(count):
                at, lane = (first + row) * rows.row_stride, (row & -LANES) * n_slots + (row & LANES - 1)
                for slot in range(n_slots):
                    key = read_key(rows.values, at, rows.column_stride, i64(forest.slots[slot]), is_narrow)
                    keys[lane + slot * LANES] = key
            for i in range(len(sums)):
                sums[i] = 0.0
            for tree in range(first_tree, last_tree):
                nodes, values = forest.nodes[forest.roots[tree] :], forest.values[forest.roots[tree] :]
                depth, output = forest.depths[tree], (tree - first_tree) % n_outputs * block
                for row in range(0, count, LANES):
                    add_tree(nodes, values, forest.sets, depth, keys[row * n_slots :], sums[output + row :])
            for row in range(count):
                for k in range(n_outputs):
                    out[(first + row) * n_outputs + k] = sums[k * block + row] / divisor

    return jit(score_range)
