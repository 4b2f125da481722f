"""`evaluate` against scikit-learn's metrics."""

import json

import lightgbm
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import scipy.stats
import xgboost
from numpy.testing import assert_allclose
from sklearn import metrics as sk

import emberboost as lgb
from emberboost.api.survival import concordance

QUIET = {"verbosity": -1, "device_type": "cpu", "num_threads": 1, "num_leaves": 6}
FEATURES = ["x", "city"]


def make_rows(seed, n=1500):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"x": rng.normal(size=n), "city": rng.choice(["Bern", "Oslo", None], n)})
    signal = frame["x"] + (frame["city"] == "Oslo")
    noisy = signal + rng.normal(size=n)
    return frame.assign(
        amount=np.exp(noisy / 2),
        visits=rng.poisson(np.exp(signal / 2)),
        sold=np.where(noisy > 1.5, "yes", "no"),
        band=np.array(["low", "mid", "high"])[np.digitize(noisy, [0, 1])],
        grade=np.digitize(noisy, [-1, 0, 1]),
        query=rng.permutation(n) // 12,
        day=pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(90, size=n), "D"),
        w=rng.exponential(size=n),
    )


OLD, NEW = make_rows(0), make_rows(1)


def fit(target, **params):
    return lgb.train(QUIET | params, lgb.Dataset(OLD[FEATURES], target), 8)


def classifier(target, **params):
    return lgb.LGBMClassifier(n_estimators=20, **QUIET, **params).fit(OLD[FEATURES], OLD[target])


@pytest.fixture(params=[None, "w"])
def weight(request):
    return request.param


def check(result, oracles, truth, predicted, constant, weight):
    """Each oracle is a function of the truth, a prediction and weights. `constant` maps a metric to its baseline."""
    assert set(result) == set(oracles)
    for name, oracle in oracles.items():
        w = None if weight is None else NEW[weight]
        expected = [oracle(truth, p, w) for p in (predicted, np.broadcast_to(constant(name, w), predicted.shape))]
        assert_allclose([result[name].value, result[name].baseline], expected, rtol=1e-9, atol=1e-12, err_msg=name)
        assert result[name].low < result[name].value < result[name].high, name


def metric(function, change=lambda p: p, **options):
    return lambda y, p, w: function(y, change(p), sample_weight=w, **options)


@pytest.mark.parametrize("threshold", [None, 0.4])
def test_two_classes(weight, threshold):
    model, y = classifier("sold"), NEW["sold"] == "yes"
    result = lgb.evaluate(model, NEW, "sold", weight=weight, threshold=threshold)

    def cut(p):
        return p > (threshold or 0.5)

    oracles = {
        "log_loss": metric(sk.log_loss),
        "auc": metric(sk.roc_auc_score),
        "average_precision": metric(sk.average_precision_score),
        "brier": metric(sk.brier_score_loss),
        "accuracy": metric(sk.accuracy_score, cut),
        "precision": metric(sk.precision_score, cut, zero_division=0),
        "recall": metric(sk.recall_score, cut),
        "f1": metric(sk.f1_score, cut),
    }
    check(result, oracles, y, model.predict_proba(NEW[FEATURES])[:, 1], lambda _, w: np.average(y, weights=w), weight)
    assert (result.verdict, result.positive_class) == ("better", "yes")


@pytest.mark.parametrize("objective", ["multiclass", "multiclassova", "multi:softmax"])
def test_several_classes(weight, objective):
    y = NEW["grade"].to_numpy()
    model = fit(OLD["grade"], objective=objective, num_class=4)
    p = np.exp(model.predict(NEW, raw_score=True)) if objective == "multi:softmax" else model.predict(NEW)

    def best(p):
        return p.argmax(axis=1)

    oracles = {
        "log_loss": metric(sk.log_loss, lambda p: p / p.sum(axis=1, keepdims=True)),
        "accuracy": metric(sk.accuracy_score, best),
        "balanced_accuracy": metric(sk.balanced_accuracy_score, best),
        "macro_f1": metric(sk.f1_score, best, average="macro"),
    }
    check(lgb.evaluate(model, NEW, y, weight=weight), oracles, y, p, lambda _, w: np.bincount(y, w), weight)


