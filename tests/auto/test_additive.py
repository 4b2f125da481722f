import numpy as np
import pytest
from scipy.optimize import minimize

import emberboost as lgb
from emberboost.auto import additive
from emberboost.auto.additive import Additive
from emberboost.data import Schema
from emberboost.features.task import Task

QUIET = {"verbosity": -1, "num_threads": 1, "device_type": "cpu"}


def columns(rng, n_rows, n_labels):
    matrix = np.column_stack(
        [rng.lognormal(size=n_rows), rng.integers(-1, 2, n_rows), rng.integers(0, n_labels, n_rows), np.ones(n_rows)]
    )
    matrix[rng.random(matrix.shape) < 0.1] = np.nan
    return matrix


def fit(matrix, label, objective, n_classes, n_stages, weight=None):
    task = Task(matrix, Schema(tuple("abcd"), (2,)), label, n_classes, weight)
    params = QUIET | {"objective": objective, "num_class": n_classes if n_classes > 2 else 1}
    like = lgb.train(params, lgb.Dataset(np.zeros(matrix.shape), label), 1)._forest
    model = Additive(task, np.arange(len(label)), matrix, range(4), [2], like)
    for _ in range(n_stages):
        model.relax()
    return model


@pytest.mark.parametrize(("objective", "n_classes"), [("regression", 0), ("poisson", 0), ("multiclass", 3)])
def test_its_trees_give_its_scores_on_any_row(objective, n_classes):
    rng = np.random.default_rng(0)
    matrix, new = columns(rng, 300, 40), columns(rng, 200, 50)
    new[:3, 0], new[3, 1] = (np.inf, -np.inf, 1e-40), 1e-40
    matrix[:50, 1] *= 1e-40
    model = fit(
        matrix, np.digitize(np.nan_to_num(matrix[:, 0] + matrix[:, 1]), [0.5, 2]) * 1.0, objective, n_classes, 3
    )
    booster = lgb.Booster(model_str=lgb.Booster._around(model.forest(3), {}).model_to_string())
    raw = booster.predict(new, raw_score=True, **QUIET).reshape(200, -1).T
    np.testing.assert_allclose(raw, model.scores(3, model.design(new)), atol=1e-12)
    shap = booster.predict(new, pred_contrib=True, **QUIET).reshape(200, -1, 5)
    np.testing.assert_allclose(shap.sum(axis=2).T, raw, atol=1e-12)


def test_it_reaches_the_penalised_optimum(monkeypatch):
    monkeypatch.setattr(additive, "N_ITERATIONS", 100)
    rng = np.random.default_rng(0)
    matrix, weight = columns(rng, 200, 5), np.tile([0.5, 1.5], 100)
    label = (np.nan_to_num(matrix[:, 1] + matrix[:, 2] % 2) + rng.normal(size=200) > 0.5) * 1.0
    model = fit(matrix, label, "binary", 2, 2, weight)
    design = model.design(matrix).times(model._basis.times(np.eye(len(model.path[0]))))
    start, penalty = np.log(label.mean() / (1 - label.mean())), 200 * label.var() / 16

    def loss(terms):
        raw = start + design @ terms
        return weight @ (np.logaddexp(0, raw) - label * raw) + penalty * terms @ terms / 2

    best = minimize(loss, np.zeros(design.shape[1])).x
    np.testing.assert_allclose(model.scores(2)[0], start + design @ best, atol=1e-3)  # SciPy's own tolerance.
