"""AFT and the distributions, against SciPy's likelihoods and their numerical derivatives."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import emberboost as lgb
from emberboost.objectives.distributions import DAMPING
from loss_kit import CPU, bind, evaluate, gradients_of, labels_for, targets_of

TIMES = {
    "normal": lambda score, scale: stats.lognorm(scale, scale=np.exp(score)),
    "logistic": lambda score, scale: stats.fisk(1 / scale, scale=np.exp(score)),
    "extreme": lambda score, scale: stats.weibull_min(1 / scale, scale=np.exp(score)),
}
FAMILIES = {
    "normal": lambda mean, log_scale: stats.norm(mean, np.exp(log_scale)),
    "lognormal": lambda log_median, log_scale: stats.lognorm(np.exp(log_scale), scale=np.exp(log_median)),
    "student_t": lambda location, log_scale, log_freedom: stats.t(np.exp(log_freedom), location, np.exp(log_scale)),
    "gamma_distribution": lambda log_mean, log_shape: stats.gamma(
        np.exp(log_shape), scale=np.exp(log_mean - log_shape)
    ),
    "negative_binomial": lambda log_mean, log_size: stats.nbinom(
        np.exp(log_size), 1 / (1 + np.exp(log_mean - log_size))
    ),
}


def problem(name, n=400):
    rng = np.random.default_rng(0)
    return targets_of(labels_for(name, rng, rng.normal(size=n) / 2).T, rng.uniform(0.2, 3, n)), rng


def aft(noise, scale=1.3):
    return {"objective": "aft", "aft_loss_distribution": noise, "aft_loss_distribution_scale": scale}


def aft_losses(noise, scores, targets, scale=1.3):
    (lower, upper), time = targets.label.astype(float), TIMES[noise](scores, scale)
    with np.errstate(divide="ignore"):
        mass = np.where(time.cdf(lower) < 0.5, time.cdf(upper) - time.cdf(lower), time.sf(lower) - time.sf(upper))
        return -np.log(np.where(lower == upper, time.pdf(lower), mass)) * targets.weight


def losses_of(name, scores, targets):
    distribution = FAMILIES[name](*scores)
    log_likelihood = distribution.logpmf if name == "negative_binomial" else distribution.logpdf
    return -log_likelihood(targets.label.astype(float)) * targets.weight


@pytest.mark.parametrize("noise", TIMES)
def test_aft_has_the_likelihood_and_its_derivatives(noise):
    (targets, rng), step = problem("aft"), 1e-4
    scores = rng.normal(size=targets.n_rows)
    before, at, after = (aft_losses(noise, scores + shift, targets) for shift in (-step, 0, step))
    assert evaluate(CPU, aft(noise), targets, scores) == [
        ("aft", pytest.approx(at.sum() / targets.weight.sum()), False)
    ]
    gradient, hessian = gradients_of(CPU, bind(CPU, aft(noise), targets), scores)
    floor = np.minimum(np.abs(gradient) * 1.3, targets.weight) / (4 * 1.3**2)
    # The tolerances are those of the finite differences.
    assert_allclose(gradient, (after - before) / (2 * step), rtol=1e-5, atol=1e-6)
    assert_allclose(hessian, np.maximum((after - 2 * at + before) / step**2, floor), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("noise", TIMES)
def test_aft_points_the_right_way_far_out_in_the_tails(noise):
    bounds = np.array([[1, 1], [1, np.inf], [0, 1], [1, 2], [1, 1.0000002], [0, np.inf]]).T
    bound = bind(CPU, aft(noise, 0.01), targets_of(bounds))
    for score, signs in ((-80, [-1, -1, 0, -1, -1, 0]), (80, [1, 0, 1, 1, 1, 0])):
        gradient, hessian = gradients_of(CPU, bound, np.full(6, score))
        assert np.sign(gradient).tolist() == signs
        assert np.all(np.isfinite(hessian) & (hessian >= 0.99 * 2**-14 / 0.01**2))


def test_xgboost_grows_its_own_trees_from_our_aft():
    xgboost = pytest.importorskip("xgboost")
    targets, rng = problem("aft")
    x, bounds = (
        rng.normal(size=(targets.n_rows, 2)),
        dict(zip(("label_lower_bound", "label_upper_bound"), targets.label, strict=True)),
    )
    data = xgboost.DMatrix(x, weight=targets.weight, base_margin=np.zeros(len(x)), **bounds)
    settings, bound = (
        aft("normal") | {"objective": "survival:aft", "max_depth": 2, "nthread": 1},
        bind(CPU, aft("normal"), targets),
    )
    expected = xgboost.train(settings, data, 3).predict(data, output_margin=True)
    model = xgboost.train(settings, data, 3, obj=lambda scores, _: gradients_of(CPU, bound, scores))
    assert_allclose(model.predict(data, output_margin=True), expected, atol=1e-5)  # XGBoost works in float32.


@pytest.mark.parametrize("name", FAMILIES)
def test_a_distribution_has_the_likelihood_and_its_gradients(name):
    (targets, rng), step = problem(name), 1e-5
    bound = bind(CPU, {"objective": name}, targets)
    scores = np.c_[bound.start_scores()] + rng.normal(size=(bound.objective.n_outputs, targets.n_rows)) / 2
    mean_loss = losses_of(name, scores, targets).sum() / targets.weight.sum()
    assert evaluate(CPU, {"objective": name}, targets, scores) == [(name, pytest.approx(mean_loss), False)]
    gradients, hessians = gradients_of(CPU, bound, scores)
    if name in ("normal", "student_t"):
        gradients[0] /= np.exp(2 * bound.start_scores()[1])
    for gradient, shift in zip(gradients, np.eye(len(scores))[:, :, None] * step, strict=True):
        slope = (losses_of(name, scores + shift, targets) - losses_of(name, scores - shift, targets)) / (2 * step)
        assert_allclose(gradient, slope, rtol=1e-5, atol=1e-4)  # The floor under the noise is 1e-6 of the variance.
    assert np.all(np.abs(gradients[1:]) <= 2 * hessians[1:])


@pytest.mark.parametrize("name", FAMILIES)
def test_hessians_are_near_the_fisher_information_where_the_model_fits(name):
    truth = np.c_[[1.0, 0.5, 1.5][: 2 + (name == "student_t")]]
    label = FAMILIES[name](*truth).rvs(20_000, random_state=0)
    bound = bind(CPU, {"objective": name}, targets_of(label))
    gradients, hessians = gradients_of(CPU, bound, truth + 0 * label)
    ratios = hessians.mean(axis=1) / gradients.var(axis=1)
    ratios[0] *= np.exp(2 * bound.start_scores()[1]) if name in ("normal", "student_t") else 1
    ratios[1:] /= DAMPING
    assert np.all((ratios[:2] > 0.9) & (ratios[:2] < 3)), ratios


@pytest.mark.parametrize("params", [*({"objective": name} for name in FAMILIES), *map(aft, TIMES)], ids=str)
def test_training_starts_from_the_likeliest_constants(params):
    targets, _ = problem(params["objective"])
    bound = bind(CPU, params, targets)
    start = np.c_[bound.start_scores()] + np.zeros(targets.n_rows)
    best = evaluate(CPU, params, targets, start)
    for shift in np.eye(len(start))[:2, :, None] * 0.02:  # Student's degrees of freedom start at 5.
        assert evaluate(CPU, params, targets, start + shift) > best < evaluate(CPU, params, targets, start - shift)


@pytest.mark.parametrize("name", ["normal", "student_t"])
@pytest.mark.parametrize("unit", [2.0**-30, 2.0**30])
def test_the_labels_unit_changes_nothing(name, unit):
    x = np.random.default_rng(0).normal(size=(400, 2))
    y, params = x[:, 0] + np.exp(x[:, 0]) * x[:, 1], {"objective": name, "verbosity": -1, "num_leaves": 4}
    plain, scaled = (lgb.train(params, lgb.Dataset(x[:, :1], y * u), 5).predict(x[:, :1])[:, :2] for u in (1, unit))
    assert np.ptp(plain, axis=0).min() > 0.1
    assert_allclose(scaled / unit, plain, atol=1e-3)  # The search for the start ends at other points.


@pytest.mark.parametrize("name", FAMILIES)
def test_equal_labels_leave_the_other_rows_their_fit(name):
    rng = np.random.default_rng(0)
    x = rng.integers(3, size=(600, 1)).astype(float)
    y = np.where(x[:, 0] == 0, 3, 1 + rng.poisson(10 * x[:, 0]))
    params = {"objective": name, "verbosity": -1, "learning_rate": 0.5}
    assert_allclose(lgb.train(params, lgb.Dataset(x, y), 100).predict([[0], [1], [2]])[:, 0], [3, 11, 21], rtol=0.1)
    assert_allclose(lgb.train(params, lgb.Dataset(x, 0 * y + 3), 3).predict([[0]])[0, 0], 3, rtol=1e-5)


@pytest.mark.parametrize(
    ("name", "label", "message"),
    [
        ("lognormal", [1, 2, 0], "labels > 0, but row 2 has 0"),
        ("gamma_distribution", [1, -2, 0], "labels > 0, but row 1 has -2"),
        ("negative_binomial", [1, 0.5, 0], "whole labels >= 0, but row 1 has 0.5"),
        ("negative_binomial", [0, 0], "sum of labels is zero"),
        ("normal", [1, np.inf], "row 1 has inf"),
        ("normal", [[1, 2], [3, 4]], "1 label column"),
        ("aft", [1, 2], "2 label column"),
        ("aft", [[1, 0], [1, 0]], "row 1 has 0 and 0"),
        ("aft", [[1, -3], [1, 2]], "row 1 has -3 and 2"),
        ("aft", [[1, 5], [1, 1]], "row 1 has 5 and 1"),
        ("aft", [[1, np.nan], [1, 1]], "row 1 has NaN and 1"),
        ("aft", [[1, 2], [np.inf, np.inf]], "no row with weight has an event"),
        ("aft", [[0, 0], [1, 2]], "every lower bound is 0"),
    ],
)
def test_labels_outside_the_support_are_named(name, label, message):
    with pytest.raises(lgb.InputError, match=message):
        bind(CPU, {"objective": name}, targets_of(label))


def test_other_metrics_measure_a_distributions_first_parameter():
    params, scores = {"objective": "lognormal", "metric": ["l1", "r2"]}, [np.log([1, 5]), [9, 9]]
    assert [value for _, value, _ in evaluate(CPU, params, targets_of([1, 3]), scores)] == pytest.approx([1, -1])
    with pytest.raises(lgb.InputError, match="its own objective"):
        evaluate(CPU, params | {"metric": "normal"}, targets_of([1, 3]), scores)
    with pytest.raises(lgb.InputError, match="takes 1 label column"):
        evaluate(CPU, {"objective": "aft", "metric": "l2"}, targets_of([[1, 3], [1, 3]]), [0, 0])


def test_a_saved_aft_model_keeps_its_noise():
    targets, rng = problem("aft")
    x, y = rng.normal(size=(targets.n_rows, 1)), targets.label.T
    model = lgb.train(aft("extreme", 2) | {"verbosity": -1}, lgb.Dataset(x, y), 2)
    loaded = lgb.Booster(model_str=model.model_to_string())
    assert_allclose(loaded.refit(x, 2 * y).predict(x), model.refit(x, 2 * y).predict(x), rtol=1e-12)


def test_students_t_ignores_an_outlier():
    label = np.append(np.random.default_rng(0).normal(7, 2, 1000), 1e5)
    location, log_scale, _ = bind(CPU, {"objective": "student_t"}, targets_of(label)).start_scores()
    assert (location, np.exp(log_scale)) == pytest.approx((7, 3), abs=1.5)
