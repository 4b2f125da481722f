"""One tree with vector leaves for all outputs."""

import lightgbm
import numpy as np
import pytest

from emberboost.base.errors import InputError
from tree_cases import MIXED_CATEGORICAL, fit, mixed_table, numeric_table, train_on_shards, tree_field, trees_text

SHARED = {"multi_strategy": "multi_output_tree"}
CATEGORIES = {"categorical_feature": MIXED_CATEGORICAL}


def three_labels(x, y):
    return np.column_stack([y, 3 * np.nan_to_num(x[:, 1]) - y, np.sin(2 * x[:, 2]) + x[:, 4]])


@pytest.mark.parametrize("l2", [0, 25])
def test_predictions_are_those_of_xgboosts_vector_leaves(l2):
    xgboost = pytest.importorskip("xgboost")
    x, y = numeric_table(1)
    x, labels = np.round(2 * x), three_labels(x, y)  # Few values, so both libraries try the same thresholds.
    theirs = xgboost.train(
        {**SHARED, "max_depth": 4, "eta": 0.5, "lambda": l2, "min_child_weight": 0.5, "base_score": 0, "nthread": 1},
        xgboost.DMatrix(x, labels),
        4,
    )
    params = {"max_depth": 4, "learning_rate": 0.5, "lambda_l2": l2, "min_data_in_leaf": 1, "min_data_in_bin": 1}
    ours = fit(x, labels, 4, boost_from_average=False, **params, **SHARED)
    np.testing.assert_allclose(ours.predict(x), theirs.predict(xgboost.DMatrix(x)), atol=1e-4)  # Theirs are float32.


@pytest.mark.parametrize("params", [{}, {"zero_as_missing": True, "max_depth": 4}, {"max_cat_to_onehot": 100}], ids=str)
def test_proportional_labels_get_the_splits_of_one(params):
    x, y = mixed_table(2, n_levels=60)
    alone = fit(x, y, data=CATEGORIES, num_leaves=12, **params).predict(x)
    labels = np.column_stack([0 * y, y, -y])
    shared = fit(x, labels, data=CATEGORIES, num_leaves=12, **params, **SHARED).predict(x)
    np.testing.assert_allclose(shared, np.column_stack([0 * y, alone, -alone]), atol=1e-12)


@pytest.mark.parametrize(
    "params",
    [
        {"bagging_fraction": 0.7, "bagging_freq": 1, "feature_fraction_bynode": 0.7},
        {"objective": "l1", "extra_trees": True, "max_bin": 400},
        {"objective": "binary", "min_sum_hessian_in_leaf": 20, "cegb_penalty_feature_lazy": [0.01] * 8},
        {"monotone_constraints": [1, 1, -1, 0, 0, 0, 0, 0], "path_smooth": 5},
    ],
    ids=str,
)
def test_devices_grow_equal_trees_whose_splits_are_shared(gpu_device, params):
    x, y = mixed_table(3, 2000, n_levels=60)
    labels = three_labels(x, y) > 0.5 if params.get("objective") == "binary" else three_labels(x, y)
    booster = fit(x, labels, data=CATEGORIES, **params, **SHARED)
    leaves = booster.predict(x, pred_leaf=True).reshape(len(x), 3, 3)
    assert leaves.max() > 5
    assert (leaves == leaves[:, :, :1]).all()
    assert trees_text(fit(x, labels, data=CATEGORIES, device_type=gpu_device, **params, **SHARED)) == trees_text(
        booster
    )


def test_the_least_gain_applies_to_the_sum_over_outputs():
    x, y = numeric_table(8)
    gains = np.array(tree_field(fit(x, three_labels(x, y), 1, min_gain_to_split=300, **SHARED), "split_gain"))
    assert gains.shape[1] < 30
    assert gains.max(axis=0).min() < 300 < gains.sum(axis=0).min()


def test_every_output_is_monotone():
    x, y = numeric_table(4)
    booster = fit(x, three_labels(x, y), 10, monotone_constraints=[1, 0, -1, 0, 0, 0], **SHARED)
    for column, sign in ((0, 1), (2, -1)):
        probe = np.repeat(x[:200], 40, axis=0)
        probe[:, column] = np.tile(np.linspace(-3, 3, 40), 200)
        steps = sign * np.diff(booster.predict(probe).reshape(200, 40, 3), axis=1)
        assert steps.min() == 0 < steps.max()


def test_classes_share_a_tree_that_lightgbm_can_read():
    x, y = numeric_table(5)
    classes = np.digitize(y, [-1, 1])
    booster = fit(x, classes, 30, objective="multiclass", num_class=4, **SHARED)  # One class has no rows.
    assert np.mean(booster.predict(x).argmax(axis=1) == classes) > 0.9
    assert len({tuple(thresholds) for thresholds in tree_field(booster, "threshold")[:4]}) == 1
    np.testing.assert_allclose(lightgbm.Booster(model_str=booster.model_to_string()).predict(x), booster.predict(x))


def test_two_shards_grow_the_trees_of_one(device):
    x, y = mixed_table(6, 1500, n_levels=20)
    classes, params = np.digitize(y, [-1, 1]), {"objective": "multiclass", "num_class": 3, "verbosity": -1, **SHARED}
    (whole,) = train_on_shards(x, classes, {}, params | {"device_type": "cpu"}, [0, 1500])
    shards = train_on_shards(x, classes, {}, params | {"device_type": device}, [0, 400, 1500])
    assert shards == [whole, whole]


def test_options_that_steer_a_single_tree_are_refused():
    x, y = numeric_table(7, 100)
    with pytest.raises(InputError, match="cannot be combined"):
        fit(x, three_labels(x, y), monotone_constraints=[1] * 6, monotone_constraints_method="advanced", **SHARED)
