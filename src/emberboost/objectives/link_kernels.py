"""From raw scores to predictions. A row's scores are `scores[first + k * stride]` for each output k."""

from __future__ import annotations

from emberboost.formulas.language import Array, device_function, f64, i64, kernel, larger
from emberboost.formulas.maths import exp, logistic, softplus

# Up to SOFTPLUS, a link treats each score by itself.
IDENTITY, SIGNED_SQUARE, EXP, LOGISTIC, STEP, SOFTPLUS, SOFTMAX, SORTED = range(8)
LOCATION_SCALE = 8  # The first score as it is, and exp of the others.
RISING = 9  # The first score as it is, and each other as the softplus that it adds to the one before.
OF_LEVELS = (SORTED, RISING)
LEAST_RISE = 1e-6
LEAST_PROBABILITY = 1e-15


@device_function
def linked(kind: i64, slope: f64, score: f64) -> f64:
    if kind == LOGISTIC:
        return logistic(slope * score)
    if kind == EXP:
        return exp(score)
    if kind == STEP:
        return f64(score > 0.0)
    if kind == SOFTPLUS:
        return softplus(score)
    return abs(score) * score if kind == SIGNED_SQUARE else score


@device_function
def top_score(scores: Array[f64], first: i64, stride: i64, n_outputs: i64) -> f64:
    top = scores[first]
    for k in range(1, n_outputs):
        top = larger(top, scores[first + k * stride])
    return top


@device_function
def softmax_scale(scores: Array[f64], first: i64, stride: i64, n_outputs: i64) -> tuple[f64, f64]:
    """Return `top` and `total`: a score's probability is exp(score - top) / total, however negative all scores are."""
    top = top_score(scores, first, stride, n_outputs)
    total = 0.0
    for k in range(n_outputs):
        total += exp(scores[first + k * stride] - top)
    return top, total


@device_function
def best_class(scores: Array[f64], first: i64, stride: i64, n_outputs: i64) -> i64:
    """The first of the highest scores."""
    best = 0
    for k in range(1, n_outputs):
        if scores[first + k * stride] > scores[first + best * stride]:
            best = k
    return best


@device_function
def link_row(scores: Array[f64], first: i64, stride: i64, n_outputs: i64, kind: i64, slope: f64) -> None:
    """Replace a row's scores by its predictions."""
    if kind == SOFTMAX:
        top = top_score(scores, first, stride, n_outputs)
        total = 0.0
        for k in range(n_outputs):
            scores[first + k * stride] = exp(scores[first + k * stride] - top)
            total += scores[first + k * stride]
        for k in range(n_outputs):
            scores[first + k * stride] /= total
    elif kind == SORTED:
        for k in range(1, n_outputs):
            at = first + k * stride
            moving = scores[at]
            while at > first and scores[at - stride] > moving:
                scores[at] = scores[at - stride]
                at -= stride
            scores[at] = moving
    elif kind == RISING:
        for k in range(1, n_outputs):
            at = first + k * stride
            scores[at] = scores[at - stride] + LEAST_RISE + softplus(scores[at])
    else:
        each = EXP if kind == LOCATION_SCALE else kind
        for k in range(i64(kind == LOCATION_SCALE), n_outputs):
            scores[first + k * stride] = linked(each, slope, scores[first + k * stride])


@kernel
def link_rows(
    row: i64,
    scores: Array[f64],
    predictions: Array[f64],
    row_stride: i64,
    stride: i64,
    n_outputs: i64,
    kind: i64,
    slope: f64,
) -> None:
    first = row * row_stride
    for k in range(n_outputs):
        predictions[first + k * stride] = scores[first + k * stride]
    link_row(predictions, first, stride, n_outputs, kind, slope)
