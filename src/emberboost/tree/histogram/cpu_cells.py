"""Moving packed cells about on the CPU. Threads sum at most MAX_PACKED_ROWS rows in cells of their own, then flush."""

from __future__ import annotations

from typing import Any

from emberboost.compiler.jit import inline, never_inline
from emberboost.tree.cells import COUNT_BITS, has_hessians_apart, slot_start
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


@never_inline
def flush(cells: Any, pool: Any, hessians: Any, keeps_hessians: bool, adds: bool, limb: int) -> None:
    """Put a thread's cells into the pool, or add them to it, and leave them zero."""
    shift, kept = limb * LIMB_BITS, -1 if adds else 0
    for b in range(len(cells) >> 1 if keeps_hessians else 0):
        hessians[b] = (hessians[b] & kept) + ((cells[2 * b + 1] >> COUNT_BITS) << shift)
    if adds:
        for word in range(len(cells)):
            pool[word] += cells[word] << shift
    else:
        for word in range(len(cells)):
            pool[word] = cells[word]
    for word in range(len(cells)):
        cells[word] = 0


@inline
def flush_into(tree: Tree, task: int, first_cell: int, cells: Any, adds: bool, limb: int) -> None:
    first, batch = slot_start(tree, tree.tasks[task].slot) + first_cell, tree.batch
    flush(cells, batch.pool[2 * first :], batch.hessian_pool[first:], builds_hessians_apart(tree), adds, limb)


@never_inline
def sum_cells(cells: Any, n_cells: int) -> Cell:
    gradient, hessian_and_count = 0, 0
    for b in range(n_cells):
        gradient, hessian_and_count = gradient + cells[2 * b], hessian_and_count + cells[2 * b + 1]
    return gradient, hessian_and_count
