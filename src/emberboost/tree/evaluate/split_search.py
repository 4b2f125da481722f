"""Find a node's best split on one feature from its histogram."""

from __future__ import annotations

from emberboost.binning.features import Feature
from emberboost.formulas.language import Array, device_function, f64, i32, i64
from emberboost.numerics.hashing import EXTRA_THRESHOLD, draw, uniform
from emberboost.tree.gain import (
    NO_GAIN,
    Terms,
    gain_at,
    gain_from_terms,
    gain_terms,
    gain_to_beat,
    penalised,
    split_gain,
    split_l2,
)
from emberboost.tree.state import Candidate, Node, TreeParams, TreeState

ANY = -1


@device_function
def bin_sums(rules: TreeParams, feature: Feature, histogram: Array[i64], b: i64) -> tuple[i64, i64, i64]:
    cell, n_cells = feature.first_cell + b * feature.cell_stride, rules.n_cells
    return histogram[cell], histogram[cell + n_cells], histogram[cell + 2 * n_cells]


@device_function
def only_choice(rules: TreeParams, node: Node, feature: Feature, n_choices: i64) -> i64:
    """Return the one choice that extremely randomised trees may try, or ANY."""
    if rules.extra_trees == 0:
        return ANY
    return i64(uniform(node.key ^ draw(rules.extra_seed, EXTRA_THRESHOLD, 0), feature.column) * f64(max(n_choices, 1)))


Sums = tuple[i64, i64, i64]  # Gradient, hessian and count.


@device_function
def try_bin(
    terms: Terms,
    is_plain: bool,
    rules: TreeParams,
    node: Node,
    monotone: i64,
    n_bins: i64,
    only: i64,
    b: i64,
    own: Sums,
    before: Sums,
    missing: Sums,
    best: tuple[f64, i64, i64, i64, i64],
) -> tuple[f64, i64, i64, i64, i64]:
    """Try the threshold below bin b with missing values left, and the one above it with missing values right.

    `best`, and the result, hold a gain, its rank and its left sums; rank 0 means that nothing beats no split. Among
    equal gains the lowest rank wins: missing values left, from the highest threshold, then missing values right, from
    the lowest. An empty bin is skipped, because a neighbour makes the same split with a lower rank.
    """
    best_gain, best_rank, best_gradient, best_hessian, best_count = best
    own_gradient, own_hessian, own_count = own
    gradient_before, hessian_before, count_before = before
    gradient, hessian, count = missing
    rank, threshold = n_bins - b, b - 1
    for _ in range(1 + i64(count > 0)):
        if 0 <= threshold < n_bins - 1 and (own_count > 0 if only == ANY else threshold == only):
            gradient, hessian, count = gradient + gradient_before, hessian + hessian_before, count + count_before
            gain = gain_from_terms(terms, is_plain, rules, node, monotone, rules.l2, gradient, hessian, count)
            if gain >= best_gain and (gain > best_gain or rank < best_rank):
                best_gain, best_rank, best_gradient, best_hessian, best_count = gain, rank, gradient, hessian, count
        rank, threshold, gradient, hessian, count = n_bins + b, b, own_gradient, own_hessian, own_count
    return best_gain, best_rank, best_gradient, best_hessian, best_count


@device_function
def scan_thresholds(
    rules: TreeParams,
    growth: TreeState,
    node: Node,
    feature: Feature,
    histogram: Array[i64],
    start: i64,
    stop: i64,
    gradient: i64,
    hessian: i64,
    count: i64,
) -> tuple[f64, i64, i64, i64, i64]:
    """Return the best of `try_bin` from start to stop, given the sums of the earlier bins without the missing one."""
    missing_gradient, missing_hessian, missing_count = 0, 0, 0
    if feature.missing_bin >= 0:
        missing_gradient, missing_hessian, missing_count = bin_sums(rules, feature, histogram, feature.missing_bin)
    only = only_choice(rules, node, feature, feature.n_bins - 2)
    terms, is_plain = gain_terms(rules, growth, node, rules.l2), rules.is_plain != 0
    gain, rank, left_gradient, left_hessian, left_count = gain_to_beat(node.unsplit_gain), 0, 0, 0, 0
    for b in range(start, stop):
        if b != feature.missing_bin:
            own_gradient, own_hessian, own_count = bin_sums(rules, feature, histogram, b)
            gain, rank, left_gradient, left_hessian, left_count = try_bin(
                terms,
                is_plain,
                rules,
                node,
                feature.monotone,
                feature.n_bins,
                only,
                b,
                (own_gradient, own_hessian, own_count),
                (gradient, hessian, count),
                (missing_gradient, missing_hessian, missing_count),
                (gain, rank, left_gradient, left_hessian, left_count),
            )
            gradient, hessian, count = gradient + own_gradient, hessian + own_hessian, count + own_count
    return gain, rank, left_gradient, left_hessian, left_count


