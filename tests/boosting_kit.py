"""Naive twins of the draws, and fits that are steered from Python."""

import numpy as np

import emberboost
from tree_cases import fit

BAGGING, GOSS, DROPOUT = 4, 5, 6
# Small trees whose splits do not depend on row counts, so that a row of weight 0 is as good as absent.
BY_WEIGHT = {"num_leaves": 6, "min_data_in_leaf": 1, "min_sum_hessian_in_leaf": 19.5}


def splitmix(key, item):
    z = (key + (item + 1) * 0x9E3779B97F4A7C15) % 2**64
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
    return z ^ z >> 31


def draws(seed, purpose, round_number, n):
    key = splitmix(splitmix(splitmix(0, seed), purpose), round_number)
    return np.array([(splitmix(key, item) >> 11) / 2**53 for item in range(n)])


def squared_error(y):
    return lambda scores, data=None: (scores - y, np.ones(len(y)))


def fit_reweighted(x, y, derivatives, weights_of, rounds, **params):
    """Fit from zero, with each row's derivatives multiplied by `weights_of(round, gradient, hessian)`."""
    numbers = iter(range(rounds))

    def objective(scores, data):
        gradient, hessian = derivatives(scores)
        weights = weights_of(next(numbers), gradient, hessian)
        return (gradient.T * weights).T, (hessian.T * weights).T

    return fit(x, y, rounds, objective=objective, **params)


def booster_with_validation(x, y, data=None, **params):
    """A booster that has not trained yet, whose validation set is the first 200 rows."""
    params = {"verbosity": -1, "device_type": "cpu", "num_leaves": 6, **params}
    train = emberboost.Dataset(x, y, params=params, free_raw_data=False, **(data or {}))
    booster = emberboost.Booster(params, train)
    booster.add_valid(train.create_valid(x[:200], y[:200]), "valid")
    return booster


def assert_scores_follow_the_model(booster, x):
    """The running scores of both sets are the model's predictions, but for the order of additions."""
    seen = []

    def keep(scores, data):
        seen.append(scores)
        return "kept", 0.0, False

    booster.eval_train(keep)
    booster.eval_valid(keep)
    assert len(seen) == 2
    for scores in seen:
        np.testing.assert_allclose(scores, booster.predict(x[: len(scores)]), atol=1e-10)


def assert_predictions_close(ours, theirs, x):
    """Gradients keep about 20 bits here, and LightGBM rounds the features of linear leaves to float32."""
    np.testing.assert_allclose(ours.predict(x), theirs.predict(x), rtol=1e-4, atol=2e-5)
