import json
import pickle
import time
from dataclasses import replace
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.utils.estimator_checks import check_estimator

import emberboost as lgb
from emberboost.auto import members, plans

FAST = {"effort": "fast", "n_jobs": 1, "device_type": "cpu", "verbose": 0}
GOOD = FAST | {"effort": "good"}
SAMPLES = Path(__file__).parents[1] / "samples"


@pytest.fixture(scope="module")
def model(sales):
    return lgb.AutoRegressor(**FAST).fit(*sales)


@pytest.fixture
def few_rounds(monkeypatch):
    for effort, plan in plans.PLANS.items():
        monkeypatch.setitem(plans.PLANS, effort, replace(plan, most_steps=2.0))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("estimator", [lgb.AutoClassifier, lgb.AutoRegressor])
def test_scikit_learns_checks_pass(estimator, few_rounds, monkeypatch):
    monkeypatch.setitem(plans.PLANS, "fast", replace(plans.PLANS["fast"], rate=0.6, final_rate=0.5, held_out_rows=1))
    check_estimator(estimator(**FAST))


def test_it_finds_what_plain_trees_miss_and_says_so(model, sales, new_sales):
    frame, price = new_sales
    plain = lgb.LGBMRegressor(n_jobs=1, verbose=-1, device_type="cpu").fit(*sales)
    error = metrics.root_mean_squared_error(price, model.predict(frame))
    assert error < 0.6 * metrics.root_mean_squared_error(price, plain.predict(frame))
    assert model.oof_score_ == pytest.approx(metrics.root_mean_squared_error(sales[1], model.oof_prediction_), 1e-5)
    assert error < model.oof_score_ < 1.4 * error  # The folds' models see fewer rows.
    for part in ("statistics of: shop", "dates from: day", "Words from: note", "Left out as ids: order_id"):
        assert part in model.summary()


def test_explanations_are_for_the_given_columns(model, new_sales):
    frame = new_sales[0].head(30)
    values = model.shap_values(frame)
    assert values.shape == (30, 7) and not values[:, 0].any()
    np.testing.assert_allclose(values.sum(axis=1), model.booster_.predict(frame, raw_score=True), atol=1e-9)
    assert (model.feature_importances_ > 0.02).tolist() == [False] + [True] * 5


def test_intervals_hold(model, new_sales):
    low, high = model.predict_interval(new_sales[0], 0.8).T
    assert 0.76 < np.mean((low <= new_sales[1]) & (new_sales[1] <= high)) < 0.93


def test_widths_follow_a_category_and_last_through_loading_in_place(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"size": rng.uniform(size=2000), "market": rng.choice(["calm", "wild"], 2000)})
    is_wild = (frame.market == "wild").to_numpy()
    y = 10 * frame["size"] + rng.normal(size=2000) * np.where(is_wild, 3, 0.3)
    lgb.AutoRegressor(**FAST).fit(frame[:1000], y[:1000]).save_model(tmp_path / "model.txt")
    loaded = lgb.AutoRegressor()
    loaded.load_model(tmp_path / "model.txt")
    low, high = loaded.predict_interval(frame).T
    assert (high - low)[is_wild].mean() > 3 * (high - low)[~is_wild].mean()
    assert 0.87 < np.mean(((low <= y) & (y <= high))[1000:]) < 0.93


def test_one_file_holds_it_and_no_private_values(model, sales, new_sales, tmp_path):
    frame, path = new_sales[0].head(50), tmp_path / "model.txt"
    model.save_model(path)
    for loaded in (lgb.AutoRegressor.load_model(path), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(loaded.predict(frame), model.predict(frame))
        np.testing.assert_array_equal(loaded.predict_interval(frame), model.predict_interval(frame))
        assert loaded.summary() == model.summary()
    assert model.predict(frame.drop(columns="order_id").iloc[0].to_dict())[0] == model.predict(frame)[0]
    assert not any(note in path.read_text() for note in sales[0].note.head(20))
    with pytest.raises(lightgbm.basic.LightGBMError, match="needs=emberboost"):
        lightgbm.Booster(model_file=path)
    with pytest.raises(lgb.InputError, match=r"AutoRegressor\.load_model"):
        lgb.AutoClassifier.load_model(path)


def test_a_stored_model_of_the_first_version_predicts_as_it_did():
    stored = json.loads((SAMPLES / "auto-v1.json").read_text())
    model, frame = lgb.AutoRegressor.load_model(SAMPLES / "auto-v1.txt"), pd.DataFrame(stored["rows"])
    assert model.predict(frame).tolist() == stored["predictions"] and model.summary() == stored["summary"]
    assert model.predict_interval(frame, 0.8).tolist() == stored["intervals"]


def test_a_few_rows_learn_a_trend_from_the_additive_model(few_rounds):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1200, 6))
    label = x @ np.arange(6.0) + rng.normal(0, 0.3, 1200)
    model = lgb.AutoRegressor(**GOOD).fit(x[:200], label[:200])
    assert model.score(x[200:], label[200:]) > 0.98 and "additive" in model.summary()
    assert model.feature_importances_.argmin() == 0 and model.feature_importances_.argmax() == 5


