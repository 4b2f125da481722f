"""Evaluating a step's nodes on any device: prepare each, search its features, adopt the best split, and finish."""

from __future__ import annotations

from emberboost.formulas.language import device_function, i64
from emberboost.tree.constraints.cegb import settle_costs
from emberboost.tree.constraints.feature_choice import choose_features, is_searched
from emberboost.tree.constraints.forced_splits import is_forced, sum_forced_split
from emberboost.tree.constraints.monotone import bound_afresh
from emberboost.tree.evaluate.monotone_search import LIMITS_PER_BIN, search_within_limits
from emberboost.tree.evaluate.split_search import search_thresholds
from emberboost.tree.evaluate.vector_leaves import GAINS_PER_BIN, Scratch, score_thresholds, share_split
from emberboost.tree.nodes import is_open
from emberboost.tree.settings import Constraints
from emberboost.tree.state import (
    ADVANCED,
    NO_SLOT,
    SET_VALUES,
    Sums,
    Tree,
    bitset_of,
    candidate_index,
    first_output,
    order_of,
)


@device_function
def prepare_node(tree: Tree, task: i64) -> None:
    policies, index = tree.batch.policies, i64(tree.tasks[task].node)
    if tree.place == first_output(tree):
        if tree.params.limits_nodes != 0 and is_open(tree, task):
            choose_features(tree, task)
        if policies.has_feature_costs and index > 0 and task < tree.state.n_children:
            settle_costs(tree, task)
    if policies.monotone_method == ADVANCED:
        bound_afresh(tree, tree.nodes[index])


@device_function
def has_work(tree: Tree, task: i64, f: i64) -> bool:
    return is_open(tree, task) and is_searched(tree, tree.tasks[task].node, f)


@device_function
def search_numeric(tree: Tree, task: i64, f: i64, scratch: Scratch) -> None:
    """Search a complete histogram under any policy. The devices have faster ways for the usual ones."""
    if tree.params.is_shared != 0:
        score_thresholds(tree, task, f, scratch)
    elif tree.batch.policies.monotone_method == ADVANCED:
        search_within_limits(tree, task, f, scratch.values[tree.place * scratch.place_step :], scratch.step)
    else:
        search_thresholds(tree, task, f, 0, tree.features[f].n_bins, Sums(0, 0, 0))


def scratch_per_bin(constraints: Constraints) -> int:
    return LIMITS_PER_BIN if constraints.monotone_method == ADVANCED else GAINS_PER_BIN * (constraints.n_outputs > 1)


@device_function
def adopt_split(tree: Tree, task: i64, f: i64) -> None:
    """Make a feature's candidate an open node's split, or leave it none if f is -1."""
    batch, index, source = tree.batch, i64(tree.tasks[task].node), first_output(tree)
    node, at = tree.nodes[index], candidate_index(batch, source, task, f)
    if f < 0:
        node.gain = 0.0
        return
    feature, candidate = tree.features[f], batch.candidates[at]
    node.gain, node.recorded_gain = batch.gains[at], batch.gains[at] + tree.params.min_gain
    node.feature, node.threshold, node.default_left, node.has_values = f, candidate.threshold, candidate.default_left, 0
    node.left_gradient, node.left_hessian = candidate.left_gradient, candidate.left_hessian
    node.left_count = candidate.left_count
    if feature.categorical_index >= 0:
        bitset, order = bitset_of(tree, index), order_of(batch, source, task, feature, candidate.default_left)
        node.default_left = 0
        for word in range((feature.n_bins + 31) >> 5):
            bitset[word] = 0
        for place in range(candidate.threshold):
            bitset[order[place] >> 5] = i64(bitset[order[place] >> 5]) | (1 << (order[place] & 31))
    elif batch.policies.monotone_method == ADVANCED:
        values = batch.policies.bounded_values[2 * at :]
        node.has_values, node.left_value, node.right_value = SET_VALUES, values[0], values[1]


@device_function
def finish_node(tree: Tree, task: i64) -> None:
    """Read what policies need of a node's histogram, once it has adopted its split."""
    index = i64(tree.tasks[task].node)
    if task < tree.state.n_children and tree.tasks[task].slot != NO_SLOT and is_forced(tree, index):
        sum_forced_split(tree, index)
    if tree.params.is_shared != 0 and tree.nodes[index].gain > 0:
        share_split(tree, index)
