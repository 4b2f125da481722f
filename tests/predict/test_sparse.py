"""Compressed rows are predicted and explained as the same rows in full are."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

from emberboost.data import table
from sparse_cases import SPARSE_CATEGORICAL, compressed, sparse_table
from tree_cases import fit

CASES = [
    ({"num_leaves": 4}, {}),  # Reads so few columns that pieces are spread out whole.
    ({}, {}),
    ({}, {"pred_leaf": True, "start_iteration": 1}),
    ({"linear_tree": True}, {"num_iteration": 3}),
    ({"objective": "multiclass", "num_class": 3}, {"pred_early_stop": True, "pred_early_stop_freq": 2}),
]


@pytest.mark.parametrize(("params", "options"), CASES)
def test_predictions_equal_those_of_dense_rows(device, params, options, monkeypatch):
    monkeypatch.setattr(table, "_PIECE_ENTRIES", 9000)
    x, y = sparse_table(0, 7000)
    params = {"num_leaves": 120, "min_data_in_leaf": 3, **params}
    model = fit(x, np.digitize(y, [-0.5, 0.5]), 5, data={"categorical_feature": SPARSE_CATEGORICAL}, **params)
    x[np.random.default_rng(0).random(x.shape) < 0.5] = 0
    assert_array_equal(model.predict(compressed(x), device_type=device, **options), model.predict(x, **options))


def test_explanations_equal_those_of_dense_rows(device):
    x, y = sparse_table(1, 500)
    model = fit(x, y, num_leaves=8)
    values = model.predict(scipy.sparse.csc_matrix(x), pred_contrib=True, device_type=device)
    assert_array_equal(values.toarray(), model.predict(x, pred_contrib=True))
