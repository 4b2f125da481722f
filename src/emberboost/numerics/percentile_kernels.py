"""A weighted percentile of the residuals in each leaf, by radix selection with integer weights.

Each pass sums the weights of the remaining candidates by the next byte of their keys, and picks the byte that holds
the wanted rank. The rows that drop out on the way show the nearest value below the chosen one.
"""

from __future__ import annotations

from emberboost.formulas.language import (
    Array,
    Record,
    Struct,
    atomic_add,
    atomic_max,
    device_function,
    f32,
    f64,
    i32,
    i64,
    kernel,
    u64,
)
from emberboost.numerics.accumulator import chunk_range
from emberboost.numerics.sorting_kernels import SIGN_BIT, key_value, order_key
from emberboost.numerics.weights import Weights, whole_weight

BYTE_BITS = 8
N_BUCKETS = 2**BYTE_BITS
N_PASSES = 64 // BYTE_BITS
# Two maxima for each leaf: the key just below the chosen one, as a signed integer; minus the first row with that one.
KEY_BELOW, FIRST_ROW, N_MARKS = 0, 1, 2
UNMARKED = -(2**63 - 1)


class Search(Record):
    key: u64  # The bytes chosen so far, then zeros.
    weight: i64  # Of the whole leaf.
    rank: i64  # The wanted key is the first whose running weight exceeds this.
    weight_below: i64  # Of the rows with lower keys.
    key_below: i64
    first_row: i64  # The first with the chosen key.
    first_weight: i64  # That row's, or 0 if this worker has none.


class Residuals(Struct):
    """What to subtract from the labels, from scores[first] on, and which leaf each row is in (-1 for none)."""

    scores: Array[f64]
    first: i64
    leaf_of_row: Array[i32]
    is_given: bool = True


class Selection(Struct):
    """The state of one selection. Chunks share the `n_copies` copies of the buckets and the marks."""

    searches: Array[Search]
    candidates: Array[i32]
    stops: Array[i64]
    buckets: Array[i64]
    marks: Array[i64]
    n_rows: i64
    n_chunks: i64
    is_interleaved: bool
    n_copies: i64
    n_leaves: i64


@kernel
def clear_marks(i: i64, marks: Array[i64]) -> None:
    marks[i] = UNMARKED


@device_function
def _mark(marks: Array[i64], at: i64, value: i64, exclusive: bool) -> None:
    if exclusive:
        marks[at] = max(marks[at], value)
    else:
        atomic_max(marks, at, value)


@kernel
def sift_candidates(
    chunk: i64, state: Selection, depth: i64, labels: Array[f32], first_label: i64, weights: Weights, tree: Residuals
) -> None:
    """Keep the chunk's candidates that match the `depth` bytes chosen so far, packed at the front of its share."""
    start, stop, step = chunk_range(chunk, state.n_chunks, state.is_interleaved, state.n_rows)
    candidates, buckets, marks = state.candidates, state.buckets, state.marks
    exclusive = state.n_copies == state.n_chunks
    first_slot = chunk % state.n_copies * state.n_leaves
    kept = start
    for at in range(start, stop if depth <= 1 else state.stops[chunk], step):
        row = at if depth <= 1 else i64(candidates[at])  # The first pass drops nothing, so it lists nothing.
        leaf = tree.leaf_of_row[row] if tree.is_given else 0
        weight = whole_weight(weights, row)
        if leaf < 0 or weight == 0:
            continue
        key = order_key(f64(labels[first_label + row]) - (tree.scores[tree.first + row] if tree.is_given else 0.0))
        slot = first_slot + leaf
        if depth > 0:
            chosen = state.searches[leaf].key
            if (key ^ chosen) >> (64 - BYTE_BITS * depth) != u64(0):
                if key < chosen:
                    _mark(marks, slot * N_MARKS + KEY_BELOW, i64(key ^ u64(SIGN_BIT)), exclusive)
                continue
            if depth == N_PASSES:
                _mark(marks, slot * N_MARKS + FIRST_ROW, -row, exclusive)
                continue
            candidates[kept] = row
            kept += step
        bucket = slot * N_BUCKETS + (i64(key >> (64 - BYTE_BITS * (depth + 1))) & (N_BUCKETS - 1))
        if exclusive:
            buckets[bucket] += weight
        else:
            atomic_add(buckets, bucket, weight)
    state.stops[chunk] = kept


@kernel
def merge_buckets(i: i64, n_copies: i64, size: i64, buckets: Array[i64], merged: Array[i64]) -> None:
    total = 0
    for copy in range(n_copies):
        total += buckets[copy * size + i]
    for copy in range(n_copies):
        buckets[copy * size + i] = 0
    merged[i] = total


@kernel
def choose_bytes(
    leaf: i64, depth: i64, level: f64, weights: Weights, merged: Array[i64], searches: Array[Search]
) -> None:
    search = searches[leaf]
    if depth == 0:
        total = 0
        for bucket in range(N_BUCKETS):
            total += merged[leaf * N_BUCKETS + bucket]
        search.key = u64(0)
        search.weight = total
        search.weight_below = 0
        if weights.is_given:
            search.rank = min(i64(f64(total) * level), total - 1)
        else:
            search.rank = total - 1 - i64(f64(total - 1) * (1.0 - level))
    rank, running = search.rank, search.weight_below
    byte, below = 0, running
    for bucket in range(N_BUCKETS):  # No early exit, so that a GPU can overlap the reads.
        running += merged[leaf * N_BUCKETS + bucket]
        if running <= rank:
            byte, below = bucket + 1, running
    search.key = search.key | (u64(byte) << (64 - BYTE_BITS * (depth + 1)))
    search.weight_below = below


@kernel
def read_marks(leaf: i64, state: Selection, weights: Weights) -> None:
    search, marks = state.searches[leaf], state.marks
    key_below, first_row = UNMARKED, UNMARKED
    for copy in range(state.n_copies):
        at = (copy * state.n_leaves + leaf) * N_MARKS
        key_below = max(key_below, marks[at + KEY_BELOW])
        first_row = max(first_row, marks[at + FIRST_ROW])
    search.key_below, search.first_row, search.first_weight = key_below, 0, 0
    if first_row != UNMARKED:
        search.first_row = -first_row
        search.first_weight = whole_weight(weights, -first_row)


@kernel
def interpolate(
    leaf: i64, is_wanted: bool, level: f64, weights: Weights, searches: Array[Search], values: Array[f64]
) -> None:
    """Go from the chosen value toward the one below it, by LightGBM's rules."""
    search = searches[leaf]
    if search.weight == 0:
        return
    value = key_value(search.key)
    through_first = search.weight_below + search.first_weight
    if is_wanted and search.weight_below > 0 and search.rank < through_first:
        below = key_value(u64(search.key_below) ^ u64(SIGN_BIT))
        if not weights.is_given:
            from_top = f64(search.weight - 1) * (1.0 - level)
            value -= (value - below) * (from_top - f64(i64(from_top)))
        elif through_first < search.weight:
            share = (f64(search.weight) * level - f64(search.weight_below)) / f64(search.first_weight)
            value = share * (value - below) + below if f64(search.first_weight) >= weights.scale else below
    values[leaf] = value
