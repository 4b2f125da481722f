"""Find the best splits of the leaves that are new, or whose bounds or costs have changed.

The queue holds the number of leaves to search, then those leaves in any order.
"""

from __future__ import annotations

from emberboost.binning.features import Feature
from emberboost.formulas.language import Array, atomic_add, device_function, f64, i32, i64, kernel, u8, u32, u64
from emberboost.tree.constraints.feature_choice import choose_features, is_searched
from emberboost.tree.constraints.monotone import bound_afresh
from emberboost.tree.evaluate.split_search import (
    bin_sums,
    category_key,
    is_sortable,
    n_ordered_categories,
    propose_threshold,
    scan_categories,
    scan_thresholds,
)
from emberboost.tree.gain import penalised
from emberboost.tree.plan import adopt_split, can_split, open_root
from emberboost.tree.state import Candidate, Node, TreeParams, TreeState
from emberboost.tree.stepwise.step_records import ADVANCED, Cost, Step
from emberboost.tree.stepwise.step_rows import output_start, slot_start


@kernel
def queue_leaf(
    leaf: i64,
    steps: Array[Step],
    all_rules: Array[TreeParams],
    features: Array[Feature],
    tree: i64,
    growths: Array[TreeState],
    all_nodes: Array[Node],
    node_of_leaf: Array[i32],
    queue: Array[i64],
    pool: Array[i64],
    tree_features: Array[u8],
    leaf_features: Array[u8],
    groups: Array[u64],
    relations: Array[u8],
    is_stale: Array[u8],
) -> None:
    """Make a leaf ready for its search, if it needs one."""
    step, rules, growth = steps[0], all_rules[0], growths[tree]
    if growth.is_done != 0 or leaf > growth.n_picks:
        return
    nodes, index = all_nodes[tree * rules.node_capacity :], i64(node_of_leaf[leaf])
    for k in range(step.n_outputs if index == 0 else 0):
        histogram, gradient, hessian, count = pool[output_start(rules, step.n_outputs, k) :], 0, 0, 0
        for b in range(features[0].n_bins):
            bin_gradient, bin_hessian, bin_count = bin_sums(rules, features[0], histogram, b)
            gradient, hessian, count = gradient + bin_gradient, hessian + bin_hessian, count + bin_count
        open_root(rules, growths[tree + k], nodes[k * rules.node_capacity], gradient, hessian, count)
    is_new = index >= step.first_child
    if is_new and rules.limits_features != 0:
        choose_features(rules, nodes, index, groups, tree_features, leaf_features[leaf * rules.n_features :])
    if is_new or is_stale[leaf] != 0:
        is_stale[leaf] = 0
        if step.method == ADVANCED:
            own = relations[(tree * rules.max_leaves + leaf) * rules.max_leaves :]
            bound_afresh(nodes[index], nodes, node_of_leaf, own, growth.n_picks + 1)
        queue[1 + atomic_add(queue, 0, 1)] = leaf


@device_function
def search_thresholds(
    i: i64,
    n_at_once: i64,
    all_rules: Array[TreeParams],
    features: Array[Feature],
    tree: i64,
    growths: Array[TreeState],
    all_nodes: Array[Node],
    node_of_leaf: Array[i32],
    queue: Array[i64],
    pool: Array[i64],
    tree_features: Array[u8],
    candidates: Array[Candidate],
    splittable: Array[u8],
) -> None:
    """Find one numerical feature's candidates in every `n_at_once`th leaf of the queue."""
    rules, growth, f = all_rules[0], growths[tree], i // n_at_once
    feature = features[f]
    for place in range(i % n_at_once, queue[0] if feature.categorical_index < 0 else 0, n_at_once):
        leaf = queue[1 + place]
        index, candidate, rank = i64(node_of_leaf[leaf]), candidates[leaf * rules.n_features + f], 0
        node = all_nodes[tree * rules.node_capacity + index]
        candidate.gain = 0.0
        if can_split(rules, growth, node) and is_searched(rules, node, f, tree_features, splittable):
            histogram = pool[slot_start(rules, node) :]
            gain, rank, gradient, hessian, count = scan_thresholds(
                rules, growth, node, feature, histogram, 0, i64(feature.n_bins), 0, 0, 0
            )
            if rank > 0:
                propose_threshold(rules, node, feature, candidate, gain, rank, gradient, hessian, count)
        splittable[index * rules.n_features + f] = rank > 0


