import numpy as np
import pytest

from emberboost.binning.sparse.sample import LONG_COLUMN, SHORT_COLUMN, sort_by_column
from emberboost.data.table import SparseTable
from emberboost.runtime.cpu import CpuBackend


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("absent", [0.0, np.nan])
def test_each_columns_sampled_values_are_sorted_as_numpy_sorts_them(dtype, absent, monkeypatch):
    monkeypatch.setattr("emberboost.binning.sparse.nonzeros.MIN_PART_ENTRIES", 500)
    rng, sizes = np.random.default_rng(0), [0, 1, SHORT_COLUMN - 1, SHORT_COLUMN, 700, 9, LONG_COLUMN, 5000]
    dense = (rng.normal(size=(7000, len(sizes))) * 10.0 ** rng.integers(-30, 30, (7000, 1))).astype(dtype)
    dense[::9] = rng.choice([np.nan, -np.nan, np.inf, -np.inf, 1e-42], dense[::9].shape)
    rows, in_full = np.sort(rng.permutation(7000)[:5000]), np.equal(sizes, 9)
    for column, size in enumerate(sizes):
        dense[rng.permutation(rows)[size:], column] = 0
    table = SparseTable.from_dense(dense)
    table.absent = absent

    values, starts = sort_by_column(CpuBackend(3), table, rows, in_full)

    for column, found in zip(dense[rows].T, np.split(values, starts[1:-1]), strict=True):
        stored = column[column != 0]
        n_absent = len(rows) - 9 if len(stored) == 9 else min(len(rows) - len(stored), 1)
        np.testing.assert_array_equal(found, np.sort([*stored, *[absent] * n_absent]))
