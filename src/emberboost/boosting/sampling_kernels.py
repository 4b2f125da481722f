"""Which rows a round sees, and how coarsely. Draws are keyed by the global row id, so shards do not matter."""

from __future__ import annotations

from emberboost.formulas.language import (
    Array,
    atomic_max,
    bits_of,
    device_function,
    f32,
    f64,
    float_from_bits,
    floor,
    i64,
    kernel,
    smaller,
    sqrt,
    u8,
    u64,
)
from emberboost.numerics.accumulator import Accumulators, add_term, chunk_of, chunk_range, close_sum, open_sum
from emberboost.numerics.hashing import BAGGING, GOSS, ROUNDING, draw, mix, row_id, uniform
from emberboost.tree.fixed_point import SMALLEST_NORMAL

LARGEST_F32 = (2 - 2.0**-23) * 2.0**127
HESSIAN_SHARE = 0.1  # Of a row's squared size in gradient-based sampling, as in XGBoost.


@device_function
def widened(x: f32) -> f64:
    """Denormals read as zero, as they do on some devices anyway."""
    return 0.0 if abs(f64(x)) < SMALLEST_NORMAL else f64(x)


@kernel
def fill_uniform(i: i64, seed: i64, purpose: i64, round_number: i64, numbers: Array[f64]) -> None:
    numbers[i] = uniform(draw(seed, purpose, round_number), i)


@kernel
def bag_row(
    row: i64,
    seed: i64,
    bag_number: i64,
    runs: Array[i64],
    n_runs: i64,
    labels: Array[f32],
    positive_share: f64,
    other_share: f64,
    in_bag: Array[u8],
) -> None:
    share = other_share
    if positive_share != other_share and widened(labels[row]) > 0:
        share = positive_share
    in_bag[row] = i64(uniform(draw(seed, BAGGING, bag_number), row_id(runs, n_runs, row)) < share)