@device_function
def propose_threshold(
    rules: TreeParams,
    node: Node,
    feature: Feature,
    candidate: Candidate,
    gain: f64,
    rank: i64,
    gradient: i64,
    hessian: i64,
    count: i64,
) -> None:
    """Record what `scan_thresholds` found."""
    candidate.gain = penalised(rules, node, feature, gain - node.unsplit_gain)
    candidate.default_left = rank < feature.n_bins
    candidate.threshold = feature.n_bins - rank - 1 if rank < feature.n_bins else rank - feature.n_bins
    candidate.left_gradient, candidate.left_hessian, candidate.left_count = gradient, hessian, count


@device_function
def is_sortable(rules: TreeParams, count: i64) -> bool:
    """Rarer categories always go right."""
    return f64(count) >= rules.cat_smooth


@device_function
def category_key(rules: TreeParams, growth: TreeState, gradient: i64, hessian: i64) -> f64:
    """Categories are ordered by this, then by bin."""
    weight = f64(hessian) * growth.hessian_unit + rules.cat_smooth
    return f64(gradient) * growth.gradient_unit / weight if weight != 0 else 0.0


@device_function
def n_ordered_categories(rules: TreeParams, n_sortable: i64) -> i64:
    return min(rules.max_categories, (n_sortable + 1) >> 1)


@device_function
def scan_categories(
    rules: TreeParams,
    growth: TreeState,
    node: Node,
    feature: Feature,
    histogram: Array[i64],
    order: Array[i32],
    n_ordered: i64,
    candidate: Candidate,
) -> bool:
    """Propose the best set of categories, if any beats no split. Bin 0, of missing and rare ones, always goes right.

    `order` holds the n_ordered lowest bins by `category_key`, and from max_categories on the highest. A one-hot
    feature needs none, and gets its winner written there.
    """
    unsplit = node.unsplit_gain
    if rules.smoothing > 0:
        total = f64(node.gradient) * growth.gradient_unit
        unsplit = gain_at(rules, total, node.weight, rules.l2, node.value) + rules.min_gain
    best, l2 = gain_to_beat(unsplit), split_l2(rules, feature)
    is_one_hot = feature.n_bins <= rules.max_one_hot
    n_steps = feature.n_bins - 1 if is_one_hot else n_ordered
    only = only_choice(rules, node, feature, n_steps if is_one_hot else n_steps - 1)
    found = False
    for from_top in range(1 if is_one_hot else 2):
        gradient, hessian, count, group_start = 0, 0, 0, 0
        for step in range(n_steps):
            b = step + 1 if is_one_hot else i64(order[from_top * rules.max_categories + step])
            if is_one_hot:
                gradient, hessian, count = 0, 0, 0
            bin_gradient, bin_hessian, bin_count = bin_sums(rules, feature, histogram, b)
            gradient, hessian, count = gradient + bin_gradient, hessian + bin_hessian, count + bin_count
            if not is_one_hot:
                if count < rules.min_rows or f64(hessian) * growth.hessian_unit < rules.min_weight:
                    continue
                if min(count - group_start, node.count - count) < rules.min_group_rows:
                    continue
                group_start = count
            gain = NO_GAIN
            if only == ANY or step == only:
                gain = split_gain(rules, growth, node, 0, l2, gradient, hessian, count)
            if gain > best:
                best, found = gain, True
                candidate.threshold, candidate.default_left = 1 if is_one_hot else step + 1, from_top
                candidate.left_gradient, candidate.left_hessian, candidate.left_count = gradient, hessian, count
                if is_one_hot:
                    order[0] = b
    candidate.gain = penalised(rules, node, feature, best - unsplit) if found else 0.0
    return found
