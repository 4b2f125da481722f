import numpy as np
import pytest

import emberboost as lgb

X = np.random.default_rng(0).normal(size=(200, 3))
Y = (X[:, 0] > 0.5) * 1.0


@pytest.mark.parametrize("rounds", [1, 3])
@pytest.mark.parametrize(
    "params",
    [
        {"learning_rate": np.inf},
        {"learning_rate": np.inf, "linear_tree": True},
        {"learning_rate": np.inf, "boosting": "dart"},
        {"learning_rate": 1e308, "objective": "binary"},
        {"objective": "binary", "sigmoid": 1e-320},
        {"objective": "binary", "sigmoid": 1e-320, "boosting": "rf", "feature_fraction": 0.5},
        {"objective": "multiclassova", "num_class": 2, "sigmoid": 1e-320, "min_data_in_leaf": 500},
    ],
)
def test_leaves_that_overflow_are_an_error(device, params, rounds):
    with pytest.raises(lgb.InputError, match=r"not finite.*learning_rate, sigmoid"):
        lgb.train(params | {"device_type": device, "verbosity": -1}, lgb.Dataset(X, Y), rounds)


def test_the_model_before_an_overflow_stays_whole():
    booster = lgb.Booster({"verbosity": -1}, lgb.Dataset(X, Y))
    booster.update()
    with pytest.raises(lgb.InputError, match="Round 2"):
        booster.reset_parameter({"learning_rate": np.inf}).update()
    assert lgb.Booster(model_str=booster.model_to_string()).num_trees() == 1
