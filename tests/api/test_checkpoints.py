import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import emberboost as lgb

PARAMS = {"num_leaves": 7, "learning_rate": 0.3, "verbosity": -1}
SAMPLES = Path(__file__).parents[1] / "samples" / "api"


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


def fit_with_idle_rounds(rounds, *callbacks):
    """Only one feature can split, and a round that does not draw it adds no tree. The best comes after some."""
    x = np.column_stack([np.arange(60.0), np.arange(60) % 2, np.arange(60) % 3])
    y = (x[:, 0] >= 30) * 8.0
    params = PARAMS | {"learning_rate": 0.5, "feature_fraction": 0.34, "min_gain_to_split": 1e-3, "seed": 1}
    sets = lgb.Dataset(x, y), rounds, [lgb.Dataset(x, 0.5 + y * 7 / 8)]
    return lgb.train(params, *sets, callbacks=[lgb.early_stopping(40, verbose=False), *callbacks])


@pytest.mark.parametrize("version", [1, 2])
def test_a_resumed_fit_does_not_count_idle_rounds_in_its_best_iteration(tmp_path, version):
    sizes = []
    unbroken = fit_with_idle_rounds(30, lambda env: sizes.append(env.model.current_iteration()))
    assert sizes.index(unbroken.best_iteration) >= unbroken.best_iteration < sizes[19]
    fit_with_idle_rounds(20, lgb.checkpoint(tmp_path / "new"))
    stored = shutil.copy(SAMPLES / f"checkpoint-idle-v{version}.bin", tmp_path)
    for path in (tmp_path / "new", stored):
        resumed = fit_with_idle_rounds(30, lgb.checkpoint(path))
        assert (resumed.best_iteration, resumed.num_trees()) == (unbroken.best_iteration,) * 2


def toward(scores, data):
    return scores - data.get_label(), np.ones(len(scores))


def away(scores, data):
    return scores + data.get_label(), np.ones(len(scores))


def steering(rate):
    return lambda env: env.model.reset_parameter({"learning_rate": rate})


def options_of(kind, rows, folder, is_other):
    """Arguments of train. With `is_other` they differ in this one respect."""
    (folder / "forced.json").write_text(f'{{"feature": {1 + is_other}, "threshold": 0}}')
    return {
        "init_model": lambda: {"init_model": lgb.train(PARAMS, lgb.Dataset(rows[0], rows[1] + 100 * is_other), 2)},
        "objective function": lambda: {"params": {"objective": away if is_other else toward}},
        "schedule": lambda: {"callbacks": [lgb.reset_parameter(learning_rate=lambda i: 0.5 if is_other else 0.01)]},
        "callbacks": lambda: {"callbacks": [steering(0.5 if is_other else 0.01)]},
        "forced splits": lambda: {"params": {"forced_splits": str(folder / "forced.json")}},
    }[kind]()


@pytest.mark.parametrize("kind", ["init_model", "objective function", "schedule", "callbacks", "forced splits"])
def test_a_checkpoint_resumes_only_the_fit_that_wrote_it(rows, tmp_path, kind):
    def run(rounds, is_other, *extra):
        options = options_of(kind, rows, tmp_path, is_other)
        params, callbacks = PARAMS | options.pop("params", {}), [*options.pop("callbacks", ()), *extra]
        return lgb.train(params, lgb.Dataset(*rows), rounds, callbacks=callbacks, **options).model_to_string()

    run(3, False, lgb.checkpoint(tmp_path / "fit"))
    with pytest.raises(lgb.InputError, match=kind):
        run(5, True, lgb.checkpoint(tmp_path / "fit"))
    seen = []
    assert run(5, False, lgb.checkpoint(tmp_path / "fit"), seen.append) == run(5, False)
    assert len(seen) == 2


def test_a_resumed_fit_has_the_text_of_an_unbroken_one(tmp_path):
    rng = np.random.default_rng(0)
    label = rng.normal(size=(600, 3))[:, 0] + rng.normal(size=600)  # Tree 36 has a value that could be -0.
    data, params = lgb.Dataset(np.random.default_rng(0).normal(size=(600, 3)), label), {"num_leaves": 5}
    lgb.train(params, data, 30, callbacks=[lgb.checkpoint(tmp_path / "fit", 100)])
    resumed = lgb.train(params, data, 60, callbacks=[lgb.checkpoint(tmp_path / "fit", 100)])
    assert resumed.model_to_string() == lgb.train(params, data, 60).model_to_string()


@pytest.mark.parametrize("holder", ["text", "frame", "sparse"])
def test_an_objective_that_sees_other_costs_is_another_fit(rows, tmp_path, holder):
    X, y = rows

    def train(costs, n_rounds):
        held, read = {
            "text": (np.where(costs > 1, "dear", "cheap"), lambda held: 1 + (held == "dear")),
            "frame": (pd.DataFrame({"cost": costs, "shop": "a"}), lambda held: held["cost"].to_numpy()),
            "sparse": (sparse.diags(costs), lambda held: held.diagonal()),
        }[holder]
        params = PARAMS | {"objective": lambda scores, data: (read(held) * (scores - y), np.ones(len(y)))}
        return lgb.train(params, lgb.Dataset(X, y), n_rounds, callbacks=[lgb.checkpoint(tmp_path / "fit", 1)])

    costs = 1.0 + (X[:, 0] > 0)
    train(costs, 1)
    assert train(costs, 2).num_trees() == 2
    with pytest.raises(lgb.InputError, match="objective function differed"):
        train(3 - costs, 3)


def test_an_empty_file_takes_the_first_checkpoint(rows, tmp_path):
    (path := tmp_path / "temporary").touch()
    lgb.train(PARAMS, lgb.Dataset(*rows), 2, callbacks=[lgb.checkpoint(path)])
    seen = []
    lgb.train(PARAMS, lgb.Dataset(*rows), 3, callbacks=[lgb.checkpoint(path), lambda env: seen.append(env.iteration)])
    assert seen == [2]


@pytest.mark.parametrize("name", ["fit.onnx", "fit.PKL", "fit.parquet"])
def test_a_name_of_another_format_is_refused_unless_it_holds_the_checkpoint_already(rows, tmp_path, name):
    path, data = tmp_path / name, lgb.Dataset(*rows)
    for write in (data.save_binary, lambda path: lgb.train(PARAMS, data, 2, callbacks=[lgb.checkpoint(path)])):
        with pytest.raises(lgb.InputError, match="stands for"):
            write(path)
    assert not path.exists()
    lgb.train(PARAMS, data, 2, callbacks=[lgb.checkpoint(tmp_path / "fit")])
    assert lgb.train(PARAMS, data, 3, callbacks=[lgb.checkpoint((tmp_path / "fit").rename(path))]).num_trees() == 3
