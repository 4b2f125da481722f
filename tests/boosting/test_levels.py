"""Predictions stay at the level of the labels: in a refit, under DART and on top of initial scores."""

import lightgbm
import numpy as np
import pytest
from numpy.testing import assert_allclose

import emberboost as gbdt
from user_kit import BASE, fit, smooth

pytestmark = pytest.mark.usefixtures("on_each_device")


def test_refitting_a_quantile_model_on_its_own_rows_keeps_its_coverage():
    X, y = smooth(1, n=1500)
    y = 250 + y + np.random.default_rng(1).normal(size=len(y))
    model = fit(X, y, 60, objective="quantile", alpha=0.8, num_leaves=8)
    assert 0.7 < (y <= model.predict(X)).mean() < 0.9
    assert 0.7 < (y <= model.refit(X, y).predict(X)).mean() < 0.9


def test_refitting_a_count_model_on_its_own_rows_keeps_its_mean():
    rng = np.random.default_rng(2)
    X = rng.normal(size=(1500, 3))
    visits = rng.poisson(120 * np.exp(0.2 * X[:, 0]))
    model = fit(X, visits, 60, objective="poisson")
    assert_allclose(model.predict(X).mean(), visits.mean(), rtol=0.02)
    assert_allclose(model.refit(X, visits).predict(X).mean(), visits.mean(), rtol=0.1)


def test_refitting_a_cost_model_on_its_own_rows_keeps_its_mean():
    rng = np.random.default_rng(28)
    X = rng.normal(size=(1500, 3))
    cost = rng.gamma(8, 400 * np.exp(0.3 * X[:, 0]))
    model = fit(X, cost, 60, objective="gamma", num_leaves=8)
    assert_allclose(model.predict(X).mean(), cost.mean(), rtol=0.05)
    assert_allclose(model.refit(X, cost).predict(X).mean(), cost.mean(), rtol=0.15)


def test_a_refit_that_keeps_every_leaf_predicts_like_the_early_stopped_model():
    X, y = smooth(29)
    y = y + np.random.default_rng(29).normal(size=600)
    data = gbdt.Dataset(X[:400], label=y[:400])
    model = gbdt.train(
        {**BASE, "learning_rate": 0.7},
        data,
        100,
        valid_sets=[data.create_valid(X[400:], y[400:])],
        callbacks=[gbdt.early_stopping(15, verbose=False)],
        keep_training_booster=True,
    )
    assert model.best_iteration < model.current_iteration()
    assert_allclose(model.refit(X, y, decay_rate=1.0).predict(X), model.predict(X), atol=1e-9)


def test_dart_predicts_at_the_level_of_the_labels():
    X, y = smooth(3)
    pressure = 1000 + y
    predicted = fit(X, pressure, 100, boosting="dart").predict(X)
    assert abs(predicted.mean() - pressure.mean()) < 1


def test_counts_with_an_exposure_offset_are_fitted_at_their_level():
    rng = np.random.default_rng(4)
    X = rng.normal(size=(2000, 2))
    days = rng.uniform(0.5, 2, 2000)
    orders = rng.poisson(days * 200 * np.exp(0.3 * X[:, 0]))
    model = fit(X, orders, 100, {"init_score": np.log(days)}, objective="poisson")
    assert_allclose((model.predict(X) * days).mean(), orders.mean(), rtol=0.1)


def test_a_constant_gap_between_initial_scores_and_labels_is_learned():
    X = np.random.default_rng(5).normal(size=(500, 3))
    model = fit(X, np.full(500, 3.0), 100, {"init_score": np.full(500, 11.0)})
    assert_allclose(11 + model.predict(X), 3, atol=0.01)


def test_the_gap_is_learned_without_a_usable_column():
    model = fit(np.ones((100, 1)), np.full(100, 3.0), 5, {"init_score": np.full(100, 11.0)})
    assert_allclose(model.predict(np.ones((2, 1))), -8)


@pytest.mark.parametrize("learning_rate", [0.05, 1.0])
def test_an_earlier_models_scores_continue_it(learning_rate):
    X, y = smooth(31)
    counts = np.random.default_rng(31).poisson(np.exp(2 + y / 3))
    params = {"objective": "poisson", "learning_rate": learning_rate}
    first = fit(X, counts, 1, **params).predict(X, raw_score=True)
    second = fit(X, counts, 3, {"init_score": first}, **params).predict(X, raw_score=True)
    assert_allclose(first + second, fit(X, counts, 4, **params).predict(X, raw_score=True), atol=1e-9)


def test_initial_scores_near_the_level_give_lightgbms_trees():
    X, y = smooth(32)
    theirs = lightgbm.train({"verbose": -1, "num_leaves": 4}, lightgbm.Dataset(X, y, init_score=X[:, 3] + 0.5), 3)
    assert_allclose(fit(X, y, 3, {"init_score": X[:, 3] + 0.5}, num_leaves=4).predict(X), theirs.predict(X), atol=1e-5)
