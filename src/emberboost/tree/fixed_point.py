"""Gradients as integers, so that their sums are the same in any order.

A histogram of the float32 exponents of a tree's gradients, then of its hessians, tells all that the scales depend on.
A row's integers have at most 30 bits. Where that would blur many rows beside a few large ones, the tree is *wide*: its
scales fill the 64-bit sums instead, and rows are summed twice, one 30-bit *limb* at a time.
"""

from __future__ import annotations

from emberboost.formulas.language import (
    Array,
    bits_of,
    bits_of_f32,
    device_function,
    f32,
    f64,
    float_from_bits,
    floor,
    i64,
    round_to_int,
    u64,
)
from emberboost.tree.state import Sums, TreeState

N_EXPONENTS = 256  # 0 holds zero and the denormals, 255 what is not finite.
EXPONENT_COUNTS = 2 * N_EXPONENTS
EXPONENT_BIAS = 127
MEAN_BITS = 20
LIMB_BITS = 30
MEDIAN_BITS = 10  # A few huge gradients raise the mean; they must not blur all the others.
SMALLEST_HESSIAN_BITS = 8
BLURRED_BITS = 3
BLURRED_ONE_IN = 10
SATURATED_EXPONENT = EXPONENT_BIAS - 10  # Rows with less hessian are fitted already, as a logistic loss's surest are.
WIDE_BITS = 2 * LIMB_BITS
MAX_SHIFT = 124  # Denormals still round to zero, so it does not matter that some devices flush them.
SMALLEST_NORMAL = 2.0**-126


@device_function
def exponent_of(x: f32) -> i64:
    return (i64(bits_of_f32(x)) >> 23) & 255


@device_function
def power_of_two(exponent: i64) -> f64:
    return float_from_bits(u64(exponent + 1023) << 52)


@device_function
def floor_log2(x: f64) -> i64:
    return i64(bits_of(x) >> 52) - 1023


@device_function
def exponent_range(counts: Array[i64]) -> tuple[i64, i64]:
    lowest, highest = N_EXPONENTS, 0
    for exponent in range(1, N_EXPONENTS - 1):
        if counts[exponent] != 0:
            lowest, highest = min(lowest, exponent), exponent
    return lowest, highest


@device_function
def count_between(counts: Array[i64], start: i64, stop: i64) -> i64:
    n_rows = 0
    for exponent in range(start, min(stop, N_EXPONENTS - 1)):
        n_rows += counts[exponent]
    return n_rows


@device_function
def choose_shifts(counts: Array[i64], lowest: i64, highest: i64, is_hessian: bool) -> tuple[i64, i64, i64]:
    """Return the power of two to scale by, the rows that it blurs, and the power for a wide tree."""
    if highest < lowest:
        return 0, 0, 0
    n_rows, total = 0, 0.0
    for exponent in range(lowest, highest + 1):
        n_rows += counts[exponent]
        total += f64(counts[exponent]) * power_of_two(exponent - EXPONENT_BIAS)
    median, n_above = highest, counts[highest]
    while 2 * n_above < n_rows:
        median -= 1
        n_above += counts[median]
    shift = max(MEAN_BITS - 1 - floor_log2(total / f64(n_rows + counts[0])), MEDIAN_BITS - 1 - (median - EXPONENT_BIAS))
    if is_hessian:
        shift = max(shift, SMALLEST_HESSIAN_BITS - 1 - (lowest - EXPONENT_BIAS))
    shift = min(min(shift, MAX_SHIFT), LIMB_BITS - 1 - (highest - EXPONENT_BIAS))
    n_blurred = count_between(counts, lowest, EXPONENT_BIAS + BLURRED_BITS - 1 - shift)
    return shift, n_blurred, min(WIDE_BITS - 2 - floor_log2(total), MAX_SHIFT)  # The true total is under twice this.


@device_function
def set_scales(
    state: TreeState, counts: Array[i64], n_rows: i64, gradients: tuple[i64, i64, i64], hessians: tuple[i64, i64, i64]
) -> None:
    """Take up what `choose_shifts` gave for each."""
    gradient_shift, n_blurred_gradients, wide_gradient_shift = gradients
    hessian_shift, n_blurred_hessians, wide_hessian_shift = hessians
    n_blurred = max(n_blurred_gradients, n_blurred_hessians)
    if BLURRED_ONE_IN * n_blurred > n_rows:
        n_blurred -= count_between(counts[N_EXPONENTS:], 0, SATURATED_EXPONENT)
    state.n_not_finite = counts[N_EXPONENTS - 1] + counts[EXPONENT_COUNTS - 1]
    state.is_wide = BLURRED_ONE_IN * n_blurred > n_rows and state.n_not_finite == 0
    if state.is_wide != 0:
        gradient_shift, hessian_shift = wide_gradient_shift, wide_hessian_shift
    state.gradient_scale, state.gradient_unit = f32(power_of_two(gradient_shift)), power_of_two(-gradient_shift)
    state.hessian_scale, state.hessian_unit = f32(power_of_two(hessian_shift)), power_of_two(-hessian_shift)


@device_function
def fixed_gradient(gradient: f32, scale: f32) -> i64:
    return i64(round_to_int(gradient * scale))


@device_function
def fixed_hessian(hessian: f32, scale: f32) -> i64:
    """A positive hessian never rounds to zero."""
    fixed = i64(round_to_int(hessian * scale))
    return 1 if fixed == 0 and hessian >= f32(SMALLEST_NORMAL) else fixed


@device_function
def row_sums(state: TreeState, gradient: f32, hessian: f32) -> Sums:
    """One row's integers, in a tree of either width."""
    if state.is_wide == 0:
        return Sums(fixed_gradient(gradient, state.gradient_scale), fixed_hessian(hessian, state.hessian_scale), 1)
    fixed = i64(floor(f64(hessian) * f64(state.hessian_scale) + 0.5))
    fixed = 1 if fixed == 0 and hessian >= f32(SMALLEST_NORMAL) else fixed
    return Sums(i64(floor(f64(gradient) * f64(state.gradient_scale) + 0.5)), fixed, 1)


@device_function
def row_limb(state: TreeState, gradient: f32, hessian: f32, limb: i64) -> Sums:
    """The part of `row_sums` that counts 2^(30 limb) times. A tree that is not wide has only limb 0."""
    whole, mask = row_sums(state, gradient, hessian), (1 << LIMB_BITS) - 1 if state.is_wide != 0 else -1
    if limb == 0:
        return Sums(whole.gradient & mask, whole.hessian & mask, 1)
    return Sums(whole.gradient >> LIMB_BITS, whole.hessian >> LIMB_BITS, 0)
