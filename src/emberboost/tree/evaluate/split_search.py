"""Find a node's best split on one feature from its histogram."""

from __future__ import annotations

from emberboost.binning.features import Feature
from emberboost.formulas.language import Struct, device_function, f64, i64, larger
from emberboost.numerics.hashing import EXTRA_THRESHOLD, draw, uniform
from emberboost.tree.cells import bin_sums, cells_of, missing_sums
from emberboost.tree.constraints.cegb import net_gain
from emberboost.tree.gain import (
    NO_GAIN,
    Terms,
    free_output,
    gain_as_leaf,
    gain_to_beat,
    penalised,
    split_gain,
    split_l2,
    terms_of,
)
from emberboost.tree.state import (
    Candidate,
    Node,
    Sums,
    Tree,
    TreeParams,
    candidate_index,
    minus,
    node_feature_index,
    order_of,
    plus,
)

ANY = -1


class Best(Struct):
    """Among equal gains the lowest rank wins: missing values left, from the highest threshold, then missing values
    right, from the lowest. Rank 0 means that nothing beats no split."""

    gain: f64
    rank: i64
    left: Sums


@device_function
def record_gain(tree: Tree, task: i64, f: i64, is_found: bool, gain: f64) -> f64:
    """Note what a feature's best split gains over no split, and return what it is worth after all penalties."""
    batch, index = tree.batch, i64(tree.tasks[task].node)
    at, worth = candidate_index(batch, tree.place, task, f), 0.0
    if is_found and (tree.params.limits_nodes == 0 or batch.node_features[at] != 0):
        worth = penalised(tree.params, tree.nodes[index], tree.features[f], gain)
        worth = larger(0.0, net_gain(tree, index, f, worth)) if worth > 0 else 0.0
    batch.splittable[node_feature_index(tree, index, f)], batch.gains[at] = is_found, worth
    return worth


@device_function
def set_candidate(candidate: Candidate, threshold: i64, default_left: i64, left: Sums) -> None:
    candidate.threshold, candidate.default_left = threshold, default_left
    candidate.left_gradient, candidate.left_hessian, candidate.left_count = left.gradient, left.hessian, left.count


@device_function
def only_choice(params: TreeParams, node: Node, feature: Feature, n_choices: i64) -> i64:
    """Return the one choice that extremely randomised trees may try, or ANY."""
    if params.extra_trees == 0:
        return ANY
    return i64(uniform(node.key ^ draw(params.extra_seed, EXTRA_THRESHOLD, 0), feature.column) * f64(max(n_choices, 1)))


@device_function
def try_bin(terms: Terms, n_bins: i64, only: i64, b: i64, own: Sums, before: Sums, missing: Sums, best: Best) -> Best:
    """Try the threshold below bin b with missing values left, and the one above it with missing values right.

    An empty bin is skipped, because a neighbour makes the same split with a lower rank.
    """
    rank, threshold, added = n_bins - b, b - 1, missing
    for _ in range(1 + i64(missing.count > 0)):
        if 0 <= threshold < n_bins - 1 and (own.count > 0 if only == ANY else threshold == only):
            left = plus(before, added)
            gain = split_gain(terms, left)
            if gain >= best.gain and (gain > best.gain or rank < best.rank):
                best = Best(gain, rank, left)
        rank, threshold, added = n_bins + b, b, own
    return best


@device_function
def propose_threshold(tree: Tree, task: i64, f: i64, best: Best) -> None:
    n_bins, node = i64(tree.features[f].n_bins), tree.nodes[tree.tasks[task].node]
    if record_gain(tree, task, f, best.rank > 0, best.gain - node.parent_gain) > 0:
        threshold = n_bins - best.rank - 1 if best.rank < n_bins else best.rank - n_bins
        candidate = tree.batch.candidates[candidate_index(tree.batch, tree.place, task, f)]
        set_candidate(candidate, threshold, i64(best.rank < n_bins), best.left)


@device_function
def search_thresholds(tree: Tree, task: i64, f: i64, start: i64, stop: i64, before: Sums) -> None:
    """Propose the best of `try_bin` from start to stop, given the sums of the earlier bins without the missing one."""
    node, feature = tree.nodes[tree.tasks[task].node], tree.features[f]
    cells, terms = cells_of(tree, node, feature), terms_of(tree, node, feature.monotone, tree.params.l2)
    missing, only = missing_sums(cells, feature), only_choice(tree.params, node, feature, feature.n_bins - 2)
    best, n_bins, missing_bin = Best(gain_to_beat(node.parent_gain), 0, before), feature.n_bins, feature.missing_bin
    for b in range(start, stop):
        if b != missing_bin:
            own = bin_sums(cells, b)
            best, before = try_bin(terms, n_bins, only, b, own, before, missing, best), plus(before, own)
    propose_threshold(tree, task, f, best)


@device_function
def is_sortable(params: TreeParams, sums: Sums) -> bool:
    """Rarer categories always go right."""
    return f64(sums.count) >= params.min_category_rows


