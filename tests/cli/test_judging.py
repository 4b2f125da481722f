"""evaluate, export, and the rows that train and cv measure on."""

import io
import json
import re
from argparse import Namespace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics as sk

import emberboost as lgb
from emberboost.cli.arguments import parse_arguments
from emberboost.cli.problem import read_problem
from emberboost.cli.validation import Validation

SOLD = "train sales.csv --target sold --ignore price,band num_trees=10"


def figures(out, metric):
    """The model's and the baseline's figure in each table."""
    return [(float(a), float(b)) for a, b in re.findall(rf"^  {metric} +(\S+) +(\S+) .* to ", out, re.MULTILINE)]


@pytest.fixture
def visits(tmp_path):
    """visits.csv, in no order: customers come and go, each has a level, and the effect of x turns round late on."""
    rng = np.random.default_rng(0)
    customer = rng.integers(80, size=1200)
    day = 3 * customer + rng.integers(30, size=1200)
    frame = pd.DataFrame({"day": pd.Timestamp("2024-01-01") + pd.to_timedelta(day, "D"), "x": rng.normal(size=1200)})
    frame["customer"] = [f"c{i}" for i in customer]
    frame["y"] = np.where(day > np.quantile(day, 0.8), -3, 3) * frame["x"] + rng.normal(size=80)[customer]
    frame.to_csv(tmp_path / "visits.csv", index=False)
    return frame


def validation_of(options, path="visits.csv") -> Validation:
    arguments: Namespace = parse_arguments(f"train {path} --target y {options}".split())
    return Validation.of(read_problem(arguments), arguments)


def test_evaluate_knows_the_target_and_agrees_with_predict(run, sales):
    run(SOLD)
    later = sales[::2].assign(w=np.arange(300) % 3)
    later.to_csv("later.csv", index=False)
    predicted = pd.read_csv(io.StringIO(run("predict model.txt later.csv --threshold 0.3").out))
    assert_array_equal(predicted["prediction"] == "yes", predicted["probability_yes"] > 0.3)
    outcome = run("evaluate model.txt later.csv --json --weight w --by city --threshold 0.3")
    content = json.loads(outcome.out)
    expected = sk.accuracy_score(later["sold"], predicted["prediction"], sample_weight=later["w"])
    assert_allclose(content["metrics"]["accuracy"]["value"], expected)
    assert set(content["segments"]) == set(sales["city"]) and "trained on" not in outcome.err
    assert "trained on" in run("evaluate model.txt sales.csv").err


def test_train_prints_the_table_of_evaluate(run, sales):
    sales[::2].to_csv("later.csv", index=False)
    out = run("train sales.csv --target price --ignore sold,band --valid later.csv num_trees=10").out
    assert run("evaluate model.txt later.csv").out.partition("\n")[2] in out
    expected = sk.root_mean_squared_error(sales["price"][::2], lgb.Booster(model_file="model.txt").predict(sales[::2]))
    assert_allclose(figures(out, "rmse"), [(expected, sales["price"][::2].std(ddof=0))], rtol=5e-6)


def test_files_without_a_header_or_with_gaps_in_the_target(run, sales):
    rows = sales[["size", "member"]].assign(y=(sales["sold"] == "yes").astype(int))[["size", "y", "member"]]
    rows.to_csv("t.csv", index=False, header=False)
    run("train t.csv --target 1 num_trees=5")
    rows.assign(y=rows["y"].where(rows.index >= 100)).to_csv("gaps.csv", index=False, header=False, na_rep="NA")
    rows[100:].to_csv("rest.csv", index=False, header=False)
    outcome = run("evaluate model.txt gaps.csv")
    assert "Left out 100 rows" in outcome.err and outcome.out == run("evaluate model.txt rest.csv").out


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("evaluate model.txt bare.csv", "no column 'sold' for the target"),
        ("evaluate model.txt sales.csv --target band", "in line 2 is"),
        ("evaluate model.txt sales.csv --by town", "no column 'town'"),
        ("predict model.txt sales.csv --threshold 2", "not a probability"),
        ("predict model.txt sales.csv --threshold 0.2 raw_score=true", "Leave one"),
        ("predict model.txt sales.csv --interval 0.9", "has no intervals"),
        ("train sales.csv --target price objective=cox", "needs --event"),
        ("train sales.csv --target price --distribution normal --checkpoint c", "does not go with --checkpoint"),
        ("train sales.csv --target price --auto num_leaves=3", "does not go with num_leaves="),
        ("train sales.csv --target price --effort fast", "Add --auto"),
        ("predict model.txt sales.csv --times 30", "--event"),
        ("export model.txt model.txt", "destroy"),
        ("report model.txt sales.csv --reference bare.csv -o bare.csv", "destroy"),
        (f"{SOLD} --time city", "needs dates or numbers"),
        (f"{SOLD} --time sold", "needs dates or numbers"),
        (f"{SOLD} --report r.csv", "End the name in .html"),
        ("cv sales.csv --target sold --keep-together city", "from 2 to 3"),
    ],
)
def test_errors_name_the_cause(run, sales, line, message):
    run(SOLD)
    sales.drop(columns="sold").to_csv("bare.csv", index=False)
    assert message in run(line, fails=True).err


