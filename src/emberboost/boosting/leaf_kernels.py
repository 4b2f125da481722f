"""Exact sums of gradients leaf by leaf, and the linear models that they determine.

A leaf's variables are z_0 = 1 and its d features z_1 to z_d. Its *equation* j is j + 2 sums: h z_j z_i for each i up
to j, then g z_j. Equations follow each other, so a leaf without features has just the sums of h and g.
"""

from __future__ import annotations

from math import inf, nan

from emberboost.boosting.sampling_kernels import widened
from emberboost.data.missing import ZERO_BAND
from emberboost.formulas.language import Array, Real, Record, atomic_add, device_function, f32, f64, i32, i64, kernel
from emberboost.numerics.accumulator import Accumulators, add_term, close_sum, open_sum, read_sum
from emberboost.tree.gain import smoothed_output
from emberboost.tree.state import TreeParams

COPY_SHIFT = 10  # Stretches of 2^10 rows take turns at the copies of a leaf's counter.
DEPENDENT_SHARE = 2.0**-40  # A variable is left out when the earlier ones explain all but this share of its square.


class LeafPlan(Record):
    first_column: i64  # In the list of all leaves' columns.
    n_columns: i64
    first_sum: i64
    count: i64  # Over all shards.


class Chunk(Record):
    """A stretch of one leaf's rows in the grouped order."""

    leaf: i64
    start: i64
    stop: i64


@device_function
def equation_start(j: i64) -> i64:
    return (j * (j + 3)) >> 1


@kernel
def count_row(
    row: i64,
    leaf_of_row: Array[i32],
    plans: Array[LeafPlan],
    columns: Array[i32],
    x: Array[Real],
    width: i64,
    n_copies: i64,
    counts: Array[i64],
    places: Array[i32],
) -> None:
    """Give a row a place among those of its leaf and copy, or -1 if it is out of the bag or lacks a feature."""
    leaf = i64(leaf_of_row[row])
    places[row] = -1
    if leaf < 0:
        return
    for at in range(plans[leaf].first_column, plans[leaf].first_column + plans[leaf].n_columns):
        value = f64(x[row * width + columns[at]])
        if value != value:
            return
    places[row] = atomic_add(counts, leaf * n_copies + ((row >> COPY_SHIFT) & (n_copies - 1)), 1)


@kernel
def place_row(
    row: i64, leaf_of_row: Array[i32], n_copies: i64, starts: Array[i64], places: Array[i32], order: Array[i32]
) -> None:
    if places[row] >= 0:
        order[starts[leaf_of_row[row] * n_copies + ((row >> COPY_SHIFT) & (n_copies - 1))] + places[row]] = row


@device_function
def variable(x: Array[Real], at: i64, column: i64) -> f64:
    """Column -1 is the constant. Tiny values are zero, as in prediction."""
    if column < 0:
        return 1.0
    value = f64(x[at + column])
    return value if abs(value) > ZERO_BAND else 0.0


@kernel
def sum_chunk(
    item: i64,
    sums: Accumulators,
    first_sum: i64,
    most_sums: i64,
    chunks: Array[Chunk],
    first_chunk: i64,
    plans: Array[LeafPlan],
    columns: Array[i32],
    order: Array[i32],
    x: Array[Real],
    width: i64,
    gradients: Array[f32],
    first: i64,
) -> None:
    """Add one chunk to one of its leaf's sums. Neighbouring items read the same rows."""
    chunk, number = chunks[first_chunk + item // most_sums], item % most_sums
    plan = plans[chunk.leaf]
    if number >= equation_start(plan.n_columns + 1):
        return
    j = 0
    while equation_start(j + 1) <= number:
        j += 1
    i = number - equation_start(j)
    kind = i64(i <= j)
    column_j = i64(columns[plan.first_column + j - 1]) if j > 0 else -1
    column_i = i64(columns[plan.first_column + i - 1]) if 0 < i <= j else -1
    at = open_sum(sums, 0, plan.first_sum - first_sum + number)
    high, low = 0.0, 0.0
    for place in range(chunk.start, chunk.stop):
        row = i64(order[place])
        product = variable(x, row * width, column_j) * variable(x, row * width, column_i)
        high, low = add_term(sums, at, high, low, widened(gradients[2 * (first + row) + kind]) * product)
    close_sum(sums, at, high, low)


@kernel
def store_sum(i: i64, words: Array[i64], n_copies: i64, first_sum: i64, sums: Array[f64]) -> None:
    sums[first_sum + i] = read_sum(words, n_copies, i)


@kernel
def step_leaf(
    leaf: i64,
    rules: Array[TreeParams],
    plans: Array[LeafPlan],
    sums: Array[f64],
    parents: Array[f64],
    values: Array[f64],
) -> None:
    """Write a leaf's Newton step. `parents` are what path smoothing pulls toward."""
    plan, rule = plans[leaf], rules[0]
    gradient, weight = sums[plan.first_sum + 1], sums[plan.first_sum]
    values[leaf] = smoothed_output(rule, gradient, weight, plan.count, rule.l2, parents[leaf])


@kernel
def solve_leaf(leaf: i64, plans: Array[LeafPlan], penalty: f64, sums: Array[f64], solutions: Array[f64]) -> None:
    """Write a leaf's constant and coefficients; the constant is NaN if there are none. `sums` become L D L^T."""
    plan = plans[leaf]
    n, out = plan.n_columns + 1, plan.first_column + leaf
    is_solved = plan.count >= n and sums[plan.first_sum] > 0
    for j in range(n):
        row = plan.first_sum + equation_start(j)
        square = sums[row + j] + (penalty if j > 0 else 0.0)
        pivot, right = square, -sums[row + j + 1]
        is_solved = is_solved and abs(square) < inf
        for i in range(j):
            above = plan.first_sum + equation_start(i)
            entry = sums[row + i]
            for k in range(i):
                entry -= sums[row + k] * sums[above + k] * sums[plan.first_sum + equation_start(k) + k]
            factor = entry / sums[above + i] if sums[above + i] > 0 else 0.0
            sums[row + i] = factor
            pivot -= factor * entry
            right -= factor * sums[above + i + 1]
        sums[row + j] = pivot if pivot > DEPENDENT_SHARE * abs(square) else 0.0
        sums[row + j + 1] = right
    for back in range(n):
        j = n - 1 - back
        row = plan.first_sum + equation_start(j)
        value = sums[row + j + 1] / sums[row + j] if sums[row + j] > 0 else 0.0
        for i in range(j + 1, n):
            value -= sums[plan.first_sum + equation_start(i) + j] * solutions[out + i]
        solutions[out + j] = value
        is_solved = is_solved and abs(value) < inf
    if not is_solved:
        solutions[out] = nan
