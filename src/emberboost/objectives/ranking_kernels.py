"""Gradients and metrics of queries. A query lies in one worker and is summed in a fixed order, so its bits are fixed.

A place is an index into the rows as sorted within each query; `order[place]` is its row.
"""

from __future__ import annotations

from emberboost.formulas.language import Array, Record, device_function, f32, f64, i32, i64, kernel, larger
from emberboost.formulas.maths import LOG2_E, exp, log, log1p, logistic, two_to
from emberboost.numerics.accumulator import Accumulators, chunk_of, deposit, open_sum, read_sum
from emberboost.numerics.hashing import RANKING, draw, row_id, uniform
from emberboost.numerics.weights import Weights, row_weight
from emberboost.objectives.link_kernels import softmax_scale
from emberboost.objectives.row_kernels import store_gradients

LEAST_ODDS = 1e-200  # Below this, the odds of two rows are too near underflow to be compared.
NEGLIGIBLE = 1e-15


class Contender(Record):
    score: f64
    gain: f64
    odds: f64  # Against the query's best row: one exp for each row instead of one for each pair.


class Pull(Record):
    gradient: f64
    hessian: f64
    size: f64  # The sum of the magnitudes of the gradient's terms.


@kernel
def look_up_gains(
    row: i64, labels: Array[f32], table: Array[f64], binary: bool, is_plain: bool, gains: Array[f64]
) -> None:
    label = f64(labels[row])
    if binary:
        gains[row] = f64(label > 0.5)
    elif is_plain:
        gains[row] = label
    else:
        gains[row] = table[i64(label)]


@kernel
def fill_discounts(rank: i64, discounts: Array[f64]) -> None:
    discounts[rank] = 1.0 if rank == 0 else 1.0 / (log(f64(rank + 2)) * LOG2_E)


@device_function
def total_gains(
    query: i64,
    n_queries: i64,
    starts: Array[i64],
    order: Array[i32],
    gains: Array[f64],
    discounts: Array[f64],
    binary: bool,
    cutoffs: Array[i64],
    n_cutoffs: i64,
    totals: Array[f64],
) -> None:
    """Fill totals[n_cutoffs, n_queries] with discounted gains, or if `binary` with sums of precisions at each hit."""
    start = starts[query]
    rank, hits, total = 0, 0.0, 0.0
    for k in range(n_cutoffs):
        while rank < min(cutoffs[k], starts[query + 1] - start):
            gain = gains[order[start + rank]]
            hits += gain
            total += gain * (hits / f64(rank + 1) if binary else discounts[rank])
            rank += 1
        totals[k * n_queries + query] = total


@kernel
def weigh_queries(query: i64, starts: Array[i64], weights: Weights, means: Array[f64]) -> None:
    mean = 1.0
    if weights.is_given:
        total = 0.0
        for row in range(starts[query], starts[query + 1]):
            total += row_weight(weights, row)
        mean = total / f64(starts[query + 1] - starts[query])
    means[query] = mean


@kernel
def compare_with_ideal(i: i64, n_queries: i64, weights: Array[f64], ideals: Array[f64], totals: Array[f64]) -> None:
    """A query with nothing relevant cannot be ranked badly, and scores 1."""
    totals[i] = (totals[i] / ideals[i] if ideals[i] > 0.0 else 1.0) * weights[i % n_queries]


@kernel
def line_up(
    place: i64,
    starts: Array[i64],
    query_of: Array[i32],
    order: Array[i32],
    scores: Array[f64],
    gains: Array[f64],
    slope: f64,
    contenders: Array[Contender],
) -> None:
    contender = contenders[place]
    contender.score = scores[order[place]]
    contender.gain = gains[order[place]]
    contender.odds = exp(slope * (contender.score - scores[order[starts[query_of[place]]]]))


@device_function
def upset_chance(score: f64, odds: f64, other_score: f64, other_odds: f64, gap: f64, slope: f64) -> f64:
    """The chance that the row with the lower gain wins. `gap` is the first row's gain less the other's."""
    upset = (other_odds if gap > 0.0 else odds) / (odds + other_odds)
    if odds + other_odds < LEAST_ODDS:
        upset = logistic(slope * (other_score - score if gap > 0.0 else score - other_score))
    return upset


@device_function
def store_pull(pull: Pull, gradient: f64, hessian: f64, size: f64, slope: f64, ideal: f64) -> None:
    scale = slope / ideal if ideal > 0.0 else 0.0
    pull.gradient, pull.hessian, pull.size = gradient * scale, hessian * scale * slope, size * scale


@kernel
def sum_pairs(
    place: i64,
    starts: Array[i64],
    query_of: Array[i32],
    contenders: Array[Contender],
    discounts: Array[f64],
    ideals: Array[f64],
    truncation: i64,
    slope: f64,
    normalised: bool,
    pulls: Array[Pull],
) -> None:
    """Sum one row's side of LambdaRank's pairs: those in which either row ranks within the truncation."""
    query = i64(query_of[place])
    start, stop = starts[query], starts[query + 1]
    score, gain, odds = contenders[place].score, contenders[place].gain, contenders[place].odds
    discount = discounts[place - start]
    by_distance = normalised and contenders[start].score != contenders[stop - 1].score
    gradient, hessian, size = 0.0, 0.0, 0.0
    for rank in range(stop - start if place - start < truncation else truncation):
        other = contenders[start + rank]
        gap = gain - other.gain
        if gap == 0.0:  # It adds nothing, and NVIDIA's GPUs take several times as long to divide a zero.
            continue
        stake = gap * abs(discount - discounts[rank])
        if by_distance:
            stake /= 0.01 + abs(score - other.score)
        upset = upset_chance(score, odds, other.score, other.odds, gap, slope)
        gradient -= stake * upset
        size += abs(stake) * upset
        hessian += abs(stake) * upset * (1.0 - upset)
    store_pull(pulls[place], gradient, hessian, size, slope, ideals[query])


