"""Find splits on the CPU. A vector loop finds most features' best gains; only a leading one's split is worked out."""

from __future__ import annotations

from typing import Any

from emberboost.compiler.jit import inline, never_inline, rarely_run
from emberboost.compiler.llvm.intrinsics import atomic_read, job_of
from emberboost.formulas.language import atomic_max, bits_of, f64, float_from_bits, i64, smaller, u64
from emberboost.tree.cells import COUNT_BITS, bin_sums, cells_of, has_hessians_apart, slot_start
from emberboost.tree.constraints.feature_choice import first_sampled
from emberboost.tree.cpu_workspace import TASKS_PER_THREAD, Workspace, run
from emberboost.tree.evaluate.split_search import (
    category_key,
    is_sortable,
    n_ordered_categories,
    record_gain,
    search_category_sets,
    search_thresholds,
)
from emberboost.tree.evaluate.tasks import adopt_split, finish_node, has_work, prepare_node, search_numeric
from emberboost.tree.evaluate.vector_leaves import Scratch, choose_shared, sum_outputs
from emberboost.tree.gain import closed_form_gain, gain_to_beat
from emberboost.tree.nodes import is_open, open_root
from emberboost.tree.state import ADVANCED, NO_SLOT, Sums, Tree, candidate_index, order_of, plus, tree_of

VECTOR_BINS = 16  # Thresholds are padded to a multiple of this, so that the vector loop has no remainder.
# The bits of ROUNDER * unit, plus a small integer n, are those of (ROUNDER + n) * unit. Many processors have no vector
# instruction that turns int64 into float64.
ROUNDER = 1.5 * 2.0**52
SIGN_BIT = -(2**63)
COUNT_MASK = (1 << COUNT_BITS) - 1


@rarely_run
def prepare_nodes(work: Workspace) -> None:
    for place in range(work.batch.sizes.n_outputs):
        tree = tree_of(work.batch, place)
        if tree.state.first_child == 0:
            feature, total = tree.features[first_sampled(tree)], Sums(0, 0, 0)
            for b in range(feature.n_bins):
                total = plus(total, bin_sums(cells_of(tree, tree.nodes[0], feature), b))
            open_root(tree, total)
        for task in range(tree.state.n_tasks):
            prepare_node(tree, task)
            work.leading_gains[task] = 0


def search_features(work: Workspace, job_state: Any) -> None:
    n_jobs = min(len(work.feature_order), TASKS_PER_THREAD * work.n_threads)
    run(work, job_state, n_jobs, job_of(_search_range, (work, n_jobs)))


