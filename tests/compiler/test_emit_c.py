import numpy as np
import pytest

from emberboost.compiler.emit_c import Unit
from emberboost.compiler.signatures import FormulaError
from emberboost.formulas.language import (
    Array,
    Real,
    Record,
    atomic_add,
    bits_of,
    device_function,
    f32,
    f64,
    float_from_bits,
    floor,
    i32,
    i64,
    larger,
    round_to_int,
    sqrt,
    u8,
    u64,
)


class Outcome(Record):
    flag: u8
    real: f64
    whole: i32
    mixed: u64


@device_function
def quotient_and_remainder(a: i64, b: i64) -> tuple[i64, i64]:
    return a // b, a % b


@device_function
def exercise(i: i64, x: Array[Real], offset: i64, double: bool, outcomes: Array[Outcome], total: Array[i64]) -> None:
    value, outcome = f64(x[i]), outcomes[i]
    quotient, remainder = quotient_and_remainder(i - offset, 7)
    for step in range(3, 0, -1):
        if step == 2:
            continue
        quotient += step * remainder
    outcome.whole = max(quotient, -5) + round_to_int(f32(value) * f32(8.0))
    outcome.real = larger(value * value + value / 3, floor(value)) + sqrt(abs(value)) * (2 if double else 1.0)
    outcome.mixed = (bits_of(value) >> 7) ^ u64(i)
    outcome.flag = 0 < i <= 5 and not float_from_bits(bits_of(value)) < 0
    atomic_add(total, 0, i)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_formula_gives_plain_pythons_bits(backend, dtype):
    x = np.random.default_rng(0).normal(size=1000).astype(dtype)
    x[:4] = [1e-40, 0.0625, 0.1875, -0.0]  # A float32 denormal, and halves that round to even.
    expected, total = np.zeros(x.size, Outcome.dtype).view(np.recarray), np.zeros(1, np.int64)
    for i in range(x.size):
        exercise(i, x, 500, True, expected, total)

    outcomes, counted = backend.zeros(x.size, Outcome.dtype), backend.zeros(1, np.int64)
    backend.map(exercise, x.size, backend.upload(x), 500, True, outcomes, counted, cost=1000)

    assert backend.download(outcomes).tolist() == expected.tolist()
    assert backend.download(counted)[0] == 999 * 1000 // 2


def mixes_signs(a: u64) -> u64:
    return a + 1


def multiplies_bytes(a: u8) -> i64:
    return a * 3


def takes_float_max(a: f64) -> f64:
    return max(a, 0.0)


def calls_numpy(a: f64) -> f64:
    return np.exp(a)


def changes_type(a: f64) -> f64:
    b = 0
    b = a
    return b


def may_not_return(a: f64) -> f64:
    if a > 0:
        return a


def lacks_types(a):
    return a


@device_function
def recurses(a: i64) -> i64:
    return recurses(a)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (mixes_signs, "u64 and i64"),
        (multiplies_bytes, "u8 and i64"),
        (takes_float_max, "larger"),
        (calls_numpy, "np.exp"),
        (changes_type, "holds i64"),
        (may_not_return, "return"),
        (lacks_types, "needs a type"),
        (recurses, "calls itself"),
    ],
)
def test_what_could_differ_between_devices_is_refused(function, cause):
    with pytest.raises(FormulaError, match=cause):
        Unit().add_formula(function)
