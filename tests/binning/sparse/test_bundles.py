import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

import emberboost as lgb
from emberboost.binning.sparse.bundles import find_bundles, row_cells
from emberboost.runtime.select import cpu_backend
from sparse_cases import compressed, sparse_table


def rows_of(x, **params):
    binned = lgb.Dataset(x, params={"verbosity": -1, "device_type": "cpu", **params}).construct()._bins.binned
    return binned.on(binned.backend)


def cells_by_row(rows):
    """With each feature's cells side by side."""
    features, n_bins = rows.bins.features.copy(), rows.bins.features["n_bins"]
    features["first_cell"], features["cell_stride"] = n_bins.cumsum() - n_bins, 1
    return row_cells(rows, cpu_backend(), features, int(n_bins.sum())), features["first_cell"]


def one_hot(n_groups, n_levels, n_rows=3000):
    levels = np.random.default_rng(0).integers(n_levels, size=(n_rows, n_groups)) + n_levels * np.arange(n_groups)
    return scipy.sparse.csr_matrix((np.ones(levels.size), levels.ravel(), n_groups * np.arange(n_rows + 1)))


@pytest.mark.parametrize(("n_groups", "n_levels", "n_bundles"), [(3, 30, 3), (70, 10, 70), (1, 400, 2)])
def test_one_hot_columns_take_a_byte_for_each_group(n_groups, n_levels, n_bundles):
    by_rows, _ = cells_by_row(rows_of(one_hot(n_groups, n_levels, 30_000)))
    assert (by_rows.n_bundles, by_rows.cells.size) == (n_bundles + 1, 0)  # One more sums all rows.


def test_bundling_can_be_turned_off():
    by_rows, _ = cells_by_row(rows_of(one_hot(3, 30), enable_bundle=False))
    assert (by_rows.n_bundles, by_rows.cells.size) == (1, 9000)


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
    entries, (by_rows, first_cells) = rows.entries, cells_by_row(rows)
    expected = np.repeat(first_cells, np.diff(entries.starts)) + entries.bins
    cell_of_code = np.full(by_rows.n_cells, -1)
    for f in np.flatnonzero(by_rows.first_code_cells >= 0):
        own = first_cells[f] + np.delete(np.arange(rows.bins.features["n_bins"][f]), rows.bins.zero_bins[f])
        cell_of_code[by_rows.first_code_cells[f] :][: len(own)] = own
    bundled = cell_of_code[by_rows.bundle_start + 256 * np.arange(by_rows.n_bundles) + by_rows.codes.reshape(3000, -1)]
    assert by_rows.n_bundles > 1 and by_rows.cells.size
    for row in range(0, 3000, 7):
        listed = by_rows.cells[by_rows.starts[row] : by_rows.starts[row + 1]]
        assert (np.diff(listed) > 0).all()
        assert_array_equal(np.sort([*listed, *bundled[row][bundled[row] >= 0]]), expected[entries.rows == row])
