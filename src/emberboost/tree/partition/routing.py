"""Send binned rows down trees.

A *packed split* is one word, so that a warp's rows read few cache lines. From the lowest bit: 8 of threshold, 9 for the
one bin that goes against it, 3 flags, 21 of left child and 22 of plane. A leaf's is 0.
"""

from __future__ import annotations

from emberboost.binning.binned_rows import Columns, bin_of
from emberboost.binning.features import Feature
from emberboost.formulas.language import Array, device_function, i64, u32
from emberboost.tree.state import Node, NodeTables

NO_BIN, BY_BITSET = 256, 511  # In place of the contrary bin. The second is IN_FULL, but has a plane.
IN_FULL = 1 << 17  # The split does not fit: read it from the node.
LISTS_LEFT = 1 << 18  # While growing: list the left child's rows for its histogram. The next bit: the right's.
CHILD_SHIFT, PLANE_SHIFT = 20, 41
CHILD_MASK = (1 << (PLANE_SHIFT - CHILD_SHIFT)) - 1
MAX_PACKED_PLANE = (1 << (63 - PLANE_SHIFT)) - 1


@device_function
def bin_goes_right(node: Node, feature: Feature, bitset: Array[u32], b: i64) -> bool:
    if feature.categorical_index >= 0:
        return (i64(bitset[b >> 5]) >> (b & 31)) & 1 == 0
    return node.default_left == 0 if b == feature.missing_bin else b > node.threshold


@device_function
def pack_split(node: Node, feature: Feature, is_sparse: bool) -> i64:
    split = i64(node.left) << CHILD_SHIFT
    if is_sparse or feature.n_planes > 1 or feature.first_plane > MAX_PACKED_PLANE:
        return split | IN_FULL
    split, contrary = split | (i64(feature.first_plane) << PLANE_SHIFT), NO_BIN
    if feature.categorical_index >= 0:
        return split | IN_FULL | (BY_BITSET << 8)
    if feature.missing_bin >= 0 and (feature.missing_bin > node.threshold) == (node.default_left != 0):
        contrary = i64(feature.missing_bin)
    return split | (contrary << 8) | node.threshold


@device_function
def left_child_of(split: i64) -> i64:
    return (split >> CHILD_SHIFT) & CHILD_MASK


@device_function
def packed_side(split: i64, b: i64) -> i64:
    return i64((b > (split & 255)) != (b == ((split >> 8) & 511)))


@device_function
def side_in_full(tables: NodeTables, columns: Columns, index: i64, row: i64) -> i64:
    """Return 0 if a row goes left at a node of the tables, and 1 if it goes right."""
    node, bitset = tables.nodes[index], tables.bitsets[index * tables.n_words :]
    b = bin_of(columns, tables.features, node.feature, row)
    return i64(bin_goes_right(node, tables.features[node.feature], bitset, b))


@device_function
def side_of(tables: NodeTables, columns: Columns, index: i64, split: i64, row: i64) -> i64:
    if split & IN_FULL == 0 and not columns.is_sparse:
        return packed_side(split, i64(columns.bins[(split >> PLANE_SHIFT) * columns.n_rows + row]))
    return side_in_full(tables, columns, index, row)


@device_function
def descend(tables: NodeTables, columns: Columns, root: i64, index: i64, row: i64) -> i64:
    """Follow a row from a node of the tree at `root` to where it rests."""
    split = tables.packed_splits[root + index]
    while split != 0:
        index = left_child_of(split) + side_of(tables, columns, root + index, split, row)
        split = tables.packed_splits[root + index]
    return index


@device_function
def leaf_above(nodes: Array[Node], index: i64) -> i64:
    """Return the node itself if it is in the tree, or else the leaf that it was grown under in vain."""
    while index != 0 and nodes[nodes[index].parent].commit == 0:
        index = i64(nodes[index].parent)
    return index
