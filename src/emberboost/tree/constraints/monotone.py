"""Which leaves of a tree must stay below which, for the intermediate and advanced monotone methods.

Two leaves are *related* when a row can get from one to the other by changing one monotone feature: a split on that
feature parts them, and their spans of all other features overlap. Spans that both take missing values overlap.
relations[tree, a, b] says on which side of leaf a's value leaf b's lies. A child's relations are among its parent's.
"""

from __future__ import annotations

from emberboost.binning.features import Feature
from emberboost.formulas.language import Array, device_function, f64, i64, u8
from emberboost.tree.nodes import INFINITY
from emberboost.tree.state import ADVANCED, Node, Span, Tree, node_feature_index

UNRELATED, BELOW, ABOVE = 0, 1, 2


@device_function
def relations_of(tree: Tree, node: Node) -> Array[u8]:
    width = tree.batch.sizes.max_leaves
    return tree.batch.policies.relations[((tree.batch.first_tree + tree.place) * width + node.leaf) * width :]


@device_function
def spans_of(tree: Tree, index: i64) -> Array[Span]:
    return tree.batch.policies.spans[node_feature_index(tree, index, 0) :]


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


@device_function
def relate_root(tree: Tree) -> None:
    spans = spans_of(tree, 0)
    relations_of(tree, tree.nodes[0])[0] = UNRELATED
    for f in range(tree.batch.sizes.n_features):
        feature = tree.features[f]
        spans[f].first, spans[f].last, spans[f].has_missing = 0, feature.n_bins - 1, feature.missing_bin >= 0


@device_function
def inherit_span(tree: Tree, f: i64) -> None:
    """Give both children of the last split their parent's span."""
    first_child = i64(tree.state.first_child)
    span = spans_of(tree, tree.nodes[first_child].parent)[f]
    for side in range(2):
        own = spans_of(tree, first_child + side)[f]
        own.first, own.last, own.has_missing = span.first, span.last, span.has_missing


@device_function
def relate_leaf(tree: Tree, index: i64) -> bool:
    """Bring a leaf's relations and bounds up to date with the last split, and say whether its best split may differ."""
    nodes, first_child, node, own = tree.nodes, i64(tree.state.first_child), tree.nodes[index], spans_of(tree, index)
    parent, inherited = nodes[nodes[first_child].parent], spans_of(tree, nodes[first_child].parent)
    feature, span, relations = tree.features[parent.feature], inherited[parent.feature], relations_of(tree, node)
    if index >= first_child:
        side = index - first_child
        narrowed = own[parent.feature]
        narrowed.first, narrowed.last, narrowed.has_missing = child_span(span, parent, feature, side)
        sibling, relation = nodes[first_child + 1 - side], UNRELATED
        if feature.monotone != 0:
            relation = ABOVE if (feature.monotone > 0) == (side == 0) else BELOW
        relations[node.leaf], relations[sibling.leaf] = UNRELATED, relation
        node.lowest_value, node.highest_value = parent.lowest_value, parent.highest_value
        return tighten(node, relation, sibling.value)
    to_parent = i64(relations[parent.leaf])
    is_stale = tree.batch.policies.monotone_method == ADVANCED and to_parent != UNRELATED
    is_apart = not overlaps(span.first, span.last, span.has_missing, own[parent.feature])  # It is what parts them.
    for side in range(2):
        child = nodes[first_child + side]
        first, last, has_missing = child_span(span, parent, feature, side)
        relation = to_parent if is_apart or overlaps(first, last, has_missing, own[parent.feature]) else UNRELATED
        relations[child.leaf] = relation
        relations_of(tree, child)[node.leaf] = UNRELATED if relation == UNRELATED else BELOW + ABOVE - relation
        is_stale = tighten(node, relation, child.value) or is_stale
    return is_stale


@device_function
def bound_afresh(tree: Tree, node: Node) -> None:
    """Bound a leaf by the leaves that it is related to now, forgetting those that its ancestors were."""
    node.lowest_value, node.highest_value, relations = -INFINITY, INFINITY, relations_of(tree, node)
    for index in range(tree.state.n_nodes):
        other = tree.nodes[index]
        if other.commit == 0:
            tighten(node, i64(relations[other.leaf]), other.value)
