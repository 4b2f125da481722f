import math

import numpy as np
import pytest

from emberboost.numerics.exact_sums import ExactSums
from emberboost.runtime.cpu import CpuBackend
from loss_kit import ALONE, CPU, on_shards


def sums_of(backend, terms, collective=ALONE):
    terms = np.atleast_2d(np.asarray(terms, np.float64))
    sums = ExactSums(backend, collective, terms.shape[1], len(terms))
    sums.add_rows(backend.upload(terms))
    return sums.take()


def hard_terms(n):
    rng = np.random.default_rng(n)
    wide = rng.normal(size=n) * 2.0 ** rng.integers(-1074, 1000, n)
    cancelling = np.where(np.arange(n) % 3 == 0, rng.normal(size=n), 0.0)
    cancelling[1::3][: n // 3] = wide[: n // 3]
    cancelling[2::3][: n // 3] = -wide[: n // 3][::-1]
    return np.array([rng.normal(size=n), wide, cancelling, rng.integers(-9, 9, n) * 5e-324])


@pytest.mark.parametrize("n", [0, 1, 257, 70_001])  # The last one spreads over copies of the sums.
def test_sums_are_correctly_rounded(backend, n):
    terms = hard_terms(n)
    assert sums_of(backend, terms) == [math.fsum(row) for row in terms]


def test_threads_and_shards_change_nothing():
    terms = hard_terms(40_000)
    expected = [math.fsum(row) for row in terms]
    assert sums_of(CpuBackend(3), terms) == expected
    assert on_shards([0, 7, 7, 40_000], lambda rows, shard: sums_of(CPU, terms[:, rows], shard)) == [expected] * 3


def test_infinities_nan_and_overflow(backend):
    inf, big = np.inf, 1.7e308
    terms = [[1, inf, 2], [1, -inf, -inf], [inf, -inf, 0], [np.nan, 1, 1], [-big, -big, 1], [big, big, -big]]
    np.testing.assert_array_equal(sums_of(backend, terms), [inf, -inf, np.nan, np.nan, -inf, big])


def test_taking_starts_again_from_zero(backend):
    sums, ones = ExactSums(backend, ALONE, 100), backend.upload(np.ones(100))
    for n_adds in (2, 1):
        for _ in range(n_adds):
            sums.add_rows(ones)
        assert sums.take() == [100 * n_adds]