@pytest.mark.parametrize("command", ["train", "cv"])
def test_dated_rows_get_both_scores(run, visits, command):
    line = f"{command} visits.csv --target y num_trees=60 " + ("--holdout 0.2" if command == "train" else "--folds 4")
    outcome = run(line)
    (at_random, _), by_time = figures(outcome.out, "rmse")
    assert "dated by 'day'" in outcome.err and by_time[0] > 1.5 * at_random
    assert figures(run(f"{line} --time day").out, "rmse") == [by_time]


def test_time_holds_out_the_latest_rows(run, visits):
    validation = validation_of("--time day")
    kept, held = validation.holdout(0.2, 0)
    assert visits["day"][kept].max() < visits["day"][held].min() and len(kept) + len(held) == 1200
    assert abs(len(held) - 240) < 10
    folds = validation.folds(3)
    assert all(visits["day"][kept].max() < visits["day"][held].min() for kept, held in folds)
    assert sorted(np.concatenate([folds[0][0], *(held for _, held in folds)])) == list(range(1200))


def test_groups_stay_whole_in_any_row_order(run, visits):
    validation, customer = validation_of("--keep-together customer"), visits["customer"]
    for kept, held in [validation.holdout(0.2, 0), *validation.folds(5)]:
        assert not set(customer[kept]) & set(customer[held]) and abs(len(held) - 240) < 15
    visits[::-1].to_parquet("reversed.parquet", index=False)
    again = validation_of("--keep-together customer", "reversed.parquet").holdout(0.2, 0)[1]
    assert_array_equal(np.sort(1199 - again), validation.holdout(0.2, 0)[1])
    assert "whole groups of 'customer'" in run("train visits.csv --target y --keep-together customer num_trees=2").out
    assert lgb.Booster(model_file="model.txt").feature_name() == ["day", "x"]


def test_time_and_groups_together_keep_both_promises(run, visits):
    validation = validation_of("--time day --keep-together customer")
    for kept, held in [validation.holdout(0.2, 0), *validation.folds(3)]:
        assert visits["day"][kept].max() < visits["day"][held].min()
        assert not set(visits["customer"][kept]) & set(visits["customer"][held])


@pytest.mark.parametrize("objective", ["cox", "aft"])
def test_survival(run, objective):
    rng = np.random.default_rng(0)
    x = rng.normal(size=500)
    frame = pd.DataFrame({"x": x, "days": rng.exponential(np.exp(-x)).round(2), "died": rng.random(500) < 0.7})
    frame[:350].to_csv("t.csv", index=False)
    (later := frame[350:]).to_csv("later.csv", index=False)
    options = f"t.csv --target days --event died objective={objective} num_trees=20"
    assert "Task: survival" in run(f"train {options} --holdout 0.2").err
    score = json.loads(run("evaluate model.txt later.csv --json").out)["metrics"]["concordance"]
    risk = lgb.Booster(model_file="model.txt").predict(later) * (1 if objective == "cox" else -1)
    days, died = later["days"].to_numpy(), later["died"].to_numpy()
    is_pair = died[:, None] & ((days[:, None] < days) | ((days[:, None] == days) & ~died))
    assert_allclose(score["value"], (np.sign(risk[:, None] - risk)[is_pair].mean() + 1) / 2)
    assert score["baseline"] == 0.5 < score["low"] < score["value"] < score["high"]
    assert figures(run(f"cv {options} --folds 2").out, "concordance")[0][0] > 0.6
    later.assign(died=False).to_csv("alive.csv", index=False)
    assert json.loads(run("evaluate model.txt alive.csv --json").out)["metrics"]["concordance"]["value"] is None
    later.assign(died=2).to_csv("wrong.csv", index=False)
    assert "line 2 has 2" in run("evaluate model.txt wrong.csv", fails=True).err


def test_a_distribution_gives_its_mean_and_intervals(run, sales):
    sales.assign(price=np.exp(sales["price"] / 4)).to_csv("t.csv", index=False)
    run("train t.csv --target price --ignore sold,band,day --distribution lognormal num_trees=30")
    got, price = pd.read_csv(io.StringIO(run("predict model.txt t.csv --interval 0.9").out)), np.exp(sales["price"] / 4)
    median, scale = lgb.Booster(model_file="model.txt").predict(sales).T
    assert_allclose(got["prediction"], median * np.exp(scale**2 / 2))
    metrics = json.loads(run("evaluate model.txt t.csv --json").out)["metrics"]
    assert_allclose(metrics["coverage@0.9"]["value"], price.between(got["low"], got["high"]).mean())
    assert_allclose(metrics["rmse"]["value"], sk.root_mean_squared_error(price, got["prediction"]))


