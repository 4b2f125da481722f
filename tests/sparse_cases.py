"""Seeded sparse tables with every kind of column."""

import numpy as np
import scipy.sparse

SPARSE_CATEGORICAL = [4, 5, 6]
N_COLUMNS = 160
ONE_HOT = slice(10, 50)  # Two groups of 20 exclusive columns.


def sparse_table(seed, n_rows=1500):
    """Return a dense array that is mostly zeros, and a signal in which each kind of column has a part."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n_rows, N_COLUMNS))
    shares = np.concatenate([[1, 0.5, 0.2, 0, 0.4, 0.3, 0.9, 0.6, 0.1, 0.1], 1.5 / np.arange(10, N_COLUMNS)])
    x[:, 8], x[:, 9], x[:, 100:] = np.abs(x[:, 8]), -np.abs(x[:, 9]), np.ceil(np.abs(x[:, 100:]))
    for column, levels in zip(SPARSE_CATEGORICAL, (3, 12, 40), strict=True):
        x[:, column] = rng.integers(levels, size=n_rows)
    x[rng.random(x.shape) >= shares] = 0
    x[:, ONE_HOT] = np.eye(20)[rng.integers(20, size=(n_rows, 2))].reshape(n_rows, -1)
    effects = 3 * rng.normal(size=N_COLUMNS)
    effects[:8] = 0.5, -1, 1, 0, 0, 0, 0, 0.7
    y = x @ effects + 0.3 * rng.normal(size=n_rows)
    for column in SPARSE_CATEGORICAL:
        y += 1.5 * rng.normal(size=40)[x[:, column].astype(int)]
    for column, effect in ((1, 3.0), (5, 2.0), (9, -4.0), (60, 5.0)):
        is_missing = rng.random(n_rows) < 0.05
        x[is_missing, column] = np.nan
        y += effect * is_missing
    x[rng.integers(n_rows, size=9), 2] = 1e-40, -1e-40, np.inf, -np.inf, 1e-36, 5, 5, 5, 5
    return x, y / y.std()


def compressed(x):
    return scipy.sparse.csr_matrix(x)
