"""One tree with a vector in each leaf, kept as one tree for each output, all with the same splits.

The first output's tree leads. A split gains the sum of what its outputs gain. An output that the rules do not allow
to make it, for lack of hessian or because of a monotone constraint, keeps its parent's value on both sides. As in
XGBoost, a feature that gains nothing in a node is still searched below it.
"""

from __future__ import annotations

from emberboost.binning.features import Feature
from emberboost.formulas.language import Array, device_function, f64, i32, i64, kernel, u8, u32
from emberboost.tree.evaluate.split_search import ANY, bin_sums, only_choice, scan_categories
from emberboost.tree.gain import NO_GAIN, gain_to_beat, penalised, split_gain, split_l2
from emberboost.tree.partition.routing import bin_goes_right
from emberboost.tree.plan import end_tree, mark_picked, open_children
from emberboost.tree.state import Candidate, Node, TreeParams, TreeState
from emberboost.tree.stepwise.step_records import Step
from emberboost.tree.stepwise.step_rows import output_start, slot_start
from emberboost.tree.stepwise.step_search import order_categories, orders_start


@device_function
def may_split(rules: TreeParams, node: Node) -> bool:
    return node.depth < rules.max_depth and node.count >= 2 * rules.min_rows


@device_function
def output_gain(
    rules: TreeParams, growth: TreeState, node: Node, feature: Feature, g: i64, h: i64, n: i64
) -> tuple[bool, f64]:
    """Say whether one output takes part in the split that sends these sums left, and what it gains."""
    gain = split_gain(rules, growth, node, feature.monotone, split_l2(rules, feature), g, h, n)
    return gain > NO_GAIN, gain - gain_to_beat(node.unsplit_gain) if gain > NO_GAIN else 0.0


@device_function
def add_threshold_gains(
    rules: TreeParams, growth: TreeState, node: Node, feature: Feature, histogram: Array[i64], gains: Array[f64]
) -> None:
    """Add one output's gains to gains[side that missing values go to, threshold]."""
    missing_gradient, missing_hessian, missing_count = 0, 0, 0
    if feature.missing_bin >= 0:
        missing_gradient, missing_hessian, missing_count = bin_sums(rules, feature, histogram, feature.missing_bin)
    for missing_side in range(2 if missing_count > 0 else 1):
        g, h, n, gain = 0, 0, 0, 0.0
        if missing_side == 0:
            g, h, n = missing_gradient, missing_hessian, missing_count
        for b in range(feature.n_bins - 1):
            bin_gradient, bin_hessian, bin_count = bin_sums(rules, feature, histogram, b)
            if b != feature.missing_bin:
                g, h, n = g + bin_gradient, h + bin_hessian, n + bin_count
            if b == 0 or bin_count > 0:
                _, gain = output_gain(rules, growth, node, feature, g, h, n)
            gains[missing_side * feature.n_bins + b] += gain


@device_function
def best_threshold(rules: TreeParams, node: Node, feature: Feature, gains: Array[f64], candidate: Candidate) -> f64:
    """Return the highest gain. Ties go as in `scan_thresholds`."""
    best, only = 0.0, only_choice(rules, node, feature, feature.n_bins - 2)
    for missing_side in range(2):
        for b in range(feature.n_bins - 1):
            gain = gains[missing_side * feature.n_bins + b]
            is_tried = b + 1 - missing_side != feature.missing_bin and (only == ANY or b == only)
            if is_tried and (gain > best or (gain == best and missing_side == 0)):
                best, candidate.threshold, candidate.default_left = gain, b, 1 - missing_side
    return best


@kernel
def search_shared_thresholds(
    i: i64,
    n_at_once: i64,
    all_rules: Array[TreeParams],
    features: Array[Feature],
    n_outputs: i64,
    growths: Array[TreeState],
    nodes: Array[Node],
    node_of_leaf: Array[i32],
    queue: Array[i64],
    pool: Array[i64],
    tree_features: Array[u8],
    candidates: Array[Candidate],
    scratch: Array[f64],
    min_gain: f64,
) -> None:
    """Do for all outputs together what `search_thresholds` does. Candidates get no sums."""
    rules, f, turn = all_rules[0], i // n_at_once, i % n_at_once
    feature = features[f]
    gains = scratch[turn * rules.n_cells + 2 * feature.first_cell :]
    for place in range(turn, queue[0] if feature.categorical_index < 0 else 0, n_at_once):
        leaf = queue[1 + place]
        index, candidate, gain = i64(node_of_leaf[leaf]), candidates[leaf * rules.n_features + f], 0.0
        node = nodes[index]
        if may_split(rules, node) and (rules.limits_features == 0 or tree_features[f] != 0):
            for at in range(2 * feature.n_bins):
                gains[at] = 0.0
            for k in range(n_outputs):
                histogram = pool[slot_start(rules, node) + output_start(rules, n_outputs, k) :]
                add_threshold_gains(
                    rules, growths[k], nodes[k * rules.node_capacity + index], feature, histogram, gains
                )
            gain = best_threshold(rules, node, feature, gains, candidate)
        candidate.gain = penalised(rules, node, feature, gain - min_gain) if gain > min_gain else 0.0


