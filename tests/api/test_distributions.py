import pickle
import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.utils.estimator_checks import check_estimator

import emberboost as lgb
from emberboost.api.distributions import predict_interval
from emberboost.base import log

SAMPLES = Path(__file__).parents[1] / "samples" / "api"
QUICK = {"learning_rate": 0.2, "early_stopping_round": 10, "num_leaves": 6, "device_type": "cpu", "n_jobs": 1}
TRUTHS = {
    "normal": lambda a, b: stats.norm(1e6 * a, 3e5 * np.exp(b)),
    "student_t": lambda a, b: stats.t(4, 3 * a, np.exp(b)),
    "lognormal": lambda a, b: stats.lognorm(0.4 * np.exp(b), scale=1e3 * np.exp(a)),
    "gamma": lambda a, b: stats.gamma(4 * np.exp(2 * b), scale=1e-3 * np.exp(a - 2 * b)),
    "negative_binomial": lambda a, b: stats.nbinom(5 * np.exp(b), 1 / (1 + 8 * np.exp(a - b))),
}


def sample(family, n, seed):
    x = np.random.default_rng(seed).uniform(-1, 1, size=(n, 3))
    truth = TRUTHS[family](x[:, 0], x[:, 1])
    return x, truth.rvs(random_state=seed), truth


def mean_log_likelihood(distribution, y):
    return np.mean((distribution.logpdf if hasattr(distribution, "pdf") else distribution.logpmf)(y))


@pytest.mark.parametrize("family", TRUTHS)
def test_each_family_recovers_its_truth_and_its_intervals_hold(family):
    (x, y, _), (new_x, new_y, truth) = sample(family, 4000, 0), sample(family, 8000, 1)
    model = lgb.DistributionRegressor(family, **QUICK).fit(x, y)
    fitted = model.predict_dist(new_x)
    assert mean_log_likelihood(fitted, new_y) > mean_log_likelihood(truth, new_y) - 0.04
    assert_allclose(model.predict(new_x), fitted.mean(), rtol=1e-12)
    for level in (0.5, 0.9):
        low, high = model.predict_interval(new_x, level).T
        assert np.mean((low <= new_y) & (new_y <= high)) == pytest.approx(level, abs=0.03)
    assert np.corrcoef(high - low, np.ptp(truth.interval(0.9), axis=0))[0, 1] > 0.9


def test_the_spread_does_not_overfit_noise():
    rng = np.random.default_rng(0)
    model = lgb.DistributionRegressor().fit(rng.normal(size=(500, 20)), rng.normal(size=500))
    assert_allclose(model.predict_dist(rng.normal(size=(500, 20))).std(), 1, atol=0.15)


def test_intervals_hold_under_the_wrong_family():
    (x, y, _), (new_x, new_y, _) = sample("lognormal", 3000, 0), sample("lognormal", 8000, 1)
    low, high = lgb.DistributionRegressor("normal", **QUICK).fit(x, y).predict_interval(new_x).T
    assert (np.mean(new_y < low), np.mean(new_y > high)) == pytest.approx((0.05, 0.05), abs=0.02)
    assert low.min() >= 0


@pytest.mark.parametrize("family", ["negative_binomial", "normal"])
def test_an_offset_is_a_known_part_of_the_centre(family):
    rng = np.random.default_rng(0)
    x, offset = rng.integers(2, size=(3000, 1)), rng.uniform(5, 9, 3000)
    centre = 50 + offset + x[:, 0] if family == "normal" else np.exp(offset + x[:, 0] - 4)
    y = rng.normal(centre, 0.1) if family == "normal" else rng.poisson(centre * rng.gamma(10, 0.1, 3000))
    model = lgb.DistributionRegressor(family, **QUICK).fit(x, y, offset=offset)
    assert_allclose(model.predict(x, offset=offset), centre, rtol=0.001 if family == "normal" else 0.04)
    low, high = model.predict_interval(x, offset=offset).T
    assert np.mean((low <= y) & (y <= high)) == pytest.approx(0.9, abs=0.02)
    assert model.score(x, y, offset=offset) > 0.8
    with pytest.raises(lgb.InputError, match="Pass offset="):
        model.predict(x)
    with pytest.raises(lgb.InputError, match=r"shape \(5,\) for 3000 rows"):
        model.predict(x, offset=offset[:5])


@pytest.mark.parametrize("family", ["normal", "gamma", "negative_binomial"])
def test_one_huge_label_does_not_lift_every_mean_past_the_labels_mean(family):
    y = np.append(1 + np.arange(199) % 7, 1e7)
    assert lgb.DistributionRegressor(family, **QUICK).fit(np.zeros((200, 1)), y).predict([[0]])[0] < 1.01 * y.mean()


@pytest.mark.parametrize("family", ["negative_binomial", "gamma"])
def test_the_means_add_up_to_the_labels(family):
    rng = np.random.default_rng(0)
    x = rng.uniform(size=(6000, 2))
    y = rng.poisson(np.where(x[:, 0] < 0.2, 0.3, 0.05)) + (family == "gamma") * x[:, 1]
    weight = rng.integers(3, size=6000)
    means = lgb.DistributionRegressor(family, **QUICK).fit(x, y, weight).predict(x)
    assert weight @ means == pytest.approx(weight @ y, rel=1e-6)


def test_rows_without_weight_are_not_learned_or_calibrated_on():
    x, y, _ = sample("student_t", 1000, 0)
    weight = np.arange(1000) % 2
    model = lgb.DistributionRegressor(**QUICK).fit(x, np.where(weight, y, 1e4), weight)
    assert np.abs(model.predict_interval(x)).max() < 30


