"""The hand-written growth kernels, with the constants and device functions that they use."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

from emberboost.binning.binned_rows import dense_bin
from emberboost.compiler.signatures import scalar_name
from emberboost.runtime.gpu.backend import GROUP_THREADS
from emberboost.runtime.gpu.program import Program
from emberboost.tree import cells, fixed_point, gain, nodes, plan, state
from emberboost.tree.constraints import monotone
from emberboost.tree.constraints.feature_choice import first_sampled
from emberboost.tree.evaluate import split_search, tasks, vector_leaves
from emberboost.tree.evaluate.gpu import OCTET, Lanes, gains_at
from emberboost.tree.histogram.gpu import NARROW_WIDTH, Tiles, fold_cells
from emberboost.tree.partition import routing

MAX_EXPANSIONS = 512  # In one step of one tree: the route kernel counts each child's rows in local memory.
FLUSH_COST = 2048  # Clearing and flushing a tile takes about as long as summing this many rows.
MIN_SHARE = 768  # Of the histogram work, in rows, that repays a group of its own.
MAX_PIECE_ROWS = 2**16 - 1  # Between two flushes: a count has half a word.
ROUTED_ROWS, FEW_ROUTED_ROWS = 8, 2  # By one thread at a time.
CLEARED_WORDS = 1024  # Of a histogram, by one team of threads.

_CONSTANTS = {
    "THREADS": GROUP_THREADS,
    "THREAD_BITS": GROUP_THREADS.bit_length() - 1,
    "OCTET": OCTET,
    "MAX_EXPANSIONS": MAX_EXPANSIONS,
    "FLUSH_COST": FLUSH_COST,
    "MIN_SHARE": MIN_SHARE,
    "MAX_PIECE_ROWS": MAX_PIECE_ROWS,
    "NARROW_WIDTH": NARROW_WIDTH,
    "ROUTED_ROWS": ROUTED_ROWS,
    "FEW_ROUTED_ROWS": FEW_ROUTED_ROWS,
    "CLEARED_WORDS": CLEARED_WORDS,
    "ANY": split_search.ANY,
    "NO_SLOT": state.NO_SLOT,
    **{name: getattr(cells, name) for name in ("PLANAR_WORDS", "COUNT_BITS", "MAX_PACKED_ROWS")},
    **{name: getattr(fixed_point, name) for name in ("EXPONENT_COUNTS", "LIMB_BITS")},
    **{name: getattr(routing, name) for name in ("IN_FULL", "BY_BITSET", "LISTS_LEFT", "PLANE_SHIFT")},
}
_COMMON = (state.tree_of, state.gradients_of, state.row_list_of, state.first_output, cells.slot_start)
_GROWTH = (
    *(routing.side_in_full, routing.left_child_of, monotone.inherit_span),
    *(fixed_point.exponent_of, fixed_point.choose_shifts, fixed_point.set_scales, first_sampled, nodes.open_root),
    *(plan.begin_tree, plan.next_split, plan.expand, plan.open_step, plan.goes_stale, plan.queue_leaf, plan.end_tree),
    *(routing.pack_split, state.count_tasks, tasks.has_work, tasks.adopt_split, gain.terms_of),
    *(split_search.try_bin, split_search.propose_threshold, vector_leaves.score_threshold, gains_at),
    *(split_search.is_sortable, split_search.category_key, split_search.n_ordered_categories),
    *(split_search.try_category_sets, split_search.propose_categories),
)


@cache
def growth_program(node_type: np.dtype[Any]) -> Program:
    files = ("group.h", "root.cl", "partition/gpu.cl", "evaluate/gpu.cl", "evaluate/categories.cl", "plan.cl")
    paths, types = tuple(f"tree/{name}" for name in files), (("Code", scalar_name(node_type)),)
    return Program(paths, _COMMON + _GROWTH, (), tuple(_CONSTANTS.items()), types, structs=(Lanes,))


@cache
def histogram_program(tile_width: int, n_threads: int, is_wide: bool) -> Program:
    """Tables of every size share it, so that a first small fit compiles all that a large one needs."""
    constants = tuple((_CONSTANTS | {"TILE_WIDTH": tile_width, "BUILDERS": n_threads, "WIDE": is_wide}).items())
    paths, functions = ("tree/group.h", "tree/histogram/gpu.cl"), (*_COMMON, dense_bin, fixed_point.row_limb)
    return Program(paths, functions, (), constants, mapped=fold_cells, structs=(Tiles,))
