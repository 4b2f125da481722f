"""Faults that users of boosting libraries have met, stated as the behaviour they should get, on every device."""

import os
import pickle
import subprocess
import sys
import textwrap

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

import emberboost as gbdt

REFUSALS = (ValueError, TypeError, gbdt.basic.LightGBMError)
BASE = {"verbose": -1, "num_threads": 1, "seed": 7}
ESTIMATOR = {"verbose": -1, "n_jobs": 1, "random_state": 7}


@pytest.fixture(autouse=True)
def on_each_device(device, monkeypatch):
    for params in (BASE, ESTIMATOR):
        monkeypatch.setitem(params, "device_type", device)


def fit(X, y, rounds=10, data=None, **params):
    """Train a booster; `data` holds extra Dataset arguments."""
    params = {**BASE, "objective": "regression", **params}
    return gbdt.train(params, gbdt.Dataset(X, label=y, **(data or {})), num_boost_round=rounds)


def smooth(seed, n=600, k=4):
    """An easy regression problem with a little noise."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, k))
    return X, 2 * X[:, 0] - X[:, 1] + np.sin(2 * X[:, 2]) + 0.1 * rng.normal(size=n)


def assert_mentions(error, *words):
    text = str(error).lower()
    assert any(word.lower() in text for word in words), f"none of {words} in: {error}"


CHILD_PRELUDE = """
import sys
sys.modules["sklearn"] = sys.modules["pandas"] = None  # both optional, and slow to import
import numpy as np
import emberboost as gbdt
BASE = {BASE!r}
REFUSALS = (ValueError, TypeError, gbdt.basic.LightGBMError)
"""


def run_child(code, cwd):
    """Run code that could crash or hang in its own interpreter; return its last line of output."""
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(os.path.abspath(p) for p in sys.path)}
    command = [sys.executable, "-c", CHILD_PRELUDE.format(BASE=BASE) + textwrap.dedent(code)]
    done = subprocess.run(
        command, cwd=cwd, env=env, capture_output=True, text=True, errors="replace", timeout=120, check=False
    )
    assert done.returncode == 0, f"exit status {done.returncode}: {done.stderr[-600:]}"
    return done.stdout.strip().splitlines()[-1]


# Categories and data frames


def test_categories_are_matched_by_label_and_unseen_ones_are_missing():
    rng = np.random.default_rng(1)
    price = {"ash": 1.0, "birch": 5.0, "cedar": -3.0, "elm": 9.0}
    wood = rng.choice(list(price), 1200)
    y = np.array([price[w] for w in wood])
    model = fit(pd.DataFrame({"wood": pd.Categorical(wood)}), y, 30, learning_rate=0.5)

    # "acacia" sorts first, so every code in this frame differs from the one used in training.
    later = pd.DataFrame({"wood": pd.Categorical(["elm", "birch", "acacia", None])})
    got = model.predict(later)
    assert_allclose(got[:2], [9.0, 5.0], atol=0.01)
    assert got[2] == got[3]
    assert model.predict(pd.DataFrame({"wood": pd.Categorical(["elm"])}))[0] == got[0]


def test_interval_categories_train_and_survive_saving(tmp_path):
    age = np.random.default_rng(2).uniform(1, 80, 800)
    frame = pd.DataFrame({"band": pd.cut(age, [0, 18, 40, 65, 80])})
    y = np.array([4.0, -1.0, 2.0, 7.0])[frame["band"].cat.codes]
    model = fit(frame, y, 30, learning_rate=0.5)
    assert_allclose(model.predict(frame), y, atol=0.01)

    model.save_model(tmp_path / "m.txt")
    assert_array_equal(gbdt.Booster(model_file=tmp_path / "m.txt").predict(frame), model.predict(frame))


def test_arrow_backed_pandas_columns_with_nulls_equal_floats_with_nan():
    pytest.importorskip("pyarrow")
    rng = np.random.default_rng(3)
    plain = pd.DataFrame(
        {"count": rng.integers(0, 9, 600), "size": rng.normal(size=600), "flag": rng.integers(0, 2, 600)}
    ).astype(float)
    plain = plain.mask(rng.random(plain.shape) < 0.15)
    y = plain.fillna(-5).sum(axis=1).to_numpy()
    kinds = {"count": (int, "int64"), "size": (float, "double"), "flag": (bool, "bool")}
    arrow = pd.DataFrame(
        {
            name: pd.array([None if np.isnan(v) else cast(v) for v in plain[name]], dtype=f"{kind}[pyarrow]")
            for name, (cast, kind) in kinds.items()
        }
    )
    expected = fit(plain, y).predict(plain)
    assert expected.std() > 1
    assert_array_equal(fit(arrow, y).predict(arrow), expected)


def test_reordered_columns_are_realigned_or_refused():
    X, y = smooth(4)
    frame = pd.DataFrame(X, columns=["a", "b", "c", "d"])
    model = fit(frame, y)
    try:
        got = model.predict(frame[["d", "b", "a", "c"]])
    except REFUSALS as error:
        assert_mentions(error, "column", "feature")
    else:
        assert_array_equal(got, model.predict(frame))


def test_punctuation_in_a_column_name_works_or_the_column_is_named():
    X, y = smooth(5)
    frame = pd.DataFrame(X, columns=["plain", 'torque[N,m]:"peak"', "other", "last"])
    try:
        model = fit(frame, y)
    except REFUSALS as error:
        assert_mentions(error, "torque")
    else:
        again = gbdt.Booster(model_str=model.model_to_string())
        assert again.feature_name() == model.feature_name() == model.dump_model()["feature_names"]
        assert "torque" in again.feature_name()[1]
        assert_array_equal(again.predict(frame), fit(X, y).predict(X))


# Feature values and memory layouts


def test_infinities_are_ordered_values_and_distinct_from_nan():
    levels = np.array([-np.inf, -2.0, 3.0, np.inf, np.nan])
    X = np.repeat(levels, 80).reshape(-1, 1)
    target = np.array([0.0, 0.0, 1.0, 1.0, 10.0])
    model = fit(X, np.repeat(target, 80), 1, learning_rate=1.0)
    for booster in (model, gbdt.Booster(model_str=model.model_to_string())):
        assert_allclose(booster.predict(levels.reshape(-1, 1)), target, atol=1e-5)
    assert model.dump_model()["tree_info"][0]["num_leaves"] >= 3


def test_integers_above_two_to_the_24_stay_distinct():
    days = np.arange(20240101, 20240109, dtype=np.int64)
    X = np.repeat(days, 50).reshape(-1, 1)
    y = (X[:, 0] % 2).astype(float)
    assert_allclose(fit(X, y, 20, learning_rate=0.5).predict(X), y, atol=0.01)


def test_strided_fortran_and_read_only_arrays_equal_their_copies():
    X, y = smooth(8)
    y = y.astype(np.float32)
    expected = fit(X, y).predict(X)
    strided_y = np.column_stack([y, -y])[:, 0]
    frozen = X.copy()
    frozen.flags.writeable = False
    views = [np.asfortranarray(X), np.repeat(X, 2, axis=1)[:, ::2], X[::-1].copy()[::-1], frozen]
    for view in views:
        assert_array_equal(fit(view, strided_y).predict(view), expected)


def test_stored_zeros_and_unsorted_indices_do_not_change_a_sparse_matrix():
    X, y = smooth(9)
    X[np.abs(X) < 0.6] = 0.0
    n, k = X.shape
    # Every cell is stored, zeros included, and each row lists its columns last to first.
    columns = np.tile(np.arange(k)[::-1], n)
    untidy = sp.csr_matrix((X[:, ::-1].ravel(), columns, np.arange(0, n * k + 1, k)), shape=(n, k))
    assert untidy.nnz == n * k and not untidy.has_sorted_indices
    dense = fit(X, y)
    assert_array_equal(dense.predict(untidy), dense.predict(X))
    assert_array_equal(dense.predict(sp.csr_matrix(X)), dense.predict(X))
    assert_allclose(fit(untidy, y).predict(X), dense.predict(X), atol=1e-6)


def test_constant_features_predict_the_weighted_mean():
    rng = np.random.default_rng(10)
    X = np.tile([3.0, 0.0, np.nan], (300, 1))
    y, w = rng.normal(5, 2, 300), rng.uniform(0.1, 3, 300)
    model = fit(X, y, data={"weight": w})
    for booster in (model, gbdt.Booster(model_str=model.model_to_string())):
        assert_allclose(booster.predict(X[:5]), np.average(y, weights=w), rtol=1e-6)


# Labels and weights


def test_nan_labels_are_refused():
    X, y = smooth(11)
    y[::25] = np.nan
    with pytest.raises(REFUSALS) as caught:
        fit(X, y)
    assert_mentions(caught.value, "label", "target")


def test_tiny_labels_give_the_same_model_scaled_down():
    X, y = smooth(12)
    scale = 2.0**-40  # about 1e-12; a power of two, so scaling rounds nothing
    assert_allclose(fit(X, y * scale).predict(X) / scale, fit(X, y).predict(X), atol=1e-4)


def test_a_few_enormous_labels_do_not_erase_the_small_gradients():
    rng = np.random.default_rng(13)
    group = np.repeat(np.arange(5), [1000, 1000, 1000, 1000, 25])
    y = np.array([0.25, -0.5, 1.0, 2.0, 1e6])[group] + 0.2 * rng.normal(size=group.size)
    model = fit(group.reshape(-1, 1).astype(float), y, 1, learning_rate=1.0, boost_from_average=False)
    means = [y[group == g].mean() for g in range(5)]
    assert_allclose(model.predict(np.arange(5.0).reshape(-1, 1)), means, rtol=1e-6, atol=1e-3)


def test_one_heavy_row_does_not_hide_an_obvious_split():
    X = np.repeat([[0.0], [1.0]], 300, axis=0)
    y = np.repeat([2.0, 6.0], 300)
    w = np.ones(600)
    w[17] = 2e5
    model = fit(X, y, 1, data={"weight": w}, learning_rate=1.0)
    assert_allclose(model.predict(X), y, atol=1e-3)


def test_weighted_quantile_is_a_quantile_of_the_labels():
    # 60% of the weight lies at or below 20, 20% at or below 10; the heaviest row is the last 20.
    y = np.repeat([10.0, 20.0, 30.0], 20)
    w = np.concatenate([np.full(20, 10.0), np.full(19, 1.0), [381.0], np.full(20, 20.0)])
    X = np.zeros((60, 1))
    for alpha, expected in [(0.1, 10.0), (0.5, 20.0), (0.9, 30.0)]:
        model = fit(X, y, 3, data={"weight": w}, objective="quantile", alpha=alpha)
        assert_allclose(model.predict(X[:1]), expected, atol=1e-4)

    # One row holds most of the weight: the median may be interpolated, but only from its neighbours.
    y, w = np.arange(60.0) * 10, np.ones(60)
    w[1] = 500.0
    median = fit(X, y, 1, data={"weight": w}, objective="regression_l1").predict(X[:1])[0]
    assert y[0] <= median <= y[2]


def test_a_single_class_is_predicted_with_certainty():
    pytest.importorskip("sklearn")
    X, _ = smooth(16, n=120)
    model = gbdt.LGBMClassifier(n_estimators=5, **ESTIMATOR).fit(X, np.full(120, "ok"))
    proba = model.predict_proba(X)
    assert list(model.classes_) == ["ok"]
    assert set(model.predict(X)) == {"ok"}
    assert_allclose(proba[:, 0], 1.0, atol=1e-6)
    assert_allclose(proba.sum(axis=1), 1.0, atol=1e-9)


# Limits on the trees


def test_monotone_constraints_hold_with_missing_values_under_every_method():
    rng = np.random.default_rng(17)
    X = rng.uniform(size=(1500, 4))
    y = X[:, 0] - X[:, 1] + np.sin(9 * X[:, 0] * X[:, 2]) + np.cos(8 * X[:, 1] + 5 * X[:, 3])
    X[rng.random(X.shape) < 0.15] = np.nan
    grid = np.linspace(0, 1, 30)
    worst = {}
    for method in ("basic", "intermediate", "advanced"):
        model = fit(X, y, 20, monotone_constraints=[1, -1, 0, 0], monotone_constraints_method=method)
        assert model.predict(X).std() > 0.2
        for column, sign in ((0, 1), (1, -1)):
            probe = np.repeat(X[:200], grid.size, axis=0)
            probe[:, column] = np.tile(grid, 200)
            steps = sign * np.diff(model.predict(probe).reshape(200, grid.size), axis=1)
            worst[method, column] = steps.min()
    assert {key: step for key, step in worst.items() if step < -1e-12} == {}


def test_max_depth_binds_when_num_leaves_is_generous():
    def depth(node):
        if "left_child" not in node:
            return 0
        return 1 + max(depth(node["left_child"]), depth(node["right_child"]))

    X, y = smooth(18, n=2000)
    model = fit(X, y, max_depth=3, num_leaves=100, min_data_in_leaf=5)
    assert [depth(tree["tree_structure"]) for tree in model.dump_model()["tree_info"]] == [3] * 10


def test_a_feature_with_more_than_256_categories_is_learned(tmp_path):
    error = run_child(
        """
        rng = np.random.default_rng(19)
        code = rng.permutation(np.repeat(np.arange(600), 20))
        y = rng.choice([-1.0, 1.0], 600)[code]
        X = code.reshape(-1, 1).astype(float)
        params = {**BASE, "objective": "regression", "learning_rate": 0.5, "min_data_per_group": 5}
        model = gbdt.train(params, gbdt.Dataset(X, label=y, categorical_feature=[0]), 25)
        print(np.mean(np.sign(model.predict(X)) != y))
        """,
        tmp_path,
    )
    assert float(error) < 0.02


# Training control and explanations


def test_best_iteration_is_kept_when_the_rounds_run_out_first():
    X, y = smooth(20, n=500)
    y = y + np.random.default_rng(20).normal(0, 2, 500)
    train = gbdt.Dataset(X[:300], label=y[:300])
    history = {}
    model = gbdt.train(
        {**BASE, "objective": "regression", "metric": "l2", "learning_rate": 0.4, "min_data_in_leaf": 3},
        train,
        num_boost_round=25,
        valid_sets=[gbdt.Dataset(X[300:], label=y[300:], reference=train)],
        valid_names=["check"],
        callbacks=[gbdt.early_stopping(100, verbose=False), gbdt.record_evaluation(history)],
    )
    curve = history["check"]["l2"]
    assert len(curve) == 25
    assert model.best_iteration == np.argmin(curve) + 1 < 25
    copies = [pickle.loads(pickle.dumps(model)), gbdt.Booster(model_str=model.model_to_string())]
    for booster in [model, *copies]:
        assert_allclose(np.mean((booster.predict(X[300:]) - y[300:]) ** 2), min(curve), rtol=1e-5)


def test_continued_training_leaves_no_trace_on_the_dataset():
    X, y = smooth(21)
    params = {**BASE, "objective": "regression"}
    data = gbdt.Dataset(X, label=y, free_raw_data=False)
    first = gbdt.train(params, data, 5)
    before = first.predict(X)
    longer = gbdt.train(params, data, 5, init_model=first)
    assert longer.num_trees() == 10
    assert_allclose(longer.predict(X), fit(X, y, 10).predict(X), atol=1e-5)
    assert_array_equal(first.predict(X), before)
    assert_allclose(gbdt.train(params, data, 5).predict(X), before, atol=1e-9)


def test_random_forest_contributions_add_up_to_the_prediction():
    X, y = smooth(22)
    model = fit(X, y + 3, 8, boosting="rf", bagging_fraction=0.7, bagging_freq=1)
    parts = model.predict(X[:40], pred_contrib=True)
    assert parts.shape == (40, 5)
    assert_allclose(parts.sum(axis=1), model.predict(X[:40]), atol=1e-6)


# Model files, threads and processes


def test_a_model_file_with_windows_line_endings_loads(tmp_path):
    X, y = smooth(23)
    model = fit(X, y)
    (tmp_path / "m.txt").write_bytes(model.model_to_string().replace("\n", "\r\n").encode())
    np.save(tmp_path / "X.npy", X)
    run_child(
        """
        np.save("got.npy", gbdt.Booster(model_file="m.txt").predict(np.load("X.npy")))
        print("loaded")
        """,
        tmp_path,
    )
    assert_allclose(np.load(tmp_path / "got.npy"), model.predict(X), atol=1e-12)


def test_the_thread_count_does_not_change_a_deterministic_model():
    X, y = smooth(24, n=6000, k=8)
    params = {"bagging_fraction": 0.6, "bagging_freq": 1, "feature_fraction": 0.7, "num_leaves": 7}
    params.update(deterministic=True, force_col_wise=True)
    one, two = (fit(X, y, 2, num_threads=n, **params).predict(X, num_threads=1) for n in (1, 2))
    assert one.std() > 0.1
    assert_array_equal(one, two)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_worker_can_load_and_predict_after_the_parent_trained(tmp_path):
    outcome = run_child(
        """
        import multiprocessing
        X = np.random.default_rng(25).normal(size=(2000, 4))
        params = {**BASE, "objective": "regression", "num_threads": 2, "num_leaves": 4}
        model = gbdt.train(params, gbdt.Dataset(X, label=X[:, 0]), 3)
        model.save_model("m.txt")
        expected = model.predict(X, num_threads=2)

        def work(pipe):
            got = gbdt.Booster(model_file="m.txt").predict(X, num_threads=2)
            pipe.send("same" if np.allclose(got, expected, rtol=0, atol=1e-12) else "different")

        context = multiprocessing.get_context("fork")
        ours, theirs = context.Pipe()
        worker = context.Process(target=work, args=(theirs,))
        worker.start()
        outcome = ours.recv() if ours.poll(5) else "no answer from the worker"
        worker.kill()
        worker.join()
        print(outcome)
        """,
        tmp_path,
    )
    assert outcome == "same"


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
def test_ctrl_c_stops_training_and_the_library_stays_usable(tmp_path):
    outcome = run_child(
        """
        import os, signal, threading, time
        signal.signal(signal.SIGINT, signal.default_int_handler)
        rng = np.random.default_rng(26)
        X, y = rng.normal(size=(20000, 5)), rng.normal(size=20000)
        params = {**BASE, "objective": "regression", "learning_rate": 0.001}
        before = gbdt.train(params, gbdt.Dataset(X, label=y), 2).predict(X[:50])
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
        started = time.monotonic()
        try:
            gbdt.train(params, gbdt.Dataset(X, label=y), 200_000)
        except KeyboardInterrupt:
            prompt = time.monotonic() - started < 3
            after = gbdt.train(params, gbdt.Dataset(X, label=y), 2).predict(X[:50])
            print(f"prompt={prompt} usable={np.allclose(before, after, rtol=0, atol=1e-9)}")
        else:
            print("never interrupted")
        """,
        tmp_path,
    )
    assert outcome == "prompt=True usable=True"
