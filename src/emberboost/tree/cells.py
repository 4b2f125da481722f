"""Where a node's histogram lies in the pool, and how its cells are read.

A cell is two words: the gradient sum, and the hessian sum shifted above the count. The second is exact up to
MAX_PACKED_ROWS rows and wraps around beyond. So larger nodes, and all nodes of a wide tree, keep their hessian sums
*apart* as well, from which the counts follow.

On a GPU a slot holds three planes: the first words, the second words and those hessians. On the CPU a cell's words are
*packed* side by side, so that one vector instruction adds to both, and are *running sums* over a feature's bins. A
sibling's then follow by subtraction, so only the built child pays for summing them.
"""

from __future__ import annotations

from emberboost.binning.features import Feature
from emberboost.formulas.language import Array, Struct, device_function, i64
from emberboost.tree.state import Node, Sums, Tree, minus

COUNT_BITS = 17
COUNT_MASK = (1 << COUNT_BITS) - 1
MAX_PACKED_ROWS = 1 << (COUNT_BITS - 1)
PLANAR_WORDS = 3


class Cells(Struct):
    """One feature's bins in one histogram."""

    gradients: Array[i64]
    hessians: Array[i64]
    counts: Array[i64]
    stride: i64
    hessian_stride: i64
    hessian_shift: i64
    is_packed: bool


@device_function
def slot_start(tree: Tree, slot: i64) -> i64:
    """In cells."""
    return (tree.place * tree.batch.sizes.n_slots + slot) * tree.batch.sizes.n_cells


@device_function
def has_hessians_apart(tree: Tree, node: Node) -> bool:
    return node.count > MAX_PACKED_ROWS or tree.state.is_wide != 0


@device_function
def cells_of(tree: Tree, node: Node, feature: Feature) -> Cells:
    batch, first, n_cells = tree.batch, slot_start(tree, node.slot), tree.batch.sizes.n_cells
    if batch.is_packed:
        words, hessians = (
            batch.pool[2 * (first + feature.first_cell) :],
            batch.hessian_pool[first + feature.first_cell :],
        )
        counts, stride, hessian_stride = words[1:], 2, 1
    else:
        words, stride = batch.pool[PLANAR_WORDS * first + feature.first_cell :], i64(feature.cell_stride)
        counts, hessians, hessian_stride = words[n_cells:], words[2 * n_cells :], stride
    if has_hessians_apart(tree, node):
        return Cells(words, hessians, counts, stride, hessian_stride, 0, batch.is_packed)
    return Cells(words, counts, counts, stride, stride, COUNT_BITS, batch.is_packed)


@device_function
def cell_sums(cells: Cells, b: i64) -> Sums:
    hessian = cells.hessians[b * cells.hessian_stride] >> cells.hessian_shift
    count = cells.counts[b * cells.stride] - (hessian << COUNT_BITS)
    return Sums(cells.gradients[b * cells.stride], hessian, count)


@device_function
def bin_sums(cells: Cells, b: i64) -> Sums:
    return minus(cell_sums(cells, b), cell_sums(cells, b - 1)) if cells.is_packed and b > 0 else cell_sums(cells, b)


@device_function
def missing_sums(cells: Cells, feature: Feature) -> Sums:
    if feature.missing_bin < 0:
        return Sums(0, 0, 0)
    return bin_sums(cells, feature.missing_bin)
