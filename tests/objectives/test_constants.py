import numpy as np
import pytest

from loss_kit import CPU, bind, gradients_of, labels_for, targets_of

CASES = [{"objective": name} for name in ("regression", "huber", "poisson", "binary", "expectile", "aft", "normal")]


@pytest.mark.parametrize("params", [*CASES, {"objective": "multiclass", "num_class": 4}], ids=str)
@pytest.mark.parametrize("level", [0, -30, 30])
def test_the_gradients_sum_to_zero_at_the_best_constants(params, level):
    rng = np.random.default_rng(0)
    bound = bind(CPU, params, targets_of(labels_for(params["objective"], rng, rng.normal(size=300)).T))
    offsets = rng.normal(size=(bound.objective.n_outputs, 300))
    offsets[0] += level
    gradients, _ = gradients_of(CPU, bound, offsets + np.c_[bound.best_constants(CPU.upload(offsets))])
    assert np.all(np.abs(gradients.sum(axis=1)) < 1e-4 * np.abs(gradients).sum(axis=1))


def test_the_best_constant_of_a_quantile_is_that_of_the_residuals():
    bound = bind(CPU, {"objective": "l1"}, targets_of([1, 2, 3]))
    assert bound.best_constants(CPU.upload(np.array([-10.0, -20, -90]))) == [22]


@pytest.mark.parametrize("name", ["huber", "fair"])
@pytest.mark.parametrize(("level", "spread"), [(3e3, 1), (1e6, 1e4), (-1e9, 1e3), (250, 80)])
def test_a_loss_with_straight_tails_finds_a_distant_level(name, level, spread):
    residuals = level + spread * np.random.default_rng(0).gamma(3, size=301)
    bound = bind(CPU, {"objective": name}, targets_of(np.zeros(301)))
    (constant,) = bound.best_constants(CPU.upload(-residuals))
    assert abs(constant - np.median(residuals)) < 0.2 * spread
