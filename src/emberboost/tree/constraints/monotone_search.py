"""The advanced monotone method's search: each side of a threshold is bounded only by the leaves related to that side.

A *limit* is a lower bound, or an upper bound negated, so that the tighter of two limits is always the larger.
"""

from __future__ import annotations

from emberboost.binning.features import Feature
from emberboost.formulas.language import Array, device_function, f64, i32, i64, kernel, larger, smaller, u8
from emberboost.tree.constraints.feature_choice import is_searched
from emberboost.tree.constraints.monotone import BELOW, INFINITY, UNRELATED
from emberboost.tree.evaluate.split_search import ANY, bin_sums, only_choice, propose_threshold
from emberboost.tree.gain import NO_GAIN, gain_at, gain_to_beat, smoothed_output
from emberboost.tree.plan import can_split
from emberboost.tree.state import Candidate, Node, TreeParams, TreeState
from emberboost.tree.stepwise.step_records import Span
from emberboost.tree.stepwise.step_rows import slot_start

# Each bin has a pair of limits, lower then upper, for the side that ends with it and for the side that starts with it.
ENDING, STARTING, LIMITS_PER_BIN = 0, 2, 4


@device_function
def find_limits(
    rules: TreeParams,
    n_leaves: i64,
    nodes: Array[Node],
    node_of_leaf: Array[i32],
    spans: Array[Span],
    relations: Array[u8],
    own: Span,
    n_bins: i64,
    limits: Array[f64],
) -> tuple[f64, f64]:
    """Fill one feature's limits, and return the further two for the side that takes missing values."""
    last = LIMITS_PER_BIN * (n_bins - 1)
    for at in range(last + LIMITS_PER_BIN):
        limits[at] = -INFINITY
    missing_lower, missing_upper = -INFINITY, -INFINITY
    for other in range(n_leaves):
        if relations[other] != UNRELATED:
            span, value = spans[node_of_leaf[other] * rules.n_features], nodes[node_of_leaf[other]].value
            kind = i64(relations[other] != BELOW)
            limit = value if kind == 0 else -value
            first_shared, last_shared = max(own.first, span.first), min(own.last, span.last)
            if (own.has_missing & span.has_missing) != 0:
                missing_lower = larger(missing_lower, limit if kind == 0 else -INFINITY)
                missing_upper = larger(missing_upper, limit if kind == 1 else -INFINITY)
            elif first_shared > last_shared:  # This feature parts the two, so every side stays related.
                first_shared, last_shared = 0, n_bins - 1
            if first_shared <= last_shared:
                at = LIMITS_PER_BIN * first_shared + ENDING + kind
                limits[at] = larger(limits[at], limit)
                at = LIMITS_PER_BIN * last_shared + STARTING + kind
                limits[at] = larger(limits[at], limit)
    for b in range(1, n_bins):
        for kind in range(2):
            at = LIMITS_PER_BIN * b + ENDING + kind
            limits[at] = larger(limits[at], limits[at - LIMITS_PER_BIN])
            at = last - LIMITS_PER_BIN * b + STARTING + kind
            limits[at] = larger(limits[at], limits[at + LIMITS_PER_BIN])
    return missing_lower, missing_upper


@device_function
def bounded_side(
    rules: TreeParams,
    growth: TreeState,
    node: Node,
    l2: f64,
    gradient: i64,
    hessian: i64,
    count: i64,
    lower: f64,
    upper: f64,
) -> tuple[f64, f64]:
    """Return one side's output within its limits, and its gain."""
    total, weight = f64(gradient) * growth.gradient_unit, f64(hessian) * growth.hessian_unit
    output = larger(lower, smaller(smoothed_output(rules, total, weight, count, l2, node.value), -upper))
    return output, gain_at(rules, total, weight, l2, output)


