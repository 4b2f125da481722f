"""The metrics that are sums over rows. Each family is one formula, so that it compiles once."""

from __future__ import annotations

from math import inf

from emberboost.formulas.language import Array, device_function, f32, f64, i64, kernel, larger
from emberboost.formulas.maths import exp, expm1, log, log1p
from emberboost.numerics.accumulator import add_term, chunk_range, close_sum, sum_start
from emberboost.objectives.link_kernels import SOFTMAX, best_class, linked, softmax_scale

L2, SPREAD, L1, QUANTILE, HUBER, MAPE, BINARY_ERROR = range(7)
BINARY_LOGLOSS, FAIR, POISSON, GAMMA, GAMMA_DEVIANCE, TWEEDIE, CROSS_ENTROPY, EXPOSURE, KULLBACK_LEIBLER = range(7, 16)
CLASS_LOGLOSS, OUTSIDE_TOP, NOT_BEST = range(3)

LEAST_PROBABILITY = 1e-15
LEAST_MEAN = float(f32(1e-10))
LEAST_CROSS_ENTROPY_ARGUMENT = 1e-12


@device_function
def _plain_loss(kind: i64, prediction: f64, label: f64, setting: f64) -> f64:
    error = prediction - label
    if kind == L2:
        return error * error
    if kind == SPREAD:
        return (label - setting) * (label - setting)
    if kind == L1:
        return abs(error)
    if kind == QUANTILE:
        return (1.0 - setting) * error if error > 0.0 else -setting * error
    if kind == HUBER:
        return 0.5 * error * error if abs(error) <= setting else setting * (abs(error) - 0.5 * setting)
    if kind == MAPE:
        return abs(error) / larger(abs(label), 1.0)
    return f64((prediction > 0.5) != (label > 0.0))


@device_function
def _cross_entropy(p: f64, label: f64) -> f64:
    hit, miss = larger(p, LEAST_CROSS_ENTROPY_ARGUMENT), larger(1.0 - p, LEAST_CROSS_ENTROPY_ARGUMENT)
    return -(label * log(hit) + (1.0 - label) * log(miss))


@device_function
def _logarithmic_loss(kind: i64, prediction: f64, label: f64, weight: f64, setting: f64) -> f64:
    if kind == BINARY_LOGLOSS:
        negative = f64(i64(label <= 0.0))
        return -log(larger(negative + (1.0 - 2.0 * negative) * prediction, LEAST_PROBABILITY))
    if kind == FAIR:
        error = abs(prediction - label)
        return setting * error - setting * setting * log1p(error / setting)
    if kind >= CROSS_ENTROPY:
        loss = _cross_entropy(-expm1(-weight * prediction) if kind == EXPOSURE else prediction, label)
        if kind == KULLBACK_LEIBLER and 0.0 < label < 1.0:
            loss -= _cross_entropy(label, label)
        return loss
    if kind == GAMMA_DEVIANCE:
        ratio = label / (prediction + 1e-9)
        return inf if ratio <= 0.0 else ratio - log(ratio) - 1.0
    mean = prediction if kind == GAMMA else larger(prediction, LEAST_MEAN)
    log_mean = log(mean)
    if kind == GAMMA:
        return inf if mean <= 0.0 else label / mean + log_mean
    if kind == POISSON or setting == 1.0:  # Up to a constant, Poisson's loss is the limit of Tweedie's.
        return mean - label * log_mean
    return exp((1.0 - setting) * log_mean) * (mean / (2.0 - setting) - label / (1.0 - setting))


@kernel
def sum_pointwise_losses(
    lane: i64,
    n_lanes: i64,
    interleaved: bool,
    words: Array[i64],
    n_copies: i64,
    scores: Array[f64],
    n_rows: i64,
    output: i64,
    labels: Array[f32],
    first_label: i64,
    weights: Array[f32],
    weighted: bool,
    link: i64,
    slope: f64,
    kind: i64,
    setting: f64,
) -> None:
    at = sum_start(lane, n_copies, output)
    high, low = 0.0, 0.0
    start, stop, step = chunk_range(lane, n_lanes, interleaved, n_rows)
    for row in range(start, stop, step):
        prediction = 0.0 if kind == SPREAD else linked(link, slope, scores[output * n_rows + row])
        label = f64(labels[first_label + row])
        weight = f64(weights[row]) if weighted else 1.0
        if kind < BINARY_LOGLOSS:
            loss = _plain_loss(kind, prediction, label, setting)
        else:
            loss = _logarithmic_loss(kind, prediction, label, weight, setting)
        if weight != 0.0:
            high, low = add_term(words, at, high, low, loss if kind == EXPOSURE else loss * weight)
    close_sum(words, at, high, low)


@device_function
def _class_loss(
    scores: Array[f64], row: i64, n_rows: i64, n_classes: i64, label: i64, link: i64, slope: f64, kind: i64, limit: f64
) -> f64:
    """`limit` is the least probability for CLASS_LOGLOSS, and the number of best classes for OUTSIDE_TOP."""
    if kind == NOT_BEST:
        return f64(best_class(scores, row, n_rows, n_classes) != label)
    own = linked(link, slope, scores[label * n_rows + row])  # The softmax is left out here: it keeps the order.
    if kind == OUTSIDE_TOP:
        n_as_likely = 0
        for k in range(n_classes):
            n_as_likely += i64(linked(link, slope, scores[k * n_rows + row]) >= own)
        return f64(f64(n_as_likely) > limit)
    if link == SOFTMAX:
        top, total = softmax_scale(scores, row, n_rows, n_classes)
        own = exp(own - top) / total
    return -log(larger(own, limit))


@kernel
def sum_class_losses(
    lane: i64,
    n_lanes: i64,
    interleaved: bool,
    words: Array[i64],
    n_copies: i64,
    scores: Array[f64],
    n_rows: i64,
    n_classes: i64,
    labels: Array[f32],
    weights: Array[f32],
    weighted: bool,
    link: i64,
    slope: f64,
    kind: i64,
    limit: f64,
) -> None:
    at = sum_start(lane, n_copies, 0)
    high, low = 0.0, 0.0
    start, stop, step = chunk_range(lane, n_lanes, interleaved, n_rows)
    for row in range(start, stop, step):
        loss = _class_loss(scores, row, n_rows, n_classes, i64(f64(labels[row])), link, slope, kind, limit)
        high, low = add_term(words, at, high, low, loss * (f64(weights[row]) if weighted else 1.0))
    close_sum(words, at, high, low)
