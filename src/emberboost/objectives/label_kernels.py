"""One pass over the labels that checks them and sums what start scores and metrics need."""

from __future__ import annotations

from emberboost.formulas.language import Array, f32, f64, floor, i64, kernel, larger, sqrt
from emberboost.formulas.maths import sign_of
from emberboost.numerics.accumulator import Accumulators, add_term, chunk_of, close_sum, deposit, open_sum
from emberboost.numerics.weights import Weights, row_weight

# What is summed: the label, whether it is positive, or whether it is the column's class.
VALUE, IS_POSITIVE, IS_CLASS = 0, 1, 2
# The sums of each column. A hit is a positive label, or one of the class.
N_INVALID, N_HITS, WEIGHTED_VALUES, WEIGHTS, N_SUMS = 0, 1, 2, 3, 4


@kernel
def total_labels(
    chunk: i64,
    sums: Accumulators,
    labels: Array[f32],
    weights: Weights,
    n_rows: i64,
    summed: i64,
    least: f64,
    most: f64,
    whole: bool,
    not_zero: bool,
) -> None:
    column = chunk // sums.n_chunks
    first = 0 if summed == IS_CLASS else column * n_rows
    values_at = open_sum(sums, chunk, column * N_SUMS + WEIGHTED_VALUES)
    weights_at = open_sum(sums, chunk, column * N_SUMS + WEIGHTS)
    values_high, values_low, weights_high, weights_low = 0.0, 0.0, 0.0, 0.0
    n_invalid, n_hits = 0, 0
    start, stop, step = chunk_of(sums, chunk, n_rows)
    for row in range(start, stop, step):
        value = f64(labels[first + row])
        # Integer arithmetic in place of branches, which the labels would make unpredictable.
        fractional, zero = i64(whole) & i64(floor(value) != value), i64(not_zero) & i64(value == 0.0)
        n_invalid += 1 - (i64(value >= least) & i64(value <= most)) + fractional + zero
        hit = i64(value > 0.0) if summed == IS_POSITIVE else i64(value == f64(column))
        n_hits += hit
        if weights.is_given or summed == VALUE:
            weight = row_weight(weights, row)
            term = (value if summed == VALUE else f64(hit)) * weight
            values_high, values_low = add_term(sums, values_at, values_high, values_low, term)
            if weights.is_given:
                weights_high, weights_low = add_term(sums, weights_at, weights_high, weights_low, weight)
    if not weights.is_given:
        weights_high = f64((max(stop - start, 0) + step - 1) // step)
        if summed != VALUE:
            values_high = f64(n_hits)
    close_sum(sums, values_at, values_high, values_low)
    close_sum(sums, weights_at, weights_high, weights_low)
    deposit(sums.words, open_sum(sums, chunk, column * N_SUMS + N_INVALID), f64(n_invalid))
    deposit(sums.words, open_sum(sums, chunk, column * N_SUMS + N_HITS), f64(n_hits))


@kernel
def take_signed_roots(i: i64, labels: Array[f32], roots: Array[f32]) -> None:
    label = f64(labels[i])
    roots[i] = f32(sign_of(label) * sqrt(abs(label)))


@kernel
def weigh_by_size(row: i64, labels: Array[f32], first: i64, weights: Weights, relative: Array[f32]) -> None:
    """The weights that turn absolute errors into relative ones."""
    share = f64(f32(1.0 / larger(abs(f64(labels[first + row])), 1.0)))
    relative[row] = f32(share * row_weight(weights, row))
