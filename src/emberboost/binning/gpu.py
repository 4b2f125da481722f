"""Bin features on a GPU."""

from __future__ import annotations

from typing import Any

from emberboost.binning.edge_kernels import snapped
from emberboost.binning.kernels import Binning, bin_value, count_below, place_after_sample, read_value
from emberboost.compiler.types import scalar_name
from emberboost.runtime.backend import Buffer, Matrix
from emberboost.runtime.gpu.backend import GROUP_THREADS, MAP_GROUPS_PER_UNIT
from emberboost.runtime.gpu.program import Program

LANES = 16  # Features of a work-group. With its rows' bins, their edges take 25 KB of local memory.
ROWS = 128


def bin_block(backend: Any, block: Matrix, job: Binning, sampled: Buffer) -> None:
    """The block holds the `sampled` rows, if there are any, ahead of the others."""
    program = Program(
        ("binning/gpu.cl",),
        (read_value, snapped, count_below, bin_value, place_after_sample),
        constants=(("THREADS", GROUP_THREADS), ("LANES", LANES), ("ROWS", ROWS)),
        structs=(Matrix, Binning),
        types=(("Number", scalar_name(block.values.dtype)),),
    )
    n_groups = -((job.first_feature - job.stop_feature) // LANES)
    n_strips = min(-(-block.n_rows // ROWS), backend.limits.n_units * MAP_GROUPS_PER_UNIT // max(n_groups, 1) + 1)
    backend.kernel(program, "bin_values")(n_groups * n_strips, GROUP_THREADS, block, job, sampled, sampled.size)
