"""Opening a node: its sums, value and bounds, and whether it can be split."""

from __future__ import annotations

import math

from emberboost.formulas.language import device_function, f64, i64, larger, smaller, u64
from emberboost.numerics.hashing import mix
from emberboost.tree.gain import child_output, free_output, gain_as_leaf, parent_gain, split_l2
from emberboost.tree.state import NO_SLOT, SET_VALUES, SITS_OUT, Node, Sums, Tree, minus, sums_of

INFINITY = math.inf


@device_function
def root_key(round_number: i64, output: i64) -> u64:
    return mix(mix(u64(0), round_number), output)


@device_function
def set_sums(tree: Tree, node: Node, sums: Sums) -> f64:
    """Make it a leaf without a split, and return its gradient in real units."""
    node.gradient_fixed, node.hessian_fixed, node.count = sums.gradient, sums.hessian, sums.count
    node.sum_hessian = f64(sums.hessian) * tree.state.hessian_unit
    node.gain, node.left, node.commit, node.turn = 0.0, 0, 0, 0
    return f64(sums.gradient) * tree.state.gradient_unit


@device_function
def open_root(tree: Tree, sums: Sums) -> None:
    root = tree.nodes[0]
    gradient = set_sums(tree, root, sums)
    root.lowest_value, root.highest_value = -INFINITY, INFINITY
    root.value = free_output(tree.params, gradient, root.sum_hessian, tree.params.l2)
    root.parent_gain = parent_gain(tree.params, gradient, root)


@device_function
def left_sums(node: Node) -> Sums:
    return Sums(node.left_gradient, node.left_hessian, node.left_count)


@device_function
def set_left_sums(node: Node, left: Sums) -> None:
    node.left_gradient, node.left_hessian, node.left_count = left.gradient, left.hessian, left.count


@device_function
def sums_can_split(tree: Tree, depth: i64, sums: Sums) -> bool:
    """The outputs of a vector leaf must agree, so they go by the count alone."""
    params, state = tree.params, tree.state
    has_hessian = f64(sums.hessian) * state.hessian_unit >= 2 * params.min_sum_hessian and state.n_not_finite == 0
    return depth < params.max_depth and sums.count >= 2 * params.min_rows and (has_hessian or params.is_shared != 0)


@device_function
def is_open(tree: Tree, task: i64) -> bool:
    """Whether a task's node is searched."""
    node = tree.nodes[tree.tasks[task].node]
    return tree.tasks[task].slot != NO_SLOT and sums_can_split(tree, node.depth, sums_of(node))


@device_function
def children_can_split(tree: Tree, node: Node) -> bool:
    left = left_sums(node)
    return sums_can_split(tree, node.depth + 1, left) or sums_can_split(
        tree, node.depth + 1, minus(sums_of(node), left)
    )


@device_function
def open_children(tree: Tree, index: i64, left: i64) -> None:
    """Create nodes `left` and `left + 1` from a node's split."""
    params, nodes, node = tree.params, tree.nodes, tree.nodes[index]
    feature, sums = tree.features[node.feature], left_sums(node)
    node.left = left
    for side in range(2):
        child, given = nodes[left + side], node.left_value if side == 0 else node.right_value
        gradient = set_sums(tree, child, sums)
        value = child_output(params, node, gradient, child.sum_hessian, sums.count, split_l2(params, feature))
        child.value = given if node.has_values == SET_VALUES else value
        # XGBoost measures a node's splits from its value within the monotone bounds.
        child.parent_gain = (
            gain_as_leaf(tree, child) if params.is_xgboost != 0 else parent_gain(params, gradient, child)
        )
        if node.has_values == SITS_OUT:
            child.value = node.value
        child.lowest_value, child.highest_value = node.lowest_value, node.highest_value
        child.key, child.parent, child.depth, child.slot = mix(node.key, side), index, node.depth + 1, NO_SLOT
        sums = minus(sums_of(node), sums)
    if feature.monotone != 0:
        lower, upper = nodes[left + i64(feature.monotone < 0)], nodes[left + i64(feature.monotone > 0)]
        middle = (lower.value + upper.value) / 2
        lower.highest_value = smaller(lower.highest_value, middle)
        upper.lowest_value = larger(upper.lowest_value, middle)
