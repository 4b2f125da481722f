"""Moving packed cells about on the CPU. Threads sum at most MAX_PACKED_ROWS rows in cells of their own, then flush."""

from __future__ import annotations

from typing import Any

from emberboost.compiler.jit import inline, never_inline
from emberboost.compiler.llvm.intrinsics import add_pair, copy_items, read_pair, write_pair
from emberboost.tree.cells import COUNT_BITS, has_hessians_apart, slot_start
from emberboost.tree.constraints.feature_choice import searched_features
from emberboost.tree.constraints.forced_splits import is_forced
from emberboost.tree.cpu_workspace import clear
from emberboost.tree.fixed_point import LIMB_BITS, row_limb
from emberboost.tree.state import Tree

Cell = tuple[int, int]


@inline
def row_cell(state: Any, gradients: Any, row: int, limb: int) -> Cell:
    sums = row_limb(state, gradients[2 * row], gradients[2 * row + 1], limb)
    return sums.gradient, (sums.hessian << COUNT_BITS) + sums.count


def builds_hessians_apart(tree: Tree) -> bool:
    """Built children keep what their parent does, to be subtracted from it."""
    return has_hessians_apart(tree, tree.nodes[tree.nodes[tree.state.first_child].parent])


def needed_features(tree: Tree) -> tuple[Any, bool]:
    """Flag the features whose histograms the step's children need, and say whether they need all regardless."""
    index = tree.state.first_child
    return searched_features(tree, index), is_forced(tree, index) or is_forced(tree, index + 1)


@never_inline
def flush(tree: Tree, task: int, first_cell: int, cells: Any, adds: bool, limb: int) -> None:
    """Put a thread's cells into the pool, or add them to it, and leave them zero."""
    first = slot_start(tree, tree.tasks[task].slot) + first_cell
    pool, hessians = tree.batch.pool[2 * first :], tree.batch.hessian_pool[first:]
    shift, kept = limb * LIMB_BITS, -1 if adds else 0
    for b in range(len(cells) >> 1 if builds_hessians_apart(tree) else 0):
        hessians[b] = (hessians[b] & kept) + ((cells[2 * b + 1] >> COUNT_BITS) << shift)
    if adds:
        for word in range(len(cells)):
            pool[word] += cells[word] << shift
    else:
        copy_items(cells, 0, pool, 0, len(cells))
    clear(cells)


@inline
def flush_feature(tree: Tree, task: int, first_cell: int, cells: Any, adds: bool, limb: int) -> None:
    """Flush one feature's bins as running sums."""
    if adds or builds_hessians_apart(tree):
        _run_sums(cells, cells)
        flush(tree, task, first_cell, cells, adds, limb)
    else:
        _run_sums(cells, tree.batch.pool[2 * (slot_start(tree, tree.tasks[task].slot) + first_cell) :])
        clear(cells)


@never_inline
def _run_sums(cells: Any, sums: Any) -> None:
    """The compiler keeps the last sum in a vector register, and stores each once."""
    write_pair(sums, 0, read_pair(cells, 0))
    for b in range(1, len(cells) >> 1):
        write_pair(sums, 2 * b, read_pair(cells, 2 * b))
        add_pair(sums, 2 * b, read_pair(sums, 2 * b - 2))


@never_inline
def sum_cells(cells: Any, n_cells: int) -> Cell:
    gradient, hessian_and_count = 0, 0
    for b in range(n_cells):
        gradient, hessian_and_count = gradient + cells[2 * b], hessian_and_count + cells[2 * b + 1]
    return gradient, hessian_and_count