def test_devices_give_the_same_model(gpu_device):
    x, y, _ = sample("normal", 300, 0)
    here, there = (
        lgb.DistributionRegressor(**QUICK | {"device_type": device}, n_estimators=3).fit(x, y).booster_
        for device in ("cpu", gpu_device)
    )
    assert there.model_to_string() == here.model_to_string()


def test_the_calibration_is_stored_with_the_trees_that_it_belongs_to(tmp_path):
    x, y, _ = sample("gamma", 300, 0)
    model = lgb.DistributionRegressor("gamma", **QUICK).fit(x, y).save_model(tmp_path / "m.txt")
    for twin in (lgb.DistributionRegressor.load_model(tmp_path / "m.txt"), pickle.loads(pickle.dumps(model))):
        assert twin.family == "gamma"
        assert_array_equal(twin.predict_interval(x), model.predict_interval(x))
    with pytest.raises(lgb.InputError, match="Load it with DistributionRegressor"):
        lgb.LGBMRegressor.load_model(tmp_path / "m.txt")
    with pytest.raises(lgb.InputError, match="trees have changed"):
        predict_interval(lgb.Booster(model_str=model.booster_.model_to_string(num_iteration=1)), x)
    model.booster_.attributes["distribution"]["residuals"] = ["many"]
    with pytest.raises(lgb.InputError, match="damaged"):
        model.predict_interval(x)
    model.booster_.attributes["distribution"]["version"] = 99
    with pytest.raises(lgb.InputError, match="later release"):
        model.predict_interval(x)


def test_a_stored_model_of_the_first_format_opens():
    """Its labels were 10 x plus noise that is even on (-1, 1)."""
    model = lgb.DistributionRegressor.load_model(SAMPLES / "distribution-v1.txt")
    assert_allclose(model.predict_interval([[0], [1]], 0.8), [[-0.8, 0.8], [9.2, 10.8]], atol=0.2)


@pytest.mark.parametrize(
    ("settings", "label", "message"),
    [
        ({"family": "gama"}, [1, 2, 3], "Did you mean"),
        ({"family": "gamma"}, [1, 2, 3, 4, 5, 0], "row 5 has 0"),
        ({"objective": "l1"}, [1, 2, 3], "Remove the objective"),
        ({"boosting_type": "dart"}, [1, 2, 3], "cannot stop by itself"),
        ({"class_weight": "balanced"}, [1, 2, 3], "no classes"),
        ({}, [1], "1 sample"),
    ],
)
def test_what_cannot_be_fitted_is_refused(settings, label, message):
    with pytest.raises(lgb.InputError, match=message):
        lgb.DistributionRegressor(**settings).fit(np.c_[label], label)


@pytest.mark.parametrize("family", TRUTHS)
def test_tiny_and_constant_labels_work(family):
    rare = [0] * 9 + [5] if family == "negative_binomial" else [1] * 9 + [5]
    for label in ([2, 2], [2] * 30, rare):
        predictions = lgb.DistributionRegressor(family, **QUICK).fit(np.c_[: len(label)], label).predict([[0]])
        assert min(label) - 0.01 <= predictions[0] <= max(label) + 0.01


@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_checks_pass():
    """Repeating a row changes which are held out, and other parameters than the named ones become attributes."""
    model = lgb.DistributionRegressor(n_estimators=2, learning_rate=0.9, min_child_samples=10, n_jobs=1)
    failed = {
        each["check_name"]: each["exception"]
        for each in check_estimator(model, on_fail=None)
        if each["status"] == "failed"
    }
    assert {check: error for check, error in failed.items() if not re.search("equivalence|set_in_init", check)} == {}


@pytest.mark.parametrize("family", ["normal", "student_t", "lognormal", "gamma"])
@pytest.mark.parametrize("label", [3, 0.1])
def test_an_interval_holds_a_label_that_is_certain(family, label):
    model = lgb.DistributionRegressor(family, n_estimators=5, **QUICK).fit(np.c_[:40], [label] * 40)
    ((low, high),) = model.predict_interval([[0]])
    assert label * 0.999 < low <= label <= high < label * 1.001


@pytest.mark.parametrize("outlier", [1e4, 1e9])
def test_an_outlier_that_one_fold_lacks_does_not_break_the_intervals(outlier):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1500, 3))
    y = x[:, 0] + rng.normal(size=1500)
    y[17] = outlier
    model = lgb.DistributionRegressor(n_estimators=20, **QUICK).fit(x[:500], y[:500])
    low, high = model.predict_interval(x[500:]).T
    assert np.mean((low <= y[500:]) & (y[500:] <= high)) > 0.85


def test_init_score_is_another_name_for_offset():
    x, y, _ = sample("gamma", 200, 0)
    one, other = (
        lgb.DistributionRegressor("gamma", n_estimators=3, **QUICK).fit(x, y, **{name: x[:, 2]})
        for name in ("offset", "init_score")
    )
    assert_allclose(other.predict(x, init_score=x[:, 2] + 1), np.e * one.predict(x, x[:, 2]))
    assert_array_equal(other.predict_interval(x, init_score=x[:, 2]), one.predict_interval(x, offset=x[:, 2]))
    with pytest.raises(lgb.InputError, match="another name"):
        other.predict_dist(x, x[:, 2], init_score=x[:, 2])


@pytest.mark.parametrize("model", [lgb.DistributionRegressor, lgb.SurvivalRegressor])
def test_a_fit_is_quiet_and_silences_nothing_after_it(model, capsys, monkeypatch):
    monkeypatch.setattr(log, "_verbosity", 1)
    x, y, _ = sample("gamma", 400, 0)
    outcomes = [y] if model is lgb.DistributionRegressor else [y, x[:, 2] > 0]
    model(n_estimators=2, **QUICK).fit(x, *outcomes)
    assert capsys.readouterr().out == "" and log.verbosity() == 1