@pytest.mark.parametrize(
    ("params", "target", "own"),
    [
        ({"objective": "regression"}, "amount", {}),
        ({"objective": "poisson"}, "visits", {"poisson_deviance": metric(sk.mean_poisson_deviance)}),
        ({"objective": "gamma"}, "amount", {"gamma_deviance": metric(sk.mean_gamma_deviance)}),
        (
            {"objective": "tweedie", "tweedie_variance_power": 1.3},
            "visits",
            {"tweedie_deviance": metric(sk.mean_tweedie_deviance, power=1.3)},
        ),
    ],
)
def test_regression(weight, params, target, own):
    model, y = fit(OLD[target], **params), NEW[target].to_numpy()
    usual = {"rmse": sk.root_mean_squared_error, "mae": sk.mean_absolute_error, "r2": sk.r2_score}

    def constant(name, w):
        if name != "mae":
            return np.average(y, weights=w)
        return min(np.unique(y), key=lambda c: np.average(np.abs(y - c), weights=w))

    result = lgb.evaluate(model, NEW, target, weight=weight)
    check(result, {name: metric(f) for name, f in usual.items()} | own, y, model.predict(NEW), constant, weight)


def test_quantiles_and_their_band():
    model, y = fit(OLD["amount"], objective="quantile", alpha=[0.1, 0.5, 0.9]), NEW["amount"]
    result, p = lgb.evaluate(model, NEW, "amount", weight="w"), model.predict(NEW)
    for k, level in enumerate([0.1, 0.5, 0.9]):
        expected = sk.mean_pinball_loss(y, p[:, k], alpha=level, sample_weight=NEW["w"])
        assert_allclose(result[f"pinball@{level}"].value, expected)
    assert_allclose(result["coverage@0.8"].value, np.average((p[:, 0] <= y) & (y <= p[:, 2]), weights=NEW["w"]))


def test_several_targets():
    model = fit(OLD[["amount", "visits"]])
    expected = sk.root_mean_squared_error(NEW[["amount", "visits"]], model.predict(NEW), multioutput="raw_values")
    for target in (["amount", "visits"], NEW[["amount", "visits"]].to_numpy()):
        result = lgb.evaluate(model, NEW, target)
        assert_allclose([result["rmse[0]"].value, result["rmse[1]"].value], expected)


def test_ranking_in_any_row_order():
    rows = OLD.sort_values("query")
    data = lgb.Dataset(rows[FEATURES], rows["grade"], group=rows.groupby("query").size())
    model = lgb.train(QUIET | {"objective": "lambdarank"}, data, 3)
    result = lgb.evaluate(model, NEW, "grade", group="query")
    queries = [rows for _, rows in NEW.assign(score=model.predict(NEW), same=0).groupby("query")]
    for k in (1, 5, 10):
        expected = [
            np.mean([sk.ndcg_score([2 ** q["grade"] - 1], [q[by]], k=k) for q in queries]) for by in ("score", "same")
        ]
        assert_allclose([result[f"ndcg@{k}"].value, result[f"ndcg@{k}"].baseline], expected)
    with pytest.raises(lgb.InputError, match="query ids"):
        lgb.evaluate(model, NEW, "grade")


def test_intervals_match_a_plain_bootstrap():
    rows, model = make_rows(2, 3000), classifier("sold")
    y, p = (rows["sold"] == "yes").to_numpy(), model.predict_proba(rows[FEATURES])[:, 1]
    result, rng = lgb.evaluate(model, rows, "sold"), np.random.default_rng(0)
    resamples = rng.integers(len(y), size=(200, len(y)))
    for name, oracle in (("auc", sk.roc_auc_score), ("average_precision", sk.average_precision_score)):
        spread = np.std([oracle(y[i], p[i]) for i in resamples])
        # The spread of 200 resamples is itself uncertain by 5%.
        assert_allclose(result[name].high - result[name].low, 2 * 1.96 * spread, rtol=0.17)


def test_the_verdict_on_noise_and_on_a_wrong_model():
    model = fit(OLD["amount"])
    assert lgb.evaluate(model, NEW, -NEW["amount"]).verdict == "worse"
    assert lgb.evaluate(model, NEW[:3], "amount").verdict != "better"
    assert lgb.evaluate(model, NEW[:1], "amount").verdict == "unclear"


@pytest.mark.parametrize(
    ("by", "key"),
    [
        ("city", NEW["city"].fillna("missing")),
        ("grade", NEW["grade"].astype(str)),
        ("day", NEW["day"].dt.strftime("%Y-%m")),
    ],
)
def test_segments(by, key):
    model = fit(OLD["amount"])
    segments = lgb.evaluate(model, NEW, "amount", by=by, weight="w").segments
    assert set(segments) == set(key)
    for name, rows in NEW.groupby(key):
        expected = sk.root_mean_squared_error(rows["amount"], model.predict(rows), sample_weight=rows["w"])
        assert_allclose(segments[name]["rmse"].value, expected)


def test_a_number_is_divided_into_ranges():
    segments = lgb.evaluate(fit(OLD["amount"]), NEW, "amount", by="x").segments
    assert [part.n_rows for part in segments.values()] == [150] * 10
    assert next(iter(segments)).startswith(f"{NEW['x'].min():.4g} to ")


