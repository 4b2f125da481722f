import numpy as np
import pytest

from emberboost.compiler.interpreter import interpret
from emberboost.compiler.llvm.intrinsics import prefetch
from emberboost.compiler.signatures import FormulaError
from emberboost.formulas.language import (
    Array,
    Code,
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
    kernel,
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


@device_function
def extremes(values: tuple[i64, f64]) -> tuple[f64, f64]:
    return min(*values, 0.5), max(values[1], values[0])


@kernel
def mix_types(i: i64, x: Array[Real], y: Array[Real], codes: Array[Code], counter: Array[i64], out: Array[f64]) -> None:
    row, own = out[10 * i : 10 * i + 10], counter[i:]
    a = b = i + 1
    a = b = a + b
    for code in (codes[i], 3):
        a, b = b + code * 200, a
    for step in range(b % 4):
        b += step + 1
    row[0], row[1] = extremes(values=(i - 3, x[i] * i))
    row[2], row[3], row[4] = y[i] / f32(3.0), a / b, (i - 2) ** 3 + (2 if codes[i] else -(y[i] ** 2.0))
    row[5] = max(u64(i), bits_of(x[i]) >> 60) + 1
    row[6] = own[0] + atomic_add(own, 0, 5) * 2 + own[0] * 10
    row[7] = (i > 2) + (i & 1 == 0 and not atomic_add(own, 0, 1)) + own[0]


def test_what_the_cpu_accepts_gives_pythons_results_on_every_device(backend):
    x, y = np.random.default_rng(0).normal(size=(2, 8))
    arrays = x, y.astype(np.float32), np.arange(8, dtype=np.uint8) * 30, np.arange(8), np.zeros(80)
    buffers = [backend.upload(array.copy()) for array in arrays]
    for i in range(8):
        interpret(mix_types, (i, *arrays))

    backend.map(mix_types, 8, *buffers)

    assert arrays[-1][[30, 35, 36, 37]].tolist() == [0, 3 + 1, 3 + 3 * 2 + 80, 1 + 8]
    # Python squares a float32 before it widens it.
    np.testing.assert_allclose(backend.download(buffers[-1])[4::10], arrays[-1][4::10], rtol=1e-6)
    assert (
        np.delete(backend.download(buffers[-1]), np.s_[4::10]).tolist() == np.delete(arrays[-1], np.s_[4::10]).tolist()
    )


def undecorated(a):
    return a


def measures(i: i64, a: Array[f64]) -> None:
    a[i] = len(a)


def calls_a_plain_function(i: i64, a: Array[f64]) -> None:
    a[i] = undecorated(1.0)


def prefetches(i: i64, a: Array[f64]) -> None:
    prefetch(a, i)


def calls_a_sine(i: i64, a: Array[f64]) -> None:
    a[i] = np.sin(1.0)


def changes_type(i: i64, a: Array[f64]) -> None:
    total = 0
    total += a[i]


def counts_from_the_end(i: i64, a: Array[f64]) -> None:
    a[-1] = 0.0


def confuses_arrays(i: i64, a: Array[f64]) -> None:
    atomic_add(a, i, 1)


def lacks_types(i, a):
    pass


def recurses(i: i64, a: Array[f64]) -> None:
    recurses(i, a)


@pytest.mark.parametrize(
    ("function", "cure"),
    [
        (measures, "pass it as an argument"),
        (calls_a_plain_function, "mark it with @device_function"),
        (prefetches, "under @jit"),
        (calls_a_sine, "np.sin cannot be called.* log1p"),
        (changes_type, "start with a float"),
        (counts_from_the_end, "count from the start"),
        (confuses_arrays, r"Array\[i64\] is needed here, not Array\[f64\]"),
        (lacks_types, "needs a type"),
        (recurses, "write it as a loop"),
    ],
)
def test_what_one_device_cannot_run_is_refused_on_all(backend, function, cure):
    with pytest.raises(FormulaError, match=cure):
        backend.map(kernel(function), 1, backend.zeros(1, np.float64))
