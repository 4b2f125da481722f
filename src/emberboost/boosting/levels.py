"""Whether scores lie at the level of the labels, and the constants that take them there."""

from __future__ import annotations

import numpy as np

from emberboost.formulas.language import Array, f32, f64, i64, kernel, larger
from emberboost.numerics.accumulator import Accumulators, add_term, chunk_of, close_sum, open_sum
from emberboost.numerics.exact_sums import ExactSums
from emberboost.numerics.weights import Weights, row_weight
from emberboost.objectives import BoundObjective
from emberboost.runtime import Buffer

FAR_OFF = 0.5  # Three quarters of the gradients, by size, pull one way.
LEAST_MISS = 0.25  # Of the missing constant.
DOWN, UP, SCORE, WEIGHT = range(4)
N_SUMS = 4


@kernel
def sum_pulls(
    chunk: i64, sums: Accumulators, scores: Array[f64], gradients: Array[f32], weights: Weights, n_rows: i64
) -> None:
    """For each output, sum the gradients of either sign, the weighted scores and the weights."""
    index = chunk // sums.n_chunks
    at, first, kind = open_sum(sums, chunk, index), index // N_SUMS * n_rows, index % N_SUMS
    high, low = 0.0, 0.0
    start, stop, step = chunk_of(sums, chunk, n_rows)
    for row in range(start, stop, step):
        term = row_weight(weights, row)
        if kind == SCORE:
            term *= scores[first + row]
        elif kind != WEIGHT:
            term = larger(f64(gradients[2 * (first + row)]) * (1.0 if kind == DOWN else -1.0), 0.0)
        high, low = add_term(sums, at, high, low, term)
    close_sum(sums, at, high, low)


def measure_level(objective: BoundObjective, scores: Buffer) -> list[tuple[float, float]]:
    """Return each output's imbalance, from 0 if its gradients cancel to 1 if all pull one way, and its mean score."""
    backend, targets = objective.backend, objective.targets
    gradients, n_sums = backend.empty(2 * scores.size, np.float32), N_SUMS * objective.objective.n_outputs
    objective.compute_gradients(scores, gradients)
    sums = ExactSums(backend, objective.collective, targets.n_rows, n_sums, n_sums)
    sums.add(sum_pulls, scores, gradients, targets.weights, targets.n_rows)
    return [
        (abs(down - up) / (down + up) if down + up and objective.needs_tree(output) else 0.0, score / weight)
        for output, (down, up, score, weight) in enumerate(np.reshape(sums.take(), (-1, N_SUMS)).tolist())
    ]


def missing_constants(objective: BoundObjective, scores: Buffer) -> list[float]:
    """Return the best constants on top of initial scores whose level is far off, and otherwise zeros.

    An earlier model's scores can be pulled one way too, as after a long first step. But on average they lie about
    where that model started, and so they are left for the trees to continue.
    """
    zeros = [0.0] * objective.objective.n_outputs
    levels = measure_level(objective, scores) if objective.has_level else []
    if not any(imbalance > FAR_OFF for imbalance, _ in levels):
        return zeros
    misses = [start - mean for start, (_, mean) in zip(objective.start_scores(), levels, strict=True)]
    constants = objective.best_constants(scores)
    for (imbalance, _), miss, constant in zip(levels, misses, constants, strict=True):
        if imbalance > FAR_OFF and constant and miss / constant >= LEAST_MISS:
            return constants
    return zeros
