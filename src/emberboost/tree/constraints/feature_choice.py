"""Which features a node may split on: sampling by tree and by node, and interaction constraints."""

from __future__ import annotations

from emberboost.formulas.language import Array, device_function, f64, i64, u8, u64
from emberboost.numerics.hashing import NODE_FEATURES, TREE_FEATURES, draw, uniform
from emberboost.tree.state import Node, TreeParams


@device_function
def keep_sample(flags: Array[u8], n_flags: i64, n_kept: i64, key: u64) -> None:
    """Leave a uniform sample of `n_kept` of the set flags set."""
    n_left = 0
    for f in range(n_flags):
        n_left += i64(flags[f])
    for f in range(n_flags):
        if flags[f] != 0:
            is_kept = uniform(key, f) * f64(n_left) < f64(n_kept)
            flags[f] = is_kept
            n_kept -= i64(is_kept)
            n_left -= 1


@device_function
def shares_group(rules: TreeParams, nodes: Array[Node], index: i64, groups: Array[u64], f: i64) -> bool:
    """Say whether one interaction group holds feature f and every feature on the path to a node."""
    for word in range(rules.n_group_words):
        common, above = groups[f * rules.n_group_words + word], index
        while above > 0 and common != u64(0):
            above = i64(nodes[above].parent)
            common &= groups[nodes[above].feature * rules.n_group_words + word]
        if common != u64(0):
            return True
    return rules.n_group_words == 0


@device_function
def choose_features(
    rules: TreeParams, nodes: Array[Node], index: i64, groups: Array[u64], of_tree: Array[u8], of_node: Array[u8]
) -> None:
    """Flag the features that a node may use. The root first draws those of the whole tree."""
    key = nodes[index].key
    if index == 0:
        for f in range(rules.n_features):
            of_tree[f] = 1
        keep_sample(of_tree, rules.n_features, rules.n_tree_features, key ^ draw(rules.feature_seed, TREE_FEATURES, 0))
    for f in range(rules.n_features):
        of_node[f] = of_tree[f] != 0 and shares_group(rules, nodes, index, groups, f)
    if rules.node_fraction < 1:
        n_kept = max(i64(f64(rules.n_tree_features) * rules.node_fraction + 0.5), 1)
        keep_sample(of_node, rules.n_features, n_kept, key ^ draw(rules.feature_seed, NODE_FEATURES, 0))


@device_function
def is_searched(rules: TreeParams, node: Node, f: i64, of_tree: Array[u8], splittable: Array[u8]) -> bool:
    """As in LightGBM, a feature with no useful split in a node is not searched again below it."""
    if node.depth == 0:
        return rules.limits_features == 0 or of_tree[f] != 0
    return splittable[node.parent * rules.n_features + f] != 0