@kernel
def bag_row_by_round(
    row: i64,
    seed: i64,
    round_numbers: Array[i64],
    at: i64,
    period: i64,
    runs: Array[i64],
    n_runs: i64,
    labels: Array[f32],
    positive_share: f64,
    other_share: f64,
    in_bag: Array[u8],
) -> None:
    bag_row(row, seed, round_numbers[at] // period, runs, n_runs, labels, positive_share, other_share, in_bag)


@kernel
def bag_query(
    query: i64,
    seed: i64,
    bag_number: i64,
    runs: Array[i64],
    n_runs: i64,
    starts: Array[i64],
    share: f64,
    in_bag: Array[u8],
) -> None:
    """A query goes by its first row's draw."""
    is_drawn = i64(uniform(draw(seed, BAGGING, bag_number), row_id(runs, n_runs, starts[query])) < share)
    for row in range(starts[query], starts[query + 1]):
        in_bag[row] = is_drawn


@kernel
def weigh_row(row: i64, gradients: Array[f32], n_outputs: i64, n_rows: i64, importances: Array[f32]) -> None:
    total = 0.0
    for output in range(n_outputs):
        at = 2 * (output * n_rows + row)
        total += abs(widened(gradients[at]) * widened(gradients[at + 1]))
    importances[row] = f32(smaller(LARGEST_F32, total) if total >= SMALLEST_NORMAL else 0.0)


@kernel
def keep_one_side(
    row: i64,
    seed: i64,
    round_number: i64,
    runs: Array[i64],
    n_runs: i64,
    importances: Array[f32],
    threshold: Array[f64],
    chance: f64,
    gradients: Array[f32],
    n_outputs: i64,
    n_rows: i64,
    in_bag: Array[u8],
) -> None:
    """Keep an important row; keep any other by chance, and weight it up to stand for those left out."""
    is_important = f64(importances[row]) >= threshold[0]
    is_drawn = not is_important and uniform(draw(seed, GOSS, round_number), row_id(runs, n_runs, row)) < chance
    in_bag[row] = i64(is_important or is_drawn)
    if is_drawn:
        for output in range(n_outputs):
            at = 2 * (output * n_rows + row)
            gradients[at] = f32(widened(gradients[at]) / chance)
            gradients[at + 1] = f32(widened(gradients[at + 1]) / chance)


@device_function
def row_size(gradients: Array[f32], n_outputs: i64, n_rows: i64, row: i64) -> f64:
    total = 0.0
    for output in range(n_outputs):
        at = 2 * (output * n_rows + row)
        gradient, hessian = widened(gradients[at]), widened(gradients[at + 1])
        total += gradient * gradient + HESSIAN_SHARE * (hessian * hessian)
    return sqrt(total)


@kernel
def sum_sizes(chunk: i64, sums: Accumulators, gradients: Array[f32], n_outputs: i64, n_rows: i64, certain: f64) -> None:
    """Sum 0 adds up the sizes below `certain`, and sum 1 counts the other rows."""
    index = chunk // sums.n_chunks
    at, high, low = open_sum(sums, chunk, index), 0.0, 0.0
    start, stop, step = chunk_of(sums, chunk, n_rows)
    for row in range(start, stop, step):
        size = row_size(gradients, n_outputs, n_rows, row)
        if (size < certain) == (index == 0):
            high, low = add_term(sums, at, high, low, size if index == 0 else 1.0)
    close_sum(sums, at, high, low)


@kernel
def keep_by_size(
    row: i64,
    seed: i64,
    round_number: i64,
    runs: Array[i64],
    n_runs: i64,
    certain: f64,
    gradients: Array[f32],
    n_outputs: i64,
    n_rows: i64,
    in_bag: Array[u8],
) -> None:
    """Keep a row with the chance size / certain, and weight it up by as much."""
    size = row_size(gradients, n_outputs, n_rows, row)
    chance = size / certain if size < certain else 1.0
    is_drawn = uniform(draw(seed, GOSS, round_number), row_id(runs, n_runs, row)) < chance
    in_bag[row] = i64(is_drawn)
    if is_drawn:
        for column in range(2 * n_outputs):
            at = 2 * ((column >> 1) * n_rows + row) + (column & 1)
            gradients[at] = f32(widened(gradients[at]) / chance)


@kernel
def find_largest(
    i: i64, n_lanes: i64, interleaved: bool, gradients: Array[f32], n_rows: i64, largest: Array[i64]
) -> None:
    """Raise largest[output, 2] to the bits of the largest finite gradient and hessian, in magnitude."""
    output = i // n_lanes
    start, stop, step = chunk_range(i % n_lanes, n_lanes, interleaved, n_rows)
    gradient, hessian = 0.0, 0.0
    for row in range(start, stop, step):
        at = 2 * (output * n_rows + row)
        g, h = abs(widened(gradients[at])), abs(widened(gradients[at + 1]))
        gradient = g if gradient < g <= LARGEST_F32 else gradient
        hessian = h if hessian < h <= LARGEST_F32 else hessian
    atomic_max(largest, 2 * output, i64(bits_of(gradient)))
    atomic_max(largest, 2 * output + 1, i64(bits_of(hessian)))


@device_function
def to_level(value: f64, largest: f64, n_levels: f64, offset: f64) -> f64:
    """Round away from zero if the fraction and `offset` add up to 1. What is not finite stays, to be reported."""
    if value == 0 or not abs(value) <= largest:
        return value
    step = largest / n_levels
    magnitude = smaller(floor(abs(value) / step + offset), n_levels) * step
    return -magnitude if value < 0 else magnitude


@kernel
def quantise_row(
    row: i64,
    seed: i64,
    round_number: i64,
    runs: Array[i64],
    n_runs: i64,
    is_stochastic: bool,
    n_bins: i64,
    largest: Array[i64],
    gradients: Array[f32],
    n_outputs: i64,
    n_rows: i64,
    rounded: Array[f32],
) -> None:
    """Gradients have both signs, so they get half of the levels on each side."""
    key, own_id = draw(seed, ROUNDING, round_number), row_id(runs, n_runs, row)
    for column in range(2 * n_outputs):
        kind = column & 1
        at = 2 * ((column >> 1) * n_rows + row) + kind
        offset = uniform(mix(key, column), own_id) if is_stochastic else 0.5
        n_levels = f64(n_bins >> (1 - kind))
        rounded[at] = f32(to_level(widened(gradients[at]), float_from_bits(u64(largest[column])), n_levels, offset))