def test_survival_risks_and_curves(run, sales):
    rows = sales[["size", "city"]].assign(days=np.exp(-sales["price"] / 3).round(3), died=sales["member"])
    rows.to_csv("t.csv", index=False)
    run("train t.csv --target days --event died objective=aft num_trees=10")
    got = pd.read_csv(io.StringIO(run("predict model.txt t.csv --times 0.5,2").out))
    model = lgb.SurvivalRegressor.load_model("model.txt")
    assert list(got) == ["prediction", "survival_0.5", "survival_2"]
    assert_allclose(got, np.column_stack([model.predict(rows), model.predict_survival_function(rows, [0.5, 2])]))


def test_auto_is_the_estimators_fit(run, sales):
    out = run("train sales.csv --target price --ignore sold,band --auto --effort fast").out
    features = sales[["size", "city", "day", "member"]]
    model = lgb.AutoRegressor("fast").fit(features, sales["price"])
    got = pd.read_csv(io.StringIO(run("predict model.txt sales.csv --interval 0.8").out))
    assert_allclose(got, np.column_stack([model.predict(features), model.predict_interval(features, 0.8)]))
    out_of_fold, _by_date = figures(out, "rmse")
    assert model.summary() in out and out_of_fold[0] == pytest.approx(model.oof_score_, rel=1e-5)


@pytest.mark.parametrize("options", ["num_trees=2", "--auto --effort fast"])
def test_ids_and_leaks_are_named(run, sales, options):
    sales.drop(columns=["day", "band"]).assign(order_id=range(5000, 5600)).to_csv("t.csv", index=False)
    outcome = run(f"train t.csv --target sold {options}")
    assert "'price' alone gives the target away" in outcome.err and "'size' alone" not in outcome.err
    assert re.search("'order_id' looks like an id|as ids: order_id", outcome.err + outcome.out)


def test_many_training_rows_are_scored_on_a_sample(run, sales, monkeypatch):
    monkeypatch.setattr("emberboost.cli.train._MOST_TRAINING_ROWS", 200)
    out = run(SOLD).out
    assert "200 sampled training rows" in out and figures(out, "auc")[0][0] > 0.9 and "beats" not in out


def test_the_second_score_goes_by_time_alone(run, visits):
    out = run("train visits.csv --target y --keep-together customer num_trees=2").out
    assert "in whole groups of 'customer':" in out and "the latest by 'day':" in out


@pytest.mark.parametrize("command", ["evaluate", "report"])
def test_lightgbms_name_for_the_weights_is_not_ignored(run, sales, command):
    run(SOLD)
    assert "Use --weight" in run(f"{command} model.txt sales.csv weight_column=name:price", fails=True).err


def table_of(outcome):
    return pd.read_csv(io.StringIO(outcome.out))


@pytest.mark.parametrize("fit", ["--distribution normal learning_rate=0.3", "--auto --effort fast"])
def test_intervals_hold_for_new_groups(run, fit):
    """Each customer's features tell it from the others, so rows of its own would give its level away."""
    rng = np.random.default_rng(0)
    customer = np.repeat(np.arange(700), 6)
    frame = pd.DataFrame(rng.normal(size=(700, 2))[customer], columns=["a", "b"]).assign(customer=customer)
    frame["y"] = rng.normal(size=700)[customer] + 0.1 * rng.normal(size=4200)
    frame[:1200].to_csv("old.csv", index=False)
    frame[1200:].to_csv("new.csv", index=False)
    run(f"train old.csv --target y --keep-together customer {fit}")
    bounds = table_of(run("predict model.txt new.csv --interval 0.9"))
    covered = frame["y"][1200:].reset_index(drop=True).between(bounds["low"], bounds["high"]).mean()
    assert 0.84 < covered < 0.96  # 160 groups calibrate it and 500 test it: give or take 0.027.


