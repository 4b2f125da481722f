"""Gradients as integers, so that their sums are the same in any order.

A census counts the float32 exponents of a tree's gradients, then of its hessians. It takes one pass, adds up over
threads and shards, and tells all that the scales depend on.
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
    i64,
    round_to_int,
    u64,
)
from emberboost.tree.state import TreeState

N_EXPONENTS = 256  # 0 holds zero and the denormals, 255 what is not finite.
CENSUS_SIZE = 2 * N_EXPONENTS
EXPONENT_BIAS = 127
MEAN_BITS = 20
LARGEST_BITS = 30
MEDIAN_BITS = 10  # A few huge gradients raise the mean; they must not blur all the others.
SMALLEST_HESSIAN_BITS = 8
MAX_SHIFT = 124  # Denormals still round to zero, so it does not matter that some devices flush them.
SMALLEST_NORMAL = 2.0**-126


@device_function
def exponent_of(x: f32) -> i64:
    return (i64(bits_of_f32(x)) >> 23) & 255


@device_function
def power_of_two(exponent: i64) -> f64:
    return float_from_bits(u64(exponent + 1023) << 52)


@device_function
def choose_shift(census: Array[i64], start: i64, lowest: i64, highest: i64, smallest_bits: i64) -> i64:
    """Return the power of two to scale by, given the lowest and highest exponents present from 1 to 254."""
    if highest < lowest:
        return 0
    n_rows = 0
    total = 0.0
    for exponent in range(lowest, highest + 1):
        n_rows += census[start + exponent]
        total += f64(census[start + exponent]) * power_of_two(exponent - EXPONENT_BIAS)
    median = highest
    n_above = census[start + median]
    while 2 * n_above < n_rows:
        median -= 1
        n_above += census[start + median]
    mean_exponent = i64(bits_of(total / f64(n_rows + census[start])) >> 52) - 1023
    shift = max(MEAN_BITS - 1 - mean_exponent, MEDIAN_BITS - 1 - (median - EXPONENT_BIAS))
    if smallest_bits > 0:
        shift = max(shift, smallest_bits - 1 - (lowest - EXPONENT_BIAS))
    return min(min(shift, MAX_SHIFT), LARGEST_BITS - 1 - (highest - EXPONENT_BIAS))


@device_function
def scale_gradients(growth: TreeState, census: Array[i64], lowest: i64, highest: i64) -> None:
    shift = choose_shift(census, 0, lowest, highest, 0)
    growth.gradient_scale = f32(power_of_two(shift))
    growth.gradient_unit = power_of_two(-shift)
    growth.n_not_finite = census[N_EXPONENTS - 1] + census[CENSUS_SIZE - 1]
    n_erased = 0
    for exponent in range(lowest, EXPONENT_BIAS - 1 - shift):
        n_erased += census[exponent]
    growth.n_erased = n_erased


@device_function
def scale_hessians(growth: TreeState, census: Array[i64], lowest: i64, highest: i64) -> None:
    shift = choose_shift(census, N_EXPONENTS, lowest, highest, SMALLEST_HESSIAN_BITS)
    growth.hessian_scale = f32(power_of_two(shift))
    growth.hessian_unit = power_of_two(-shift)


@device_function
def fixed_gradient(gradient: f32, scale: f32) -> i64:
    return i64(round_to_int(gradient * scale))


@device_function
def fixed_hessian(hessian: f32, scale: f32) -> i64:
    """A positive hessian never rounds to zero."""
    fixed = i64(round_to_int(hessian * scale))
    return 1 if fixed == 0 and hessian >= f32(SMALLEST_NORMAL) else fixed
