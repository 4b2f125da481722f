import numpy as np
import pytest

from emberboost.base import log
from emberboost.base.errors import InputError
from loss_kit import CPU, evaluate, labels_for, on_shards, targets_of

ERRORS = ["l2", "rmse", "r2", "l1", "quantile", "huber", "fair", "mape"]
ENTROPIES = ["cross_entropy", "cross_entropy_lambda", "kullback_leibler"]
CASES = [
    {"objective": "regression", "metric": ERRORS, "alpha": 0.3, "fair_c": 2},
    {"objective": "regression", "metric": ["l2", "poisson", "tweedie"], "reg_sqrt": True},
    {"objective": "gamma", "metric": ["poisson", "gamma", "gamma_deviance", "tweedie"], "tweedie_variance_power": 1.2},
    {"objective": "binary", "metric": ["binary_logloss", "binary_error", "l2"], "sigmoid": 0.6},
    {"objective": "cross_entropy", "metric": ENTROPIES},
    {"objective": "cross_entropy_lambda", "metric": ENTROPIES[1:2]},
    {"objective": "multiclass", "metric": ["multi_logloss", "multi_error"], "num_class": 4},
    {"objective": "multiclassova", "metric": ["multi_logloss", "multi_error"], "num_class": 4, "multi_error_top_k": 2},
]


def problem(params, weighted, n=500):
    rng = np.random.default_rng(0)
    label = labels_for(params["objective"], rng, rng.normal(size=n))
    scores = np.round(rng.normal(size=(params.get("num_class", 1), n)), 1)  # With ties.
    return targets_of(label, rng.uniform(0.1, 3, n) if weighted else None), scores


@pytest.mark.parametrize("params", CASES, ids=lambda params: params["objective"])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("custom", [False, True])
def test_metrics_are_lightgbms_on_every_device(backend, params, weighted, custom):
    lightgbm = pytest.importorskip("lightgbm")
    targets, scores = problem(params, weighted)
    if custom:
        params, scores = {**params, "objective": "custom"}, np.abs(scores) / 3 + 0.01
    data = lightgbm.Dataset(scores.T, targets.label, weight=targets.weight, init_score=scores.ravel())
    expected = lightgbm.Booster({**params, "verbose": -1, "num_threads": 1}, data).eval_train()
    got = evaluate(backend, params, targets, scores)
    # LightGBM's floors are float32 constants, and its cross entropies round 1 - label to float32.
    tolerance = 1e-7 if params["metric"][0].startswith("cross_entropy") else 1e-9
    assert got == [(name, pytest.approx(value, rel=tolerance), name == "r2") for _, name, value, *_ in expected]
    assert got == evaluate(CPU, params, targets, scores)


@pytest.mark.parametrize("params", CASES, ids=lambda params: params["objective"])
def test_shards_give_the_same_bits(params):
    targets, scores = problem(params, True)

    def work(rows, shard):
        return evaluate(CPU, params, targets_of(targets.label[rows], targets.weight[rows]), scores[:, rows], shard)

    assert on_shards([0, 0, 99, 500], work) == [evaluate(CPU, params, targets, scores)] * 3


@pytest.mark.parametrize("name", ["multi:softprob", "multi:softmax"])
def test_xgboosts_metrics(backend, name):
    xgboost = pytest.importorskip("xgboost")
    params = {"objective": name, "num_class": 4}
    targets, scores = problem(params, True)
    data = xgboost.DMatrix(scores.T, targets.label, weight=targets.weight, base_margin=scores.T)
    history = {}
    settings = {**params, "eta": 0, "nthread": 1, "eval_metric": ["mlogloss", "merror"]}
    xgboost.train(settings, data, 1, evals=[(data, "all")], evals_result=history, verbose_eval=False)
    got = evaluate(backend, params, targets, scores) + evaluate(
        backend, {**params, "metric": "merror"}, targets, scores
    )
    assert got == [(metric, pytest.approx(values[0], rel=1e-6), False) for metric, values in history["all"].items()]


def test_r2_of_constant_labels():
    targets = targets_of([2, 2])
    assert [evaluate(CPU, {"metric": "r2"}, targets, scores)[0][1] for scores in ([2, 2], [2, 3])] == [1, 0]


def test_tweedie_at_power_one_is_poisson():
    params = {"objective": "poisson", "metric": ["poisson", "tweedie"], "tweedie_variance_power": 1}
    poisson, tweedie = evaluate(CPU, params, targets_of([0, 3]), [0.5, 1])
    assert poisson[1] == tweedie[1] == pytest.approx((np.exp(0.5) + np.e - 3) / 2)


@pytest.mark.parametrize(
    ("params", "bad"),
    [
        ({"metric": "l2"}, np.nan),
        ({"metric": "gamma"}, 0),
        ({"metric": "kldiv"}, 2),
        ({"objective": "multiclass", "num_class": 2}, 2),
    ],
)
def test_validation_labels_are_checked(backend, params, bad):
    with pytest.raises(InputError, match=r"metric=.* row 1 has"):
        evaluate(backend, params, targets_of([1, bad]), np.zeros((params.get("num_class", 1), 2)))


def test_a_misspelt_metric_warns_with_the_nearest(monkeypatch):
    warnings = []
    monkeypatch.setattr(log, "warning", warnings.append)
    assert evaluate(CPU, {"metric": "rmsee"}, targets_of([1]), [1]) == []
    assert "Did you mean" in warnings[0] and "rmse" in warnings[0].split("Did you mean")[1]
