"""Routing a row down the trees as they are stored. It needs no preparation and serves every kind of model."""

from __future__ import annotations

from emberboost.data.missing import MISSING_NAN, MISSING_ZERO, ZERO_BAND
from emberboost.formulas.language import Array, Real, Record, device_function, f64, i32, i64, u32

# decision_type: two flags, then the missing type in bits 2 and 3.
CATEGORICAL = 1
DEFAULT_LEFT = 2
MISSING_SHIFT = 2
# Two flags of our own, for what XGBoost's trees can say and LightGBM's cannot.
CATEGORY_NAN_LEFT = 16  # A missing category goes left, with the set.
KEEPS_TINY_VALUES = 32  # Values within ZERO_BAND of 0 are compared as they are.

CATEGORY_LIMIT = 2147483648.0
INFINITY = float("inf")


class StoredSplit(Record):
    """A child is a split's index, or ~index of a leaf. A categorical split's threshold is the index of its set."""

    threshold: f64
    gain: f64
    value: f64
    weight: f64
    count: i64
    feature: i32
    left: i32
    right: i32
    decision_type: i32


@device_function
def is_in_set(code: i64, start: i64, sets: Array[u32]) -> bool:
    """A set is its number of words at `start`, then those words."""
    word = code >> 5
    return word < i64(sets[start]) and (i64(sets[start + 1 + word]) >> (code & 31)) & 1 == 1


@device_function
def goes_left(x: f64, threshold: f64, kind: i64, sets: Array[u32]) -> bool:
    if kind & CATEGORICAL != 0:
        if x != x:
            return kind & CATEGORY_NAN_LEFT != 0
        return -1.0 < x < CATEGORY_LIMIT and is_in_set(i64(x), i64(threshold), sets)
    if abs(x) > ZERO_BAND:
        return x <= threshold
    missing_type = (kind >> MISSING_SHIFT) & 3
    if missing_type == MISSING_ZERO or (missing_type == MISSING_NAN and x != x):
        return kind & DEFAULT_LEFT != 0
    return x <= threshold if kind & KEEPS_TINY_VALUES != 0 and x == x else threshold >= 0.0


@device_function
def find_leaf(
    x: Array[Real],
    at: i64,
    column_stride: i64,
    splits: Array[StoredSplit],
    starts: Array[i64],
    sets: Array[u32],
    tree: i64,
) -> i64:
    """The leaf, numbered within its tree, of the row that begins at x[at]."""
    root = starts[tree]
    node = 0 if starts[tree + 1] > root else -1
    while node >= 0:
        split = splits[root + node]
        value = f64(x[at + split.feature * column_stride])
        node = (
            i64(split.left) if goes_left(value, split.threshold, i64(split.decision_type), sets) else i64(split.right)
        )
    return ~node


@device_function
def linear_output(x: Array[Real], at: i64, column_stride: i64, values: Array[f64], terms: Array[i64], leaf: i64) -> f64:
    """`FlatForest` describes the layout of `values` and `terms`."""
    total = values[terms[leaf]]
    for term in range(terms[leaf] + 1, terms[leaf + 1]):
        value = f64(x[at + terms[term] * column_stride])
        if value != value:
            return values[leaf]
        if abs(value) > ZERO_BAND:
            total += values[term] * value
    return total


@device_function
def lead_of(scores: Array[f64], at: i64, n_outputs: i64) -> f64:
    """How far the best class is ahead of the next."""
    if n_outputs == 1:
        return 2.0 * abs(scores[at])
    best, second = -INFINITY, -INFINITY
    for k in range(n_outputs):
        if scores[at + k] > best:
            best, second = scores[at + k], best
        elif scores[at + k] > second:
            second = scores[at + k]
    return best - second


@device_function
def score_row(
    row: i64,
    x: Array[Real],
    row_stride: i64,
    column_stride: i64,
    splits: Array[StoredSplit],
    starts: Array[i64],
    sets: Array[u32],
    values: Array[f64],
    terms: Array[i64],
    is_linear: bool,
    n_outputs: i64,
    first_round: i64,
    n_rounds: i64,
    check_every: i64,
    clear_lead: f64,
    divisor: f64,
    scores: Array[f64],
) -> None:
    """Fill scores[row, output]. A row stops once its lead is clear, unless `check_every` is 0."""
    at, out = row * row_stride, row * n_outputs
    for k in range(n_outputs):
        scores[out + k] = 0.0
    next_check = check_every
    for done in range(n_rounds):
        for k in range(n_outputs):
            tree = (first_round + done) * n_outputs + k
            leaf = starts[tree] + tree + find_leaf(x, at, column_stride, splits, starts, sets, tree)
            scores[out + k] += linear_output(x, at, column_stride, values, terms, leaf) if is_linear else values[leaf]
        if done + 1 == next_check:
            if lead_of(scores, out, n_outputs) > clear_lead:
                break
            next_check += check_every
    for k in range(n_outputs):
        scores[out + k] /= divisor


@device_function
def locate_row(
    row: i64,
    x: Array[Real],
    row_stride: i64,
    column_stride: i64,
    splits: Array[StoredSplit],
    starts: Array[i64],
    sets: Array[u32],
    first_tree: i64,
    n_trees: i64,
    leaves: Array[i32],
) -> None:
    """Fill leaves[row, tree]."""
    for tree in range(n_trees):
        leaf = find_leaf(x, row * row_stride, column_stride, splits, starts, sets, first_tree + tree)
        leaves[row * n_trees + tree] = leaf
