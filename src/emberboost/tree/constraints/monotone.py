"""Which leaves of a tree must stay below which, for the intermediate and advanced monotone methods.

Two leaves are *related* when a row can get from one to the other by changing one monotone feature: a split on that
feature parts them, and their spans of all other features overlap. Spans that both take missing values overlap.
relations[tree, a, b] says on which side of leaf a's value leaf b's lies. A child's relations are among its parent's.
"""

from __future__ import annotations

import math

from emberboost.binning.features import Feature
from emberboost.formulas.language import Array, device_function, f64, i32, i64, kernel, larger, smaller, u8
from emberboost.tree.state import Node, TreeParams, TreeState
from emberboost.tree.stepwise.step_records import ADVANCED, NO_PARENT, Span, Step

UNRELATED, BELOW, ABOVE = 0, 1, 2
INFINITY = math.inf


@device_function
def overlaps(first: i64, last: i64, has_missing: i64, other: Span) -> bool:
    return max(first, other.first) <= min(last, other.last) or (has_missing & other.has_missing) != 0


@device_function
def child_span(span: Span, node: Node, feature: Feature, side: i64) -> tuple[i64, i64, i64]:
    """Return what a node's split leaves of its span of the split's feature."""
    first, last, has_missing = i64(span.first), i64(span.last), i64(span.has_missing)
    if feature.categorical_index >= 0:
        return first, last, has_missing
    if side == 0:
        return first, min(last, node.threshold), has_missing & node.default_left
    return max(first, node.threshold + 1), last, has_missing & (1 - node.default_left)


@device_function
def tighten(node: Node, relation: i64, value: f64) -> bool:
    """Keep a node on its side of a related leaf's value, and say whether that moved a bound."""
    if relation == BELOW and value > node.lowest_value:
        node.lowest_value = value
        return True
    if relation == ABOVE and value < node.highest_value:
        node.highest_value = value
        return True
    return False


@kernel
def relate_leaf(
    leaf: i64,
    steps: Array[Step],
    all_rules: Array[TreeParams],
    features: Array[Feature],
    tree: i64,
    growths: Array[TreeState],
    all_nodes: Array[Node],
    node_of_leaf: Array[i32],
    spans: Array[Span],
    all_relations: Array[u8],
    is_stale: Array[u8],
) -> None:
    """Bring a leaf's relations and bounds up to date with the last split, and flag it if its best split may differ."""
    step, rules = steps[0], all_rules[0]
    if step.is_active == 0 or leaf > growths[tree].n_picks:
        return
    n_features, width = rules.n_features, rules.max_leaves
    nodes, relations = all_nodes[tree * rules.node_capacity :], all_relations[tree * width * width :]
    index = i64(node_of_leaf[leaf])
    node, own = nodes[index], spans[index * n_features :]
    relations[leaf * width + leaf] = UNRELATED
    if step.parent == NO_PARENT:
        for f in range(n_features):
            own[f].first, own[f].last, own[f].has_missing = 0, features[f].n_bins - 1, features[f].missing_bin >= 0
        return
    parent, inherited = nodes[step.parent], spans[step.parent * n_features :]
    feature, span = features[parent.feature], inherited[parent.feature]
    if index >= step.first_child:
        side = index - step.first_child
        for f in range(n_features):
            own[f].first, own[f].last = inherited[f].first, inherited[f].last
            own[f].has_missing = inherited[f].has_missing
        narrowed = own[parent.feature]
        narrowed.first, narrowed.last, narrowed.has_missing = child_span(span, parent, feature, side)
        sibling, relation = nodes[step.first_child + 1 - side], UNRELATED
        if feature.monotone != 0:
            relation = ABOVE if (feature.monotone > 0) == (side == 0) else BELOW
        relations[leaf * width + sibling.leaf] = relation
        node.lowest_value, node.highest_value = parent.lowest_value, parent.highest_value
        tighten(node, relation, sibling.value)
        return
    to_parent = i64(relations[leaf * width + parent.leaf])
    is_apart = not overlaps(span.first, span.last, span.has_missing, own[parent.feature])  # It is what parts them.
    for side in range(2):
        child = nodes[step.first_child + side]
        first, last, has_missing = child_span(span, parent, feature, side)
        relation = to_parent if is_apart or overlaps(first, last, has_missing, own[parent.feature]) else UNRELATED
        relations[leaf * width + child.leaf] = relation
        relations[child.leaf * width + leaf] = UNRELATED if relation == UNRELATED else BELOW + ABOVE - relation
        if tighten(node, relation, child.value) or (step.method == ADVANCED and to_parent != UNRELATED):
            is_stale[leaf] = 1


@device_function
def bound_afresh(node: Node, nodes: Array[Node], node_of_leaf: Array[i32], relations: Array[u8], n_leaves: i64) -> None:
    """Bound a leaf by the leaves that it is related to now, forgetting those that its ancestors were."""
    node.lowest_value, node.highest_value = -INFINITY, INFINITY
    for other in range(n_leaves):
        tighten(node, i64(relations[other]), nodes[node_of_leaf[other]].value)


@device_function
def lower_child(node: Node, features: Array[Feature]) -> i64:
    return node.left + i64(features[node.feature].monotone < 0)


@kernel
def set_monotone_values(
    i: i64,
    all_rules: Array[TreeParams],
    features: Array[Feature],
    tree: i64,
    all_nodes: Array[Node],
    all_relations: Array[u8],
    order: Array[i32],
    leaf_values: Array[f64],
) -> None:
    """Give a finished tree's leaves new values, moving those that break a relation.

    Each takes the middle between the highest value at or below it and the lowest at or above it. Both of those are
    monotone, and both are its own value if it is in no conflict.
    """
    rules = all_rules[0]
    width = rules.max_leaves
    nodes, relations = all_nodes[tree * rules.node_capacity :], all_relations[tree * width * width :]
    if nodes[0].pick == 0:
        return
    index, n_leaves = 0, 0
    while n_leaves == 0 or index > 0:  # Lower children first, so that a leaf comes after all that are below it.
        while nodes[index].pick != 0:
            index = lower_child(nodes[index], features)
        order[n_leaves] = index
        n_leaves += 1
        while index > 0 and index != lower_child(nodes[nodes[index].parent], features):
            index = i64(nodes[index].parent)
        if index > 0:
            index += 2 * (index & 1) - 1
    for at in range(n_leaves):
        node = nodes[order[at]]
        node.lowest_value = leaf_values[node.leaf]
        for earlier in range(at):
            other = nodes[order[earlier]]
            if relations[node.leaf * width + other.leaf] == BELOW:
                node.lowest_value = larger(node.lowest_value, other.lowest_value)
    for at in range(n_leaves - 1, -1, -1):
        node = nodes[order[at]]
        node.highest_value = leaf_values[node.leaf]
        for later in range(at + 1, n_leaves):
            other = nodes[order[later]]
            if relations[node.leaf * width + other.leaf] == ABOVE:
                node.highest_value = smaller(node.highest_value, other.highest_value)
        node.value = (node.lowest_value + node.highest_value) / 2
