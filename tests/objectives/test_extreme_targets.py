"""Labels and weights at their extremes, on every device."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import emberboost as gbdt
from user_kit import ESTIMATOR, REFUSALS, assert_mentions, fit, smooth

pytestmark = pytest.mark.usefixtures("on_each_device")


def test_nan_labels_are_refused():
    X, y = smooth(11)
    y[::25] = np.nan
    with pytest.raises(REFUSALS) as caught:
        fit(X, y)
    assert_mentions(caught.value, "label", "target")


def test_tiny_labels_give_the_same_model_scaled_down():
    X, y = smooth(12)
    scale = 2.0**-40  # about 1e-12; a power of two, so scaling rounds nothing
    assert_allclose(fit(X, y * scale).predict(X) / scale, fit(X, y).predict(X), atol=1e-4)


def test_a_few_enormous_labels_do_not_erase_the_small_gradients():
    rng = np.random.default_rng(13)
    group = np.repeat(np.arange(5), [1000, 1000, 1000, 1000, 25])
    y = np.array([0.25, -0.5, 1.0, 2.0, 1e6])[group] + 0.2 * rng.normal(size=group.size)
    model = fit(group.reshape(-1, 1).astype(float), y, 1, learning_rate=1.0, boost_from_average=False)
    means = [y[group == g].mean() for g in range(5)]
    assert_allclose(model.predict(np.arange(5.0).reshape(-1, 1)), means, rtol=1e-6, atol=1e-3)


def test_one_heavy_row_does_not_hide_an_obvious_split():
    X = np.repeat([[0.0], [1.0]], 300, axis=0)
    y = np.repeat([2.0, 6.0], 300)
    w = np.ones(600)
    w[17] = 2e5
    model = fit(X, y, 1, data={"weight": w}, learning_rate=1.0)
    assert_allclose(model.predict(X), y, atol=1e-3)


def test_weighted_quantile_is_a_quantile_of_the_labels():
    # 60% of the weight lies at or below 20, 20% at or below 10; the heaviest row is the last 20.
    y = np.repeat([10.0, 20.0, 30.0], 20)
    w = np.concatenate([np.full(20, 10.0), np.full(19, 1.0), [381.0], np.full(20, 20.0)])
    X = np.zeros((60, 1))
    for alpha, expected in [(0.1, 10.0), (0.5, 20.0), (0.9, 30.0)]:
        model = fit(X, y, 3, data={"weight": w}, objective="quantile", alpha=alpha)
        assert_allclose(model.predict(X[:1]), expected, atol=1e-4)

    # One row holds most of the weight: the median may be interpolated, but only from its neighbours.
    y, w = np.arange(60.0) * 10, np.ones(60)
    w[1] = 500.0
    median = fit(X, y, 1, data={"weight": w}, objective="regression_l1").predict(X[:1])[0]
    assert y[0] <= median <= y[2]


def test_a_single_class_is_predicted_with_certainty():
    pytest.importorskip("sklearn")
    X, _ = smooth(16, n=120)
    model = gbdt.LGBMClassifier(n_estimators=5, **ESTIMATOR).fit(X, np.full(120, "ok"))
    proba = model.predict_proba(X)
    assert list(model.classes_) == ["ok"]
    assert set(model.predict(X)) == {"ok"}
    assert_allclose(proba[:, 0], 1.0, atol=1e-6)
    assert_allclose(proba.sum(axis=1), 1.0, atol=1e-9)
