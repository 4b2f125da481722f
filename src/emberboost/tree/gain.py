"""Leaf outputs and split gains, as LightGBM defines them."""

from __future__ import annotations

import math

from emberboost.binning.features import Feature
from emberboost.formulas.language import device_function, f64, i64, larger, smaller
from emberboost.tree.fixed_point import power_of_two
from emberboost.tree.state import Node, TreeParams, TreeState

NO_GAIN = -math.inf
EPSILON = 1e-15  # LightGBM adds it to every hessian sum, which keeps divisions defined.
ROUNDING_NOISE = 2.0**-49  # A split that beats no split by less than this share is an artefact of rounding.


@device_function
def shrunk(gradient: f64, l1: f64) -> f64:
    return gradient - larger(-l1, smaller(gradient, l1))


@device_function
def free_output(rules: TreeParams, gradient: f64, weight: f64, l2: f64) -> f64:
    output = -shrunk(gradient, rules.l1) / (weight + EPSILON + l2)
    if rules.max_step > 0:
        output = larger(-rules.max_step, smaller(output, rules.max_step))
    return output


@device_function
def smoothed_output(rules: TreeParams, gradient: f64, weight: f64, count: i64, l2: f64, parent_output: f64) -> f64:
    output = free_output(rules, gradient, weight, l2)
    if rules.smoothing > 0:
        evidence = f64(count) / rules.smoothing
        output = output * evidence / (evidence + 1) + parent_output / (evidence + 1)
    return output


@device_function
def child_output(rules: TreeParams, parent: Node, gradient: f64, weight: f64, count: i64, l2: f64) -> f64:
    output = smoothed_output(rules, gradient, weight, count, l2, parent.value)
    return larger(parent.lowest_value, smaller(output, parent.highest_value))


@device_function
def gain_at(rules: TreeParams, gradient: f64, weight: f64, l2: f64, output: f64) -> f64:
    """Twice the drop in the second-order loss when a leaf predicts `output`."""
    return -(2 * shrunk(gradient, rules.l1) * output + (weight + EPSILON + l2) * output * output)


@device_function
def unsplit_gain(rules: TreeParams, gradient: f64, node: Node) -> f64:
    output = smoothed_output(rules, gradient, node.weight, node.count, rules.l2, node.value)
    return gain_at(rules, gradient, node.weight, rules.l2, output) + rules.min_gain


@device_function
def gain_to_beat(unsplit: f64) -> f64:
    return unsplit + abs(unsplit) * ROUNDING_NOISE


# What every threshold of one node needs, read once so that it stays in registers: the units of gradient and hessian,
# l1, l2 with EPSILON, min_weight, min_rows, and the node's sums.
Terms = tuple[f64, f64, f64, f64, f64, i64, i64, i64, i64]


@device_function
def gain_terms(rules: TreeParams, growth: TreeState, node: Node, l2: f64) -> Terms:
    gradient_unit, hessian_unit = growth.gradient_unit, growth.hessian_unit
    return (
        gradient_unit,
        hessian_unit,
        rules.l1,
        EPSILON + l2,
        rules.min_weight,
        rules.min_rows,
        node.gradient,
        node.hessian,
        node.count,
    )


@device_function
def split_gain(
    rules: TreeParams, growth: TreeState, node: Node, monotone: i64, l2: f64, gradient: i64, hessian: i64, count: i64
) -> f64:
    """Return both sides' gain when these sums go left, or NO_GAIN when the rules forbid that split."""
    terms = gain_terms(rules, growth, node, l2)
    return gain_from_terms(terms, rules.is_plain != 0, rules, node, monotone, l2, gradient, hessian, count)


@device_function
def gain_from_terms(
    terms: Terms,
    is_plain: bool,
    rules: TreeParams,
    node: Node,
    monotone: i64,
    l2: f64,
    gradient: i64,
    hessian: i64,
    count: i64,
) -> f64:
    gradient_unit, hessian_unit, l1, ridge, min_weight, min_rows, all_gradient, all_hessian, all_count = terms
    left_weight, right_weight = f64(hessian) * hessian_unit, f64(all_hessian - hessian) * hessian_unit
    if count < min_rows or all_count - count < min_rows or left_weight < min_weight or right_weight < min_weight:
        return NO_GAIN
    left, right = f64(gradient) * gradient_unit, f64(all_gradient - gradient) * gradient_unit
    if is_plain:
        if l1 > 0:
            left, right = shrunk(left, l1), shrunk(right, l1)
        left_weight, right_weight = left_weight + ridge, right_weight + ridge
        return (left * left * right_weight + right * right * left_weight) / (left_weight * right_weight)
    left_output = child_output(rules, node, left, left_weight, count, l2)
    right_output = child_output(rules, node, right, right_weight, node.count - count, l2)
    if f64(monotone) * (right_output - left_output) < 0:
        return NO_GAIN
    return gain_at(rules, left, left_weight, l2, left_output) + gain_at(rules, right, right_weight, l2, right_output)


@device_function
def penalised(rules: TreeParams, node: Node, feature: Feature, gain: f64) -> f64:
    """Apply what scales a feature's gain once its best split is known."""
    gain *= feature.gain_factor
    if feature.monotone != 0 and rules.monotone_penalty > 0:
        if rules.monotone_penalty >= f64(node.depth + 1):
            return gain * EPSILON
        return gain * (1 - rules.penalty_scale * power_of_two(-min(node.depth, 1000)) + EPSILON)
    return gain


@device_function
def split_l2(rules: TreeParams, feature: Feature) -> f64:
    """Splits over sorted categories are regularised more than the others."""
    is_sorted = feature.categorical_index >= 0 and feature.n_bins > rules.max_one_hot
    return rules.l2 + rules.cat_l2 if is_sorted else rules.l2
