"""The steps of `kernels` on a device."""

from __future__ import annotations

import numpy as np

from emberboost.predict.keys import goes_right
from emberboost.predict.shap import kernels as shap
from emberboost.predict.shap.kernels import ShapPlan
from emberboost.runtime.backend import Buffer
from emberboost.runtime.gpu.backend import GpuBackend
from emberboost.runtime.gpu.program import Program

THREADS = 64
MAX_LOCAL_BYTES = 64 << 10  # For one group. With more, too few threads would share a unit to hide its latencies.
MAX_SCRATCH_BYTES = 1 << 30
_SHARED_NAMES = "FORK PAIR SWITCH STRAYED N_STATES LEFT_RATIO LEFT_SLOPE RIGHT_RATIO RIGHT_SLOPE PAIR_RATIO PAIR_SLOPE"


def program_for(n_points: int, local_words: int, local_stack: bool, local_credits: bool) -> Program:
    constants = {name: getattr(shap, name) for name in _SHARED_NAMES.split()}
    constants |= {"THREADS": THREADS, "POINTS": n_points, "LOCAL_WORDS": local_words}
    constants |= {"LOCAL_STACK": local_stack, "LOCAL_CREDITS": local_credits}
    return Program(("predict/shap/gpu.cl",), (goes_right,), (shap.Step,), tuple(constants.items()))


def scratch_bytes(backend: GpuBackend) -> int:
    return min(MAX_SCRATCH_BYTES, backend.limits.memory_bytes // 16, backend.limits.max_allocation // 2)


def rows_at_once(backend: GpuBackend, plan: ShapPlan) -> int:
    spilled = 0 if _stack_words(plan) <= _local_words(backend) else _stack_words(plan)
    group_bytes = 8 * plan.n_parts * (plan.n_columns * THREADS + spilled)
    return max(scratch_bytes(backend) // group_bytes, 1) * THREADS


def explain_parts(backend: GpuBackend, plan: ShapPlan, keys: Buffer, n_rows: int, parts: Buffer) -> None:
    """Add to parts[part, column, row], given keys[slot, row]."""
    room, stack, credits = _local_words(backend), _stack_words(plan), plan.n_columns * THREADS
    local_stack, local_credits = stack <= room, stack + credits <= room
    groups = -(-n_rows // THREADS)
    spill = backend.empty(0 if local_stack else groups * plan.n_parts * stack, np.float64)
    launch = backend.kernel(program_for(plan.n_points, room, local_stack, local_credits), "explain_parts")
    arrays, counts = (plan.steps, plan.part_starts, plan.tables, plan.sets), (plan.n_levels, plan.n_columns)
    used = 8 * (stack * local_stack + credits * local_credits)
    launch(
        (groups, plan.n_parts), THREADS, keys, n_rows, *arrays, *map(np.int32, counts), spill, parts, local_bytes=used
    )


def _local_words(backend: GpuBackend) -> int:
    return min(backend.limits.local_bytes, MAX_LOCAL_BYTES) // 8


def _stack_words(plan: ShapPlan) -> int:
    return ((plan.n_levels - 1) * plan.n_points * 8 + plan.n_levels) * THREADS // 8
