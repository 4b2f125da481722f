"""One tree with a vector in each leaf, kept as one tree for each output, all with the same splits.

A split gains the sum of what its outputs gain. An output that may not make it, for lack of hessian or because of a
monotone constraint, *sits out*: it keeps its parent's value on both sides. A feature is searched in three passes, each
over all outputs: `score_thresholds` or the usual search of categories, `sum_outputs`, and `choose_shared`.
By XGBoost's rules no output lacks hessian on its own: their mean must be enough.
"""

from __future__ import annotations

from emberboost.formulas.language import Array, Struct, device_function, f64, i64, smaller
from emberboost.tree.cells import bin_sums, cells_of, missing_sums
from emberboost.tree.evaluate.split_search import ANY, only_choice, record_gain, set_candidate
from emberboost.tree.gain import NO_GAIN, Terms, gain_to_beat, split_gain, split_l2, terms_of
from emberboost.tree.nodes import set_left_sums
from emberboost.tree.partition.routing import bin_goes_right
from emberboost.tree.state import (
    SITS_OUT,
    Sums,
    Tree,
    bitset_of,
    candidate_index,
    first_output,
    node_feature_index,
    order_of,
    plus,
    tree_of,
)

GAINS_PER_BIN = 2  # With missing values left, and right.


class Scratch(Struct):
    """Floats for each bin of one feature in one task, for each tree of the batch."""

    values: Array[f64]
    step: i64  # From bin to bin.
    place_step: i64


@device_function
def output_gain(terms: Terms, to_beat: f64, left: Sums) -> f64:
    gain = split_gain(terms, left)
    return gain - to_beat if gain > NO_GAIN else 0.0


@device_function
def score_threshold(terms: Terms, to_beat: f64, left: Sums, missing: Sums, gains: Array[f64]) -> None:
    gains[0] = output_gain(terms, to_beat, plus(left, missing))
    gains[1] = output_gain(terms, to_beat, left) if missing.count > 0 else 0.0


@device_function
def score_thresholds(tree: Tree, task: i64, f: i64, scratch: Scratch) -> None:
    """Write one output's gain at every threshold."""
    node, feature = tree.nodes[tree.tasks[task].node], tree.features[f]
    cells, terms = cells_of(tree, node, feature), terms_of(tree, node, feature.monotone, tree.params.l2)
    missing, before, to_beat = missing_sums(cells, feature), Sums(0, 0, 0), gain_to_beat(node.parent_gain)
    gains, missing_left, missing_right = scratch.values[tree.place * scratch.place_step :], 0.0, 0.0
    for b in range(feature.n_bins - 1):
        own = bin_sums(cells, b)
        if b != feature.missing_bin:
            before = plus(before, own)
        if b == 0 or own.count > 0:
            missing_left = output_gain(terms, to_beat, plus(before, missing))
            missing_right = output_gain(terms, to_beat, before) if missing.count > 0 else 0.0
        gains[b * scratch.step], gains[b * scratch.step + 1] = missing_left, missing_right


@device_function
def weigh_proposal(tree: Tree, task: i64, f: i64) -> f64:
    """Return what all outputs gain by one output's best set of categories."""
    batch, index, feature, total = tree.batch, i64(tree.tasks[task].node), tree.features[f], 0.0
    if batch.splittable[node_feature_index(tree, index, f)] == 0:
        return NO_GAIN
    candidate = batch.candidates[candidate_index(batch, tree.place, task, f)]
    chosen = order_of(batch, tree.place, task, feature, candidate.default_left)
    left_hessian, right_hessian = 0.0, 0.0
    for place in range(first_output(tree), first_output(tree) + batch.sizes.n_outputs):
        output, left = tree_of(batch, place), Sums(0, 0, 0)
        node = output.nodes[index]
        cells, terms = cells_of(output, node, feature), terms_of(output, node, 0, split_l2(output.params, feature))
        for at in range(candidate.threshold):
            left = plus(left, bin_sums(cells, chosen[at]))
        total += output_gain(terms, gain_to_beat(node.parent_gain), left)
        left_hessian += f64(left.hessian) * terms.hessian_unit
        right_hessian += f64(node.hessian_fixed - left.hessian) * terms.hessian_unit
    least = tree.params.min_mean_hessian * f64(batch.sizes.n_outputs)
    return NO_GAIN if least > 0 and smaller(left_hessian, right_hessian) < least else total