def _search_range(data: Any, job: int, thread: int) -> None:
    work, n_jobs = data
    n_features = len(work.feature_order)
    for f in work.feature_order[n_features * job // n_jobs : n_features * (job + 1) // n_jobs]:
        search_feature(work, thread, f)


@rarely_run
def adopt_splits(work: Workspace) -> None:
    batch, first = work.batch, tree_of(work.batch, 0)
    for task in range(first.state.n_tasks):
        gains, best, best_gain = batch.gains[candidate_index(batch, 0, task, 0) :], -1, 0.0
        for f in range(batch.sizes.n_features if is_open(first, task) else 0):
            if gains[f] > best_gain:
                best, best_gain = f, gains[f]
        for place in range(batch.sizes.n_outputs):
            adopt_split(tree_of(batch, place), task, best)
            finish_node(tree_of(batch, place), task)


@never_inline
def search_feature(work: Workspace, thread: int, f: int) -> None:
    """Find every task's candidate on one feature."""
    first, n_outputs = tree_of(work.batch, 0), work.batch.sizes.n_outputs
    floats, is_general = work.scratch[thread], n_outputs > 1 or work.batch.policies.monotone_method == ADVANCED
    scratch = Scratch(floats, work.floats_per_bin, first.features[f].n_bins * work.floats_per_bin)
    for task in range(first.state.n_tasks):
        if not has_work(first, task, f):
            record_gain(first, task, f, False, 0.0)
            continue
        for place in range(n_outputs):
            tree = tree_of(work.batch, place)
            node, feature = tree.nodes[tree.tasks[task].node], tree.features[f]
            if tree.tasks[task].sibling_slot != NO_SLOT:
                _subtract_sibling(tree, tree.tasks[task], feature)
            if feature.categorical_index >= 0:
                _search_categories(tree, task, f, floats)
            elif is_general or not _has_vector_form(tree, node):
                _search_generally(tree, task, f, scratch)
            else:
                _search_in_vectors(work, thread, tree, task, f)
        if n_outputs > 1:
            _combine_outputs(first, task, f, scratch)


@inline
def _subtract_sibling(tree: Tree, task: Any, feature: Any) -> None:
    own = slot_start(tree, task.slot) + feature.first_cell
    sibling = slot_start(tree, task.sibling_slot) + feature.first_cell
    _subtract(tree.batch.pool[2 * own :], tree.batch.pool[2 * sibling :], 2 * feature.n_bins)
    if has_hessians_apart(tree, tree.nodes[task.node]):
        _subtract(tree.batch.hessian_pool[own:], tree.batch.hessian_pool[sibling:], feature.n_bins)


@never_inline
def _subtract(own: Any, other: Any, n_words: int) -> None:
    for word in range(n_words):
        own[word] -= other[word]


@never_inline
def _search_generally(tree: Tree, task: int, f: int, scratch: Scratch) -> None:
    search_numeric(tree, task, f, scratch)


@never_inline
def _combine_outputs(first: Tree, task: int, f: int, scratch: Scratch) -> None:
    for place in range(first.batch.sizes.n_outputs):
        sum_outputs(tree_of(first.batch, place), task, f, scratch)
    choose_shared(first, task, f, scratch)


def _has_vector_form(tree: Tree, node: Any) -> bool:
    is_plain = tree.params.is_unconstrained != 0 and tree.params.extra_trees == 0
    return is_plain and node.parent_gain >= 0 and not has_hessians_apart(tree, node)


def _search_in_vectors(work: Workspace, thread: int, tree: Tree, task: int, f: int) -> None:
    """A feature leads if no other has been found better so far. That holds for the winner, whenever it is searched."""
    node, feature, gain = tree.nodes[tree.tasks[task].node], tree.features[f], 0.0
    cells, columns = cells_of(tree, node, feature), tree.batch.columns
    # Zero's bin goes one way whole, and in most sparse features of a small node it leaves too few rows.
    if not columns.is_sparse or node.count - bin_sums(cells, columns.zero_bins[f]).count >= tree.params.min_rows:
        gain = _best_gain(tree.params, tree.state, node, feature, cells.gradients, work.prefix_sums[thread])
    worth = i64(bits_of(record_gain(tree, task, f, gain > 0, gain - node.parent_gain)))
    if worth > 0 and worth >= atomic_read(work.leading_gains, task):
        atomic_max(work.leading_gains, task, worth)
        _scan_best(tree, task, f, gain, work.prefix_sums[thread])


@never_inline
def _scan_best(tree: Tree, task: int, f: int, gain: float, prefix_sums: Any) -> None:
    """Scan only the stretch of thresholds at which `_best_gain` has just met its result.

    Without missing values the other gains are an earlier feature's, which can only lengthen the stretch.
    """
    feature, bits = tree.features[f], i64(bits_of(gain))
    gradients, words, gains, other_gains = _quarters(prefix_sums, feature)
    first, last = feature.n_bins, 0
    for b in range(len(gains)):
        is_best = (gains[b] == bits) | (other_gains[b] == bits)
        first, last = min(first, b if is_best else len(gains)), max(last, b if is_best else 0)
    gradient, word = (gradients[first - 1], words[first - 1]) if first else (0, 0)
    before = Sums(gradient, word >> COUNT_BITS, word & COUNT_MASK)
    search_thresholds(tree, task, f, first, min(last + 2, feature.n_bins), before)


def _quarters(scratch: Any, feature: Any) -> tuple[Any, Any, Any, Any]:
    """For each threshold: the two words of its left sums, and its gain's bits with missing values right and left."""
    size = (feature.n_bins - 1 + VECTOR_BINS - 1) & -VECTOR_BINS
    return scratch[:size], scratch[size : 2 * size], scratch[2 * size : 3 * size], scratch[3 * size : 4 * size]


@never_inline
def _best_gain(params: Any, state: Any, node: Any, feature: Any, cells: Any, scratch: Any) -> float:
    """Return the gain that `search_thresholds` would, or 0 if nothing beats no split."""
    n_thresholds, missing = feature.n_bins - 1, i64(feature.missing_bin)
    gradients, words, gains, other_gains = _quarters(scratch, feature)
    n_padded = len(gradients)
    missing_gradient, missing_word = 0, 0
    if missing >= 0:
        missing_gradient, missing_word = cells[2 * missing], cells[2 * missing + 1]
    gradient, word = 0, 0
    for b in range(n_thresholds):
        gradient, word = gradient + cells[2 * b], word + cells[2 * b + 1]
        gradients[b], words[b] = gradient, word
    for b in range(n_thresholds, n_padded):
        gradients[b], words[b] = gradient, word
    if missing_word == 0:
        return float_from_bits(_best_bits(params, state, node, gradients, words, (0, 0), gains))
    for b in range(missing, n_padded if missing < n_thresholds else 0):
        gradients[b], words[b] = gradients[b] - missing_gradient, words[b] - missing_word
    missing_left = _best_bits(params, state, node, gradients, words, (missing_gradient, missing_word), other_gains)
    return float_from_bits(max(missing_left, _best_bits(params, state, node, gradients, words, (0, 0), gains)))


@never_inline
def _best_bits(params: Any, state: Any, node: Any, gradients: Any, words: Any, added: Any, gains: Any) -> int:
    """Try these left sums, each with a cell added. Positive floats are ordered as their bits are.

    This is `split_gain` without constraints, rounding for rounding: the sums of so few rows are exact as floats.
    """
    gradient, word = added
    gradient_rounder, hessian_rounder = ROUNDER * state.gradient_unit, ROUNDER * state.hessian_unit
    gradient_bits = i64(bits_of(gradient_rounder)) + gradient
    hessian_bits = i64(bits_of(hessian_rounder)) + (SIGN_BIT >> COUNT_BITS)
    total, total_hessian = f64(node.gradient_fixed) * state.gradient_unit, f64(node.hessian_fixed) * state.hessian_unit
    least, most, l1, l2 = params.min_rows, node.count - params.min_rows, params.l1, params.l2
    min_hessian, to_beat, best = params.min_sum_hessian, gain_to_beat(node.parent_gain), 0
    for b in range(len(gradients)):
        unsigned = u64((words[b] + word) ^ SIGN_BIT)  # Nor have they one that shifts a signed int64.
        count = i64(unsigned) & COUNT_MASK
        left_hessian = float_from_bits(hessian_bits + i64(unsigned >> u64(COUNT_BITS))) - hessian_rounder
        left = float_from_bits(gradient_bits + gradients[b]) - gradient_rounder
        right, right_hessian = total - left, total_hessian - left_hessian
        is_allowed = (count >= least) & (count <= most) & (smaller(left_hessian, right_hessian) >= min_hessian)
        gain = closed_form_gain(l1, l2, left, left_hessian, right, right_hessian)
        bits = gains[b] = i64(bits_of(gain)) & -i64(is_allowed & (gain > to_beat))
        best = max(best, bits)
    return best


@never_inline
def _search_categories(tree: Tree, task: int, f: int, keys: Any) -> None:
    """Order the bins by insertion: few of thousands enter either end."""
    feature, size, n_sortable = tree.features[f], tree.params.max_categories, 0
    cells = cells_of(tree, tree.nodes[tree.tasks[task].node], feature)
    for b in range(1, feature.n_bins if feature.n_bins > tree.params.max_one_hot else 0):
        sums = bin_sums(cells, b)
        if is_sortable(tree.params, sums):
            key = keys[b] = category_key(tree, sums)
            for from_top in (0, 1):
                order, at = order_of(tree.batch, tree.place, task, feature, from_top), min(n_sortable, size)
                while at > 0 and (key >= keys[order[at - 1]]) == (from_top == 1):
                    if at < size:
                        order[at] = order[at - 1]
                    at -= 1
                if at < size:
                    order[at] = b
            n_sortable += 1
    search_category_sets(tree, task, f, n_ordered_categories(tree.params, n_sortable))
