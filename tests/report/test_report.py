"""The page for each kind of model. tests/cli/test_results.py checks that users' text stays text."""

import html
import re

import matplotlib
import numpy as np
import pandas as pd
import pytest
import xgboost
from numpy.testing import assert_allclose

import emberboost as lgb
from emberboost.api.survival import fit_survival
from emberboost.report.survival import kaplan_meier

QUIET = {"verbosity": -1, "device_type": "cpu", "num_threads": 1, "num_leaves": 4}
FEATURES = ["x", "$city^$"]


def make_rows(seed, shift=0.0, n=600):
    """Oslo's rows are the noisy ones."""
    rng = np.random.default_rng(seed)
    x, city = rng.normal(shift, size=n), rng.choice(["Bern", "Oslo", "_東京"], n)
    y = x + (city == "Bern") + rng.normal(size=n) * np.where(city == "Oslo", 2, 0.3)
    return pd.DataFrame(dict(zip(FEATURES, (x, city), strict=True))).assign(y=y, grade=np.digitize(y, [0, 1]))


OLD, NEW = make_rows(0), make_rows(1, shift=1)


def fit(label, group=None, **params):
    return lgb.train(QUIET | params, lgb.Dataset(OLD[FEATURES], label, group=group), 15)


@pytest.fixture
def report(tmp_path):
    def report(model, target, data=NEW, **options):
        """The page's pieces of text, in order."""
        lgb.write_report(model, data, target, tmp_path / "r.html", **options)
        page = (tmp_path / "r.html").read_text(encoding="utf-8")
        assert "<script" not in page and "://" not in page
        return [html.unescape(text) for text in re.findall(r">([^<]+)<", page.partition("<body>")[2]) if text.strip()]

    return report


def test_the_verdict_comes_first_and_weak_spots_are_found(report):
    model = fit(OLD["y"])
    with matplotlib.rc_context({"text.usetex": True}):
        texts = report(model, "y", reference=OLD)
    assert texts[:2] == ["Model of y", lgb.evaluate(model, NEW, "y").sentence()]
    assert {"Residuals", "Share of the gain", "$city^$", "_東京", "How the model was made"} <= set(texts)
    assert texts[texts.index("Worst segments") + 7 :][:2] == ["$city^$", "Oslo"]
    drift = texts[texts.index("Drift") :]
    assert (drift[drift.index("x") + 2], drift[drift.index("$city^$") + 2]) == ("large", "small")


def test_two_classes_by_a_model_of_xgboost(report):
    peer = xgboost.XGBClassifier(n_estimators=10, n_jobs=1).fit(OLD[["x"]], OLD["y"] > 1)
    texts = report(lgb.Booster(model_str=peer.get_booster().save_raw("json").decode()), NEW["y"] > 1, threshold=0.7)
    assert {"ROC curve", "Precision and recall by threshold", "Calibration", "Lift"} <= set(texts)
    counts = pd.crosstab(NEW["y"] > 1, peer.predict_proba(NEW[["x"]])[:, 1] > 0.7).to_numpy().ravel()
    assert texts[: texts.index("At a threshold of 0.7.")][-4:] == list(map(str, counts))


@pytest.mark.parametrize(
    ("model", "target", "options", "title"),
    [
        (lambda: fit(OLD["grade"], objective="multiclass", num_class=3), "grade", {}, "Recall by class"),
        (lambda: fit(OLD["y"], linear_tree=True), "y", {}, "Share of the gain"),
        (lambda: fit(OLD["y"], objective="quantile", alpha=[0.1, 0.9]), "y", {}, "Interval coverage"),
        (
            lambda: fit(OLD["grade"], [10] * 60, objective="lambdarank"),
            "grade",
            {"group": NEW.index % 50},
            "the best order",
        ),
        (
            lambda: fit_survival(OLD[FEATURES], np.exp(OLD["y"]), OLD.index % 3 > 0, QUIET | {"num_iterations": 9}),
            np.exp(NEW["y"]),
            {"event": NEW.index % 3 > 0},
            "highest risk",
        ),
        (lambda: fit(OLD["y"] > 0, objective="binary", min_data_in_leaf=999), [1], {"data": NEW[:1]}, "Confusion"),
    ],
    ids=["classes", "linear leaves", "quantiles", "ranking", "survival", "one row and no split"],
)
def test_each_task_has_its_charts(report, model, target, options, title):
    assert title in report(model(), target, **options)


def test_kaplan_meier_by_hand():
    time, event, weight = np.array([1, 2, 2, 4.0]), np.array([1, 1, 0, 1]), np.array([1, 1, 1, 2.0])
    assert_allclose(kaplan_meier(time, event, weight, np.array([0, 1, 3, 4])), [1, 4 / 5, 4 / 5 * 3 / 4, 0])