@device_function
def category_key(tree: Tree, sums: Sums) -> f64:
    """Categories are ordered by this, then by bin."""
    if tree.params.is_xgboost != 0:
        gradient = f64(sums.gradient) * tree.state.gradient_unit
        return free_output(tree.params, gradient, f64(sums.hessian) * tree.state.hessian_unit, tree.params.l2)
    hessian = f64(sums.hessian) * tree.state.hessian_unit + tree.params.cat_smooth
    return f64(sums.gradient) * tree.state.gradient_unit / hessian if hessian != 0 else 0.0


@device_function
def n_ordered_categories(params: TreeParams, n_sortable: i64) -> i64:
    return min(params.max_categories, n_sortable if params.is_xgboost != 0 else (n_sortable + 1) >> 1)


@device_function
def unsplit_gain(tree: Tree, node: Node) -> f64:
    """What a set of categories is measured from."""
    return gain_as_leaf(tree, node) if tree.params.smoothing > 0 else node.parent_gain


@device_function
def try_category_sets(tree: Tree, task: i64, f: i64, n_ordered: i64, from_top: i64, first: i64, stride: i64) -> Best:
    """Try every `stride`-th set that grows from one end of the order. Bin 0, of missing and rare ones, goes right.

    `order_of` holds the n_ordered lowest and highest bins by `category_key`; a one-hot feature needs none. A rank is a
    set's size or a one-hot feature's bin, plus n_bins from the top. By XGBoost's rules a one-hot feature has a top
    too, where one category goes right with bin 0.
    """
    params, node, feature = tree.params, tree.nodes[tree.tasks[task].node], tree.features[f]
    cells, terms = cells_of(tree, node, feature), terms_of(tree, node, 0, split_l2(params, feature))
    order, is_one_hot = order_of(tree.batch, tree.place, task, feature, from_top), feature.n_bins <= params.max_one_hot
    present = minus(terms.total, bin_sums(cells, 0)) if params.is_xgboost != 0 else terms.total
    n_steps = (feature.n_bins - 1) * i64(from_top == 0 or present.count < node.count) if is_one_hot else n_ordered
    only = only_choice(params, node, feature, n_steps if is_one_hot else n_steps - 1)
    left, group_start, is_tried = Sums(0, 0, 0), 0, True
    best, least_rows = Best(gain_to_beat(unsplit_gain(tree, node)), 0, left), params.min_group_rows
    for step in range(first, n_steps, stride):
        if is_one_hot:
            left = bin_sums(cells, step + 1) if from_top == 0 else minus(present, bin_sums(cells, step + 1))
        for place in range(max(step + 1 - stride, 0), 0 if is_one_hot else step + 1):
            left = plus(left, bin_sums(cells, order[place]))
            is_tried = left.count >= terms.min_rows and f64(left.hessian) * terms.hessian_unit >= terms.min_sum_hessian
            is_tried = is_tried and min(left.count - group_start, terms.total.count - left.count) >= least_rows
            group_start = left.count if is_tried else group_start
        if not is_one_hot and is_tried and left.count == present.count:
            # XGBoost keeps the last category on the right. Only an empty one, whose key is 0, frees this one.
            key = category_key(tree, bin_sums(cells, order[step]))
            is_tried = step < feature.n_bins - 2 and key * f64(1 - 2 * from_top) <= 0
        lighter = f64(max(min(left.hessian, terms.total.hessian - left.hessian), 0)) * terms.hessian_unit
        is_allowed = is_tried and (only == ANY or step == only) and lighter >= params.min_mean_hessian
        gain = split_gain(terms, left) if is_allowed else NO_GAIN
        if gain > best.gain:
            best = Best(gain, from_top * feature.n_bins + step + 1, left)
    return best


@device_function
def propose_categories(tree: Tree, task: i64, f: i64, best: Best) -> None:
    feature, node = tree.features[f], tree.nodes[tree.tasks[task].node]
    from_top = i64(best.rank > feature.n_bins)
    size = best.rank - from_top * feature.n_bins
    if feature.n_bins <= tree.params.max_one_hot:
        order, lone = order_of(tree.batch, tree.place, task, feature, from_top), size
        size = 1 if from_top == 0 else feature.n_bins - 2
        for at in range(size):
            order[at] = lone if from_top == 0 else at + 1 + i64(at + 1 >= lone)
    set_candidate(tree.batch.candidates[candidate_index(tree.batch, tree.place, task, f)], size, from_top, best.left)
    record_gain(tree, task, f, best.rank > 0, best.gain - unsplit_gain(tree, node))


@device_function
def search_category_sets(tree: Tree, task: i64, f: i64, n_ordered: i64) -> None:
    low = try_category_sets(tree, task, f, n_ordered, 0, 0, 1)
    high = try_category_sets(tree, task, f, n_ordered, 1, 0, 1)
    propose_categories(tree, task, f, high if high.gain > low.gain else low)
