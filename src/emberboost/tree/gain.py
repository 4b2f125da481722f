"""Leaf outputs and split gains, as LightGBM defines them."""

from __future__ import annotations

import math

from emberboost.binning.features import Feature
from emberboost.formulas.language import Struct, device_function, f64, i64, larger, smaller
from emberboost.tree.fixed_point import power_of_two
from emberboost.tree.state import Node, Sums, Tree, TreeParams, minus, sums_of

NO_GAIN = -math.inf
EPSILON = 1e-15  # LightGBM adds it to every hessian sum, which keeps divisions defined.
ROUNDING_NOISE = 2.0**-49  # A split that beats no split by less than this share is an artefact of rounding.


@device_function
def shrunk(gradient: f64, l1: f64) -> f64:
    return gradient - larger(-l1, smaller(gradient, l1))


@device_function
def free_output(params: TreeParams, gradient: f64, hessian: f64, l2: f64) -> f64:
    output = -shrunk(gradient, params.l1) / (hessian + EPSILON + l2)
    if params.max_step > 0:
        output = larger(-params.max_step, smaller(output, params.max_step))
    return output


@device_function
def smoothed_output(params: TreeParams, gradient: f64, hessian: f64, count: i64, l2: f64, parent_output: f64) -> f64:
    output = free_output(params, gradient, hessian, l2)
    if params.smoothing > 0:
        evidence = f64(count) / params.smoothing
        output = output * evidence / (evidence + 1) + parent_output / (evidence + 1)
    return output


@device_function
def child_output(params: TreeParams, parent: Node, gradient: f64, hessian: f64, count: i64, l2: f64) -> f64:
    output = smoothed_output(params, gradient, hessian, count, l2, parent.value)
    return larger(parent.lowest_value, smaller(output, parent.highest_value))


@device_function
def shrunk_gain_at(gradient: f64, hessian: f64, l2: f64, output: f64) -> f64:
    return -(2 * gradient * output + (hessian + EPSILON + l2) * output * output)


@device_function
def gain_at(params: TreeParams, gradient: f64, hessian: f64, l2: f64, output: f64) -> f64:
    """Twice the drop in the second-order loss when a leaf predicts `output`."""
    return shrunk_gain_at(shrunk(gradient, params.l1), hessian, l2, output)


@device_function
def parent_gain(params: TreeParams, gradient: f64, node: Node) -> f64:
    output = smoothed_output(params, gradient, node.sum_hessian, node.count, params.l2, node.value)
    return gain_at(params, gradient, node.sum_hessian, params.l2, output) + params.min_gain


@device_function
def gain_to_beat(unsplit: f64) -> f64:
    return unsplit + abs(unsplit) * ROUNDING_NOISE


class Terms(Struct):
    """What every split of one node on one feature needs, read once so that it stays in registers."""

    params: TreeParams
    node: Node
    is_unconstrained: bool
    monotone: i64
    gradient_unit: f64
    hessian_unit: f64
    l1: f64
    l2: f64
    min_sum_hessian: f64
    min_rows: i64
    total: Sums


@device_function
def terms_of(tree: Tree, node: Node, monotone: i64, l2: f64) -> Terms:
    params, state = tree.params, tree.state
    return Terms(
        params,
        node,
        params.is_unconstrained != 0,
        monotone,
        state.gradient_unit,
        state.hessian_unit,
        params.l1,
        l2,
        params.min_sum_hessian,
        params.min_rows,
        sums_of(node),
    )


@device_function
def is_large_enough(terms: Terms, left: Sums) -> bool:
    least_hessian = f64(min(left.hessian, terms.total.hessian - left.hessian)) * terms.hessian_unit
    return min(left.count, terms.total.count - left.count) >= terms.min_rows and least_hessian >= terms.min_sum_hessian


@device_function
def bounded_side(terms: Terms, side: Sums, lowest: f64, highest: f64) -> tuple[f64, f64]:
    """Return one side's output within bounds, and its gain."""
    gradient, hessian = f64(side.gradient) * terms.gradient_unit, f64(side.hessian) * terms.hessian_unit
    output = smoothed_output(terms.params, gradient, hessian, side.count, terms.l2, terms.node.value)
    output = larger(lowest, smaller(output, highest))
    return output, gain_at(terms.params, gradient, hessian, terms.l2, output)


@device_function
def bounded_split(terms: Terms, left: Sums) -> tuple[f64, f64, f64]:
    """Return both sides' gain within the node's bounds, or NO_GAIN against a monotone constraint; and their outputs."""
    lowest, highest = terms.node.lowest_value, terms.node.highest_value
    left_output, left_gain = bounded_side(terms, left, lowest, highest)
    right_output, right_gain = bounded_side(terms, minus(terms.total, left), lowest, highest)
    is_against = f64(terms.monotone) * (right_output - left_output) < 0
    return NO_GAIN if is_against else left_gain + right_gain, left_output, right_output


@device_function
def gain_fraction(l2: f64, left: f64, left_hessian: f64, right: f64, right_hessian: f64) -> tuple[f64, f64]:
    """Both sides' gain needs only one division, which is slow on consumer GPUs."""
    left_hessian, right_hessian = left_hessian + (EPSILON + l2), right_hessian + (EPSILON + l2)
    return left * left * right_hessian + right * right * left_hessian, left_hessian * right_hessian


@device_function
def closed_form_gain(l1: f64, l2: f64, left: f64, left_hessian: f64, right: f64, right_hessian: f64) -> f64:
    if l1 > 0:
        left, right = shrunk(left, l1), shrunk(right, l1)
    numerator, denominator = gain_fraction(l2, left, left_hessian, right, right_hessian)
    return numerator / denominator


@device_function
def split_gain(terms: Terms, left: Sums) -> f64:
    """Return both sides' gain when these sums go left, or NO_GAIN when that split is not allowed."""
    right, unit = minus(terms.total, left), terms.gradient_unit
    left_hessian, right_hessian = f64(left.hessian) * terms.hessian_unit, f64(right.hessian) * terms.hessian_unit
    if min(left.count, right.count) < terms.min_rows or smaller(left_hessian, right_hessian) < terms.min_sum_hessian:
        return NO_GAIN
    if terms.is_unconstrained:
        left_gradient, right_gradient = f64(left.gradient) * unit, f64(right.gradient) * unit
        return closed_form_gain(terms.l1, terms.l2, left_gradient, left_hessian, right_gradient, right_hessian)
    gain, _, _ = bounded_split(terms, left)
    return gain


@device_function
def gain_as_leaf(tree: Tree, node: Node) -> f64:
    """Like `parent_gain`, but at the node's own value. LightGBM measures some splits from this."""
    gradient = f64(node.gradient_fixed) * tree.state.gradient_unit
    return gain_at(tree.params, gradient, node.sum_hessian, tree.params.l2, node.value) + tree.params.min_gain


@device_function
def penalised(params: TreeParams, node: Node, feature: Feature, gain: f64) -> f64:
    """Apply what scales a feature's gain once its best split is known."""
    gain *= feature.gain_factor
    if feature.monotone != 0 and params.monotone_penalty > 0:
        if params.monotone_penalty >= f64(node.depth + 1):
            return gain * EPSILON
        return gain * (1 - params.penalty_scale * power_of_two(-min(node.depth, 1000)) + EPSILON)
    return gain


@device_function
def split_l2(params: TreeParams, feature: Feature) -> f64:
    """Splits over sorted categories are regularised more than the others."""
    is_sorted = feature.categorical_index >= 0 and feature.n_bins > params.max_one_hot
    return params.l2 + params.cat_l2 if is_sorted else params.l2
