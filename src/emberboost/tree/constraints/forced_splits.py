"""The splits that every tree starts with. As in LightGBM, the least size of a leaf does not apply to them."""

from __future__ import annotations

from emberboost.formulas.language import Array, device_function, i64
from emberboost.tree.cells import bin_sums, cells_of
from emberboost.tree.gain import bounded_split, gain_as_leaf, gain_to_beat, terms_of
from emberboost.tree.nodes import set_left_sums
from emberboost.tree.state import SET_VALUES, Sums, Tree, bitset_of, plus


@device_function
def is_forced(tree: Tree, index: i64) -> bool:
    """Whether a node's forced split is still to come."""
    policies = tree.batch.policies
    return 0 <= tree.state.next_forced <= index < policies.n_forced_nodes and policies.forced_splits[index].feature >= 0


@device_function
def forced_sums_of(tree: Tree, index: i64) -> Array[i64]:
    return tree.batch.policies.forced_sums[3 * (tree.place * tree.batch.policies.n_forced_nodes + index) :]


@device_function
def sum_forced_split(tree: Tree, index: i64) -> None:
    """Keep what a new node's forced split sends left, missing values included. Its histogram may be gone by then."""
    forced, left, kept = tree.batch.policies.forced_splits[index], Sums(0, 0, 0), forced_sums_of(tree, index)
    feature = tree.features[forced.feature]
    cells = cells_of(tree, tree.nodes[index], feature)
    for b in range(feature.n_bins):
        if b == forced.bin or b == feature.missing_bin or (b < forced.bin and feature.categorical_index < 0):
            left = plus(left, bin_sums(cells, b))
    kept[0], kept[1], kept[2] = left.gradient, left.hessian, left.count


@device_function
def force_split(tree: Tree) -> bool:
    """Give the next forced node its split. One that gains nothing or breaks a constraint ends the forcing instead."""
    params, state, index = tree.params, tree.state, i64(tree.state.next_forced)
    forced, node, kept = tree.batch.policies.forced_splits[index], tree.nodes[index], forced_sums_of(tree, index)
    feature, left, unsplit = tree.features[forced.feature], Sums(kept[0], kept[1], kept[2]), gain_as_leaf(tree, node)
    gain, left_value, right_value = bounded_split(terms_of(tree, node, feature.monotone, params.l2), left)
    if not (0 < left.count < node.count and node.depth < params.max_depth and gain > gain_to_beat(unsplit)):
        state.next_forced, state.stopped_forcing = -1, 1
        return False
    node.gain, node.feature = gain - unsplit, forced.feature
    node.recorded_gain, node.default_left = node.gain + params.min_gain, feature.categorical_index < 0
    node.threshold = 1 if feature.categorical_index >= 0 else forced.bin
    node.has_values, node.left_value, node.right_value = SET_VALUES, left_value, right_value
    set_left_sums(node, left)
    bitset = bitset_of(tree, index)
    for word in range(tree.batch.tables.n_words):
        bitset[word] = 1 << (forced.bin & 31) if word == forced.bin >> 5 else 0
    following = index + 1
    while following < tree.batch.policies.n_forced_nodes and not is_forced(tree, following):
        following += 1
    state.next_forced = following if following < tree.batch.policies.n_forced_nodes else -1
    return True