@kernel
def sum_pairs_by_length(
    i: i64,
    top_starts: Array[i64],
    n_queries: i64,
    starts: Array[i64],
    query_of: Array[i32],
    contenders: Array[Contender],
    discounts: Array[f64],
    ideals: Array[f64],
    truncation: i64,
    slope: f64,
    normalised: bool,
    pulls: Array[Pull],
) -> None:
    """Do `sum_pairs` for all the rows within the truncation, which `top_starts` counts, and then for the others.

    They have more pairs, and a GPU's work-group lasts as long as its longest loop.
    """
    is_top = i < top_starts[n_queries]
    at, query, high = i if is_top else i - top_starts[n_queries], 0, n_queries - 1
    while query < high:
        middle = (query + high + 1) >> 1
        if (top_starts[middle] if is_top else starts[middle] - top_starts[middle]) <= at:
            query = middle
        else:
            high = middle - 1
    place = at + (starts[query] - top_starts[query] if is_top else top_starts[query + 1])
    sum_pairs(place, starts, query_of, contenders, discounts, ideals, truncation, slope, normalised, pulls)


@kernel
def damp_queries(query: i64, starts: Array[i64], pulls: Array[Pull], normalised: bool, factors: Array[f64]) -> None:
    size = 0.0
    for place in range(starts[query], starts[query + 1]):
        size += pulls[place].size
    factors[query] = log1p(size) * LOG2_E / size if normalised and size > 0.0 else 1.0


@kernel
def store_pulls(
    place: i64,
    query_of: Array[i32],
    order: Array[i32],
    pulls: Array[Pull],
    factors: Array[f64],
    weights: Weights,
    gradients: Array[f32],
) -> None:
    row = i64(order[place])
    factor = factors[query_of[place]] * row_weight(weights, row)
    store_gradients(gradients, row, pulls[place].gradient * factor, pulls[place].hessian * factor)


@device_function
def add_biases(row: i64, scores: Array[f64], positions: Array[i32], biases: Array[f64], biased: Array[f64]) -> None:
    biased[row] = scores[row] + biases[positions[row]]


@kernel
def sum_by_position(chunk: i64, sums: Accumulators, n_rows: i64, positions: Array[i32], gradients: Array[f32]) -> None:
    start, stop, step = chunk_of(sums, chunk, n_rows)
    for row in range(start, stop, step):
        for part in range(2):
            deposit(sums.words, open_sum(sums, chunk, 2 * positions[row] + part), f64(gradients[2 * row + part]))


@kernel
def step_biases(
    position: i64, words: Array[i64], n_copies: i64, counts: Array[i64], penalty: f64, rate: f64, biases: Array[f64]
) -> None:
    """Take a Newton step on one position's bias."""
    stiffness = penalty * f64(counts[position])
    gradient = read_sum(words, n_copies, 2 * position) + stiffness * biases[position]
    hessian = read_sum(words, n_copies, 2 * position + 1) + stiffness
    biases[position] -= rate * gradient / (abs(hessian) + 0.001)


@kernel
def xendcg_gradients(
    query: i64,
    starts: Array[i64],
    scores: Array[f64],
    labels: Array[f32],
    weights: Weights,
    seed: i64,
    round_number: Array[i64],
    runs: Array[i64],
    n_runs: i64,
    chances: Array[f64],
    errors: Array[f64],
    gradients: Array[f32],
) -> None:
    """Cross entropy against jittered gains, with three terms of the series for the inverse hessian (Bruch, 2021)."""
    start, stop = starts[query], starts[query + 1]
    key, first_id = draw(seed, RANKING, round_number[0]), row_id(runs, n_runs, start)
    top, total = softmax_scale(scores, start, 1, stop - start)
    total_gain, first_total, second_total = 0.0, 0.0, 0.0
    for row in range(start, stop):
        chances[row] = exp(scores[row] - top) / total
        errors[row] = two_to(f64(labels[row])) - uniform(key, first_id + row - start)
        total_gain += errors[row]
    for row in range(start, stop):
        errors[row] = chances[row] - errors[row] / total_gain
        first_total += errors[row] / larger(1.0 - chances[row], NEGLIGIBLE)
    for row in range(start, stop):
        rest = larger(1.0 - chances[row], NEGLIGIBLE)
        second_total += chances[row] * (first_total - errors[row] / rest) / rest
    for row in range(start, stop):
        chance = chances[row]
        rest = larger(1.0 - chance, NEGLIGIBLE)
        second = chance * (first_total - errors[row] / rest)
        gradient = errors[row] + second + chance * (second_total - second / rest)
        weight = row_weight(weights, row)
        store_gradients(gradients, row, gradient * weight, chance * (1.0 - chance) * weight)


@kernel
def count_round(i: i64, round_number: Array[i64]) -> None:
    round_number[i] += 1
