"""Which features a node may split on: sampling by tree, level and node, and interaction constraints."""

from __future__ import annotations

from emberboost.formulas.language import Array, device_function, f64, i64, kernel, u8, u64
from emberboost.numerics.hashing import LEVEL_FEATURES, NODE_FEATURES, TREE_FEATURES, draw, mix, uniform
from emberboost.tree.nodes import root_key
from emberboost.tree.state import Tree, TreeParams, candidate_index, node_feature_index


@device_function
def keep_sample(flags: Array[u8], n_flags: i64, n_kept: i64, key: u64, has_weights: bool, weights: Array[f64]) -> None:
    """Leave `n_kept` of the set flags set, with chances in proportion to their weights as far as possible."""
    n_left, weight_left = 0, 0.0
    for f in range(n_flags):
        weight = weights[f] if has_weights else 1.0
        flags[f] = flags[f] != 0 and weight > 0
        n_left, weight_left = n_left + i64(flags[f]), weight_left + weight * f64(flags[f])
    for f in range(n_flags):
        if flags[f] != 0:
            weight = weights[f] if has_weights else 1.0
            is_kept = n_kept >= n_left or (n_kept > 0 and uniform(key, f) * weight_left < f64(n_kept) * weight)
            flags[f] = is_kept
            n_kept, n_left, weight_left = n_kept - i64(is_kept), n_left - 1, weight_left - weight


@kernel
def draw_tree_features(
    tree: i64,
    all_params: Array[TreeParams],
    round_numbers: Array[i64],
    n_features: i64,
    has_weights: bool,
    weights: Array[f64],
    all_flags: Array[u8],
) -> None:
    params, flags = all_params[tree], all_flags[tree * n_features :]
    for f in range(n_features):
        flags[f] = 1
    if params.n_tree_features < n_features:
        key = root_key(round_numbers[tree], 0 if params.is_shared != 0 else params.output)
        key ^= draw(params.feature_seed, TREE_FEATURES, 0)
        keep_sample(flags, n_features, params.n_tree_features, key, has_weights, weights)


@device_function
def sample_of(tree: Tree) -> Array[u8]:
    return tree.batch.tree_features[(tree.batch.first_tree + tree.place) * tree.batch.sizes.n_features :]


@device_function
def first_sampled(tree: Tree) -> i64:
    """A feature that the root has a histogram of."""
    flags, f = sample_of(tree), 0
    while flags[f] == 0:
        f += 1
    return f


@device_function
def shares_group(tree: Tree, index: i64, f: i64) -> bool:
    """Say whether one interaction group holds feature f and every feature on the path to a node."""
    groups, n_words = tree.batch.policies.groups, tree.batch.policies.n_group_words
    for word in range(n_words):
        common, above = groups[f * n_words + word], index
        while above > 0 and common != u64(0):
            above = i64(tree.nodes[above].parent)
            common &= groups[tree.nodes[above].feature * n_words + word]
        if common != u64(0):
            return True
    return n_words == 0


@device_function
def choose_features(tree: Tree, task: i64) -> None:
    """Flag the features that a task's node may use."""
    batch, params, index = tree.batch, tree.params, i64(tree.tasks[task].node)
    n_features, has_weights = batch.sizes.n_features, batch.policies.has_feature_weights
    flags, sample = batch.node_features[candidate_index(batch, tree.place, task, 0) :], sample_of(tree)
    for f in range(n_features):
        flags[f] = sample[f]
    if params.n_level_features < params.n_tree_features:
        key = mix(tree.nodes[0].key ^ draw(params.feature_seed, LEVEL_FEATURES, 0), tree.nodes[index].depth)
        keep_sample(flags, n_features, params.n_level_features, key, has_weights, batch.policies.feature_weights)
    for f in range(n_features if batch.policies.n_group_words > 0 else 0):
        flags[f] = flags[f] != 0 and shares_group(tree, index, f)
    if params.n_node_features < params.n_level_features:
        key = tree.nodes[index].key ^ draw(params.feature_seed, NODE_FEATURES, 0)
        keep_sample(flags, n_features, params.n_node_features, key, has_weights, batch.policies.feature_weights)


@device_function
def searched_features(tree: Tree, index: i64) -> Array[u8]:
    """As in LightGBM, a feature with no useful split in a node is not searched again below it.

    With vector leaves, and by XGBoost's rules, it is.
    """
    if index == 0 or tree.params.is_shared != 0 or tree.params.is_xgboost != 0:
        return sample_of(tree)
    return tree.batch.splittable[node_feature_index(tree, tree.nodes[index].parent, 0) :]


@device_function
def is_searched(tree: Tree, index: i64, f: i64) -> bool:
    return searched_features(tree, index)[f] != 0
