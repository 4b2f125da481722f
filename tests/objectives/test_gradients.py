"""Every objective that treats rows one by one, against derivatives, LightGBM, XGBoost and the other devices."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from loss_kit import CPU, bind, gradients_of, labels_for, on_shards, targets_of

CASES = [
    {"objective": "regression"},
    {"objective": "regression", "reg_sqrt": True},
    {"objective": "huber", "alpha": 1.7},
    {"objective": "fair", "fair_c": 2.5},
    {"objective": "poisson", "poisson_max_delta_step": 0.4},
    {"objective": "gamma"},
    {"objective": "tweedie", "tweedie_variance_power": 1.3},
    {"objective": "cross_entropy"},
    {"objective": "cross_entropy_lambda"},
    {"objective": "binary", "sigmoid": 0.7},
    {"objective": "binary", "is_unbalance": True},
    {"objective": "binary", "scale_pos_weight": 3.0},
    {"objective": "multiclass", "num_class": 4},
    {"objective": "multiclassova", "num_class": 4, "sigmoid": 1.5},
    {"objective": "multiclassova", "num_class": 4, "is_unbalance": True},
]
OTHERS = [{"objective": "multi:softprob", "num_class": 4}]
every_case = pytest.mark.parametrize("params", CASES, ids=lambda params: "-".join(map(str, params.values())))
with_and_without_weights = pytest.mark.parametrize("weighted", [False, True])


def problem(params, weighted, n=400):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n, 2))
    weight = rng.uniform(0.2, 3, n) if weighted else None
    return x, targets_of(labels_for(params["objective"], rng, x[:, 0]), weight), rng


def lightgbm_fit(params, x, targets, rounds):
    lightgbm = pytest.importorskip("lightgbm")
    data = lightgbm.Dataset(x, targets.label, weight=targets.weight)
    return lightgbm.train({"verbose": -1, "num_threads": 1, "num_leaves": 5, **params}, data, rounds)


@every_case
@with_and_without_weights
def test_lightgbm_grows_its_own_trees_from_our_gradients(params, weighted):
    x, targets, _ = problem(params, weighted)
    bound = bind(CPU, params, targets)

    def ours(scores, _):
        gradient, hessian = gradients_of(CPU, bound, scores.T)
        return gradient.T.copy(), hessian.T.copy()

    expected = lightgbm_fit({**params, "boost_from_average": False}, x, targets, 4).predict(x, raw_score=True)
    assert expected.std() > 0.02
    got = lightgbm_fit({**params, "objective": ours}, x, targets, 4).predict(x, raw_score=True)
    assert_allclose(got, expected, atol=1e-7)  # Gradients may differ in their last float32 bit.


@pytest.mark.parametrize("params", [case for case in CASES if not {"is_unbalance", "scale_pos_weight"} & set(case)])
@with_and_without_weights
def test_start_scores_are_lightgbms(params, weighted):
    x, targets, _ = problem(params, weighted)
    constant = lightgbm_fit({**params, "min_gain_to_split": 1e30}, x, targets, 1)
    expected = np.ravel(constant.predict(x[:1], raw_score=True))
    assert_allclose(bind(CPU, params, targets).start_scores(), expected, rtol=1e-12)


@pytest.mark.parametrize("params", [case for case in CASES if {"is_unbalance", "scale_pos_weight"} & set(case)])
@with_and_without_weights
def test_class_weights_count_in_the_start_score(params, weighted):
    _, targets, _ = problem(params, weighted)
    bound = bind(CPU, params, targets)
    gradient, _ = gradients_of(CPU, bound, np.repeat(np.array(bound.start_scores())[:, None], targets.n_rows, axis=1))
    assert_allclose(gradient.sum(axis=1, dtype=np.float64), 0, atol=1e-4)  # It is the minimum of the weighted loss.


def bernoulli(p, y):
    return -y * np.log(p) - (1 - y) * np.log1p(-p)


LOSSES = {
    "regression": lambda s, y, w: w * (s - y) ** 2 / 2,
    "expectile": lambda s, y, w: w * np.where(s > y, 0.1, 0.9) * (s - y) ** 2 / 2,
    "fair": lambda s, y, w: w * (np.abs(s - y) - np.log1p(np.abs(s - y))),
    "poisson": lambda s, y, w: w * (np.exp(s) - y * s),
    "gamma": lambda s, y, w: w * (y * np.exp(-s) + s),
    "tweedie": lambda s, y, w: w * 2 * (y * np.exp(-s / 2) + np.exp(s / 2)),
    "binary": lambda s, y, w: w * bernoulli(1 / (1 + np.exp(-s)), y),
    "cross_entropy": lambda s, y, w: w * bernoulli(1 / (1 + np.exp(-s)), y),
    "cross_entropy_lambda": lambda s, y, w: bernoulli(1 - (1 + np.exp(s)) ** -w, y),
}


@pytest.mark.parametrize("name", LOSSES)
def test_gradients_are_the_derivatives_of_the_loss(name):
    _, targets, rng = problem({"objective": name}, True)
    scores, step = rng.normal(size=targets.n_rows), 1e-4
    before, at, after = (
        LOSSES[name](scores + shift, targets.label.astype(float), targets.weight.astype(float))
        for shift in (-step, 0, step)
    )
    gradient, hessian = gradients_of(CPU, bind(CPU, {"objective": name}, targets), scores)
    damping = np.exp(0.7) if name == "poisson" else 1
    # The tolerances are those of the finite differences.
    assert_allclose(gradient, (after - before) / (2 * step), rtol=1e-5, atol=1e-6)
    assert_allclose(hessian / damping, (after - 2 * at + before) / step**2, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("params", CASES + OTHERS, ids=lambda params: params["objective"])
def test_devices_give_the_same_bits(gpu_backend, params):
    for weighted in (False, True):
        _, targets, rng = problem(params, weighted, 3000)
        if weighted:
            targets.weight[:50] = 1e-41  # Subnormal in float32.
        scores = rng.normal(size=(params.get("num_class", 1), 3000)) * rng.choice([1e-40, 1, 1, 40, 800], 3000)
        here, there = bind(CPU, params, targets), bind(gpu_backend, params, targets)
        assert there.start_scores() == here.start_scores()
        expected = gradients_of(CPU, here, scores)
        assert_array_equal(gradients_of(gpu_backend, there, scores), expected)
        assert not np.any((expected != 0) & (np.abs(expected) < 2.0**-126))


@every_case
def test_shards_give_the_same_bits(params):
    _, targets, rng = problem(params, True)
    scores = rng.normal(size=(params.get("num_class", 1), targets.n_rows))

    def work(rows, shard):
        bound = bind(CPU, params, targets_of(targets.label[rows], targets.weight[rows]), shard)
        return bound.start_scores(), gradients_of(CPU, bound, scores[:, rows])

    starts, parts = zip(*on_shards([0, 3, 3, targets.n_rows], work), strict=True)
    whole = bind(CPU, params, targets)
    assert starts == (whole.start_scores(),) * 3
    assert_array_equal(np.concatenate(parts, axis=-1), gradients_of(CPU, whole, scores))


def test_softmax_is_right_for_very_negative_scores(backend):
    bound = bind(backend, {"objective": "multiclass", "num_class": 3}, targets_of([0, 1, 2]))
    scores = np.arange(9.0).reshape(3, 3) / 4
    assert_array_equal(gradients_of(backend, bound, scores - 1e6), gradients_of(backend, bound, scores))


@pytest.mark.parametrize(("label", "mean"), [(0, 1e-15), (1, 1 - 1e-15)])
def test_a_single_class_starts_from_a_clamped_mean_and_needs_no_tree(label, mean):
    bound = bind(CPU, {"objective": "binary"}, targets_of([label] * 5))
    assert bound.start_scores() == pytest.approx([np.log(mean / (1 - mean))], rel=1e-14)
    assert not bound.needs_tree(0)


@pytest.mark.parametrize("name", ["multiclass", "multiclassova"])
def test_an_absent_class_needs_no_tree(name):
    bound = bind(CPU, {"objective": name, "num_class": 3}, targets_of([0, 2, 2]))
    assert [bound.needs_tree(k) for k in range(3)] == [True, False, True]


@with_and_without_weights
def test_xgboost_grows_its_own_trees_from_our_softprob(weighted):
    xgboost = pytest.importorskip("xgboost")
    params = {"objective": "multi:softprob", "num_class": 4}
    x, targets, _ = problem(params, weighted)
    bound = bind(CPU, params, targets)
    settings = {**params, "max_depth": 2, "nthread": 1}
    data = xgboost.DMatrix(x, targets.label, weight=targets.weight)
    expected = xgboost.train(settings, data, 3).predict(data, output_margin=True)

    started = xgboost.DMatrix(x, targets.label, weight=targets.weight, base_margin=[bound.start_scores()] * len(x))
    model = xgboost.train(settings, started, 3, obj=lambda s, _: [a.T for a in gradients_of(CPU, bound, s.T)])
    assert_allclose(model.predict(started, output_margin=True), expected, atol=1e-5)  # XGBoost works in float32.


def test_softprob_keeps_xgboosts_least_hessian():
    bound = bind(CPU, {"objective": "multi:softprob", "num_class": 2}, targets_of([0, 1]))
    assert_array_equal(gradients_of(CPU, bound, [[900, 0], [0, 0]])[1], np.float32([[1e-16, 0.5], [1e-16, 0.5]]))