@device_function
def count_needed_bins(tree: Tree, task: i64, f: i64, from_top: bool, has_missing: bool) -> i64:
    """Return how many bins from its end one side of a split needs to reach `min_mean_hessian`."""
    index, feature, first = i64(tree.tasks[task].node), tree.features[f], first_output(tree)
    lacking, cells = (
        tree.params.min_mean_hessian * f64(tree.batch.sizes.n_outputs),
        cells_of(tree, tree.nodes[index], feature),
    )
    n_bins, b = 0, i64(feature.missing_bin) if has_missing else -1
    while lacking > 0 and n_bins < feature.n_bins:
        if b >= 0 and (n_bins == 0 or b != feature.missing_bin) and bin_sums(cells, b).count > 0:
            for place in range(first, first + tree.batch.sizes.n_outputs):
                output = tree_of(tree.batch, place)
                own = bin_sums(cells_of(output, output.nodes[index], feature), b)
                lacking -= f64(own.hessian) * output.state.hessian_unit
        if lacking > 0:
            n_bins, b = n_bins + 1, feature.n_bins - 1 - n_bins if from_top else n_bins
    return n_bins


@device_function
def sum_outputs(tree: Tree, task: i64, f: i64, scratch: Scratch) -> None:
    """Do one output's share: add up a stretch of thresholds in the first output's gains, or weigh its own proposal."""
    feature, first, n_outputs = tree.features[f], first_output(tree), tree.batch.sizes.n_outputs
    if feature.categorical_index >= 0:
        scratch.values[tree.place * scratch.place_step] = weigh_proposal(tree, task, f)
        return
    totals, output, n_thresholds = scratch.values[first * scratch.place_step :], tree.place - first, feature.n_bins - 1
    for b in range(n_thresholds * output // n_outputs, n_thresholds * (output + 1) // n_outputs):
        gains = totals[b * scratch.step :]
        missing_left, missing_right = gains[0], gains[1]
        for other in range(1, n_outputs):
            missing_left += gains[other * scratch.place_step]
            missing_right += gains[other * scratch.place_step + 1]
        gains[0], gains[1] = missing_left, missing_right


@device_function
def choose_shared(tree: Tree, task: i64, f: i64, scratch: Scratch) -> None:
    """Make the best sum the first output's candidate, without its sums. Ties go as in `try_bin`."""
    batch, feature, totals = tree.batch, tree.features[f], scratch.values[tree.place * scratch.place_step :]
    candidate, best = batch.candidates[candidate_index(batch, tree.place, task, f)], tree.params.min_shared_gain
    if feature.categorical_index >= 0:
        winner = tree.place
        for output in range(batch.sizes.n_outputs):
            if totals[output * scratch.place_step] > best:
                best, winner = totals[output * scratch.place_step], tree.place + output
        if winner != tree.place:
            proposal = batch.candidates[candidate_index(batch, winner, task, f)]
            source, target = (
                order_of(batch, winner, task, feature, proposal.default_left),
                order_of(batch, tree.place, task, feature, 0),
            )
            set_candidate(candidate, proposal.threshold, 0, Sums(0, 0, 0))
            for at in range(proposal.threshold):
                target[at] = source[at]
    else:
        only = only_choice(tree.params, tree.nodes[tree.tasks[task].node], feature, feature.n_bins - 2)
        for missing_side in range(2):
            start = max(count_needed_bins(tree, task, f, False, missing_side == 0) - 1, 0)
            stop = feature.n_bins - max(count_needed_bins(tree, task, f, True, missing_side == 1), 1)
            for b in range(start, stop):
                gain = totals[b * scratch.step + missing_side]
                is_tried = b + 1 - missing_side != feature.missing_bin and (only == ANY or b == only)
                if is_tried and (gain > best or (gain == best and missing_side == 0)):
                    best, candidate.threshold, candidate.default_left = gain, b, 1 - missing_side
    record_gain(tree, task, f, best > tree.params.min_shared_gain, best - tree.params.min_shared_gain)


@device_function
def share_split(tree: Tree, index: i64) -> None:
    """Complete the split that a node has adopted from one output's own histogram."""
    node, left, bitset = tree.nodes[index], Sums(0, 0, 0), bitset_of(tree, index)
    feature = tree.features[node.feature]
    cells, terms = cells_of(tree, node, feature), terms_of(tree, node, feature.monotone, split_l2(tree.params, feature))
    for b in range(feature.n_bins):
        own = bin_sums(cells, b)
        if not bin_goes_right(node, feature, bitset, b):
            left = plus(left, own)
    set_left_sums(node, left)
    node.recorded_gain = output_gain(terms, gain_to_beat(node.parent_gain), left)
    node.has_values = 0 if split_gain(terms, left) > NO_GAIN else SITS_OUT
    if index == 0 and node.sum_hessian <= tree.params.min_sum_hessian:
        node.value = 0.0  # It can take part in no split, and a tree without one adds nothing.