def test_neighbours_share_statistics(tmp_path, few_rounds):
    rng = np.random.default_rng(0)
    x, patches = rng.uniform(0, 1, (3000, 2)), rng.normal(size=(12, 12))
    label = patches[tuple((12 * x).astype(int).T)]
    model = lgb.AutoRegressor(**GOOD).fit(x[:2000], label[:2000]).save_model(tmp_path / "model.txt")
    error = metrics.root_mean_squared_error(label[2000:], model.predict(x[2000:]))
    assert "(Column_0 // " in model.summary() and error == pytest.approx(model.oof_score_, 0.15)
    np.testing.assert_array_equal(lgb.AutoRegressor.load_model(tmp_path / "model.txt").predict(x), model.predict(x))


def test_lightgbm_predicts_the_same_if_nothing_is_derived(tmp_path, few_rounds):
    x = np.random.default_rng(0).normal(size=(200, 1)).round(3)
    label, x[::9] = x[:, 0] + np.sin(np.arange(200)), np.nan
    model = lgb.AutoRegressor(**GOOD).fit(x, label).save_model(tmp_path / "model.txt")
    assert "additive" in model.summary()
    np.testing.assert_allclose(lightgbm.Booster(model_file=tmp_path / "model.txt").predict(x), model.predict(x), 1e-12)


@pytest.mark.filterwarnings("ignore:Column .* alone")
def test_separable_classes_stop_early():
    x = np.random.default_rng(0).normal(size=(150, 2)) + 9 * (label := np.arange(150) % 3)[:, None]
    model = lgb.AutoClassifier(**FAST).fit(x, label)
    assert model.score(x, label) == 1 and model.booster_.current_iteration() < 500  # The limit is 940.


def test_the_model_is_the_same_on_every_device_and_thread_count(sales, device, few_rounds):
    frame, label = sales[0].head(300), np.digitize(sales[1][:300], [3, 5])
    first, second = (
        lgb.AutoClassifier(**GOOD | x).fit(frame, label) for x in ({}, {"device_type": device, "n_jobs": 2})
    )
    assert first.booster_.model_to_string() == second.booster_.model_to_string()


@pytest.mark.parametrize(("seed", "options"), [(0, FAST), (1, FAST), (2, GOOD)])
def test_shuffled_labels_score_no_better_than_chance(sales, seed, options):
    label = np.random.default_rng(seed).permutation(sales[1] > 4)
    model = lgb.AutoClassifier(**options, random_state=seed).fit(sales[0], label)
    assert model.oof_score_ > metrics.log_loss(label, np.full(800, label.mean())) - 1e-9
    assert "do not show that the model beats a constant" in model.summary()


@pytest.mark.filterwarnings("ignore:Column 'customer' alone")
def test_groups_and_time_keep_the_score_honest(few_rounds):
    rng = np.random.default_rng(0)
    customer = np.repeat(np.arange(80), 6)
    frame = pd.DataFrame({"customer": customer.astype(str), "age": rng.uniform(20, 80, 80)[customer]})
    label = rng.normal(size=80)[customer]
    assert lgb.AutoRegressor(**FAST).fit(frame, label).oof_score_ < 0.5
    assert lgb.AutoRegressor(**FAST).fit(frame, label, groups="customer").oof_score_ > 0.85
    by_time = lgb.AutoRegressor(**FAST).fit(frame, label, time=customer)
    assert by_time.oof_score_ > 0.8 and np.isnan(by_time.oof_prediction_[:240]).all()


def test_a_constraint_holds_through_every_derived_feature(sales, few_rounds):
    model = lgb.AutoRegressor(**GOOD, monotone_constraints={"volume": -1, "day": 1}).fit(*sales)
    rows = sales[0].loc[np.repeat(range(20), 15)]
    for name, values, sign in (("volume", np.linspace(1, 4, 15), -1), ("day", np.sort(sales[0].day[:15]), 1)):
        curves = model.predict(rows.assign(**{name: np.tile(values, 20)})).reshape(20, 15)
        assert (sign * np.diff(curves) >= -1e-12).all() and (name == "day" or np.diff(curves).any())


