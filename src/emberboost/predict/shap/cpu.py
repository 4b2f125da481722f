"""The steps of `kernels` on the CPU, with a block of rows in the lanes of vector instructions."""

from __future__ import annotations

from typing import Any

import numpy as np

from emberboost.compiler.jit import inline, jit
from emberboost.formulas.language import i64
from emberboost.predict.keys import TESTS_SET, is_outside_set
from emberboost.predict.shap.kernels import (
    FORK,
    LEFT_RATIO,
    LEFT_SLOPE,
    N_STATES,
    PAIR,
    PAIR_RATIO,
    PAIR_SLOPE,
    RIGHT_RATIO,
    RIGHT_SLOPE,
    STRAYED,
    SWITCH,
    WENT_LEFT,
    WENT_RIGHT,
    ShapPlan,
)
from emberboost.runtime.backend import Buffer
from emberboost.runtime.cpu import CpuBackend

BLOCK = 128
SCRATCH_BYTES = 32 << 20  # For each thread. Only trees thousands of levels deep get shorter blocks.
PARTS_BYTES = 16 << 20


def scratch_bytes(backend: CpuBackend) -> int:
    return PARTS_BYTES


def rows_at_once(backend: CpuBackend, plan: ShapPlan) -> int:
    return max(PARTS_BYTES // (8 * plan.n_parts * plan.n_columns) // BLOCK, 1) * BLOCK


def explain_parts(backend: CpuBackend, plan: ShapPlan, keys: Buffer, n_rows: int, parts: Buffer) -> None:
    """Add to parts[part, column, row], given keys[slot, row]."""
    n_vectors = (plan.n_levels + 1) * plan.n_points
    block = max(min(BLOCK, n_rows, SCRATCH_BYTES // (8 * n_vectors)), 1)
    n_blocks = -(-n_rows // block)

    def explain_tasks(start: int, stop: int) -> None:
        vectors, states = _aligned(n_vectors * block, np.float64), _aligned(plan.n_levels * block, np.int64)
        _explain(plan, keys, n_rows, block, start, stop, vectors, states, parts)

    cost = (block + 16) * plan.steps.size * plan.n_points // plan.n_parts // 8
    backend.run_ranges(plan.n_parts * n_blocks, cost, explain_tasks)


def _aligned(size: int, dtype: Any) -> Buffer:
    """Vector loads that straddle cache lines cost double."""
    array = np.empty(size + 8, dtype)
    return array[-array.ctypes.data % 64 // 8 :]


@inline
def _entries(tables: Any, at: int, vector: int, n_points: int) -> tuple[float, float, float]:
    """One point of a vector, for each state."""
    at += vector * N_STATES * n_points
    return tables[at], tables[at + n_points], tables[at + 2 * n_points]


@inline
def _choose(entries: tuple[float, float, float], state: int) -> float:
    went_left, went_right, strayed = entries
    return went_left if state == WENT_LEFT else went_right if state == WENT_RIGHT else strayed


@inline
def _decide(step: Any, keys: Any, sets: Any, states: Any, block: int, count: int) -> None:
    state, threshold, flags = states[step.level * block :], step.threshold, i64(step.flags)
    if flags & TESTS_SET:
        for i in range(count):
            state[i] = is_outside_set(i64(keys[i]), i64(threshold), flags, sets)
    else:
        for i in range(count):
            state[i] = keys[i] > threshold
    if step.earlier >= 0:
        earlier, side = states[(step.earlier >> 1) * block :], step.earlier & 1
        for i in range(count):
            state[i] = state[i] if earlier[i] == side else STRAYED


@inline
def _advance(kind: int, tables: Any, at: int, n_points: int, state: Any, own: Any, below: Any, credit: Any) -> None:
    """Take one step at one point. Each level has a V of its own, so saving one is no work."""
    if kind == FORK:
        ratio = _entries(tables, at, LEFT_RATIO, n_points)
        for i in range(len(state)):
            below[i] = own[i] * _choose(ratio, state[i])
    elif kind == PAIR:
        ratio, slope = _entries(tables, at, PAIR_RATIO, n_points), _entries(tables, at, PAIR_SLOPE, n_points)
        for i in range(len(state)):
            v, s = own[i], state[i]
            credit[i] += v * _choose(slope, s)
            own[i] = v * _choose(ratio, s)
    elif kind == SWITCH:
        ratio, slope = _entries(tables, at, RIGHT_RATIO, n_points), _entries(tables, at, LEFT_SLOPE, n_points)
        for i in range(len(state)):
            v, saved, s = below[i], own[i], state[i]
            credit[i] += v * _choose(slope, s)
            own[i] = v
            below[i] = saved * _choose(ratio, s)
    else:
        slope = _entries(tables, at, RIGHT_SLOPE, n_points)
        for i in range(len(state)):
            v, saved = below[i], own[i]
            credit[i] += v * _choose(slope, state[i])
            own[i] = v + saved


@jit
def _explain(
    plan: Any, keys: Any, n_rows: int, block: int, start: int, stop: int, vectors: Any, states: Any, parts: Any
) -> None:
    n_blocks, n_points, one_level = (n_rows + block - 1) // block, plan.n_points, plan.n_points * block
    for task in range(start, stop):
        part, first = task // n_blocks, task % n_blocks * block
        count = min(block, n_rows - first)
        for index in range(plan.part_starts[part], plan.part_starts[part + 1]):
            step = plan.steps[index]
            kind, level, table = i64(step.kind), i64(step.level), i64(step.table)
            if kind <= PAIR:
                _decide(step, keys[step.slot * n_rows + first :], plan.sets, states, block, count)
                for i in range(one_level if level == 0 else 0):
                    vectors[i] = 1.0
            state = states[level * block :][:count]
            credit = parts[(part * plan.n_columns + step.column) * n_rows + first :]
            for point in range(n_points):
                at = level * one_level + point * block
                own, below = vectors[at:], vectors[at + one_level :]
                _advance(kind, plan.tables, table + point, n_points, state, own, below, credit)
