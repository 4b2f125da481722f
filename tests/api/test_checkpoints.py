import signal
import subprocess
import sys

import numpy as np
import pytest

import emberboost as lgb

PARAMS = {"num_leaves": 7, "learning_rate": 0.3, "verbosity": -1}


def fit(rows, params, *callbacks):
    X, y = rows
    init_score = None if params.get("boosting") == "rf" else X[:600, 3] / 3
    data, history = lgb.Dataset(X[:600], y[:600], init_score=init_score), {}
    standing = [lgb.record_evaluation(history), lgb.reset_parameter(lambda_l2=lambda i: i // 4)]
    booster = lgb.train(PARAMS | params, data, 40, [lgb.Dataset(X[600:], y[600:])], callbacks=[*standing, *callbacks])
    return booster.model_to_string(), booster.best_iteration, history


def interrupt(env):
    if env.iteration == 11:
        raise KeyboardInterrupt


@pytest.mark.parametrize(
    "params",
    [
        {"early_stopping_round": 8},
        {"bagging_fraction": 0.5, "bagging_freq": 3, "feature_fraction": 0.7},
        {"boosting": "dart", "skip_drop": 0.1, "drop_rate": 0.3},
        {"boosting": "rf", "feature_fraction": 0.5},
        {"cegb_penalty_feature_coupled": [50, 50, 50, 50], "cegb_penalty_feature_lazy": [0.01] * 4},
    ],
)
def test_a_fit_resumes_on_another_device_to_the_same_trees(rows, device, tmp_path, params):
    expected, seen = fit(rows, params | {"device_type": "cpu"}), []
    with pytest.raises(KeyboardInterrupt):
        fit(rows, params | {"device_type": "cpu"}, lgb.checkpoint(tmp_path / "fit", 5), interrupt)
    resume = lgb.checkpoint(tmp_path / "fit", 5)
    assert fit(rows, params | {"device_type": device}, resume, lambda env: seen.append(env.iteration)) == expected
    assert seen[0] == 10


def test_a_killed_process_resumes(rows, tmp_path):
    np.savez(tmp_path / "rows", *rows)
    code = f"""
import os, signal, numpy, emberboost as lgb
kill = lambda env: env.iteration == 7 and os.kill(os.getpid(), signal.SIGKILL)
lgb.train({PARAMS}, lgb.Dataset(*numpy.load("rows.npz").values()), 12, callbacks=[kill, lgb.checkpoint("fit", 3)])
"""
    assert subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=False).returncode == -signal.SIGKILL
    resumed = lgb.train(PARAMS, lgb.Dataset(*rows), 12, callbacks=[lgb.checkpoint(tmp_path / "fit", 3)])
    assert resumed.model_to_string() == lgb.train(PARAMS, lgb.Dataset(*rows), 12).model_to_string()


def test_a_checkpoint_of_another_fit_is_refused_and_kept(rows, tmp_path):
    X, y = rows
    path = tmp_path / "fit"
    lgb.train(PARAMS, lgb.Dataset(X, y), 3, callbacks=[lgb.checkpoint(path)])
    saved = path.read_bytes()
    for params, data, rounds, words in (
        (PARAMS | {"lambda_l2": 1}, (X, y), 5, "lambda_l2"),
        (PARAMS | {"multi_strategy": "multi_output_tree"}, (X, y), 5, "multi_strategy"),
        (PARAMS, (X, y[::-1]), 5, "data"),
        (PARAMS, (X[::-1], y), 5, "data"),
        (PARAMS, (X, y), 2, "3 rounds"),
    ):
        with pytest.raises(lgb.InputError, match=words):
            lgb.train(params, lgb.Dataset(*data), rounds, callbacks=[lgb.checkpoint(path)])
    assert path.read_bytes() == saved
