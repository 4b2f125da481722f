import copy
import math
import pickle

import numpy as np
import pytest

import emberboost as lgb
from emberboost.base.errors import InputError
from emberboost.formulas.language import larger
from emberboost.formulas.maths import exp, power
from emberboost.objectives.user import loss
from loss_kit import CPU, bind, gradients_of, targets_of

TILT = 0.5


@loss(start_score=1.5)
def linex(score, label):
    growth = exp(TILT * (score - label))
    return TILT * (growth - 1), TILT * TILT * growth


def test_a_formula_runs_on_every_device(backend):
    rng = np.random.default_rng(0)
    targets, scores = targets_of(rng.normal(size=500), rng.uniform(size=500)), rng.normal(size=500)
    bound = bind(backend, {"objective": linex}, targets)
    got = gradients_of(backend, bound, scores)
    growth = np.exp((scores - targets.label) / 2)
    np.testing.assert_allclose(got, np.array([(growth - 1) / 2, growth / 4]) * targets.weight, rtol=1e-6)
    np.testing.assert_array_equal(got, gradients_of(CPU, bind(CPU, {"objective": linex}, targets), scores))
    assert bound.start_scores() == [1.5]


def test_outer_numbers_are_read_at_decoration():
    losses = []
    for scale in (2.0, 3.0):

        @loss
        def scaled(score: float, label: float) -> tuple[float, float]:
            return scale * (score - label), 1  # noqa: B023

        losses.append(scaled)
    got = [gradients_of(CPU, bind(CPU, {"objective": each}, targets_of([0])), [1]).tolist() for each in losses]
    assert got == [[[2], [1]], [[3], [1]]]


@loss
def with_integer_literals(score, label):
    if score < label:
        return -1, 1
    return power(score - label, 3), larger(3 * power(score - label, 2), 1)


def test_integer_literals_may_stand_for_floats(backend):
    bound = bind(backend, {"objective": with_integer_literals}, targets_of([0, 0, 0]))
    assert gradients_of(backend, bound, [-5, 0.5, 2]).tolist() == [[-1, 0.125, 8], [1, 1, 12]]


def test_cached_code_does_not_name_the_users_module(tmp_path, monkeypatch):
    """Loading would import it, and another script with the same loss shares the entry."""

    @loss
    def doubled(score, label):
        return 2 * (score - label), 2

    bound = bind(CPU, {"objective": doubled}, targets_of([1]))
    monkeypatch.setenv("EMBERBOOST_CACHE_DIR", str(tmp_path))
    assert gradients_of(CPU, bound, [4]).tolist() == [[6], [2]]
    (entry,) = tmp_path.glob("*.bin")
    assert __name__.encode() not in entry.read_bytes()


def test_a_loss_is_copied_and_pickled_as_a_function_is():
    assert copy.deepcopy(linex) is linex
    assert pickle.loads(pickle.dumps(linex)) is linex
    assert linex(2.0, 2.0) == (0, 0.25)


def uses_a_sine(score, label):
    return math.sin(score) - label, 1.0


def returns_one_value(score, label):
    return score - label


def takes_integers(score: int, label: int):
    return 1.0, 1.0


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (uses_a_sine, r"line \d+, .*math.sin cannot be called.* tanh"),
        (returns_one_value, "returns_one_value"),
        (takes_integers, "two floats"),
        (lambda score: 0, "two numbers"),
        (lambda score, label: (score, label), "def"),
        (print, "two numbers"),
    ],
)
def test_what_is_no_formula_is_refused_at_once(function, message):
    with pytest.raises(InputError, match=message):
        loss(function)


def test_a_formula_has_no_classes():
    with pytest.raises(InputError, match="num_class"):
        bind(CPU, {"objective": linex, "num_class": 3}, targets_of([0]))


@loss(n_scores=2, start_score=[0.5, 0])
def own_normal(mean, log_scale, label):
    precision = exp(-2 * log_scale)
    surprise = (label - mean) * (label - mean) * precision
    return (mean - label) * precision, precision, 1 - surprise, 2


def test_a_loss_may_have_several_scores(device):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(500, 1))
    y, weight = x[:, 0] + np.exp(x[:, 0]) * rng.normal(size=500), rng.uniform(size=500)

    def by_arrays(scores, data):
        columns = np.array([own_normal(*row, label) for row, label in zip(scores, data.get_label(), strict=True)])
        return (columns[:, part::2] * weight[:, None] for part in range(2))

    params = {"verbosity": -1, "num_leaves": 4, "metric": "none", "device_type": device}
    model = lgb.train(params | {"objective": own_normal}, lgb.Dataset(x, y, weight=weight), 3)
    start = np.tile([0.5, 0], (500, 1))
    twin = params | {"objective": lambda *given: tuple(by_arrays(*given)), "num_class": 2}
    expected = start + lgb.train(twin, lgb.Dataset(x, y, init_score=start), 3).predict(x)
    np.testing.assert_allclose(lgb.Booster(model_str=model.model_to_string()).predict(x), expected, atol=1e-5)


def test_a_loss_may_have_several_labels():
    @loss(n_labels=2)
    def outside(score, low, high):
        return larger(score - high, 0) - larger(low - score, 0), 1

    bound = bind(CPU, {"objective": outside}, targets_of([[0, 0, 0], [1, 1, 1]]))
    assert gradients_of(CPU, bound, [-2, 0.5, 4])[0].tolist() == [-2, 0, 3]


def test_each_score_has_one_start():
    with pytest.raises(InputError, match="start_score has 3 numbers, but n_scores is 2"):
        loss(n_scores=2, start_score=[1, 2, 3])
