"""XGBoost must grow the same trees from our gradients as from its own, and report our values for its metrics."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from emberboost.model.xgboost_objectives import OBJECTIVES
from loss_kit import CPU, bind, evaluate, gradients_of, targets_of

xgboost = pytest.importorskip("xgboost")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

N = 240
RNG = np.random.default_rng(0)
X = RNG.normal(size=(N, 3))
SIGNAL = X[:, 0] + RNG.normal(size=N)
TIMES, GROUPS = np.exp(SIGNAL), [40, 3, 77, 120]
LABELS = {
    "real": SIGNAL,
    "positive": TIMES,
    "flag": SIGNAL > 0.5,
    "share": 1 / (1 + TIMES),
    "class": np.digitize(SIGNAL, [-1, 0.5]),
    "signed": TIMES * RNG.choice([-1, 1, 1], N),
    "bounds": np.array([TIMES * RNG.choice([0, 0.5, 1], N), TIMES * RNG.choice([1, 2, np.inf], N)]),
}
SMOOTHED = pytest.mark.skipif(xgboost.__version__ < "3.4", reason="XGBoost 3.4 brought this loss")
LOSSES = [
    ("share", "reg:logistic", {}),
    ("flag", "binary:logistic", {"scale_pos_weight": 3}),
    ("flag", "binary:logitraw", {}),
    ("flag", "binary:hinge", {}),
    ("positive", "reg:squaredlogerror", {}),
    ("real", "reg:pseudohubererror", {"huber_slope": 2}),
    pytest.param("real", "reg:absoluteerror", {}, marks=SMOOTHED),
    pytest.param("real", "reg:quantileerror", {"alpha": [0.2, 0.7]}, marks=SMOOTHED),
    pytest.param("real", "reg:expectileerror", {"alpha": [0.2, 0.5, 0.7]}, marks=SMOOTHED),
    ("signed", "survival:cox", {}),
    ("bounds", "survival:aft", {"aft_loss_distribution": "logistic", "aft_loss_distribution_scale": 0.8}),
    ("class", "rank:ndcg", {"lambdarank_num_pair_per_sample": 8, "ndcg_exp_gain": False}),
    ("class", "rank:pairwise", {"lambdarank_score_normalization": False}),
    ("flag", "rank:map", {}),
]


def matrix(label, **fields):
    y = LABELS[label]
    labels = {"label_lower_bound": y[0], "label_upper_bound": y[1]} if label == "bounds" else {"label": y}
    return xgboost.DMatrix(X, **labels, **fields)


@pytest.mark.parametrize(("label", "name", "settings"), LOSSES, ids=str)
def test_gradients_and_start(backend, label, name, settings):
    fields = {"group": GROUPS} if "rank" in name else {} if "cox" in name else {"weight": 1 + X[:, 1] ** 2}
    params, targets = {"objective": name} | settings, targets_of(LABELS[label], **fields)
    bound, on_cpu = bind(backend, params, targets), bind(CPU, params, targets)
    theirs = {f"{name[4:-5]}_alpha" if key == "alpha" else key: value for key, value in params.items()}
    theirs |= {"max_depth": 3, "nthread": 1}

    def ours(scores, data):
        derivatives = gradients_of(backend, bound, scores.T)
        assert_array_equal(derivatives, gradients_of(CPU, on_cpu, scores.T))
        return derivatives[0].T, derivatives[1].T

    margins = np.random.default_rng(1).uniform(0, 1, (N, bound.objective.n_outputs))
    data = matrix(label, base_margin=margins, **fields)
    expected, found = xgboost.train(theirs, data, 3), xgboost.train(theirs, data, 3, obj=ours)
    assert_allclose(*(model.predict(data, output_margin=True) for model in (found, expected)), atol=1e-4)
    config = json.loads(xgboost.train(theirs, matrix(label, **fields), 1).save_config())
    base_score = json.loads(config["learner"]["learner_model_param"]["base_score"])
    assert_allclose(OBJECTIVES[name].base_score(bound.start_scores()), base_score, atol=1e-5)


@pytest.mark.parametrize(
    ("label", "params", "names", "group"),
    [
        ("flag", {"objective": "binary:logistic"}, "error error@0.7 logloss auc aucpr", None),
        ("class", {"objective": "multi:softprob", "num_class": 3}, "auc aucpr", None),
        ("positive", {"objective": "survival:cox"}, "rmsle mape mphe poisson-nloglik gamma-deviance", None),
        ("positive", {"objective": "survival:cox"}, "tweedie-nloglik@1.2", None),
        ("flag", {"objective": "rank:map"}, "ndcg ndcg@2- map map@5- pre@4 aucpr", GROUPS),
    ],
    ids=str,
)
def test_metrics(backend, label, params, names, group):
    scores = np.random.default_rng(1).normal(size=(N, params.get("num_class", 1)))
    scores = scores if group or "num_class" in params else scores.round(1)  # With ties.
    weight = None if group else 1 + X[:, 1] ** 2
    data = matrix(label, base_margin=scores, weight=weight, group=group)
    report = xgboost.train(params | {"eval_metric": names.split()}, data, 0).eval(data)

    given = params | {"metric": [f"xgboost:{name}" for name in names.split()]}
    found = evaluate(backend, given, targets_of(LABELS[label], weight, group), scores.T)

    assert found == evaluate(CPU, given, targets_of(LABELS[label], weight, group), scores.T)
    expected = [float(entry.rpartition(":")[2]) for entry in report.split()[1:]]
    assert_allclose([value for _, value, _ in found], expected, rtol=1e-5)
