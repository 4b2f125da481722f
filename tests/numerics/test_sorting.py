import numpy as np
import pytest

from emberboost.base.errors import InputError
from emberboost.numerics.sorting import RunningTotals, Sorter


@pytest.mark.parametrize("sizes", [[], [1], [32], [33], [40_001], [3, 0, 70, 1, 500, 64, 17_000, 2]], ids=str)
@pytest.mark.parametrize("n_values", [3, 10**9])
def test_the_order_is_numpys_stable_one(backend, sizes, n_values):
    rng = np.random.default_rng(0)
    starts = np.concatenate([[0], np.cumsum(sizes)]).astype(np.int64)
    values = rng.integers(-n_values, n_values, starts[-1]) / 7
    values[::11] = rng.choice([np.inf, -np.inf, 0.0, -0.0, np.nan, 5e-324], len(values[::11]))
    keys, order = map(backend.download, Sorter(backend, starts).sort(backend.upload(values)))
    np.testing.assert_array_equal(order, np.lexsort([-values, np.repeat(np.arange(len(sizes)), sizes)]))
    ordered = np.nan_to_num(values[order], nan=-1e300)
    np.testing.assert_array_equal(keys[1:] == keys[:-1], ordered[1:] == ordered[:-1])


@pytest.mark.parametrize("n", [1, 16, 17, 40_001])
def test_running_totals(backend, n):
    values = np.random.default_rng(n).integers(-(2**44), 2**44, n)
    totals = RunningTotals(backend, n)
    for _ in range(2):
        backend.write(totals.values, values)
        totals.accumulate()
        np.testing.assert_array_equal(backend.download(totals.values), np.cumsum(values) - values)


def test_too_many_values_are_refused_before_any_allocation(backend):
    with pytest.raises(InputError, match="limited"):
        Sorter(backend, np.array([0, 2**31]))
