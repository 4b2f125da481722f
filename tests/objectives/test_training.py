"""Whole fits with each objective: against LightGBM, across devices, and through the model file."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import emberboost as lgb
from loss_kit import labels_for

# Only the hessian limits a leaf: LightGBM estimates row counts from hessians, where we count.
BASE = {"verbose": -1, "num_threads": 1, "num_leaves": 4, "min_data_in_leaf": 1, "min_sum_hessian_in_leaf": 1.5}
PLAIN = "regression_l1 huber fair poisson quantile mape gamma tweedie binary cross_entropy cross_entropy_lambda"
LIGHTGBMS = [
    {"objective": "regression", "reg_sqrt": True},
    *({"objective": name} for name in PLAIN.split()),
    {"objective": "multiclass", "num_class": 4},
    {"objective": "multiclassova", "num_class": 4},
    {"objective": "lambdarank"},
]
# One of each way to meet the round loop; the other losses' gradients are compared by themselves.
FAMILIES = [
    {"objective": "regression_l1"},
    {"objective": "lambdarank"},
    {"objective": "rank_xendcg"},
    {"objective": "multi:softmax", "num_class": 4},
    {"objective": "quantile", "alpha": [0.2, 0.8]},
]


def problem(objective, n=600):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n, 3))
    extra = {"group": [20] * (n // 20)} if "rank" in objective else {}
    if objective != "mape":  # There LightGBM takes one row's weight for every hessian.
        extra["weight"] = rng.uniform(0.3, 2, n)
    return x, labels_for(objective, rng, x[:, 0] - x[:, 1] / 2), extra


def fit(library, params, x, y, extra=None, rounds=5, device="cpu"):
    data, history = library.Dataset(x, y, **(extra or {})), {}
    params = {**BASE, **params, "device_type": device}
    model = library.train(params, data, rounds, valid_sets=[data], callbacks=[library.record_evaluation(history)])
    return model, {name: list(curve) for name, curve in history.get("training", {}).items()}


@pytest.mark.parametrize("params", LIGHTGBMS, ids=lambda params: params["objective"])
def test_fits_are_lightgbms(params):
    x, y, extra = problem(params["objective"])
    (ours, history), (theirs, expected) = (
        fit(library, params, x, y, extra) for library in (lgb, pytest.importorskip("lightgbm"))
    )
    # We sum gradients of about 20 bits, and LightGBM reads lambdarank's sigmoid from a table.
    assert_allclose(ours.predict(x), theirs.predict(x), rtol=1e-4, atol=1e-4)
    assert history == {name: pytest.approx(curve, rel=1e-5) for name, curve in expected.items()}


@pytest.mark.parametrize("params", FAMILIES, ids=lambda params: params["objective"])
def test_devices_grow_the_same_model(gpu_device, params):
    x, y, extra = problem(params["objective"])
    (here, history), (there, same) = (fit(lgb, params, x, y, extra, 3, device) for device in ("cpu", gpu_device))
    assert here.model_to_string() == there.model_to_string()
    assert history == same
    assert_array_equal(lgb.Booster(model_str=there.model_to_string()).predict(x), here.predict(x))


def assert_lightgbm_refuses(model):
    lightgbm = pytest.importorskip("lightgbm")
    with pytest.raises(lightgbm.basic.LightGBMError, match="objective"):
        lightgbm.Booster(model_str=model.model_to_string())


def test_multi_softmax_predicts_classes_and_evaluates_probabilities():
    x, y, _ = problem("multiclass")
    (classes, history), (chances, same) = (
        fit(lgb, {"objective": name, "num_class": 4}, x, y) for name in ("multi:softmax", "multi:softprob")
    )
    assert_array_equal(classes.predict(x), chances.predict(x).argmax(axis=1))
    assert history == same
    assert history["mlogloss"][-1] == pytest.approx(-np.log(chances.predict(x)[np.arange(len(y)), y]).mean())
    assert_lightgbm_refuses(classes)


@pytest.mark.parametrize("name", ["regression", "mape", "poisson", "binary"])
def test_each_output_is_fitted_as_it_would_be_alone(name):
    x, first, extra = problem(name)
    columns = [first, labels_for(name, np.random.default_rng(1), x[:, 2])]
    model, history = fit(lgb, {"objective": name}, x, np.column_stack(columns), extra)
    alone = [fit(lgb, {"objective": name}, x, column, extra) for column in columns]
    expected = np.column_stack([single.predict(x) for single, _ in alone])
    assert_array_equal(lgb.Booster(model_str=model.model_to_string()).predict(x), expected)
    for metric, curve in history.items():
        assert_allclose(curve, np.mean([curves[metric] for _, curves in alone], axis=0), rtol=1e-14)
    assert_lightgbm_refuses(model)


def test_devices_fit_several_outputs_alike(gpu_device):
    x, y, _ = problem("mape")
    both = np.column_stack([y, x[:, 2]])
    here, there = (fit(lgb, {"objective": "mape"}, x, both, rounds=2, device=name) for name in ("cpu", gpu_device))
    assert (here[0].model_to_string(), here[1]) == (there[0].model_to_string(), there[1])


def test_several_quantiles_cover_their_shares_and_never_cross():
    x, y, _ = problem("quantile", 3000)
    levels = [0.1, 0.48, 0.5, 0.9]
    model, history = fit(lgb, {"objective": "quantile", "alpha": levels}, x, y, rounds=40)
    bands = model.predict(x)
    assert (np.diff(model.predict(x, raw_score=True)) < 0).any()
    assert (np.diff(bands) >= 0).all()
    assert_allclose((y[:, None] < bands).mean(axis=0), levels, atol=0.03)
    errors = y[:, None] - bands
    assert history["quantile"][-1] == pytest.approx(np.mean(errors * (np.array(levels) - (errors < 0))))
    assert_lightgbm_refuses(model)


@lgb.loss
def squared_error(score, label):
    return score - label, 1


def test_a_formula_trains_as_the_built_in_does(device):
    x, y, _ = problem("regression")
    own, history = fit(lgb, {"objective": squared_error, "metric": "l2"}, x, y, device=device)
    built_in, expected = fit(lgb, {"objective": "regression", "boost_from_average": False}, x, y)
    assert_array_equal(own.predict(x), built_in.predict(x))
    assert history == expected


@pytest.mark.parametrize("spread", [30, 1e5])
def test_fair_converges_on_labels_of_any_spread(device, spread):
    x = np.random.default_rng(0).normal(size=(1000, 2))
    y = spread * (9 + x[:, 0])
    params = {"objective": "fair", "device_type": device, "verbosity": -1}
    predicted = lgb.train(params, lgb.Dataset(x, y), 30).predict(x)
    assert np.median(np.abs(predicted - y)) < 0.1 * spread
