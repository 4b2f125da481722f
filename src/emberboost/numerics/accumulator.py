"""Sums of doubles without any rounding, which therefore ignore order, threads and shards.

A sum is WORDS integers: a fixed-point number in base 2^DIGIT_BITS whose unit is the least subnormal, then counts of
the terms that were not finite. A lane keeps its running total in two doubles, and deposits only what they cannot hold.
"""

from __future__ import annotations

from math import nan

from emberboost.formulas.language import Array, Struct, atomic_add, bits_of, device_function, f64, i64, kernel
from emberboost.formulas.maths import exact_sum, two_to

DIGIT_BITS = 28  # Leaves each word room for 2^35 deposits.
DIGIT_MASK = 2**DIGIT_BITS - 1
HALF_BASE = 2 ** (DIGIT_BITS - 1)
N_DIGITS = 76
PLUS_INFINITIES, MINUS_INFINITIES, NANS = N_DIGITS, N_DIGITS + 1, N_DIGITS + 2
WORDS = 80
UNIT_EXPONENT = -1074
FRACTION_MASK = 2**52 - 1
LARGEST_HELD = 2.0**960  # Running totals of smaller terms cannot overflow.


class Accumulators(Struct):
    """The sums of an `ExactSums`, and how their items are cut into chunks."""

    n_chunks: i64
    interleaved: bool
    words: Array[i64]  # [sum, copy, word]
    n_copies: i64


@device_function
def chunk_range(lane: i64, n_lanes: i64, interleaved: bool, n: i64) -> tuple[i64, i64, i64]:
    """Return the start, stop and step of one lane's share of range(n)."""
    if interleaved:
        return lane, n, n_lanes
    return n * lane // n_lanes, n * (lane + 1) // n_lanes, 1


@device_function
def sum_start(lane: i64, n_copies: i64, index: i64) -> i64:
    """Where a lane deposits into sum `index`. Chunks spread over copies, to contend less."""
    return (index * n_copies + lane % n_copies) * WORDS


@device_function
def open_sum(sums: Accumulators, chunk: i64, index: i64) -> i64:
    return sum_start(chunk, sums.n_copies, index)


@device_function
def chunk_of(sums: Accumulators, chunk: i64, n: i64) -> tuple[i64, i64, i64]:
    """As `chunk_range`. The chunks of several columns are numbered on."""
    return chunk_range(chunk % sums.n_chunks, sums.n_chunks, sums.interleaved, n)


@device_function
def deposit(words: Array[i64], start: i64, term: f64) -> None:
    if term == 0.0:
        return
    bits = i64(bits_of(abs(term))) & 0x7FFFFFFFFFFFFFFF
    exponent = bits >> 52
    if exponent == 2047:
        atomic_add(words, start + (PLUS_INFINITIES if term > 0.0 else (MINUS_INFINITIES if term < 0.0 else NANS)), 1)
        return
    digits = (bits & FRACTION_MASK) + (FRACTION_MASK + 1 if exponent > 0 else 0)
    place = max(exponent - 1, 0)
    word = start + place // DIGIT_BITS
    shift = place % DIGIT_BITS
    sign = -1 if term < 0.0 else 1
    while digits != 0:
        digit = (digits & (DIGIT_MASK >> shift)) << shift
        if digit != 0:
            atomic_add(words, word, sign * digit)
        digits >>= DIGIT_BITS - shift
        shift = 0
        word += 1


@device_function
def add_term(sums: Accumulators, start: i64, high: f64, low: f64, term: f64) -> tuple[f64, f64]:
    """Add to a lane's running total, which starts at (0, 0) and ends in `close_sum`."""
    if abs(term) < LARGEST_HELD:
        high, term = exact_sum(high, term)
        low, term = exact_sum(low, term)
    deposit(sums.words, start, term)
    return high, low


@device_function
def close_sum(sums: Accumulators, start: i64, high: f64, low: f64) -> None:
    deposit(sums.words, start, high)
    deposit(sums.words, start, low)


@device_function
def read_sum(words: Array[i64], n_copies: i64, index: i64) -> f64:
    """A sum's value, to within a rounding or two that depend on nothing but the exact value."""
    total, carry, n_not_finite = 0.0, 0, 0
    for place in range(N_DIGITS):
        for copy in range(n_copies):
            carry += words[sum_start(copy, n_copies, index) + place]
        digit = ((carry + HALF_BASE) & DIGIT_MASK) - HALF_BASE  # Digits around zero treat both signs alike.
        carry = (carry - digit) >> DIGIT_BITS
        root = two_to(f64((place * DIGIT_BITS + UNIT_EXPONENT) >> 1))
        total += f64(digit) * root * root
    for copy in range(n_copies):
        for place in range(N_DIGITS, WORDS):
            n_not_finite += words[sum_start(copy, n_copies, index) + place]
    return total if n_not_finite == 0 and carry == 0 else nan


@kernel
def merge_copies(i: i64, words: Array[i64], n_copies: i64, merged: Array[i64], first_sum: i64) -> None:
    total = 0
    for copy in range(n_copies):
        total += words[sum_start(copy, n_copies, i // WORDS) + i % WORDS]
    merged[first_sum * WORDS + i] = total


@kernel
def sum_terms(chunk: i64, sums: Accumulators, terms: Array[f64], n: i64, index: i64) -> None:
    """Add row `index` of terms[n_sums, n] to the sum of that number."""
    at = open_sum(sums, chunk, index)
    high, low = 0.0, 0.0
    start, stop, step = chunk_of(sums, chunk, n)
    for i in range(start, stop, step):
        high, low = add_term(sums, at, high, low, terms[index * n + i])
    close_sum(sums, at, high, low)
