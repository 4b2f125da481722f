"""Feature values and memory layouts, on every device."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

import emberboost as gbdt
from user_kit import fit, smooth

pytestmark = pytest.mark.usefixtures("on_each_device")


def test_infinities_are_ordered_values_and_distinct_from_nan():
    levels = np.array([-np.inf, -2.0, 3.0, np.inf, np.nan])
    X = np.repeat(levels, 80).reshape(-1, 1)
    target = np.array([0.0, 0.0, 1.0, 1.0, 10.0])
    model = fit(X, np.repeat(target, 80), 1, learning_rate=1.0)
    for booster in (model, gbdt.Booster(model_str=model.model_to_string())):
        assert_allclose(booster.predict(levels.reshape(-1, 1)), target, atol=1e-5)
    assert model.dump_model()["tree_info"][0]["num_leaves"] >= 3


def test_integers_above_two_to_the_24_stay_distinct():
    days = np.arange(20240101, 20240109, dtype=np.int64)
    X = np.repeat(days, 50).reshape(-1, 1)
    y = (X[:, 0] % 2).astype(float)
    assert_allclose(fit(X, y, 20, learning_rate=0.5).predict(X), y, atol=0.01)


def test_strided_fortran_and_read_only_arrays_equal_their_copies():
    X, y = smooth(8)
    y = y.astype(np.float32)
    expected = fit(X, y).predict(X)
    strided_y = np.column_stack([y, -y])[:, 0]
    frozen = X.copy()
    frozen.flags.writeable = False
    views = [np.asfortranarray(X), np.repeat(X, 2, axis=1)[:, ::2], X[::-1].copy()[::-1], frozen]
    for view in views:
        assert_array_equal(fit(view, strided_y).predict(view), expected)


def test_stored_zeros_and_unsorted_indices_do_not_change_a_sparse_matrix():
    X, y = smooth(9)
    X[np.abs(X) < 0.6] = 0.0
    n, k = X.shape
    # Every cell is stored, zeros included, and each row lists its columns last to first.
    columns = np.tile(np.arange(k)[::-1], n)
    untidy = sp.csr_matrix((X[:, ::-1].ravel(), columns, np.arange(0, n * k + 1, k)), shape=(n, k))
    assert untidy.nnz == n * k and not untidy.has_sorted_indices
    dense = fit(X, y)
    assert_array_equal(dense.predict(untidy), dense.predict(X))
    assert_array_equal(dense.predict(sp.csr_matrix(X)), dense.predict(X))
    assert_allclose(fit(untidy, y).predict(X), dense.predict(X), atol=1e-6)


def test_constant_features_predict_the_weighted_mean():
    rng = np.random.default_rng(10)
    X = np.tile([3.0, 0.0, np.nan], (300, 1))
    y, w = rng.normal(5, 2, 300), rng.uniform(0.1, 3, 300)
    model = fit(X, y, data={"weight": w})
    for booster in (model, gbdt.Booster(model_str=model.model_to_string())):
        assert_allclose(booster.predict(X[:5]), np.average(y, weights=w), rtol=1e-6)
