"""Gradients and hessians of the losses that treat each row by itself.

A pointwise loss maps (score, label, weight, its one setting) to the weighted gradient and hessian.
"""

from __future__ import annotations

from collections.abc import Callable

from emberboost.formulas.language import Array, device_function, f32, f64, i64, kernel, larger, smaller
from emberboost.formulas.maths import exp, expm1, log1p, sign_of

PointwiseLoss = Callable[[float, float, float, float], tuple[float, float]]
LEAST_NORMAL_F32 = 2.0**-126


@device_function
def narrowed(x: f64) -> f32:
    """Round to float32 without subnormals, which some devices' arithmetic reads as zero and others' does not."""
    return f32(0.0 if abs(x) < LEAST_NORMAL_F32 else x)


@device_function
def store_gradients(gradients: Array[f32], at: i64, gradient: f64, hessian: f64) -> None:
    gradients[2 * at] = narrowed(gradient)
    gradients[2 * at + 1] = narrowed(hessian)


@device_function
def row_weight(weights: Array[f32], weighted: bool, row: i64) -> f64:
    weight = f64(weights[row])  # Read even from the placeholder: a branch here would keep loops from vectorising.
    return weight if weighted else 1.0


def over_rows(loss: PointwiseLoss) -> Callable[..., None]:
    """Return the formula that stores a loss's gradients for one output, whose scores start at `first`."""
    if "over_rows" not in loss.__dict__:

        @kernel
        def pointwise_gradients(
            row: i64,
            scores: Array[f64],
            first: i64,
            labels: Array[f32],
            first_label: i64,
            weights: Array[f32],
            weighted: bool,
            setting: f64,
            gradients: Array[f32],
        ) -> None:
            weight = row_weight(weights, weighted, row)
            gradient, hessian = loss(scores[first + row], f64(labels[first_label + row]), weight, setting)
            store_gradients(gradients, first + row, gradient, hessian)

        loss.__dict__["over_rows"] = pointwise_gradients
    mapped: Callable[..., None] = loss.__dict__["over_rows"]
    return mapped


@device_function
def l2_gradients(score: f64, label: f64, weight: f64, unused: f64) -> tuple[f64, f64]:
    return f64(f32(score - label)) * weight, weight  # Rounded twice, as in LightGBM.


@device_function
def l1_gradients(score: f64, label: f64, weight: f64, unused: f64) -> tuple[f64, f64]:
    return sign_of(score - label) * weight, weight


@device_function
def mape_gradients(score: f64, label: f64, weight: f64, unused: f64) -> tuple[f64, f64]:
    return sign_of(score - label) * f64(f32(1.0 / larger(abs(label), 1.0))) * weight, weight


@device_function
def quantile_gradients(score: f64, label: f64, weight: f64, level: f64) -> tuple[f64, f64]:
    return (f64(f32(1.0 - level)) if score >= label else -level) * weight, weight


@device_function
def huber_gradients(score: f64, label: f64, weight: f64, corner: f64) -> tuple[f64, f64]:
    return smaller(larger(score - label, -corner), corner) * weight, weight


@device_function
def fair_gradients(score: f64, label: f64, weight: f64, scale: f64) -> tuple[f64, f64]:
    error = score - label
    damping = scale / (abs(error) + scale)
    return error * damping * weight, damping * damping * weight


@device_function
def poisson_gradients(score: f64, label: f64, weight: f64, damping: f64) -> tuple[f64, f64]:
    # Overstated curvature, as in LightGBM: it shortens steps where the mean is near zero.
    mean = exp(score)
    return (mean - label) * weight, mean * damping * weight


@device_function
def gamma_gradients(score: f64, label: f64, weight: f64, unused: f64) -> tuple[f64, f64]:
    ratio = label * exp(-score)
    return (1.0 - ratio) * weight, ratio * weight


@device_function
def tweedie_gradients(score: f64, label: f64, weight: f64, rho: f64) -> tuple[f64, f64]:
    pull = label * exp((1.0 - rho) * score)
    push = exp((2.0 - rho) * score)
    return (push - pull) * weight, ((2.0 - rho) * push + (rho - 1.0) * pull) * weight


@device_function
def cross_entropy_gradients(score: f64, label: f64, weight: f64, unused: f64) -> tuple[f64, f64]:
    odds = exp(-abs(score))
    likelier = 1.0 / (1.0 + odds)
    rarer = odds * likelier
    gradient = (1.0 - label) - rarer if score > 0.0 else rarer - label
    return gradient * weight, likelier * rarer * weight


@device_function
def exposure_gradients(score: f64, label: f64, exposure: f64, unused: f64) -> tuple[f64, f64]:
    """Cross entropy of the chance of an event, 1 - exp(-exposure * softplus(score))."""
    odds = exp(smaller(larger(score, -300.0), 300.0))
    hazard = exposure * log1p(odds)
    chance = -expm1(-hazard)
    slope = exposure * odds / (1.0 + odds)
    bend = (exposure * odds * exp(-hazard) - chance) / chance / chance
    return (1.0 - label / chance) * slope, larger(slope / (1.0 + odds) * (1.0 + label * bend), 0.0)


@kernel
def binary_gradients(
    row: i64,
    scores: Array[f64],
    first: i64,
    labels: Array[f32],
    first_label: i64,
    weights: Array[f32],
    weighted: bool,
    positive_label: f64,
    slope: f64,
    negative_weight: f64,
    positive_weight: f64,
    gradients: Array[f32],
) -> None:
    positive = f64(labels[first_label + row]) == positive_label
    side = 1.0 if positive else -1.0
    miss = slope / (1.0 + exp(side * slope * scores[first + row]))
    weight = (positive_weight if positive else negative_weight) * row_weight(weights, weighted, row)
    store_gradients(gradients, first + row, -side * miss * weight, miss * (slope - miss) * weight)


@kernel
def softmax_gradients(
    block: i64,
    block_rows: i64,
    scores: Array[f64],
    n_rows: i64,
    n_classes: i64,
    labels: Array[f32],
    weights: Array[f32],
    weighted: bool,
    curvature: f64,
    least_hessian: f64,
    tops: Array[f64],
    totals: Array[f64],
    gradients: Array[f32],
) -> None:
    """The inner loops run over a block of rows, so that a CPU vectorises them. On a GPU a block is one row."""
    start = block * block_rows
    stop = min(start + block_rows, n_rows)
    for row in range(start, stop):
        tops[row] = scores[row]
        totals[row] = 0.0
    for k in range(1, n_classes):
        for row in range(start, stop):
            tops[row] = larger(tops[row], scores[k * n_rows + row])
    for k in range(n_classes):
        for row in range(start, stop):
            totals[row] += exp(scores[k * n_rows + row] - tops[row])
    for row in range(start, stop):
        totals[row] = 1.0 / totals[row]
    for k in range(n_classes):
        for row in range(start, stop):
            p = exp(scores[k * n_rows + row] - tops[row]) * totals[row]
            weight = row_weight(weights, weighted, row)
            gradient = (p - f64(f64(labels[row]) == f64(k))) * weight
            hessian = larger(curvature * p * (1.0 - p) * weight, least_hessian)
            store_gradients(gradients, k * n_rows + row, gradient, hessian)
