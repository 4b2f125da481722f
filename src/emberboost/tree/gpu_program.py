"""The hand-written growth kernels, with the constants and device functions that they use."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

from emberboost.binning.binned_rows import dense_bin
from emberboost.compiler.signatures import scalar_name
from emberboost.runtime.gpu.backend import GROUP_THREADS
from emberboost.runtime.gpu.program import Program
from emberboost.tree import fixed_point, gain, nodes, plan, state
from emberboost.tree.cells import PLANAR_WORDS, planar_cells
from emberboost.tree.constraints.feature_choice import first_sampled
from emberboost.tree.evaluate import split_search, tasks
from emberboost.tree.evaluate.gpu import PLAIN_WIDTH
from emberboost.tree.histogram.gpu import Tile
from emberboost.tree.partition import routing

MAX_EXPANSIONS = 512  # In one step of one tree: the route kernel counts each child's rows in local memory.
FLUSH_COST = 2048  # Clearing and flushing a tile takes about as long as summing this many rows.
MIN_SHARE = 768  # Of the histogram work, in rows, that repays a group of its own.

_CONSTANTS = {
    "THREADS": GROUP_THREADS,
    "ROWS_PER_THREAD": 8,
    "PLAIN_WIDTH": PLAIN_WIDTH,
    "MAX_EXPANSIONS": MAX_EXPANSIONS,
    "FLUSH_COST": FLUSH_COST,
    "MIN_SHARE": MIN_SHARE,
    "ANY": split_search.ANY,
    "EXPONENT_COUNTS": fixed_point.EXPONENT_COUNTS,
    "LIMB_BITS": fixed_point.LIMB_BITS,
    "NO_SLOT": state.NO_SLOT,
    "IN_FULL": routing.IN_FULL,
    "LISTS_LEFT": routing.LISTS_LEFT,
    "PLANE_SHIFT": routing.PLANE_SHIFT,
}
_HISTOGRAM_FUNCTIONS = (
    state.tree_of,
    state.gradients_of,
    state.row_list_of,
    planar_cells,
    dense_bin,
    fixed_point.row_limb,
)
_FUNCTIONS = (
    *(fixed_point.exponent_of, fixed_point.choose_shifts, fixed_point.set_scales, first_sampled, nodes.open_root),
    *(plan.begin_tree, plan.next_split, plan.expand, plan.open_step, plan.goes_stale, plan.queue_leaf, plan.end_tree),
    *(routing.pack_split, routing.packed_side, routing.side_in_full, routing.left_child_of, state.count_tasks),
    *(tasks.has_work, tasks.adopt_split, gain.terms_of, split_search.try_bin, split_search.propose_threshold),
    *(split_search.is_sortable, split_search.category_key, split_search.n_ordered_categories),
    split_search.search_category_sets,
)
_FILES = ("root.cl", "partition/gpu.cl", "evaluate/gpu.cl", "evaluate/categories.cl", "plan.cl")


@cache
def growth_program(node_type: np.dtype[Any]) -> Program:
    files = tuple(f"tree/{name}" for name in ("group.h", *_FILES))
    return Program(
        files, _HISTOGRAM_FUNCTIONS + _FUNCTIONS, (), tuple(_CONSTANTS.items()), (("Code", scalar_name(node_type)),)
    )


@cache
def histogram_program(tile_width: int, is_wide: bool) -> Program:
    constants = (*_CONSTANTS.items(), ("TILE_WIDTH", tile_width), ("WIDE", is_wide))
    return Program(("tree/group.h", "tree/histogram/gpu.cl"), _HISTOGRAM_FUNCTIONS, (Tile,), constants)


def tile_bytes(width: int) -> int:
    """Of local memory."""
    return 4 * (PLANAR_WORDS * 256 * width + 1)