@pytest.mark.parametrize("only", ["no", "yes"])
def test_one_class_has_no_auc(only):
    model, rows = classifier("sold"), NEW[NEW["sold"] == only]
    content = json.loads(json.dumps(lgb.evaluate(model, rows, "sold").to_dict(), allow_nan=False))
    assert content["metrics"]["auc"] == dict.fromkeys(("value", "low", "high", "baseline"))
    assert_allclose(content["metrics"]["accuracy"]["value"], np.mean(model.predict(rows[FEATURES]) == only))
    assert content["verdict"] == "unclear"


def test_arrays_gaps_in_the_target_and_an_offset():
    x, y = NEW[["x"]].to_numpy(), NEW["amount"].mask(NEW["x"] > 1)
    model = lgb.train(QUIET, lgb.Dataset(x, NEW["amount"], init_score=NEW["w"]), 3)
    result = lgb.evaluate(model, x, y, init_score=NEW["w"])
    assert_allclose(result["mae"].value, (y - model.predict(x) - NEW["w"]).abs().mean())
    assert result.n_rows == y.count()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"target": "band"}, r"row 0 is '\w+', a class that the model does not know"),
        ({"target": "sould"}, "Did you mean 'sold'"),
        ({}, "Name the target"),
        ({"target": ["no"] * 3}, "has 3 values"),
        ({"target": "sold", "weight": "x"}, "not negative"),
        ({"target": "sold", "threshold": 30}, "from 0 to 1"),
        ({"target": "sold", "raw_score": True}, "Only predictions"),
        ({"target": "sold", "by": np.arange(1500).astype(str)}, "coarser"),
    ],
)
def test_errors_name_the_cause(arguments, message):
    with pytest.raises(lgb.InputError, match=message):
        lgb.evaluate(classifier("sold"), NEW, **arguments)


def logistic_loss(label, score):
    return 1 / (1 + np.exp(-score)) - label, np.full(len(label), 0.25)


@pytest.mark.parametrize(
    "model",
    [
        lightgbm.LGBMClassifier(n_jobs=1, verbosity=-1),
        *(lgb.LGBMClassifier(objective=x, **QUIET) for x in ("cross_entropy_lambda", "regression", logistic_loss)),
    ],
)
def test_any_classifier_is_judged_by_its_own_labels(model):
    model.set_params(n_estimators=5).fit(OLD[["x"]], OLD["sold"])
    is_custom = callable(model.objective)
    p = model.predict_proba(NEW[["x"]], raw_score=is_custom)
    expected = sk.log_loss(NEW["sold"], 1 / (1 + np.exp(-p)) if is_custom else p)
    assert_allclose(lgb.evaluate(model, NEW, "sold")["log_loss"].value, expected)


def test_labels_of_minus_one_and_one():
    model, y = fit(np.where(OLD["sold"] == "yes", 1, -1), objective="binary"), np.where(NEW["sold"] == "yes", 1, -1)
    assert_allclose(lgb.evaluate(model, NEW, y)["auc"].value, sk.roc_auc_score(y, model.predict(NEW)))


@pytest.mark.parametrize("objective", ["binary:logitraw", "binary:hinge", "survival:cox", "reg:quantileerror"])
def test_a_model_of_xgboost_keeps_its_task(objective):
    x, is_sold, amount = NEW[["x"]], NEW["sold"] == "yes", NEW["amount"]
    params = {"objective": objective, "nthread": 1} | ({"quantile_alpha": 0.8} if objective.startswith("reg") else {})
    peer = xgboost.train(params, xgboost.DMatrix(x, is_sold if objective.startswith("binary") else amount), 3)
    score = peer.predict(xgboost.DMatrix(x), output_margin=True)
    if objective == "survival:cox":
        event = np.ones(len(x))
        got, expected = lgb.evaluate(peer, x, amount, event=event)["concordance"], concordance(amount, event, score)
    elif objective == "reg:quantileerror":
        got, expected = lgb.evaluate(peer, x, amount)["pinball@0.8"], sk.mean_pinball_loss(amount, score, alpha=0.8)
    else:
        got, expected = lgb.evaluate(peer, x, is_sold)["accuracy"], sk.accuracy_score(is_sold, score > 0)
    assert_allclose(got.value, expected, rtol=1e-5)  # XGBoost adds float32.


def test_rows_of_one_target_give_no_verdict():
    result = lgb.evaluate(classifier("band"), NEW[NEW["band"] == "mid"], "band")
    assert result.verdict == "unclear" and "same target" in result.sentence()


