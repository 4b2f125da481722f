import lightgbm
import numpy as np
import pytest

import emberboost
from boosting_kit import assert_predictions_close
from tree_cases import fit, numeric_table, tree_field, trees_text

X, Y = numeric_table(4, 1000)
NEW_X, NEW_Y = numeric_table(5, 800)
NEW_Y = 1.5 * NEW_Y + 1
WEIGHTS = np.random.default_rng(0).uniform(0.2, 2, 800)


@pytest.mark.parametrize(
    ("params", "labels"),
    [
        ({"lambda_l1": 2, "lambda_l2": 5, "max_delta_step": 1.5}, np.asarray),
        ({"objective": "binary"}, lambda y: y > 0),
        ({"objective": "multiclass", "num_class": 3}, lambda y: np.digitize(y, [-1, 1])),
        ({"linear_tree": True, "linear_lambda": 2}, np.asarray),
        ({"boosting": "dart", "skip_drop": 0}, np.asarray),
    ],
)
def test_a_refitted_model_is_lightgbms(device, params, labels):
    theirs = fit(X, labels(Y), 4, lightgbm, num_leaves=6, **params)
    ours = emberboost.Booster(model_str=theirs.model_to_string())
    before, arguments = trees_text(ours), {"data": NEW_X, "label": labels(NEW_Y), "decay_rate": 0.3, "weight": WEIGHTS}
    refitted = ours.refit(**arguments, device_type=device)
    assert_predictions_close(refitted, theirs.refit(**arguments), X)
    assert trees_text(refitted) == trees_text(ours.refit(**arguments, device_type="cpu"))
    assert trees_text(ours) == before


def test_a_random_forests_leaves_become_the_means_of_their_new_rows():
    forest = fit(X, Y, 3, boosting="rf", feature_fraction=0.5, num_leaves=4).refit(NEW_X, NEW_Y, decay_rate=0)
    for leaves, values in zip(forest.predict(NEW_X, pred_leaf=True).T, tree_field(forest, "leaf_value"), strict=True):
        np.testing.assert_allclose(values, np.bincount(leaves, NEW_Y) / np.bincount(leaves), atol=1e-6)


def test_path_smoothing_pulls_toward_the_parent():
    stump = fit(X, Y, 1, num_leaves=2, path_smooth=100, boost_from_average=False, learning_rate=0.5)
    leaves, parent = stump.predict(NEW_X, pred_leaf=True).ravel(), tree_field(stump, "internal_value")[0]
    expected = (0.5 * np.bincount(leaves, NEW_Y) + 100 * parent) / (np.bincount(leaves) + 100)
    np.testing.assert_allclose(
        tree_field(stump.refit(NEW_X, NEW_Y, decay_rate=0), "leaf_value")[0], expected, atol=1e-5
    )
