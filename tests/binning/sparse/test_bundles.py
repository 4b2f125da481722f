import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

import emberboost as lgb
from emberboost.binning.sparse.bundles import find_bundles, first_cells
from emberboost.runtime.select import cpu_backend
from sparse_cases import compressed, sparse_table


def rows_of(x, **params):
    binned = lgb.Dataset(x, params={"verbosity": -1, "device_type": "cpu", **params}).construct()._bins.binned
    return binned.on(binned.backend)


def one_hot(n_groups, n_levels, n_rows=3000):
    levels = np.random.default_rng(0).integers(n_levels, size=(n_rows, n_groups)) + n_levels * np.arange(n_groups)
    return scipy.sparse.csr_matrix((np.ones(levels.size), levels.ravel(), n_groups * np.arange(n_rows + 1)))


@pytest.mark.parametrize(("n_groups", "n_levels", "n_bundles"), [(3, 30, 3), (70, 10, 70), (1, 400, 2)])
def test_one_hot_columns_take_a_byte_for_each_group(n_groups, n_levels, n_bundles):
    by_rows = rows_of(one_hot(n_groups, n_levels, 30_000)).by_rows(cpu_backend())
    assert (by_rows.n_bundles, by_rows.cells.size) == (n_bundles, 0)


def test_bundling_can_be_turned_off():
    by_rows = rows_of(one_hot(3, 30), enable_bundle=False).by_rows(cpu_backend())
    assert (by_rows.n_bundles, by_rows.cells.size) == (0, 9000)


def test_one_shared_row_keeps_two_columns_apart():
    x = one_hot(1, 30).tolil()
    x[x[:, 0].nonzero()[0][-1], 1] = 1
    rows = rows_of(x)
    bundles = find_bundles(rows.entries, rows.bins, may_share=True)
    assert bundles[0] != bundles[1]


@pytest.mark.parametrize("seed", range(4))
def test_rows_hold_exactly_the_cells_of_the_columns(seed):
    x = scipy.sparse.hstack([compressed(sparse_table(seed, 3000)[0]), one_hot(70, 12)], "csc")
    rows = rows_of(x[:, np.random.default_rng(seed).permutation(x.shape[1])], max_bin=(15, 400)[seed % 2])
    entries, by_rows = rows.entries, rows.by_rows(cpu_backend())
    expected = np.repeat(first_cells(rows.bins)[:-1], np.diff(entries.starts)) + entries.bins
    bundled = by_rows.cell_of_code.reshape(-1, 256)[np.arange(by_rows.n_bundles), by_rows.codes.reshape(3000, -1)]
    assert by_rows.n_bundles and by_rows.cells.size
    for row in range(0, 3000, 7):
        listed = by_rows.cells[by_rows.starts[row] : by_rows.starts[row + 1]]
        assert (np.diff(listed) > 0).all()
        assert_array_equal(np.sort([*listed, *bundled[row][bundled[row] >= 0]]), expected[entries.rows == row])
