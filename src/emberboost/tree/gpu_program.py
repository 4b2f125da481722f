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
from emberboost.tree.constraints.feature_choice import first_sampled
from emberboost.tree.evaluate import split_search, tasks, vector_leaves
from emberboost.tree.evaluate.gpu import OCTET, SEARCH_GROUPS_PER_UNIT, Lanes, gains_at
from emberboost.tree.histogram.gpu import Tile
from emberboost.tree.partition import routing

MAX_EXPANSIONS = 512  # In one step of one tree: the route kernel counts each child's rows in local memory.
FLUSH_COST = 2048  # Clearing and flushing a tile takes about as long as summing this many rows.
MIN_SHARE = 768  # Of the histogram work, in rows, that repays a group of its own.
MAX_PIECE_ROWS = 2**16 - 1  # Between two flushes: a count has half a word.
CLEARED_WORDS = 1024  # Of a histogram, by one team of threads.

_CONSTANTS = {
    "THREADS": GROUP_THREADS,
    "THREAD_BITS": GROUP_THREADS.bit_length() - 1,
    "OCTET": OCTET,
    "SEARCH_GROUPS_PER_UNIT": SEARCH_GROUPS_PER_UNIT,
    "MAX_EXPANSIONS": MAX_EXPANSIONS,
    "FLUSH_COST": FLUSH_COST,
    "MIN_SHARE": MIN_SHARE,
    "MAX_PIECE_ROWS": MAX_PIECE_ROWS,
    "CLEARED_WORDS": CLEARED_WORDS,
    "ANY": split_search.ANY,
    "NO_SLOT": state.NO_SLOT,
    **{name: getattr(cells, name) for name in ("PLANAR_WORDS", "COUNT_BITS", "MAX_PACKED_ROWS")},
    **{name: getattr(fixed_point, name) for name in ("EXPONENT_COUNTS", "LIMB_BITS")},
    **{name: getattr(routing, name) for name in ("IN_FULL", "BY_BITSET", "LISTS_LEFT", "PLANE_SHIFT")},
}
_COMMON = (state.tree_of, state.gradients_of, state.row_list_of, state.first_output, cells.slot_start)
_ROUTING = (routing.side_in_full, routing.left_child_of, cells.has_hessians_apart)
_GROWTH = (
    *(fixed_point.exponent_of, fixed_point.choose_shifts, fixed_point.set_scales, first_sampled, nodes.open_root),
    *(plan.begin_tree, plan.next_split, plan.expand, plan.open_step, plan.goes_stale, plan.queue_leaf, plan.end_tree),
    *(routing.pack_split, state.count_tasks, tasks.has_work, tasks.adopt_split, gain.terms_of),
    *(split_search.try_bin, split_search.propose_threshold, vector_leaves.score_threshold, gains_at),
    *(split_search.is_sortable, split_search.category_key, split_search.n_ordered_categories),
    *(split_search.try_category_sets, split_search.propose_categories),
)


def _program(files: tuple[str, ...], functions: tuple[Any, ...], node_type: Any, **constants: int) -> Program:
    paths, types = tuple(f"tree/{name}" for name in ("group.h", *files)), (("Code", scalar_name(node_type)),)
    return Program(
        paths, _COMMON + functions, (Tile,), tuple((_CONSTANTS | constants).items()), types, structs=(Lanes,)
    )


@cache
def growth_program(node_type: np.dtype[Any]) -> Program:
    return _program(("root.cl", "evaluate/gpu.cl", "evaluate/categories.cl", "plan.cl"), _GROWTH, node_type)


@cache
def partition_program(node_type: np.dtype[Any], is_general: bool, has_categories: bool) -> Program:
    constants = {"ROWS_PER_THREAD": routed_rows(is_general), "ANY_SPLIT": is_general}
    return _program(("partition/gpu.cl",), _ROUTING, node_type, HAS_BITSETS=is_general or has_categories, **constants)


def routed_rows(is_general: bool) -> int:
    """By one thread at a time. The general build also suits tables too small to fill the device."""
    return 2 if is_general else 8


@cache
def histogram_program(tile_width: int, n_threads: int, is_wide: bool) -> Program:
    constants = {"TILE_WIDTH": tile_width, "BUILDERS": n_threads, "WIDE": is_wide}
    return _program(("histogram/gpu.cl",), (dense_bin, fixed_point.row_limb), np.dtype(np.uint16), **constants)
