"""Feature values as unsigned keys, so that a numeric split is one comparison: right if key > threshold.

A *slot* is a feature together with a way to read its missing values. Each row gets one key for each slot in use.
Keys have 32 bits ("narrow") when they stand for float32 values, and otherwise 64.
"""

from __future__ import annotations

from emberboost.data.missing import ZERO_BAND
from emberboost.formulas.language import (
    Array,
    Real,
    bits_of,
    bits_of_f32,
    device_function,
    f32,
    f64,
    i32,
    i64,
    kernel,
    u32,
    u64,
)
from emberboost.model.routing import CATEGORY_LIMIT, is_in_set
from emberboost.runtime.backend import Matrix

# A slot is feature << READING_BITS | reading.
NAN_IS_ZERO, NAN_IS_LOWEST, NAN_IS_HIGHEST, ZERO_IS_LOWEST, ZERO_IS_HIGHEST, AS_CATEGORY = range(6)
READING_BITS = 3

# A category's key is its code. These two lie past the end of every set.
NO_CATEGORY = 1 << 31
MISSING_CATEGORY = NO_CATEGORY + 1

# Flags of a node that tests a set. Its threshold is then where that set starts.
TESTS_SET = 1
MISSING_IN_SET = 2


@device_function
def ordered_key(x: f64, is_narrow: bool) -> u64:
    """An integer that orders as x does. Both zeros have the same one, and no number has 0 or all bits set."""
    bits = u64(bits_of_f32(f32(x + 0.0))) << 32 if is_narrow else bits_of(x + 0.0)
    flips = (u64(0) - (bits >> 63)) | (u64(1) << 63)  # A branch on the sign would be mispredicted half of the time.
    return (bits ^ flips) >> (32 if is_narrow else 0)


@device_function
def key_of(x: f64, reading: i64, is_narrow: bool) -> u64:
    if reading == AS_CATEGORY:
        return u64(i64(x) if -1.0 < x < CATEGORY_LIMIT else MISSING_CATEGORY if x != x else NO_CATEGORY)
    if x == x and (reading < ZERO_IS_LOWEST or abs(x) > ZERO_BAND):
        return ordered_key(x, is_narrow)
    if reading == NAN_IS_ZERO:
        return ordered_key(0.0, is_narrow)
    return u64(0) if reading == NAN_IS_LOWEST or reading == ZERO_IS_LOWEST else ~u64(0) >> (32 if is_narrow else 0)


@device_function
def read_key(x: Array[Real], at: i64, column_stride: i64, slot: i64, is_narrow: bool) -> u64:
    """The key of the row that begins at x[at]."""
    return key_of(f64(x[at + (slot >> READING_BITS) * column_stride]), slot & ((1 << READING_BITS) - 1), is_narrow)


@device_function
def is_outside_set(key: i64, start: i64, flags: i64, sets: Array[u32]) -> bool:
    return not (is_in_set(key, start, sets) or (key == MISSING_CATEGORY and flags & MISSING_IN_SET != 0))


@device_function
def goes_right(key: u64, threshold: u64, flags: i64, sets: Array[u32]) -> bool:
    if flags & TESTS_SET != 0:
        return is_outside_set(i64(key), i64(threshold), flags, sets)
    return key > threshold


@kernel
def fill_wide_keys(
    row: i64, rows: Matrix, first_row: i64, slots: Array[i32], n_slots: i64, n: i64, keys: Array[u64]
) -> None:
    """Fill keys[slot, row] for the `n` rows from `first_row` on."""
    at = (first_row + row) * rows.row_stride
    for slot in range(n_slots):
        keys[slot * n + row] = read_key(rows.values, at, rows.column_stride, slots[slot], False)
