"""One pass over the labels that checks them and sums what start scores and metrics need."""

from __future__ import annotations

from emberboost.formulas.accumulator import add_term, close_sum, deposit, lane_range, sum_start
from emberboost.formulas.language import Array, f32, f64, floor, formula, i64, larger, sqrt
from emberboost.formulas.maths import sign_of

# What is summed: the label, whether it is positive, or whether it is the column's class.
VALUE, IS_POSITIVE, IS_CLASS = 0, 1, 2
# The sums of each column.
N_INVALID, N_NOT_ZERO, WEIGHTED_VALUES, WEIGHTS, N_SUMS = 0, 1, 2, 3, 4


@formula
def survey_labels(
    call: i64,
    n_lanes: i64,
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
    column, lane = call // n_lanes, call % n_lanes
    first = 0 if summed == IS_CLASS else column * n_rows
    values_at = sum_start(lane, n_copies, column * N_SUMS + WEIGHTED_VALUES)
    weights_at = sum_start(lane, n_copies, column * N_SUMS + WEIGHTS)
    values_high, values_low, weights_high, weights_low = 0.0, 0.0, 0.0, 0.0
    n_invalid, n_not_zero = 0, 0
    start, stop, step = lane_range(lane, n_lanes, interleaved, n_rows)
    for row in range(start, stop, step):
        value = f64(labels[first + row])
        if not least <= value <= most or (whole and floor(value) != value) or (not_zero and value == 0.0):
            n_invalid += 1
        if summed == IS_POSITIVE:
            value = f64(value > 0.0)
        elif summed == IS_CLASS:
            value = f64(value == f64(column))
        n_not_zero += i64(value != 0.0)
        weight = f64(weights[row]) if weighted else 1.0
        values_high, values_low = add_term(words, values_at, values_high, values_low, value * weight)
        if weighted:
            weights_high, weights_low = add_term(words, weights_at, weights_high, weights_low, weight)
        else:
            weights_high += 1.0
    close_sum(words, values_at, values_high, values_low)
    close_sum(words, weights_at, weights_high, weights_low)
    deposit(words, sum_start(lane, n_copies, column * N_SUMS + N_INVALID), f64(n_invalid))
    deposit(words, sum_start(lane, n_copies, column * N_SUMS + N_NOT_ZERO), f64(n_not_zero))


@formula
def take_signed_roots(i: i64, labels: Array[f32], roots: Array[f32]) -> None:
    label = f64(labels[i])
    roots[i] = f32(sign_of(label) * sqrt(abs(label)))


@formula
def weigh_by_size(
    row: i64, labels: Array[f32], first: i64, weights: Array[f32], weighted: bool, relative: Array[f32]
) -> None:
    """The weights that turn absolute errors into relative ones."""
    share = f64(f32(1.0 / larger(abs(f64(labels[first + row])), 1.0)))
    relative[row] = f32(share * (f64(weights[row]) if weighted else 1.0))
