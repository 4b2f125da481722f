"""Which way a value goes at a stored split, and what a linear leaf gives."""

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
