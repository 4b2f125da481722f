"""Send sparse rows down finished trees, a block of rows and a split at a time.

A split moves only the rows that have a non-zero in its feature and go another way than zero does. All others keep
their *label*, so the work follows the non-zeros of the features that are split on.
"""

from __future__ import annotations

from emberboost.binning.binned_rows import Columns, first_at_least, nonzero_bin
from emberboost.formulas.language import Array, device_function, i32, i64
from emberboost.tree.partition.routing import bin_goes_right
from emberboost.tree.state import NodeTables


@device_function
def zero_side(tables: NodeTables, columns: Columns, index: i64) -> i64:
    node, bitset = tables.nodes[index], tables.bitsets[index * tables.n_words :]
    return i64(bin_goes_right(node, tables.features[node.feature], bitset, columns.zero_bins[node.feature]))


@device_function
def zero_leaf(tables: NodeTables, columns: Columns, root: i64, index: i64) -> i64:
    """Return the node that a row of zeros comes to from node `index`."""
    while tables.nodes[root + index].commit != 0:
        index = tables.nodes[root + index].left + zero_side(tables, columns, root + index)
    return index


@device_function
def route_block(tables: NodeTables, columns: Columns, tree: i64, start: i64, stop: i64, labels: Array[i32]) -> None:
    """Label each row with the node that it rests in. On the way, a label is where its zeros would take it."""
    root, rows = tree * tables.capacity, columns.rows
    label = zero_leaf(tables, columns, root, 0)
    for row in range(start, stop):
        labels[row] = label
    for index in range(root, root + tables.states[tree].n_nodes):  # Parents come first.
        node, bitset = tables.nodes[index], tables.bitsets[index * tables.n_words :]
        if node.commit != 0:
            staying, feature = zero_side(tables, columns, index), tables.features[node.feature]
            old = zero_leaf(tables, columns, root, node.left + staying)
            new = zero_leaf(tables, columns, root, node.left + 1 - staying)
            end = columns.starts[node.feature + 1]
            at = first_at_least(rows, columns.starts[node.feature], end, start)
            while at < end and rows[at] < stop:
                row, side = i64(rows[at]), i64(bin_goes_right(node, feature, bitset, nonzero_bin(columns, at)))
                labels[row] += (new - old) * (i64(labels[row] == old) & (side ^ staying))
                at += 1
