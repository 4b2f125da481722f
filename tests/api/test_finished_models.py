"""What a model predicts after early stopping, continuing or averaging, on every device."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import emberboost as gbdt
from user_kit import BASE, fit, smooth

pytestmark = pytest.mark.usefixtures("on_each_device")


def test_best_iteration_is_kept_when_the_rounds_run_out_first():
    X, y = smooth(20, n=500)
    y = y + np.random.default_rng(20).normal(0, 2, 500)
    train = gbdt.Dataset(X[:300], label=y[:300])
    history = {}
    model = gbdt.train(
        {**BASE, "objective": "regression", "metric": "l2", "learning_rate": 0.4, "min_data_in_leaf": 3},
        train,
        num_boost_round=25,
        valid_sets=[gbdt.Dataset(X[300:], label=y[300:], reference=train)],
        valid_names=["check"],
        callbacks=[gbdt.early_stopping(100, verbose=False), gbdt.record_evaluation(history)],
    )
    curve = history["check"]["l2"]
    assert len(curve) == 25
    assert model.best_iteration == np.argmin(curve) + 1 < 25
    copies = [pickle.loads(pickle.dumps(model)), gbdt.Booster(model_str=model.model_to_string())]
    for booster in [model, *copies]:
        assert_allclose(np.mean((booster.predict(X[300:]) - y[300:]) ** 2), min(curve), rtol=1e-5)


def test_continued_training_leaves_no_trace_on_the_dataset():
    X, y = smooth(21)
    params = {**BASE, "objective": "regression"}
    data = gbdt.Dataset(X, label=y, free_raw_data=False)
    first = gbdt.train(params, data, 5)
    before = first.predict(X)
    longer = gbdt.train(params, data, 5, init_model=first)
    assert longer.num_trees() == 10
    assert_allclose(longer.predict(X), fit(X, y, 10).predict(X), atol=1e-5)
    assert_array_equal(first.predict(X), before)
    assert_allclose(gbdt.train(params, data, 5).predict(X), before, atol=1e-9)


def test_random_forest_contributions_add_up_to_the_prediction():
    X, y = smooth(22)
    model = fit(X, y + 3, 8, boosting="rf", bagging_fraction=0.7, bagging_freq=1)
    parts = model.predict(X[:40], pred_contrib=True)
    assert parts.shape == (40, 5)
    assert_allclose(parts.sum(axis=1), model.predict(X[:40]), atol=1e-6)
