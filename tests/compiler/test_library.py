"""The functions of `math` and NumPy, and `**`, in compiled code."""

import math
from math import log as logarithm

import numpy as np
import pytest

import emberboost as lgb
from emberboost.formulas.language import Array, device_function, f64, i64, kernel
from emberboost.runtime.cpu import CpuBackend

N_RESULTS = 28


def results(a: f64, b: f64) -> tuple[(f64,) * N_RESULTS]:
    return (
        *(np.exp(a), np.exp2(a), np.expm1(a), np.log(a), np.log2(a), np.log10(a), np.log1p(a), np.logaddexp(a, b)),
        *(np.sinh(a), np.cosh(a), np.tanh(a), np.sqrt(a), np.hypot(a, b), np.square(a), a**2, a**3, np.power(a, b)),
        *(np.abs(a), np.sign(a), np.copysign(a, b), np.floor(a), np.ceil(a), np.maximum(a, b), np.minimum(a, b)),
        np.clip(a, a_min=-1, a_max=b),
        np.where(np.isnan(a), 1, np.isinf(a) * 2 + np.isfinite(b) * 4),
        a**b,
        2**a,
    )


@kernel
def fill_results(i: i64, a: Array[f64], b: Array[f64], out: Array[f64]) -> None:
    at = i * N_RESULTS
    for result in results(a[i], b[i]):
        out[at] = result
        at += 1


def test_numpys_functions_keep_their_meaning_and_have_the_same_bits_everywhere(backend):
    rng = np.random.default_rng(0)
    edges = [0.0, -0.0, 1.0, -1.0, 8.0, 1000.0, 5e-324, 1e300, 710.2, -710.2, 25.0, np.inf, -np.inf, np.nan]
    a, b = rng.normal(size=(2, 2000)) * 10.0 ** rng.integers(-8, 3, size=(2, 2000))
    a, b = np.append(a, np.repeat(edges, len(edges))), np.append(b, np.tile(edges, len(edges)))
    with np.errstate(all="ignore"):
        expected = np.column_stack(device_function(results)(a, b))

    def on(backend):
        out = backend.empty(expected.size, np.float64)
        backend.map(fill_results, len(a), backend.upload(a), backend.upload(b), out)
        return backend.download(out).reshape(expected.shape)

    found = on(backend)
    for column in range(N_RESULTS):  # A few roundings. logaddexp cancels near zero.
        np.testing.assert_allclose(found[:, column], expected[:, column], 1e-15, 3e-16 if column == 7 else 1e-322)
    np.testing.assert_array_equal(found, on(CpuBackend()))


def as_a_user_writes_it(score, label):
    error, mean = score - label, math.exp(min(score, 30))
    slope = max(-2, min(error, 2)) / math.sqrt(1 + error**2) + (mean - logarithm(math.e) * label) / 10 ** (1 / 2)
    return slope, (1 + error**2) ** -1.5 + math.pow(mean, 0.5)


def test_a_loss_may_use_them(device):
    x = np.random.default_rng(0).normal(size=(300, 2))
    y = np.exp(x[:, 0] / 2)

    def fit(objective, device):
        params = {"objective": objective, "device_type": device, "num_leaves": 4, "verbose": -1}
        return lgb.train(params, lgb.Dataset(x, y), 3).predict(x)

    compiled = fit(lgb.loss(as_a_user_writes_it), device)

    assert compiled.tolist() == fit(lgb.loss(as_a_user_writes_it), "cpu").tolist()
    by_python = fit(lambda scores, _: np.array(list(map(as_a_user_writes_it, scores, y))).T, "cpu")
    assert compiled == pytest.approx(by_python, rel=1e-5)  # Gradients are rounded to float32.
