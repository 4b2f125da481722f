"""Find splits on the CPU. A vector loop finds most features' best gains; only a leading one's split is worked out."""

from __future__ import annotations

from typing import Any

from emberboost.compiler.jit import inline, kept_small, never_inline
from emberboost.compiler.llvm.intrinsics import atomic_read, job_of
from emberboost.formulas.language import atomic_max, bits_of, i64
from emberboost.tree.cells import (
    COUNT_BITS,
    Cells,
    bin_sums,
    cell_sums,
    cells_of,
    has_hessians_apart,
    missing_sums,
    slot_start,
)
from emberboost.tree.constraints.feature_choice import first_sampled
from emberboost.tree.cpu_workspace import TASKS_PER_THREAD, Workspace, clear, run
from emberboost.tree.evaluate.cpu_thresholds import has_vector_form, score_side, sums_up_to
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
from emberboost.tree.gain import NO_GAIN, gain_to_beat
from emberboost.tree.nodes import is_open, open_root
from emberboost.tree.state import (
    ADVANCED,
    NO_SLOT,
    Node,
    Sums,
    Tree,
    candidate_index,
    node_feature_index,
    order_of,
    tree_of,
)

RULED_OUT = -1.0  # The gain of a feature that needs no histogram, as another is known to be better.


@kept_small
def prepare_nodes(work: Workspace) -> None:
    for place in range(work.batch.sizes.n_outputs):
        tree = tree_of(work.batch, place)
        if tree.state.first_child == 0:
            feature = tree.features[first_sampled(tree)]
            open_root(tree, cell_sums(cells_of(tree, tree.nodes[0], feature), feature.n_bins - 1))
        for task in range(tree.state.n_tasks):
            prepare_node(tree, task)
    first = tree_of(work.batch, 0)
    for task in range(first.state.n_tasks):  # Until it is searched, a feature has no split.
        gains = work.batch.gains[candidate_index(work.batch, 0, task, 0) :]
        splittable = work.batch.splittable[node_feature_index(first, first.tasks[task].node, 0) :]
        work.leading_gains[task] = 0
        clear(gains[: work.batch.sizes.n_features])
        clear(splittable[: work.batch.sizes.n_features])


def search_features(work: Workspace, job_state: Any) -> None:
    n_jobs = min(len(work.feature_order), TASKS_PER_THREAD * work.n_threads)
    run(work, job_state, n_jobs, job_of(_search_range, (work, n_jobs)))


