"""Elementary functions from + - * / and bit casts alone, so that every device returns the same bits.

Each is within about one unit in the last place, and follows C's rules for zeros, infinities and NaN.
"""

from __future__ import annotations

from math import inf, nan

from emberboost.formulas.language import (
    bits_of,
    device_function,
    f64,
    float_from_bits,
    floor,
    i64,
    larger,
    smaller,
    sqrt,
    u64,
)

LN2_HIGH = 0.6931471803691238  # The leading 32 bits of ln 2: its product with an exponent is exact.
LN2_LOW = 1.9082149292705877e-10
LOG2_E = 1.4426950408889634
ROUNDER = 1.5 * 2.0**52  # Adding it leaves the nearest integer in the low bits.
LEAST_NORMAL = 2.0**-1022
SUBNORMAL_LIFT = 2.0**54
ROOT_HALF_BITS = 0x3FE6A09E667F3BCD
SPLITTER = 2.0**27 + 1
TWO_THIRDS_LOW = 3.700743415417188e-17  # 2/3 less its nearest double.


@device_function
def exact_sum(a: f64, b: f64) -> tuple[f64, f64]:
    """Return the rounded sum and what the rounding lost."""
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


@device_function
def _halves(x: f64) -> tuple[f64, f64]:
    lifted = x * SPLITTER
    high = lifted - (lifted - x)
    return high, x - high


@device_function
def exact_product(a: f64, b: f64) -> tuple[f64, f64]:
    """Return the rounded product and what the rounding lost."""
    product = a * b
    a_high, a_low = _halves(a)
    b_high, b_low = _halves(b)
    return product, (((a_high * b_high - product) + a_high * b_low) + a_low * b_high) + a_low * b_low


@device_function
def two_to(whole: f64) -> f64:
    """2 to a whole power from -1022 to 1023."""
    return float_from_bits(bits_of(whole + (ROUNDER + 1023.0)) << 52)


@device_function
def _exp_parts(x: f64, extra: f64) -> tuple[f64, f64, f64]:
    """Return k, head and tail with exp(x + extra) = 2^k (1 + head + tail), for a tiny `extra`."""
    k = (x * LOG2_E + ROUNDER) - ROUNDER
    head = x - k * LN2_HIGH
    rest = extra - k * LN2_LOW
    r = head + rest
    r2 = r * r
    r4 = r2 * r2
    # (exp(r) - 1 - r) / r^2, interpolated at Chebyshev points of |r| <= ln(2) / 2; grouped for short dependency chains.
    low = (0.5000000000000001 + 0.16666666666666669 * r) + (0.04166666666662413 + 0.008333333333330062 * r) * r2
    middle = 0.0013888888917213717 + 0.00019841269863053618 * r
    middle += (2.4801521295954376e-05 + 2.7557268459997064e-06 * r) * r2
    high = 2.7620088445409746e-07 + 2.510038549551032e-08 * r
    return k, head, rest + r2 * (low + (middle + high * r4) * r4)


@device_function
def _exp_of_sum(x: f64, extra: f64) -> f64:
    k, head, tail = _exp_parts(smaller(larger(x, -746.0), 710.0), extra)
    half = (k * 0.5 + ROUNDER) - ROUNDER  # Two factors reach the subnormals and infinity without a branch.
    return (1.0 + (head + tail)) * two_to(half) * two_to(k - half)


@device_function
def exp(x: f64) -> f64:
    return _exp_of_sum(x, 0.0)


@device_function
def expm1(x: f64) -> f64:
    if x == 0.0:
        return x
    if not abs(x) < 36.0:
        return exp(x) - 1.0
    k, head, tail = _exp_parts(x, 0.0)
    scale = two_to(k)
    return ((scale - 1.0) + scale * head) + scale * tail


@device_function
def _log_parts(x: f64) -> tuple[f64, f64]:
    """Return k and f with x = 2^k (1 + f) and 1 + f within a factor sqrt(2) of 1, for a positive, finite x."""
    tiny = x < LEAST_NORMAL
    bits = i64(bits_of(x * SUBNORMAL_LIFT if tiny else x))
    k = (bits - ROOT_HALF_BITS) >> 52
    return f64(k - 54 if tiny else k), float_from_bits(u64(bits - k * (1 << 52))) - 1.0


@device_function
def _log_of_sum(x: f64, relative_extra: f64) -> f64:
    """log(x (1 + relative_extra)) for a tiny `relative_extra`."""
    if not 0.0 < x < inf:
        return -inf if x == 0.0 else (x if x > 0.0 else nan)
    k, f = _log_parts(x)
    s = f / (2.0 + f)  # log(1 + f) = 2 atanh(s) = f - s f + s * curve
    z = s * s
    z2 = z * z
    low = (0.666666666666667 + 0.3999999999989938 * z) + (0.28571428626031065 + 0.2222221112572281 * z) * z2
    high = (0.18182889786191042 + 0.15331699633543858 * z) + 0.14616721179861816 * z2
    curve = z * (low + high * (z2 * z2))
    bend = 0.5 * f * f  # s f = bend - s bend, which keeps the rounding of s out of the leading terms.
    return k * LN2_HIGH + (f + ((s * (bend + curve) + (k * LN2_LOW + relative_extra)) - bend))


@device_function
def log(x: f64) -> f64:
    return _log_of_sum(x, 0.0)