@device_function
def scan_within_limits(
    rules: TreeParams,
    growth: TreeState,
    node: Node,
    feature: Feature,
    histogram: Array[i64],
    limits: Array[f64],
    missing_lower: f64,
    missing_upper: f64,
    candidate: Candidate,
    outputs: Array[f64],
) -> bool:
    """Propose the best threshold and write its children's values. Ties go as in `scan_thresholds`."""
    n_bins, missing_gradient, missing_hessian, missing_count = i64(feature.n_bins), 0, 0, 0
    if feature.missing_bin >= 0:
        missing_gradient, missing_hessian, missing_count = bin_sums(rules, feature, histogram, feature.missing_bin)
    only, best, found = only_choice(rules, node, feature, n_bins - 2), gain_to_beat(node.unsplit_gain), False
    for missing_side in range(2 if missing_count > 0 else 1):
        g, h, n = 0, 0, 0
        if missing_side == 0:
            g, h, n = missing_gradient, missing_hessian, missing_count
        for b in range(n_bins - 1):
            if b != feature.missing_bin:
                bin_gradient, bin_hessian, bin_count = bin_sums(rules, feature, histogram, b)
                g, h, n = g + bin_gradient, h + bin_hessian, n + bin_count
            if b + 1 - missing_side == feature.missing_bin or (only != ANY and b != only):
                continue
            least_weight = f64(min(h, node.hessian - h)) * growth.hessian_unit
            if min(n, node.count - n) < rules.min_rows or least_weight < rules.min_weight:
                continue
            left_at, right_at = LIMITS_PER_BIN * b + ENDING, LIMITS_PER_BIN * (b + 1) + STARTING
            lower = larger(limits[left_at], missing_lower if missing_side == 0 else -INFINITY)
            upper = larger(limits[left_at + 1], missing_upper if missing_side == 0 else -INFINITY)
            left, left_gain = bounded_side(rules, growth, node, rules.l2, g, h, n, lower, upper)
            lower = larger(limits[right_at], missing_lower if missing_side == 1 else -INFINITY)
            upper = larger(limits[right_at + 1], missing_upper if missing_side == 1 else -INFINITY)
            right, right_gain = bounded_side(
                rules, growth, node, rules.l2, node.gradient - g, node.hessian - h, node.count - n, lower, upper
            )
            gain = NO_GAIN if f64(feature.monotone) * (right - left) < 0 else left_gain + right_gain
            if gain > best or (gain == best and found and missing_side == 0):
                best, found, outputs[0], outputs[1] = gain, True, left, right
                rank = n_bins - b - 1 if missing_side == 0 else n_bins + b
                propose_threshold(rules, node, feature, candidate, gain, rank, g, h, n)
    return found


@kernel
def search_within_limits(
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
    spans: Array[Span],
    all_relations: Array[u8],
    outputs: Array[f64],
) -> None:
    """Do for one numerical feature what `search_thresholds` does."""
    rules, growth, f, turn = all_rules[0], growths[tree], i // n_at_once, i % n_at_once
    nodes, feature, width = all_nodes[tree * rules.node_capacity :], features[f], rules.max_leaves
    limits = scratch[LIMITS_PER_BIN * (turn * rules.n_cells + feature.first_cell) :]
    for place in range(turn, queue[0] if feature.categorical_index < 0 else 0, n_at_once):
        leaf = queue[1 + place]
        index, at = i64(node_of_leaf[leaf]), leaf * rules.n_features + f
        node, candidate, found = nodes[index], candidates[at], False
        candidate.gain = 0.0
        if can_split(rules, growth, node) and is_searched(rules, node, f, tree_features, splittable):
            relations, own = all_relations[(tree * width + leaf) * width :], spans[index * rules.n_features + f]
            lower, upper = find_limits(
                rules, growth.n_picks + 1, nodes, node_of_leaf, spans[f:], relations, own, feature.n_bins, limits
            )
            histogram = pool[slot_start(rules, node) :]
            found = scan_within_limits(
                rules, growth, node, feature, histogram, limits, lower, upper, candidate, outputs[2 * at :]
            )
        splittable[index * rules.n_features + f] = found
