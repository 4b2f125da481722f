"""A fit that Ctrl-C stops at any call goes on to the trees and scores of an unbroken one."""

import sys
from itertools import count

import numpy as np
import pytest

import emberboost as lgb
from boosting_kit import booster_with_validation
from tree_cases import numeric_table, trees_text

X, Y = numeric_table(3, 300)
MODES = [
    {},
    {"boosting": "dart", "skip_drop": 0, "drop_rate": 0.6},
    {"boosting": "rf", "bagging_fraction": 0.6, "bagging_freq": 1},
    {"data_sample_strategy": "goss", "learning_rate": 0.6, "objective": "regression_l1"},
    {"cegb_penalty_feature_lazy": [0.001] * X.shape[1], "feature_fraction": 0.7},
    {"linear_tree": True},
]


def interrupted(action, moment):
    """Raise KeyboardInterrupt in the call of that number, if there is one, and return the number of calls."""
    calls = count()

    def watch(frame, event, _):
        # What is raised in a finaliser is lost, Ctrl-C included.
        if event in ("call", "c_return") and frame.f_code.co_name != "__del__" and next(calls) == moment:
            raise KeyboardInterrupt

    try:
        sys.setprofile(watch)
        action()
    except KeyboardInterrupt:
        pass
    finally:
        sys.setprofile(None)
    return next(calls)


def outcome(booster, n_rounds):
    while booster.current_iteration() < n_rounds:
        booster.update()
    return trees_text(booster), booster.eval_train(), booster.eval_valid()


@pytest.mark.parametrize("mode", MODES, ids=str)
def test_an_interrupted_round_goes_on_to_the_same_trees(device, mode):
    def after(n_rounds):
        booster = booster_with_validation(X, Y, device_type=device, **mode)
        for _ in range(n_rounds):
            booster.update()
        return booster

    expected, rng = outcome(after(0), 4), np.random.default_rng(0)
    for n_rounds in (0, 2):
        n_calls = interrupted(after(n_rounds).update, -1)
        for moment in rng.integers(n_calls, size=12 if device == "cpu" else 2):
            booster = after(n_rounds)
            interrupted(booster.update, moment)
            assert booster.current_iteration() in (n_rounds, n_rounds + 1)
            interrupted(booster.eval_valid, rng.integers(n_calls))  # Perhaps while it mends.
            assert outcome(booster, 4) == expected, (n_rounds, moment)


@pytest.mark.parametrize("mode", MODES[:2], ids=str)
def test_an_interrupted_fit_resumes_from_its_checkpoint(tmp_path, mode):
    def fit(name):
        params, callbacks = {"verbosity": -1, "num_leaves": 6, **mode}, [lgb.checkpoint(tmp_path / name, 1)]
        return trees_text(lgb.train(params, lgb.Dataset(X, Y), 4, callbacks=callbacks))

    expected, n_calls = fit("unbroken"), interrupted(lambda: fit("counted"), -1)
    for moment in np.random.default_rng(1).choice(n_calls, 12, replace=False):
        interrupted(lambda moment=moment: fit(str(moment)), moment)
        assert fit(str(moment)) == expected, moment


def test_folds_that_were_interrupted_together_go_on_to_the_same_trees(device):
    def folds_after_two_rounds(moment):
        seen, params = [], {"verbosity": -1, "num_leaves": 4, "device_type": device, "num_threads": 1}
        watch = lambda env: seen.append(env.model)  # noqa: E731
        watch.before_iteration = True
        n_calls = interrupted(lambda: lgb.cv(params, lgb.Dataset(X, Y), 2, nfold=2, callbacks=[watch]), moment)
        return n_calls, [outcome(booster, 3) for model in seen[:1] for booster in model.boosters]

    folds_after_two_rounds(-1)  # Compiles.
    n_calls, expected = folds_after_two_rounds(-1)
    found = [folds_after_two_rounds(at)[1] for at in np.random.default_rng(2).integers(n_calls // 2, n_calls, size=6)]
    assert expected in found and all(own in (expected, []) for own in found)