@pytest.mark.parametrize("fit", ["objective=poisson", "--distribution negative_binomial"])
def test_an_offset_lasts_from_training_to_every_command(run, fit):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"log_years": rng.uniform(-2, 2, 1500), "young": rng.integers(2, size=1500)})
    expected = np.exp(frame["log_years"]) * (2 + 4 * frame["young"])
    frame.assign(claims=rng.poisson(expected)).to_csv("policies.csv", index=False)
    trained = run(f"train policies.csv --target claims --offset log_years --holdout 0.2 learning_rate=0.3 {fit}")
    assert figures(trained.out, "r2")[0][0] > 0.8 and lgb.Booster(model_file="model.txt").feature_name() == ["young"]
    predicted = table_of(run("predict model.txt policies.csv"))["prediction"]
    assert_allclose(predicted, expected, rtol=0.07)  # About 3,000 claims in the smaller group.
    content = json.loads(run("evaluate model.txt policies.csv --json").out)
    truth = pd.read_csv("policies.csv")["claims"]
    assert_allclose(content["metrics"]["mae"]["value"], sk.mean_absolute_error(truth, predicted))
    frame.rename(columns={"log_years": "other"}).to_csv("renamed.csv", index=False)
    assert "'log_years'" in run("predict model.txt renamed.csv", fails=True).err
    assert_array_equal(table_of(run("predict model.txt renamed.csv --offset other"))["prediction"], predicted)


def test_a_model_without_names_never_takes_its_first_feature_for_the_label(run):
    x = np.random.default_rng(0).normal(size=(300, 2))
    model = lgb.train({"verbosity": -1}, lgb.Dataset(x, x[:, 0]), 3).save_model("m.txt")
    frame, expected = pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "price": x[:, 0]}), model.predict(x)
    frame.to_csv("last.csv", index=False)
    frame.assign(extra=1).to_csv("wide.csv", index=False)
    frame.rename(columns={"price": "target"}).to_csv("named.csv", index=False)
    frame[["price", "a", "b"]].to_csv("bare.csv", index=False, header=False)
    frame[["price", "a", "b"]].to_csv("first.csv", index=False)
    assert "label_column=name:" in run("predict m.txt last.csv", fails=True).err
    for given in ("last.csv label_column=name:price", "named.csv", "bare.csv", "first.csv --keep price"):
        assert_allclose(table_of(run(f"predict m.txt {given}"))["prediction"], expected)
    assert "number of features" in run("evaluate m.txt wide.csv --target price", fails=True).err
    run("report m.txt first.csv --target price --reference last.csv")
    assert "None of 1 feature drifted" in Path("report.html").read_text(encoding="utf-8")


def test_events_as_people_write_them(run):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=300), "left": rng.integers(2, size=300), "w": 1 + rng.random(300)})
    frame["days"] = rng.exponential(np.exp(frame["x"]))
    frame.to_csv("numbers.csv", index=False)
    spelt = frame.assign(left=frame["left"].map({0: "No", 1: "Yes"}))
    pd.concat([spelt, pd.DataFrame({"x": [1.0]})]).to_csv("words.csv", index=False)  # The last row has no outcome.
    fit = "--target days --event left --weight w num_trees=3"
    assert run(f"train words.csv {fit}").out == run(f"train numbers.csv {fit}").out
    assert run("evaluate model.txt words.csv --weight w").out == run("evaluate model.txt numbers.csv --weight w").out
    frame.assign(left_on=pd.Series(rng.random(300)).where(frame["left"] == 1)).to_csv("leak.csv", index=False)
    assert "'left_on' alone gives the target away" in run(f"train leak.csv {fit}").err
    assert "needs --event" in run("train numbers.csv --target days objective=survival:cox", fails=True).err


@pytest.mark.parametrize("form", ["%Y-%m", "%b %Y", "%m/%Y", "%YQ%q", "Q%q %Y"])
def test_time_may_be_months_or_quarters(visits, monkeypatch, tmp_path, form):
    monkeypatch.chdir(tmp_path)
    day = visits["day"] + pd.to_timedelta(200, "D")  # Across a new year.
    visits.assign(day=day.dt.to_period("Q" if "q" in form else "M").dt.strftime(form)).to_csv("visits.csv", index=False)
    kept, held = validation_of("--time day").holdout(0.2, 0)
    assert day[kept].max() < day[held].min() and len(kept) + len(held) == 1200


def test_a_class_that_only_the_latest_rows_have(run, visits):
    is_late = visits["day"] > visits["day"].quantile(0.9)
    visits.assign(y=np.where(is_late, "new", "old")).to_csv("two.csv", index=False)
    assert "Only one class is left" in run("train two.csv --target y --time day", fails=True).err
    visits.assign(y=np.where(is_late, "new", np.where(visits["x"] > 0, "up", "down"))).to_csv("three.csv", index=False)
    assert f"cannot predict {is_late.sum()} held-out" in run("train three.csv --target y --time day num_trees=2").err


def test_a_kept_column_never_has_a_results_name(run, sales):
    run(f"{SOLD} objective=binary:logistic")
    sales.assign(prediction="stale").to_csv("again.csv", index=False)
    table = table_of(run("predict model.txt again.csv --keep prediction"))
    assert set(table["input_prediction"]) == {"stale"} and set(table["prediction"]) == {"yes", "no"}
