"""Restore basic monotone constraints after a tree's leaves were given new values."""

from __future__ import annotations

from emberboost.binning.features import Feature
from emberboost.formulas.language import Array, f64, i64, kernel, larger, smaller
from emberboost.tree.state import Node, TreeState


@kernel
def bound_renewed_values(
    _: i64, all_nodes: Array[Node], growths: Array[TreeState], tree: i64, root: i64, features: Array[Feature]
) -> None:
    """Draw the bounds again as growth does. Growth's own are on the gradients' scale, which the new values are not."""
    nodes, n_nodes = all_nodes[root:], i64(growths[tree].n_nodes)
    for index in range(n_nodes - 1, -1, -1):  # Children come after their parents.
        node = nodes[index]
        if node.pick != 0:
            left, right = nodes[node.left], nodes[node.left + 1]
            node.value = (left.value * f64(left.count) + right.value * f64(right.count)) / f64(node.count)
    for index in range(n_nodes):
        node = nodes[index]
        if node.pick != 0:
            for side in range(2):
                child = nodes[node.left + side]
                child.lowest_value, child.highest_value = node.lowest_value, node.highest_value
                child.value = larger(node.lowest_value, smaller(child.value, node.highest_value))
            monotone = features[node.feature].monotone
            if monotone != 0:
                lower, upper = nodes[node.left + i64(monotone < 0)], nodes[node.left + i64(monotone > 0)]
                middle = (lower.value + upper.value) / 2
                lower.highest_value, upper.lowest_value = middle, middle
                lower.value, upper.value = smaller(lower.value, middle), larger(upper.value, middle)
