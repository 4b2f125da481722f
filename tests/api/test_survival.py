import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GridSearchCV

import emberboost as lgb
from emberboost.api.survival import concordance

SAMPLES = Path(__file__).parents[1] / "samples" / "api"
QUICK = {"learning_rate": 0.3, "early_stopping_round": 5, "num_leaves": 4, "device_type": "cpu", "n_jobs": 1}
KINDS = [{"objective": "cox"}, {"objective": "aft", "aft_loss_distribution": "extreme"}]
every_kind = pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind["objective"])


def sample(n, seed=0):
    """Weibull times, which both models can hold: the chance to last is exp(-e^x (t / 10)^2)."""
    rng = np.random.default_rng(seed)
    x = rng.integers(3, size=(n, 1)).astype(float)
    happens, leaves = 10 * np.sqrt(rng.exponential(np.exp(-x[:, 0]))), rng.uniform(0, 25, n)
    return x, np.minimum(happens, leaves), happens <= leaves


@every_kind
def test_risks_and_curves_recover_the_truth(kind):
    model, times = lgb.SurvivalRegressor(**kind, **QUICK).fit(*sample(6000)), np.array([0, 2, 5, 8, 12])
    x = np.c_[[0.0, 1, 2]]
    assert_allclose(np.diff(model.predict(x)), 1 if kind["objective"] == "cox" else 0.5, atol=0.12)
    assert_allclose(model.predict_survival_function(x, times), np.exp(-np.exp(x) * (times / 10) ** 2), atol=0.03)
    assert model.predict_survival_function(x, np.inf).max() < 0.02
    new_x, time, event = sample(500, 1)
    assert model.score(new_x, time, event) == concordance(time, event, new_x[:, 0]) > 0.65


def test_the_baseline_is_breslows():
    x, time, event = sample(300)
    time, weight = np.ceil(time) / 10, np.arange(300) % 3
    model = lgb.SurvivalRegressor(**QUICK | {"early_stopping_round": 0}, n_estimators=3).fit(x, time, event, weight)
    hazards, times = np.exp(model.predict(x)), np.unique(time[event & (weight > 0)])
    baseline = np.cumsum([(weight * event)[time == t].sum() / (weight * hazards)[time >= t].sum() for t in times])
    assert model.n_estimators_ == 3
    assert_allclose(model.predict_survival_function(x, times), np.exp(-np.outer(hazards, baseline)), rtol=1e-9)


def test_a_given_scale_is_the_curves_scale():
    model = lgb.SurvivalRegressor("aft", aft_loss_distribution_scale=2, **QUICK).fit(*sample(200))
    median = np.exp(-model.predict([[1]]))[0]
    assert_allclose(model.predict_survival_function([[1]], median * np.exp([0, 2])), [[0.5, 0.158655254]])


def test_every_form_of_label_gives_the_same_model():
    x, time, event = sample(200)
    structured = np.rec.fromarrays([event, time], names="died,days")
    expected = lgb.SurvivalRegressor(**QUICK).fit(x, time, event).predict(x)
    frame = pd.DataFrame({"days": time, "died": event})
    for labels in (
        [structured],
        [frame],
        [frame[["died", "days"]]],
        [np.c_[time, event]],
        [frame["days"], frame["died"]],
        [list(time), 1 * event],
    ):
        assert_array_equal(lgb.SurvivalRegressor(**QUICK).fit(x, *labels).predict(x), expected)
    assert lgb.SurvivalRegressor(**QUICK).fit(X=x, y=structured).score(X=x, y=structured) > 0.6
    search = GridSearchCV(lgb.SurvivalRegressor(**QUICK), {"objective": ["cox", "aft"]}, cv=2).fit(x, structured)
    assert min(search.cv_results_["mean_test_score"]) > 0.6


@every_kind
@pytest.mark.parametrize(
    ("time", "event"),
    [
        ([1, 2, 3, 4], [1, 1, 1, 1]),
        ([1, 2, 3, 4], [0, 1, 0, 0]),
        ([0, 0, 3, 4], [1, 0, 1, 0]),
        ([2, 2, 2, 2], [1, 1, 0, 1]),
    ],
)
def test_all_events_a_single_one_and_times_of_zero_work(kind, time, event):
    model = lgb.SurvivalRegressor(**kind, **QUICK).fit(np.c_[:4], time, event)
    curve = model.predict_survival_function([[0]], [0, 1, 2.5, 5])[0]
    assert np.all(np.diff(curve) <= 0) and curve[0] <= 1 and 0 <= curve[-1] < 0.9


@every_kind
@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (([1, 2, 3], [0, 0, 0]), "no row with weight has an event"),
        (([1, 2, -3], [1, 1, 1]), "row 2 has -3 and 1"),
        (([1, np.nan, 3], [1, 1, 1]), "row 1 has NaN"),
        (([1, 2, 3], [1, 2, 1]), "row 1 has 2 and 2"),
        (([1, 2, 3], ["1", "dead", "0"]), "event must be numbers, but row 1 has 'dead'.$"),
        ((pd.to_timedelta([1, 2, 3], "D"), [1, 1, 0]), "time must be numbers.*Divide them by a unit"),
        (([1, 2, 3], [1, 1]), "3 times, but 2 events"),
        (([1, 2], [1, 1]), "differs from the number of rows"),
        (([1, 2, 3],), r"fit\(X, time, event\)"),
    ],
)
def test_bad_labels_are_named(kind, labels, message):
    with pytest.raises(lgb.InputError, match=message):
        lgb.SurvivalRegressor(**kind).fit(np.c_[:3], *labels)


@every_kind
@pytest.mark.parametrize(("side", "least", "most"), [(1, 0.2, 2), (-1, 0, 0)])
def test_monotone_constraints_apply_to_the_risk(kind, side, least, most):
    model = lgb.SurvivalRegressor(**kind, **QUICK, monotone_constraints=[side]).fit(*sample(300))
    assert least <= np.diff(model.predict([[0], [2]]))[0] / 2 <= most


def test_held_out_rows_without_an_event_still_end_the_fit():
    x, time, _ = sample(100)
    assert lgb.SurvivalRegressor("aft", **QUICK).fit(np.c_[x, time], time, np.arange(100) == 5).n_estimators_ < 2000


@every_kind
def test_curves_survive_saving(kind, tmp_path):
    x, time, event = sample(200)
    model = lgb.SurvivalRegressor(**kind, **QUICK).fit(x, time, event).save_model(tmp_path / "m.txt")
    for twin in (lgb.SurvivalRegressor.load_model(tmp_path / "m.txt"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(twin.predict_survival_function(x, [3, 9]), model.predict_survival_function(x, [3, 9]))
    with pytest.raises(lgb.InputError, match="none of them negative"):
        model.predict_survival_function(x, [-1])


@pytest.mark.parametrize("objective", ["cox", "aft"])
def test_a_stored_model_of_the_first_format_opens(objective):
    """It was trained on 300 rows like `sample`'s."""
    model = lgb.SurvivalRegressor.load_model(SAMPLES / f"survival-{objective}-v1.txt")
    assert_allclose(model.predict_survival_function([[0], [2]], [5]), np.exp(-np.exp([[0], [2]]) / 4), atol=0.1)