@device_function
def order_categories(
    rules: TreeParams, growth: TreeState, feature: Feature, histogram: Array[i64], keys: Array[f64], order: Array[i32]
) -> i64:
    """Fill `order` as `scan_categories` wants it, by insertion: few of thousands of bins enter either end."""
    size, n_sortable = rules.max_categories, 0
    for b in range(1, feature.n_bins if feature.n_bins > rules.max_one_hot else 0):
        gradient, hessian, count = bin_sums(rules, feature, histogram, b)
        if is_sortable(rules, count):
            keys[b] = category_key(rules, growth, gradient, hessian)
            for from_top in range(2):
                end, at = order[from_top * size :], min(n_sortable, size)
                while at > 0 and (keys[b] >= keys[end[at - 1]]) == (from_top == 1):
                    if at < size:
                        end[at] = end[at - 1]
                    at -= 1
                if at < size:
                    end[at] = b
            n_sortable += 1
    return n_ordered_categories(rules, n_sortable)


@device_function
def orders_start(rules: TreeParams, leaf: i64) -> i64:
    return leaf * 2 * rules.n_categorical * rules.max_categories


@device_function
def search_categories(
    i: i64,
    n_at_once: i64,
    all_rules: Array[TreeParams],
    features: Array[Feature],
    tree: i64,
    growths: Array[TreeState],
    all_nodes: Array[Node],
    node_of_leaf: Array[i32],
    queue: Array[i64],
    pool: Array[i64],
    tree_features: Array[u8],
    candidates: Array[Candidate],
    splittable: Array[u8],
    scratch: Array[f64],
    orders: Array[i32],
) -> None:
    """Do for one categorical feature what `search_thresholds` does."""
    rules, growth, f, turn = all_rules[0], growths[tree], i // n_at_once, i % n_at_once
    feature = features[f]
    keys = scratch[turn * rules.n_cells + feature.first_cell :]
    for place in range(turn, queue[0] if feature.categorical_index >= 0 else 0, n_at_once):
        leaf = queue[1 + place]
        index, candidate, found = i64(node_of_leaf[leaf]), candidates[leaf * rules.n_features + f], False
        node = all_nodes[tree * rules.node_capacity + index]
        candidate.gain = 0.0
        if can_split(rules, growth, node) and is_searched(rules, node, f, tree_features, splittable):
            histogram = pool[slot_start(rules, node) :]
            order = orders[orders_start(rules, leaf) + 2 * feature.categorical_index * rules.max_categories :]
            n_ordered = order_categories(rules, growth, feature, histogram, keys, order)
            found = scan_categories(rules, growth, node, feature, histogram, order, n_ordered, candidate)
        splittable[index * rules.n_features + f] = found


@kernel
def choose_feature(
    place: i64,
    steps: Array[Step],
    all_rules: Array[TreeParams],
    features: Array[Feature],
    tree: i64,
    growths: Array[TreeState],
    all_nodes: Array[Node],
    node_of_leaf: Array[i32],
    queue: Array[i64],
    pool: Array[i64],
    leaf_features: Array[u8],
    candidates: Array[Candidate],
    orders: Array[i32],
    all_bitsets: Array[u32],
    costs: Array[Cost],
    is_used: Array[u8],
) -> None:
    """Give a searched leaf the candidate that gains most after its costs. All leaves choose again when a cost falls."""
    step, rules, growth = steps[0], all_rules[0], growths[tree]
    if growth.is_done != 0 or place >= (growth.n_picks + 1 if step.changes_costs != 0 else queue[0]):
        return
    leaf, root = place if step.changes_costs != 0 else queue[1 + place], tree * rules.node_capacity
    nodes, index, first = all_nodes[root:], i64(node_of_leaf[leaf]), leaf * rules.n_features
    node, best, best_gain = nodes[index], -1, 0.0
    n_unpaid = pool[slot_start(rules, node) + 3 * rules.n_cells :]
    for f in range(rules.n_features):
        gain = candidates[first + f].gain
        if gain > best_gain and (rules.limits_features == 0 or leaf_features[first + f] != 0):
            if step.has_costs != 0:
                cost = step.split_cost * f64(node.count) + (costs[f].coupled if is_used[f] == 0 else 0.0)
                cost += costs[f].lazy * f64(n_unpaid[f])
                # As in LightGBM, monotone_penalty scales the net gain and feature_contri only the gross one.
                gain -= cost * (penalised(rules, node, features[f], 1.0) / features[f].gain_factor)
            if gain > best_gain:
                best, best_gain = f, gain
    if best >= 0:
        own_orders, bitsets = orders[orders_start(rules, leaf) :], all_bitsets[root * rules.n_bitset_words :]
        adopt_split(rules, nodes, index, features, best, candidates[first + best], own_orders, bitsets)
    node.gain = best_gain