@kernel
def search_shared_categories(
    i: i64,
    n_at_once: i64,
    all_rules: Array[TreeParams],
    features: Array[Feature],
    n_outputs: i64,
    growths: Array[TreeState],
    nodes: Array[Node],
    node_of_leaf: Array[i32],
    queue: Array[i64],
    pool: Array[i64],
    tree_features: Array[u8],
    candidates: Array[Candidate],
    scratch: Array[f64],
    min_gain: f64,
    orders: Array[i32],
) -> None:
    """Each output proposes its best set of categories, and the set that gains most over all outputs wins."""
    rules, f, turn = all_rules[0], i // n_at_once, i % n_at_once
    feature, capacity = features[f], rules.node_capacity
    keys = scratch[turn * rules.n_cells + feature.first_cell :]
    for place in range(turn, queue[0] if feature.categorical_index >= 0 else 0, n_at_once):
        leaf = queue[1 + place]
        index, candidate = i64(node_of_leaf[leaf]), candidates[leaf * rules.n_features + f]
        node, best, winner = nodes[index], min_gain, 0
        order = orders[orders_start(rules, leaf) + 2 * feature.categorical_index * rules.max_categories :]
        is_open = may_split(rules, node) and (rules.limits_features == 0 or tree_features[f] != 0)
        for attempt in range(n_outputs + 1 if is_open else 0):
            k = attempt if attempt < n_outputs else winner  # The last attempt puts the winner's set back.
            histogram = pool[slot_start(rules, node) + output_start(rules, n_outputs, k) :]
            n_ordered = order_categories(rules, growths[k], feature, histogram, keys, order)
            own = nodes[k * capacity + index]
            if scan_categories(rules, growths[k], own, feature, histogram, order, n_ordered, candidate):
                total, chosen = 0.0, order[candidate.default_left * rules.max_categories :]
                for other in range(n_outputs):
                    histogram, g, h, n = (
                        pool[slot_start(rules, node) + output_start(rules, n_outputs, other) :],
                        0,
                        0,
                        0,
                    )
                    for at in range(candidate.threshold):
                        bin_gradient, bin_hessian, bin_count = bin_sums(rules, feature, histogram, chosen[at])
                        g, h, n = g + bin_gradient, h + bin_hessian, n + bin_count
                    _, gain = output_gain(rules, growths[other], nodes[other * capacity + index], feature, g, h, n)
                    total += gain
                if total > best:
                    best, winner = total, k
        candidate.gain = penalised(rules, node, feature, best - min_gain) if best > min_gain else 0.0


@kernel
def share_split(
    i: i64,
    steps: Array[Step],
    all_rules: Array[TreeParams],
    features: Array[Feature],
    growths: Array[TreeState],
    all_nodes: Array[Node],
    pool: Array[i64],
    bitsets: Array[u32],
) -> None:
    """Make the leading tree's last split in every output's tree, its own included, from that output's sums."""
    step, rules, first = steps[0], all_rules[0], growths[0]
    for k in range(step.n_outputs):
        growth, nodes = growths[k], all_nodes[k * rules.node_capacity :]
        growth.n_picks, growth.n_nodes = first.n_picks, first.n_nodes
        if first.is_done != 0:
            end_tree(rules, growth, nodes[0])
        if step.is_active == 0:
            continue
        leader, node, n_words = all_nodes[step.parent], nodes[step.parent], rules.n_bitset_words
        feature, g, h, n = features[leader.feature], 0, 0, 0
        histogram = pool[slot_start(rules, leader) + output_start(rules, step.n_outputs, k) :]
        for b in range(feature.n_bins):
            if not bin_goes_right(leader, feature, bitsets, step.parent * n_words, b):
                bin_gradient, bin_hessian, bin_count = bin_sums(rules, feature, histogram, b)
                g, h, n = g + bin_gradient, h + bin_hessian, n + bin_count
        for word in range(step.parent * n_words, (step.parent + 1) * n_words):
            bitsets[k * rules.node_capacity * n_words + word] = bitsets[word]
        node.feature, node.threshold, node.default_left = leader.feature, leader.threshold, leader.default_left
        node.left_gradient, node.left_hessian, node.left_count = g, h, n
        takes_part, node.gain = output_gain(rules, growth, node, feature, g, h, n)
        if step.parent == 0 and node.weight <= rules.min_weight:
            node.value = 0.0  # It can take part in no split, and a tree without one adds nothing.
        open_children(rules, growth, nodes, features, step.parent, step.first_child)
        mark_picked(nodes, step.parent, first.n_picks - 1)
        step.built_side = 2 * n > node.count
        for side in range(2):
            child = nodes[step.first_child + side]
            child.slot = first.n_picks if side == step.built_side else leader.slot
            if not takes_part:
                is_upper = (feature.monotone > 0) == (side == 1)
                child.value, child.lowest_value, child.highest_value = node.value, node.lowest_value, node.highest_value
                if feature.monotone != 0 and is_upper:
                    child.lowest_value = node.value
                elif feature.monotone != 0:
                    child.highest_value = node.value
    if step.is_active != 0 and first.is_done == 0:
        left, right = all_nodes[step.first_child], all_nodes[step.first_child + 1]
        step.needs_histograms = may_split(rules, left) or may_split(rules, right)
        step.moves_rows = step.needs_histograms | step.has_lazy_costs
