import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from emberboost.base.errors import InputError
from loss_kit import CPU, bind, evaluate, gradients_of, labels_for, on_shards, targets_of

COX = {"objective": "cox"}


def problem(n):
    rng = np.random.default_rng(0)
    return labels_for("cox", rng, rng.normal(size=n)).T, rng.integers(4, size=n), rng.normal(size=n)


def partial_likelihood(scores, time, event, weight):
    at_risk = (time >= time[:, None]) @ (weight * np.exp(scores))
    counts = weight * event > 0
    return (weight * event)[counts] @ (np.log(at_risk[counts]) - scores[counts])


def test_gradients_are_the_derivatives_of_the_partial_likelihood():
    (label, weight, scores), step = problem(70), 1e-3
    at = partial_likelihood(scores, *label, weight)
    before, after = (
        np.array([partial_likelihood(scores + shift, *label, weight) for shift in np.eye(70) * side])
        for side in (-step, step)
    )
    targets = targets_of(label, weight)
    assert evaluate(CPU, COX, targets, scores) == [("cox", pytest.approx(at / (weight @ label[1])), False)]
    gradient, hessian = gradients_of(CPU, bind(CPU, COX, targets), scores)
    assert_allclose(gradient, (after - before) / (2 * step), atol=1e-5)  # The tolerance of the finite differences.
    assert_allclose(hessian, (after - 2 * at + before) / step**2, atol=1e-5)


def test_xgboost_grows_its_own_trees_from_our_gradients():
    """Without ties or weights, which XGBoost's derivatives do not follow."""
    xgboost = pytest.importorskip("xgboost")
    rng = np.random.default_rng(0)
    x, event = rng.normal(size=(400, 2)), rng.random(400) < 0.7
    time = np.exp(x[:, 0] + rng.normal(size=400))
    bound = bind(CPU, COX, targets_of([time, event]))
    data = xgboost.DMatrix(x, np.where(event, time, -time), base_margin=np.zeros(400))
    settings = {"objective": "survival:cox", "max_depth": 2, "nthread": 1}
    expected = xgboost.train(settings, data, 3).predict(data, output_margin=True)
    model = xgboost.train(settings, data, 3, obj=lambda scores, _: gradients_of(CPU, bound, scores))
    assert_allclose(model.predict(data, output_margin=True), expected, atol=1e-5)  # XGBoost works in float32.


@pytest.mark.parametrize("n", [31, 32, 1024, 3000])  # About the spans of the running totals.
def test_devices_give_the_same_bits_as_a_plain_sum(backend, n):
    rng = np.random.default_rng(0)
    scores, targets = rng.normal(size=n) * 20, targets_of([np.arange(n), np.ones(n)])
    got = gradients_of(backend, bind(backend, COX, targets), scores)
    at_risk = np.exp(scores)[::-1].cumsum()[::-1]
    assert_allclose(got[0], np.exp(scores) * (1 / at_risk).cumsum() - 1, rtol=1e-6, atol=1e-12)
    assert_array_equal(got, gradients_of(CPU, bind(CPU, COX, targets), scores))


def test_workers_give_the_same_bits():
    label, weight, scores = problem(500)
    params = COX | {"metric": ["cox", "concordance"]}

    def work(rows, worker):
        targets = targets_of(label[:, rows], weight[rows])
        gradients = gradients_of(CPU, bind(CPU, COX, targets, worker), scores[rows])
        return gradients, evaluate(CPU, params, targets, scores[rows], worker)

    ((gradients, results),) = on_shards([0, 500], work)
    parts, each = zip(*on_shards([0, 3, 3, 500], work), strict=True)
    assert_array_equal(np.concatenate(parts, axis=-1), gradients)
    assert each == (results,) * 3


def test_the_level_of_the_scores_does_not_matter():
    bound = bind(CPU, COX, targets_of([[0, -0.0, 2], [1, 1, 0]]))
    assert_allclose(gradients_of(CPU, bound, [1e6] * 3)[0], [-1 / 3, -1 / 3, 2 / 3], rtol=1e-6)
    assert np.isfinite(gradients_of(CPU, bound, [1e6, -1e6, 0])).all()


@pytest.mark.parametrize(
    ("label", "weight", "message"),
    [
        ([1, 2], None, "2 label column"),
        ([[1, -2], [1, 1]], None, "row 1 has -2 and 1"),
        ([[1, np.inf], [1, 0]], None, "row 1 has inf and 0"),
        ([[1, 2], [1, 2]], None, "row 1 has 2 and 2"),
        ([[1, 2], [0, 0]], None, "no row with weight has an event"),
        ([[1, 2], [1, 0]], [0, 1], "no row with weight has an event"),
    ],
)
def test_bad_labels_are_named(label, weight, message):
    with pytest.raises(InputError, match=message):
        bind(CPU, COX, targets_of(label, weight))
