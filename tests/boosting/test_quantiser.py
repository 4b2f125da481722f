import lightgbm
import numpy as np
import pytest

from boosting_kit import BY_WEIGHT, assert_predictions_close
from emberboost.base.errors import InputError
from tree_cases import fit, numeric_table, tree_field

X, Y = numeric_table(2, 1000)
NEAREST = {"use_quantized_grad": True, "stochastic_rounding": False, "num_leaves": 4}


@pytest.mark.parametrize("n_bins", [7, 30])
@pytest.mark.parametrize("renews", [False, True])
def test_rounding_to_the_nearest_level_gives_lightgbms_model(device, n_bins, renews):
    params = {**NEAREST, "num_grad_quant_bins": n_bins, "quant_train_renew_leaf": renews, "lambda_l2": 3}
    assert_predictions_close(fit(X, Y, 3, device_type=device, **params), fit(X, Y, 3, lightgbm, **params), X)


def test_hessians_get_twice_the_levels_of_each_sign_of_gradients():
    weights = np.random.default_rng(0).uniform(0.1, 2, len(Y)).astype(np.float32)

    def rounded(values, n_levels):
        step = np.abs(values).max() / n_levels
        return np.round(values / step) * step

    def twin(scores, data):
        return rounded((scores - Y) * weights, 5), rounded(weights, 10)

    params = {**NEAREST, **BY_WEIGHT, "num_grad_quant_bins": 10, "boost_from_average": False}
    assert_predictions_close(
        fit(X, Y, 3, data={"weight": weights}, **params), fit(X, Y, 3, objective=twin, **BY_WEIGHT), X
    )


def test_stochastic_rounding_keeps_the_mean_that_the_nearest_level_loses():
    x = np.repeat([[0.0], [1.0]], 5000, axis=0)
    y = np.repeat([0.2, 1.0], 5000)
    params = {"use_quantized_grad": True, "num_grad_quant_bins": 2, "boost_from_average": False, "learning_rate": 1}
    low = [tree_field(fit(x, y, 1, seed=seed, **params), "leaf_value")[0][0] for seed in (1, 2)]
    np.testing.assert_allclose(low, 0.2, atol=0.023)  # Four standard deviations.
    assert low[0] != low[1]
    assert tree_field(fit(x, y, 1, stochastic_rounding=False, **params), "leaf_value")[0][0] == 0


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_rounding_does_not_hide_a_gradient_that_is_not_finite(device, value):
    def objective(scores, data):
        return np.where(np.arange(len(Y)) == 7, value, scores - Y), np.ones(len(Y))

    with pytest.raises(InputError, match="gradient of row 7"):
        fit(X, Y, 1, objective=objective, use_quantized_grad=True, boosting="goss", learning_rate=2, device_type=device)