def _search_range(data: Any, job: int, thread: int) -> None:
    work, n_jobs = data
    n_features = len(work.feature_order)
    for f in work.feature_order[n_features * job // n_jobs : n_features * (job + 1) // n_jobs]:
        search_feature(work, thread, f)


@kept_small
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


@kept_small
def search_feature(work: Workspace, thread: int, f: int) -> None:
    """Find every task's candidate on one feature."""
    first, n_outputs = tree_of(work.batch, 0), work.batch.sizes.n_outputs
    feature, floats = first.features[f], work.scratch[thread]
    scratch = Scratch(floats, work.floats_per_bin, feature.n_bins * work.floats_per_bin)
    for task in range(first.state.n_tasks):
        if not has_work(first, task, f) or work.batch.gains[candidate_index(work.batch, 0, task, f)] == RULED_OUT:
            continue
        index = first.tasks[task].node
        in_vectors = feature.categorical_index < 0 and is_searched_in_vectors(work, index)
        for place in range(n_outputs):
            tree = tree_of(work.batch, place)
            if tree.tasks[task].sibling_slot != NO_SLOT:
                _subtract_sibling(tree, tree.tasks[task], feature)
            if feature.categorical_index >= 0:
                _search_categories(tree, task, f, floats)
            elif not in_vectors:
                _search_generally(tree, task, f, scratch)
            elif n_outputs > 1:
                _add_output(work, thread, tree, tree.nodes[index], feature)
            else:
                _search_in_vectors(work, thread, tree, task, f)
        if n_outputs > 1:
            _combine_outputs(first, task, f, scratch, in_vectors, work.gains[thread])


def is_searched_in_vectors(work: Workspace, index: int) -> bool:
    first, n_outputs = tree_of(work.batch, 0), work.batch.sizes.n_outputs
    is_so = n_outputs > 1 or (first.params.extra_trees == 0 and first.nodes[index].parent_gain >= 0)
    for place in range(n_outputs):
        is_so &= has_vector_form(tree_of(work.batch, place), tree_of(work.batch, place).nodes[index])
    return is_so and work.batch.policies.monotone_method != ADVANCED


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


@kept_small
def _search_generally(tree: Tree, task: int, f: int, scratch: Scratch) -> None:
    search_numeric(tree, task, f, scratch)


@never_inline
def _add_output(work: Workspace, thread: int, tree: Tree, node: Node, feature: Any) -> None:
    """Add one output's gains to the totals, which lie in the second half of the thread's gains."""
    cells, gains = cells_of(tree, node, feature), work.gains[thread]
    words, missing = cells.gradients[: 2 * feature.n_bins], missing_sums(cells, feature)
    for side in range(1 + (missing.count > 0)):
        _, first, last = score_side(work, thread, tree, node, feature, words, Sums(0, 0, 0) if side else missing, gains)
        totals, to_beat = gains[(len(gains) >> 1) + side * feature.n_bins :], gain_to_beat(node.parent_gain)
        for b in range(first, last):
            totals[b] += gains[b] - to_beat if gains[b] > NO_GAIN else 0.0


@kept_small
def _combine_outputs(first: Tree, task: int, f: int, scratch: Scratch, are_added: bool, gains: Any) -> None:
    if are_added:
        totals, n_bins = gains[len(gains) >> 1 :], first.features[f].n_bins
        for b in range(n_bins):
            scratch.values[2 * b], scratch.values[2 * b + 1] = totals[b], totals[n_bins + b]
            totals[b], totals[n_bins + b] = 0.0, 0.0
    else:
        for place in range(first.batch.sizes.n_outputs):
            sum_outputs(tree_of(first.batch, place), task, f, scratch)
    choose_shared(first, task, f, scratch)


def _search_in_vectors(work: Workspace, thread: int, tree: Tree, task: int, f: int) -> None:
    feature = tree.features[f]
    cells = cells_of(tree, tree.nodes[tree.tasks[task].node], feature)
    words, missing = cells.gradients[: 2 * feature.n_bins], missing_sums(cells, feature)
    leads, gains, stretch = _compete(work, thread, tree, task, f, words, missing)
    if leads:
        _scan_best(tree, task, f, gains, *stretch)


def rule_out(work: Workspace, thread: int, tree: Tree, task: int, f: int, words: Any) -> bool:
    """Say whether a feature loses, given the running sums of its first bin, its last, and the others with rows."""
    missing = Sums(0, 0, 0)
    if tree.features[f].missing_bin >= 0:
        missing = bin_sums(Cells(words, words[1:], words[1:], 2, 2, COUNT_BITS, True), (len(words) >> 1) - 1)
    leads, _, _ = _compete(work, thread, tree, task, f, words, missing)
    if not leads:
        work.batch.gains[candidate_index(work.batch, 0, task, f)] = RULED_OUT
    return not leads


@inline
def _compete(work: Workspace, thread: int, tree: Tree, task: int, f: int, words: Any, missing: Sums) -> Any:
    """A feature leads if no other has been found better so far. That holds for the winner, whenever it is searched."""
    node, feature, gains = tree.nodes[tree.tasks[task].node], tree.features[f], work.gains[thread]
    best = score_side(work, thread, tree, node, feature, words, missing, gains)
    if missing.count > 0:  # Among equal gains, missing values go left.
        other = score_side(work, thread, tree, node, feature, words, Sums(0, 0, 0), gains[feature.n_bins :])
        if other[0] > best[0]:
            best, gains = other, gains[feature.n_bins :]
    is_found = best[0] > gain_to_beat(node.parent_gain)
    worth = i64(bits_of(record_gain(tree, task, f, is_found, best[0] - node.parent_gain)))
    leads = worth > 0 and worth >= atomic_read(work.leading_gains, task)
    if leads:
        atomic_max(work.leading_gains, task, worth)
    return leads, gains, best


@kept_small
def _scan_best(tree: Tree, task: int, f: int, gains: Any, best: float, first: int, last: int) -> None:
    """Work out the split from the stretch of thresholds at which the best gain was met."""
    while gains[first] != best:
        first += 1
    while gains[last - 1] != best:
        last -= 1
    feature = tree.features[f]
    cells = cells_of(tree, tree.nodes[tree.tasks[task].node], feature)
    before = sums_up_to(cells, feature, missing_sums(cells, feature), first - 1) if first else Sums(0, 0, 0)
    search_thresholds(tree, task, f, first, last + 1, before)


@kept_small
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