@device_function
def log1p(x: f64) -> f64:
    whole, lost = exact_sum(1.0, x)
    if whole == 1.0:
        return x
    return _log_of_sum(whole, lost / whole if whole > 0.0 else 0.0)


@device_function
def _long_log(x: f64) -> tuple[f64, f64]:
    """The logarithm of a positive, finite x to about 64 bits, as a sum of two."""
    k, f = _log_parts(x)
    below, below_low = exact_sum(2.0, f)
    s = f / below
    back, back_low = exact_product(s, below)
    s_low = (((f - back) - back_low) - s * below_low) / below
    z, z_low = exact_product(s, s)
    cube, cube_low = exact_product(z, s)
    third, third_low = exact_product(cube, 2.0 / 3.0)
    series = 0.0
    for odd in range(27, 3, -2):
        series = series * z + 2.0 / f64(odd)
    low = third_low + (cube_low + z_low * s) * (2.0 / 3.0) + cube * TWO_THIRDS_LOW + 2.0 * s_low / (1.0 - z)
    high, first_loss = exact_sum(2.0 * s, third)
    high, second_loss = exact_sum(k * LN2_HIGH, high)
    return exact_sum(high, (low + first_loss + second_loss + k * LN2_LOW) + cube * z * series)


@device_function
def power(base: f64, exponent: f64) -> f64:
    size = abs(base)
    if exponent == 0.0 or base == 1.0 or (size == 1.0 and abs(exponent) == inf):
        return 1.0
    whole = floor(exponent) == exponent
    if base != base or exponent != exponent or (-inf < base < 0.0 and not whole):
        return nan
    odd = whole and floor(exponent * 0.5) != exponent * 0.5
    sign = -1.0 if odd and (bits_of(base) >> 63) != u64(0) else 1.0
    if size == 1.0:
        return sign
    if size == 0.0 or size == inf or abs(exponent) > 1e19:
        return sign * (inf if (size > 1.0) == (exponent > 0.0) else 0.0)
    high, low = _long_log(size)
    product, lost = exact_product(high, exponent)
    return sign * _exp_of_sum(product, lost + low * exponent if abs(product) < 750.0 else 0.0)


@device_function
def sign_of(x: f64) -> f64:
    """1 or -1; zero and NaN stay as they are."""
    return 1.0 if x > 0.0 else (-1.0 if x < 0.0 else x)


@device_function
def logistic(x: f64) -> f64:
    return 1.0 / (1.0 + exp(-x))


@device_function
def softplus(x: f64) -> f64:
    """log(1 + exp(x)), without overflow."""
    return larger(x, 0.0) + log1p(exp(-abs(x)))


# The rest stand in for the functions of `math` and NumPy that have these names. They are within a few units.


@device_function
def exp2(x: f64) -> f64:
    return power(2.0, x)


@device_function
def _log_times(x: f64, factor: f64, factor_low: f64) -> f64:
    if not 0.0 < x < inf:
        return log(x)
    high, low = _long_log(x)
    product, lost = exact_product(high, factor)
    return product + (lost + low * factor + high * factor_low)


@device_function
def log2(x: f64) -> f64:
    return _log_times(x, LOG2_E, 2.0355273740931033e-17)


@device_function
def log10(x: f64) -> f64:
    return _log_times(x, 0.4342944819032518, 1.098319650216765e-17)


@device_function
def logaddexp(a: f64, b: f64) -> f64:
    return a + log(2.0) if a == b else maximum(a, b) + log1p(exp(-abs(a - b)))


@device_function
def cosh(x: f64) -> f64:
    if abs(x) > 700.0:  # exp overflows before cosh does.
        root = exp(0.5 * abs(x))
        return 0.5 * root * root
    growth = exp(abs(x))
    return 0.5 * growth + 0.5 / growth


@device_function
def sinh(x: f64) -> f64:
    rise = expm1(abs(x))
    return copysign(cosh(x) if abs(x) > 20.0 else 0.5 * (rise + rise / (rise + 1.0)), x)


@device_function
def tanh(x: f64) -> f64:
    fall = expm1(-2.0 * abs(x))
    return copysign(fall / (fall + 2.0), x)


@device_function
def copysign(size: f64, sign: f64) -> f64:
    return float_from_bits(bits_of(abs(size)) | bits_of(sign) >> 63 << 63)


@device_function
def hypot(a: f64, b: f64) -> f64:
    if isinf(a) or isinf(b):
        return inf
    long, short = maximum(abs(a), abs(b)), minimum(abs(a), abs(b))
    return long if short == 0.0 else long * sqrt(1.0 + square(short / long))


@device_function
def square(x: f64) -> f64:
    return x * x


@device_function
def ceil(x: f64) -> f64:
    return -floor(-x)


@device_function
def maximum(a: f64, b: f64) -> f64:
    """NaN if either is."""
    return b if b > a or b != b else a


@device_function
def minimum(a: f64, b: f64) -> f64:
    return b if b < a or b != b else a


@device_function
def clip(a: f64, a_min: f64, a_max: f64) -> f64:
    return minimum(maximum(a, a_min), a_max)


@device_function
def where(condition: bool, x: f64, y: f64) -> f64:
    return x if condition else y


@device_function
def isnan(x: f64) -> bool:
    return x != x


@device_function
def isinf(x: f64) -> bool:
    return abs(x) == inf


@device_function
def isfinite(x: f64) -> bool:
    return abs(x) < inf