def test_weights_and_the_metric_are_followed():
    x, label = np.zeros((400, 1)), np.tile([0.0, 1.0, 1.0, 10.0], 100)
    weighted = lgb.AutoRegressor(**FAST).fit(x, label, np.tile([1, 0, 1, 3], 100))
    assert weighted.predict(x[:1]) == pytest.approx(31 / 5, 0.01)
    assert lgb.AutoRegressor(**FAST, metric="mae").fit(x, label).predict(x[:1]) == pytest.approx(1, 0.01)


@pytest.mark.parametrize("calls", [1, 2, 4, 5])
def test_an_interrupt_keeps_the_best_so_far(sales, new_sales, calls, monkeypatch, few_rounds):
    train_many, counter = members.train_many, iter(range(100))

    def interrupted(*arguments, **options):
        if next(counter) == calls:
            raise KeyboardInterrupt
        return train_many(*arguments, **options)

    monkeypatch.setattr(members, "train_many", interrupted)
    with pytest.warns(UserWarning, match="interrupted"):
        model = lgb.AutoRegressor(**FAST).fit(*sales)
    assert model.score(*new_sales) > 0.7 and "an interrupt" in model.summary()


def test_the_time_limit_ends_the_search(sales, new_sales, monkeypatch):
    ticks = iter(range(10**6))
    monkeypatch.setattr(members, "monotonic", lambda: time.monotonic() + 1000 * next(ticks))
    model = lgb.AutoRegressor(**FAST, time_limit=200_000).fit(*sales)
    assert model.score(*new_sales) > 0.7 and "the time limit" in model.summary()
    assert lgb.AutoRegressor(**FAST, time_limit=1e-9).fit(*sales).score(*new_sales) > 0


def test_a_large_table_is_searched_on_a_sample(sales, new_sales, monkeypatch):
    monkeypatch.setitem(plans.PLANS, "fast", replace(plans.PLANS["fast"], study_rows=400, held_out_rows=100))
    model = lgb.AutoRegressor(**FAST).fit(*sales)
    assert model.score(*new_sales) > 0.85 and np.isfinite(model.oof_prediction_).sum() == 80


def test_a_column_that_gives_the_target_away_is_named(sales, few_rounds):
    with pytest.warns(UserWarning, match="'tax' alone gives the target away"):
        lgb.AutoRegressor(**FAST).fit(sales[0].assign(tax=0.2 * sales[1]), sales[1])


def test_tiny_tables_rare_classes_and_constant_columns_work(few_rounds):
    frame = pd.DataFrame({"x": [0.5, 1, 2, 10, 11, 12, 30], "same": "a", "empty": np.nan})
    model = lgb.AutoClassifier(**FAST).fit(frame, list("aaabbbc"))
    shares = model.predict_proba(frame.assign(same="unseen"))
    assert "".join(model.predict(frame)[:6]) == "aaabbb" and shares.min() > 1e-9
    assert lgb.AutoRegressor(**FAST).fit(frame, [3.0] * 7).predict(frame) == pytest.approx(3)
    assert np.isfinite(lgb.AutoRegressor(**FAST).fit(frame[:2], [1, 2]).predict(frame)).all()


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({"effort": "huge"}, {}, "effort must be"),
        ({"time_limit": -1}, {}, "time_limit must be"),
        ({"metric": "rmse"}, {}, "metric must be one of binary_logloss"),
        ({"random_state": "x"}, {}, "random_state"),
        ({"monotone_constraints": {"shop": 1}}, {}, "'shop' is a category"),
        ({}, {"y": [1] * 800}, "only one class"),
        ({}, {"groups": [1] * 800}, "too few groups"),
        ({}, {"groups": "shops"}, "Did you mean 'shop'"),
        ({}, {"time": "shop"}, "no order"),
        ({}, {"time": [np.nan] * 800}, "missing in row 0"),
        ({}, {"time": "day", "groups": "shop"}, "not both"),
    ],
)
def test_bad_arguments_are_named(sales, options, arguments, message):
    with pytest.raises(lgb.InputError, match=message):
        lgb.AutoClassifier(**FAST | options).fit(sales[0], **{"y": sales[1] > 4} | arguments)
