import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import expectile

import emberboost as lgb
from emberboost.base.errors import InputError
from loss_kit import ALONE, CPU, bind, gradients_of, on_shards, targets_of

CASES = [
    {"objective": "regression_l1"},
    {"objective": "regression_l1", "reg_sqrt": True},
    {"objective": "quantile", "alpha": 0.2},
    {"objective": "mape"},
]


def problem(weighted):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(500, 2))
    label = np.round(3 * x[:, 0] + rng.standard_t(2, 500), 1)
    return x, targets_of(label, rng.uniform(0.2, 3, 500) if weighted else None)


def renewed(backend, bound, scores, leaves):
    values = backend.zeros(7, np.float64)
    bound.renew_leaves(backend.upload(scores), 0, backend.upload(leaves.astype(np.int32)), 7, values)
    return backend.download(values)


@pytest.mark.parametrize("params", CASES, ids=lambda params: params["objective"])
@pytest.mark.parametrize("weighted", [False, True])
def test_start_scores_and_leaves_are_lightgbms(backend, params, weighted):
    lightgbm = pytest.importorskip("lightgbm")
    x, targets = problem(weighted)
    settings = {**params, "verbose": -1, "num_threads": 1, "num_leaves": 7, "learning_rate": 0.5}
    model = lightgbm.train(settings, lightgbm.Dataset(x, targets.label, weight=targets.weight), 3)
    bound = bind(backend, params, targets)
    scores = np.full(len(x), bound.start_scores()[0])
    for i, leaves in enumerate(model.predict(x, pred_leaf=True).T):
        scores = scores + 0.5 * renewed(backend, bound, scores, leaves)[leaves]
        expected = model.predict(x, raw_score=True, num_iteration=i + 1)
        assert_allclose(scores, expected, atol=1e-6)  # LightGBM interpolates its start score in float32.
        scores = expected


@pytest.mark.parametrize("params", CASES, ids=lambda params: params["objective"])
def test_gradients_grow_lightgbms_tree(backend, params):
    lightgbm = pytest.importorskip("lightgbm")
    x, targets = problem(params["objective"] != "mape")  # There LightGBM takes one row's weight for every hessian.
    start = np.round(x[:, 1], 1)
    ours = gradients_of(backend, bind(backend, params, targets), start)

    def leaves(objective):
        data = lightgbm.Dataset(x, targets.label, weight=targets.weight, init_score=start)
        settings = {**params, "objective": objective, "verbose": -1, "num_threads": 1, "num_leaves": 7}
        return lightgbm.train(settings, data, 1).predict(x, pred_leaf=True)

    np.testing.assert_array_equal(leaves(lambda *_: (ours[0].copy(), ours[1].copy())), leaves(params["objective"]))
    np.testing.assert_array_equal(ours, gradients_of(CPU, bind(CPU, params, targets), start))


@pytest.mark.parametrize("params", CASES, ids=lambda params: params["objective"])
def test_shards_agree_even_if_one_has_no_weights(params):
    x, targets = problem(True)
    targets.weight[:100] = 1

    def work(rows, shard):
        weight = None if rows.stop == 100 else targets.weight[rows]
        bound = bind(CPU, params, targets_of(targets.label[rows], weight), shard)
        return bound.start_scores(), renewed(CPU, bound, x[rows, 0], np.arange(500)[rows] % 7).tolist()

    assert on_shards([0, 100, 500], work) == [work(slice(0, 500), ALONE)] * 2


def test_several_quantiles_are_each_fitted_as_alone():
    x, targets = problem(True)
    alphas = [0.1, 0.7]
    together = bind(CPU, {"objective": "quantile", "alpha": alphas}, targets)
    for k, alpha in enumerate(alphas):
        alone = bind(CPU, {"objective": "quantile", "alpha": alpha}, targets)
        assert together.start_scores()[k] == alone.start_scores()[0]
        np.testing.assert_array_equal(gradients_of(CPU, together, x.T)[:, k], gradients_of(CPU, alone, x[:, k]))


@pytest.mark.parametrize("alpha", [1.0, 1e300, [0.5, 0.1], [0.5, 0.5], [0.5, 2]])
def test_bad_levels_are_refused(alpha):
    with pytest.raises(InputError, match="alpha"):
        bind(CPU, {"objective": "quantile", "alpha": alpha}, targets_of([1, 2]))


def test_expectiles_start_from_scipys_and_do_not_cross():
    rng = np.random.default_rng(0)
    x, levels = rng.normal(size=(400, 1)), [0.125, 0.5, 0.875]
    targets = targets_of(1e5 * (x[:, 0] + rng.exponential(size=400)), rng.uniform(size=400))
    params = {"objective": "expectile", "alpha": levels, "verbosity": -1}
    expected = [expectile(targets.label.astype(float), level, weights=targets.weight) for level in levels]
    np.testing.assert_allclose(bind(CPU, params, targets).start_scores(), expected, rtol=1e-6)
    data = lgb.Dataset(x, targets.label)
    model = lgb.train(params, data, 10, [data])
    errors = targets.label[:, None] - model.predict(x)
    assert np.all(np.diff(errors) <= 0)
    mean_loss = np.mean(np.where(errors > 0, levels, 1 - np.array(levels)) * errors**2)
    assert model.best_score["training"]["expectile"] == pytest.approx(mean_loss)