def test_an_automatic_model_reads_the_words_of_unseen_labels():
    def titled(rows, first):
        return pd.DataFrame({"title": [f"{band} grade {first + i % 300}" for i, band in enumerate(rows["band"])]})

    model = lgb.AutoRegressor("fast", n_jobs=1, device_type="cpu").fit(titled(OLD, 0), OLD["amount"])
    new = titled(NEW, 1000)
    result = lgb.evaluate(model, new, NEW["amount"])
    assert_allclose(result["rmse"].value, sk.root_mean_squared_error(NEW["amount"], model.predict(new)))
    assert result["r2"].value > 0.3


@pytest.mark.parametrize("form", [np.asarray, pd.DataFrame, scipy.sparse.csr_matrix])
def test_an_xgboost_estimator_is_scored_with_its_missing_value(form):
    x = np.where(OLD["city"] == "Oslo", -999, OLD["x"])[:, None]
    peer = xgboost.XGBRegressor(n_estimators=3, n_jobs=1, missing=-999).fit(form(x), OLD["amount"])
    expected = sk.root_mean_squared_error(OLD["amount"], peer.predict(form(x)))
    assert lgb.evaluate(peer, form(x), OLD["amount"])["rmse"].value == pytest.approx(expected, rel=1e-5)


def test_an_xgboost_model_is_scored_with_the_rounds_and_the_power_that_it_uses():
    x, y = OLD[["x"]], OLD["amount"]
    peer = xgboost.XGBRegressor(n_estimators=4, n_jobs=1, objective="reg:tweedie", tweedie_variance_power=1.2).fit(x, y)
    (booster := peer.get_booster()).best_iteration = 1
    for model, predicted in ((peer, peer.predict(x)), (booster, booster.predict(xgboost.DMatrix(x)))):
        (got,) = (own for name, own in lgb.evaluate(model, x, y).to_dict()["metrics"].items() if "deviance" in name)
        assert got["value"] == pytest.approx(sk.mean_tweedie_deviance(y, predicted, power=1.2), rel=1e-5)


def test_a_class_of_weight_0_counts_as_in_scikit_learn():
    model, rows = classifier("band"), NEW[:300]
    said = model.predict(rows[FEATURES])
    weight = 1.0 * ((rows["band"] != "mid") & (said != "mid"))
    expected = sk.f1_score(rows["band"], said, average="macro", sample_weight=weight, zero_division=0)
    assert lgb.evaluate(model, rows, "band", weight=weight)["macro_f1"].value == pytest.approx(expected)


@pytest.mark.parametrize("option", ["sample_weight", "weights", "weight_column", "metric"])
def test_an_option_that_would_have_no_effect_is_refused(option):
    with pytest.raises(lgb.InputError, match=f"{option}= has no effect"):
        lgb.evaluate(fit(OLD["amount"]), NEW, "amount", **{option: "w"})


@pytest.mark.parametrize("given", [{"offset": "w"}, {"offset": NEW["w"]}, {"init_score": NEW["w"]}])
def test_every_spelling_of_an_offset_counts(given):
    plain = lgb.train(QUIET, lgb.Dataset(OLD[FEATURES], OLD["amount"], init_score=OLD["w"]), 3)
    spread = lgb.DistributionRegressor(n_estimators=3, **QUIET).fit(OLD[[*FEATURES, "w"]], OLD["amount"], offset="w")
    for model, bare in ((plain, plain.predict(NEW)), (spread, spread.predict(NEW, offset=0))):
        expected = sk.mean_absolute_error(NEW["amount"], bare + NEW["w"])
        assert_allclose(lgb.evaluate(model, NEW, "amount", **given)["mae"].value, expected)


def test_an_expectile_is_judged_by_its_own_loss():
    model, y, w = fit(OLD["amount"], objective="expectile", alpha=0.95), NEW["amount"], NEW["w"]
    name, score = next(iter(lgb.evaluate(model, NEW, "amount", weight="w").items()))
    errors = (y - p for p in (model.predict(NEW), scipy.stats.expectile(y, 0.95, weights=w)))
    assert name == "expectile@0.95"
    assert_allclose(
        [score.value, score.baseline], [np.average(np.where(e < 0, 0.05, 0.95) * e**2, 0, w) for e in errors]
    )


def test_survival_takes_the_outcomes_as_its_estimator_does():
    both = NEW[["amount"]].assign(has_left=NEW["sold"] == "no")
    model = lgb.SurvivalRegressor(n_estimators=3, **QUIET).fit(NEW[FEATURES], both)
    for outcomes in (both, both.to_records(index=False)):
        assert lgb.evaluate(model, NEW, outcomes)["concordance"].value == model.score(NEW[FEATURES], both)


def test_the_verdict_tells_a_good_order_from_good_probabilities():
    result = lgb.evaluate(classifier("sold", scale_pos_weight=50), NEW, "sold")
    assert result.verdict == "worse" and "its probabilities are off" in result.sentence()
