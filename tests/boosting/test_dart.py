import lightgbm
import numpy as np
import pytest

from boosting_kit import DROPOUT, assert_predictions_close, draws, squared_error
from emberboost.boosting.dart import choose_drop
from emberboost.params import resolve_params
from tree_cases import assert_same_splits, fit, numeric_table

X, Y = numeric_table(1, 1000)
CERTAIN = {"boosting": "dart", "drop_rate": 1, "skip_drop": 0, "uniform_drop": True, "num_leaves": 6}


@pytest.mark.parametrize("options", [{}, {"xgboost_dart_mode": True}, {"skip_drop": 1}, {"max_drop": -1}])
def test_trees_are_lightgbms_when_nothing_is_left_to_chance(device, options):
    params = {**CERTAIN, "learning_rate": 0.4, "boost_from_average": False, **options}
    assert_same_splits(fit(X, Y, 5, device_type=device, **params), fit(X, Y, 5, lightgbm, **params))


def test_the_start_score_is_never_dropped(device):
    theirs = fit(X, Y - Y.mean(), 5, lightgbm, **CERTAIN).predict(X)
    np.testing.assert_allclose(
        fit(X, Y + 50, 5, device_type=device, **CERTAIN).predict(X) - 50 - Y.mean(), theirs, atol=1e-4
    )


def test_a_python_objective_sees_the_scores_without_the_dropped_trees():
    params = {**CERTAIN, "drop_rate": 0.5, "boost_from_average": False}
    assert_predictions_close(fit(X, Y, 6, objective=squared_error(Y), **params), fit(X, Y, 6, **params), X)


@pytest.mark.parametrize("uniform", [False, True])
@pytest.mark.parametrize("max_drop", [0, 3])
def test_rounds_are_dropped_by_their_chances(uniform, max_drop):
    options = {"drop_rate": 0.3, "skip_drop": 0.25, "drop_seed": 9, "uniform_drop": uniform, "max_drop": max_drop}
    weights = np.linspace(0.1, 1.9, 20)  # Their mean is 1.
    for number in range(30):
        skip, *numbers = draws(9, DROPOUT, number, 21)
        chances = (3 / 20 if max_drop else 0.3) * (1 if uniform else weights)
        expected = np.flatnonzero(np.array(numbers) < chances)[: max_drop or None].tolist() if skip >= 0.25 else []
        assert choose_drop(resolve_params(options | {"boosting": "dart"}), weights.tolist(), number).rounds == expected


def test_random_dropout_fits_as_well_as_lightgbms():
    def error(**library):
        models = (fit(X, Y, 40, boosting="dart", drop_seed=seed, num_leaves=6, **library) for seed in range(6))
        return np.mean([np.mean((model.predict(X) - Y) ** 2) for model in models])

    theirs, undropped = error(library=lightgbm), np.mean((fit(X, Y, 40, num_leaves=6).predict(X) - Y) ** 2)
    assert abs(error() - theirs) < 0.5 * (theirs - undropped)  # The draws differ.
