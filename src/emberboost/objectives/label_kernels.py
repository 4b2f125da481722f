"""One pass over the labels that checks them and sums what start scores and metrics need."""

from __future__ import annotations

from emberboost.formulas.language import Array, f32, f64, floor, i64, kernel, larger, sqrt
from emberboost.formulas.maths import sign_of
from emberboost.numerics.accumulator import add_term, chunk_range, close_sum, deposit, sum_start

# What is summed: the label, whether it is positive, or whether it is the column's class.
VALUE, IS_POSITIVE, IS_CLASS = 0, 1, 2
# The sums of each column. A hit is a positive label, or one of the class.
N_INVALID, N_HITS, WEIGHTED_VALUES, WEIGHTS, N_SUMS = 0, 1, 2, 3, 4


@kernel
def total_labels(
    call: i64,
    n_chunks: i64,
    interleaved: bool,
    words: Array[i64],
    n_copies: i64,
    labels: Array[f32],
    weights: Array[f32],
    weighted: bool,
    n_rows: i64,
    summed: i64,
    least: f64,
    most: f64,
    whole: bool,
    not_zero: bool,
) -> None:
    column, chunk = call // n_chunks, call % n_chunks
    first = 0 if summed == IS_CLASS else column * n_rows
    values_at = sum_start(chunk, n_copies, column * N_SUMS + WEIGHTED_VALUES)
    weights_at = sum_start(chunk, n_copies, column * N_SUMS + WEIGHTS)
    values_high, values_low, weights_high, weights_low = 0.0, 0.0, 0.0, 0.0
    n_invalid, n_hits = 0, 0
    start, stop, step = chunk_range(chunk, n_chunks, interleaved, n_rows)
    for row in range(start, stop, step):
        value = f64(labels[first + row])
        # Integer arithmetic in place of branches, which the labels would make unpredictable.
        fractional, zero = i64(whole) & i64(floor(value) != value), i64(not_zero) & i64(value == 0.0)
        n_invalid += 1 - (i64(value >= least) & i64(value <= most)) + fractional + zero
        hit = i64(value > 0.0) if summed == IS_POSITIVE else i64(value == f64(column))
        n_hits += hit
        if weighted or summed == VALUE:
            weight = f64(weights[row]) if weighted else 1.0
            term = (value if summed == VALUE else f64(hit)) * weight
            values_high, values_low = add_term(words, values_at, values_high, values_low, term)
            if weighted:
                weights_high, weights_low = add_term(words, weights_at, weights_high, weights_low, weight)
    if not weighted:
        weights_high = f64((max(stop - start, 0) + step - 1) // step)
        if summed != VALUE:
            values_high = f64(n_hits)
    close_sum(words, values_at, values_high, values_low)
    close_sum(words, weights_at, weights_high, weights_low)
    deposit(words, sum_start(chunk, n_copies, column * N_SUMS + N_INVALID), f64(n_invalid))
    deposit(words, sum_start(chunk, n_copies, column * N_SUMS + N_HITS), f64(n_hits))


@kernel
def take_signed_roots(i: i64, labels: Array[f32], roots: Array[f32]) -> None:
    label = f64(labels[i])
    roots[i] = f32(sign_of(label) * sqrt(abs(label)))


@kernel
def weigh_by_size(
    row: i64, labels: Array[f32], first: i64, weights: Array[f32], weighted: bool, relative: Array[f32]
) -> None:
    """The weights that turn absolute errors into relative ones."""
    share = f64(f32(1.0 / larger(abs(f64(labels[first + row])), 1.0)))
    relative[row] = f32(share * (f64(weights[row]) if weighted else 1.0))
