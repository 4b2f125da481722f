import math

import numpy as np
import pytest

from emberboost.formulas import maths
from emberboost.formulas.language import Array, f64, i64, kernel
from loss_kit import CPU

NAMES = ("exp", "expm1", "log", "log1p", "power")
EDGES = np.array([0.0, 5e-324, 2.0**-1022, 1e-300, 1e-17, 0.5, 1, 2, 3, 36, 709.78, 709.79, 745.1, 745.2, 1e308])
EDGES = np.concatenate([EDGES, -EDGES, [np.inf, -np.inf, np.nan]])
has_long_double = np.finfo(np.longdouble).nmant > 60


@kernel
def every_function(i: i64, x: Array[f64], y: Array[f64], n: i64, out: Array[f64]) -> None:
    out[i] = maths.exp(x[i])
    out[n + i] = maths.expm1(x[i])
    out[2 * n + i] = maths.log(x[i])
    out[3 * n + i] = maths.log1p(x[i])
    out[4 * n + i] = maths.power(x[i], y[i])


def arguments():
    rng = np.random.default_rng(0)
    n = 20_000
    spans = [rng.uniform(-750, 750, n), rng.normal(size=n), rng.uniform(0.5, 2, n), rng.normal(size=n) * 1e-5]
    x = np.concatenate([*spans, 2.0 ** rng.uniform(-1074, 1023, n)])
    y = rng.uniform(-745, 709, len(x)) / np.log(np.abs(x)) * rng.choice([1, 0.01], len(x))
    y = np.where(x < 0, np.round(y), y)
    return np.concatenate([x, np.repeat(EDGES, len(EDGES))]), np.concatenate([y, np.tile(EDGES, len(EDGES))])


def compute(backend, x, y):
    out = backend.empty(len(NAMES) * len(x), np.float64)
    backend.map(every_function, len(x), backend.upload(x), backend.upload(y), len(x), out)
    return dict(zip(NAMES, backend.download(out).reshape(len(NAMES), -1), strict=True))


@pytest.mark.parametrize(("name", "ulps"), [("exp", 1.1), ("expm1", 1.6), ("log", 1), ("log1p", 1), ("power", 1.6)])
def test_close_to_extended_precision(name, ulps):
    x, y = arguments()
    got = compute(CPU, x, y)[name]
    with np.errstate(all="ignore"):
        exact = getattr(np, name)(x.astype(np.longdouble), *([y.astype(np.longdouble)] * (name == "power")))
        rounded = exact.astype(np.float64)
    special = ~np.isfinite(rounded) | (exact == 0)
    np.testing.assert_array_equal(got[special], rounded[special])
    np.testing.assert_array_equal(np.signbit(got[exact == 0]), np.signbit(rounded[exact == 0]))
    errors = np.abs(got[~special] - exact[~special]) / np.spacing(np.abs(rounded[~special]))
    assert errors.max() <= (ulps if has_long_double else ulps + 1)


def test_devices_give_the_same_bits(gpu_backend):
    x, y = arguments()
    np.testing.assert_equal(compute(gpu_backend, x, y), compute(CPU, x, y))


def test_plain_python_gives_the_same_bits():
    x = np.random.default_rng(1).uniform(0, 9, 200)
    for name, expected in compute(CPU, x, -x).items():
        function = getattr(maths, name)
        assert [function(v, -v) if name == "power" else function(v) for v in x.tolist()] == expected.tolist()


def test_exact_cases_are_exact():
    assert (maths.exp(0.0), maths.log(1.0), maths.power(2.0, 10.0), maths.power(-3.0, 3.0)) == (1, 0, 1024, -27)
    assert (maths.softplus(1e4), maths.softplus(0.0), maths.logistic(0.0)) == (1e4, math.log(2), 0.5)
