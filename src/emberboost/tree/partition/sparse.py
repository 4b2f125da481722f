"""Send sparse rows down trees, a block of rows and a split at a time.

A split moves only the rows that have an entry in its feature and go another way than zero does. All others keep their
*label*, so the work follows the entries of the features that are split on.
"""

from __future__ import annotations

from emberboost.binning.features import Feature
from emberboost.formulas.language import Array, Code, device_function, f64, i32, i64, kernel, u8, u32
from emberboost.tree.partition.routing import bin_goes_right
from emberboost.tree.state import Node, TreeState


@device_function
def first_entry_from(rows: Array[i32], start: i64, stop: i64, row: i64) -> i64:
    """Return the first place from `start` to `stop` that holds at least `row`, or `stop`."""
    size = stop - start
    while size > 0:
        half = (size + 1) >> 1
        start += half & -i64(rows[start + half - 1] < row)
        size -= half
    return start


@device_function
def zero_side(node: Node, features: Array[Feature], zero_bins: Array[i32], bitset: Array[u32]) -> i64:
    return i64(bin_goes_right(node, features[node.feature], bitset, 0, i64(zero_bins[node.feature])))


@device_function
def peel_rows(
    start: i64,
    stop: i64,
    starts: Array[i64],
    rows: Array[i32],
    bins: Array[Code],
    node: Node,
    feature: Feature,
    bitset: Array[u32],
    staying_side: i64,
    old_label: i64,
    new_label: i64,
    labels: Array[i32],
) -> None:
    """Relabel those of the rows from `start` to `stop` that have the old label and leave zero's side."""
    end = starts[node.feature + 1]
    at = first_entry_from(rows, starts[node.feature], end, start)
    while at < end and rows[at] < stop:
        row, side = u32(rows[at]), i64(bin_goes_right(node, feature, bitset, 0, i64(bins[at])))
        label = i64(labels[row])
        labels[row] = label + (new_label - old_label) * (i64(label == old_label) & (side ^ staying_side))
        at += 1


@device_function
def zero_leaf(
    nodes: Array[Node], index: i64, features: Array[Feature], zero_bins: Array[i32], bitsets: Array[u32], n_words: i64
) -> i64:
    """Return the node that a row without entries comes to from node `index`."""
    while nodes[index].pick != 0:
        index = nodes[index].left + zero_side(nodes[index], features, zero_bins, bitsets[index * n_words :])
    return index


@device_function
def route_block(
    start: i64,
    stop: i64,
    starts: Array[i64],
    rows: Array[i32],
    bins: Array[Code],
    zero_bins: Array[i32],
    n_nodes: i64,
    nodes: Array[Node],
    features: Array[Feature],
    bitsets: Array[u32],
    n_words: i64,
    labels: Array[i32],
) -> None:
    """Label each row with the node that it rests in. On the way, a label is where its zeros would take it."""
    label = zero_leaf(nodes, 0, features, zero_bins, bitsets, n_words)
    for row in range(start, stop):
        labels[row] = label
    for index in range(n_nodes):  # Parents come first.
        node, bitset = nodes[index], bitsets[index * n_words :]
        if node.pick != 0:
            side = zero_side(node, features, zero_bins, bitset)
            old = zero_leaf(nodes, node.left + side, features, zero_bins, bitsets, n_words)
            new = zero_leaf(nodes, node.left + 1 - side, features, zero_bins, bitsets, n_words)
            peel_rows(start, stop, starts, rows, bins, node, features[node.feature], bitset, side, old, new, labels)


@kernel
def add_sparse_leaf_values(
    block: i64,
    block_rows: i64,
    n_rows: i64,
    starts: Array[i64],
    rows: Array[i32],
    bins: Array[Code],
    zero_bins: Array[i32],
    capacity: i64,
    growths: Array[TreeState],
    all_nodes: Array[Node],
    features: Array[Feature],
    all_bitsets: Array[u32],
    n_words: i64,
    labels: Array[i32],
    n_trees: i64,
    values: Array[f64],
    scores: Array[f64],
) -> None:
    start, stop = block * block_rows, min((block + 1) * block_rows, n_rows)
    for tree in range(n_trees):
        root, n_nodes = tree * capacity, i64(growths[tree].n_nodes)
        nodes, bitsets = all_nodes[root:], all_bitsets[root * n_words :]
        route_block(start, stop, starts, rows, bins, zero_bins, n_nodes, nodes, features, bitsets, n_words, labels)
        for row in range(start, stop):
            scores[tree * n_rows + row] += values[root + labels[row]]


@kernel
def find_sparse_leaves(
    block: i64,
    block_rows: i64,
    n_rows: i64,
    starts: Array[i64],
    rows: Array[i32],
    bins: Array[Code],
    zero_bins: Array[i32],
    capacity: i64,
    growths: Array[TreeState],
    all_nodes: Array[Node],
    features: Array[Feature],
    all_bitsets: Array[u32],
    n_words: i64,
    labels: Array[i32],
    tree: i64,
    in_bag: Array[u8],
    has_bag: bool,
    leaf_of_row: Array[i32],
) -> None:
    """Write each row's leaf number, or -1 if it is out of the bag."""
    start, stop = block * block_rows, min((block + 1) * block_rows, n_rows)
    root, n_nodes = tree * capacity, i64(growths[tree].n_nodes)
    nodes, bitsets = all_nodes[root:], all_bitsets[root * n_words :]
    route_block(start, stop, starts, rows, bins, zero_bins, n_nodes, nodes, features, bitsets, n_words, labels)
    for row in range(start, stop):
        leaf_of_row[row] = -1 if has_bag and in_bag[row] == 0 else nodes[labels[row]].leaf
