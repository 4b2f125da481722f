import json

import numpy as np
import pytest

import emberboost as lgb
from emberboost.api.intervals import calibrate, interval, residual_bounds, summarise


@pytest.mark.parametrize("n", [19, 20, 39, 100, 1999])
def test_the_bounds_are_the_order_statistics_of_split_conformal_prediction(n):
    residuals = np.random.default_rng(n).permutation(n) + 1.0  # Each is its own rank.
    low, high = residual_bounds({"residuals": summarise(residuals, None)}, 0.9)
    assert (low, high) == ((n + 1) // 20, n + 1 - (n + 1) // 20)


def test_weights_count_as_repeats():
    rng = np.random.default_rng(0)
    residuals = rng.normal(size=20_000)
    weight = 1 + 4 * (residuals > 1)
    got = residual_bounds({"residuals": summarise(residuals, weight)}, 0.8)
    np.testing.assert_allclose(got, np.quantile(np.repeat(residuals, weight), [0.1, 0.9]), atol=0.005)


@pytest.mark.parametrize(("level", "message"), [(90, "between 0 and 1"), (np.nan, "between 0"), (0.95, "at most 0.9,")])
def test_a_level_that_cannot_be_promised_is_refused(level, message):
    with pytest.raises(lgb.InputError, match=message):
        residual_bounds({"residuals": list(range(19))}, level)


def test_intervals_around_any_prediction_hold_and_follow_the_noise():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, size=(12_000, 2))
    prediction, noise = 5 * x[:, 0], np.exp(x[:, 0] + x[:, 1])
    label = prediction + noise * (rng.exponential(size=len(x)) - 1)
    known = np.where(np.arange(4000) % 9, prediction[:4000], np.nan)
    state = json.loads(json.dumps(calibrate(x[:4000], label[:4000], known, None, {"device_type": "cpu"})))
    low, high = interval(state, x[4000:], prediction[4000:], 0.9).T
    assert np.mean(label[4000:] < low) == pytest.approx(0.05, abs=0.015)
    assert np.mean(label[4000:] > high) == pytest.approx(0.05, abs=0.015)
    assert np.corrcoef(high - low, noise[4000:])[0, 1] > 0.9


def test_exact_predictions_get_intervals_without_width():
    x = np.arange(100.0)[:, None]
    state = calibrate(x, x[:, 0], x[:, 0], None, {})
    assert interval(state, x[:2], x[:2, 0]).tolist() == [[0, 0], [1, 1]]
