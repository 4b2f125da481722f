"""Restore monotone constraints after a finished tree's leaves were given new values."""

from __future__ import annotations

from emberboost.binning.features import Feature
from emberboost.formulas.language import Array, device_function, f64, i64, kernel, larger, smaller
from emberboost.tree.constraints.monotone import ABOVE, BELOW, relations_of
from emberboost.tree.state import Batch, Node, tree_of


@kernel
def bound_renewed_values(_: i64, batch: Batch, place: i64) -> None:
    """Draw the basic bounds again. Growth's own are on the gradients' scale, which the new values are not."""
    tree = tree_of(batch, place)
    nodes, n_nodes = tree.nodes, i64(tree.state.n_nodes)
    for index in range(n_nodes - 1, -1, -1):  # Children come after their parents.
        node = nodes[index]
        if node.commit != 0:
            left, right = nodes[node.left], nodes[node.left + 1]
            node.value = (left.value * f64(left.count) + right.value * f64(right.count)) / f64(node.count)
    for index in range(n_nodes):
        node = nodes[index]
        if node.commit != 0:
            for side in range(2):
                child = nodes[node.left + side]
                child.lowest_value, child.highest_value = node.lowest_value, node.highest_value
                child.value = larger(node.lowest_value, smaller(child.value, node.highest_value))
            monotone = tree.features[node.feature].monotone
            if monotone != 0:
                lower, upper = nodes[node.left + i64(monotone < 0)], nodes[node.left + i64(monotone > 0)]
                middle = (lower.value + upper.value) / 2
                lower.highest_value, upper.lowest_value = middle, middle
                lower.value, upper.value = smaller(lower.value, middle), larger(upper.value, middle)


@device_function
def lower_child(node: Node, features: Array[Feature]) -> i64:
    return node.left + i64(features[node.feature].monotone < 0)


@kernel
def reconcile_renewed_values(_: i64, batch: Batch, place: i64) -> None:
    """Under the other methods, move the values that break a relation.

    Each takes the middle between the highest value at or below it and the lowest at or above it. Both of those are
    monotone, and both are its own value if it is in no conflict.
    """
    tree, order = tree_of(batch, place), batch.heaps
    nodes = tree.nodes
    if nodes[0].commit == 0:
        return
    index, n_leaves = 0, 0
    while n_leaves == 0 or index > 0:  # Lower children first, so that a leaf comes after all that are below it.
        while nodes[index].commit != 0:
            index = lower_child(nodes[index], tree.features)
        order[n_leaves] = index
        n_leaves += 1
        while index > 0 and index != lower_child(nodes[nodes[index].parent], tree.features):
            index = i64(nodes[index].parent)
        if index > 0:
            index += 2 * (index & 1) - 1
    for at in range(n_leaves):
        node = nodes[order[at]]
        node.lowest_value = node.value
        for earlier in range(at):
            other = nodes[order[earlier]]
            if relations_of(tree, node)[other.leaf] == BELOW:
                node.lowest_value = larger(node.lowest_value, other.lowest_value)
    for at in range(n_leaves - 1, -1, -1):
        node = nodes[order[at]]
        node.highest_value = node.value
        for later in range(at + 1, n_leaves):
            other = nodes[order[later]]
            if relations_of(tree, node)[other.leaf] == ABOVE:
                node.highest_value = smaller(node.highest_value, other.highest_value)
        node.value = (node.lowest_value + node.highest_value) / 2
