import io
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import emberboost as lgb

FEATURES = ["size", "city", "day", "member"]
PRICE = "train sales.csv --target price --ignore sold,band"


def table(outcome):
    return pd.read_csv(io.StringIO(outcome.out), engine="pyarrow")


def trees(path):
    return Path(path).read_text().partition("Tree=0")[2].partition("end of trees")[0]


def test_the_command_trains_what_the_library_does(run, sales, device):
    outcome = run(f"{PRICE} num_leaves=7 --model m.txt n_estimators=8 device={device}")
    assert "Task: regression" in outcome.err and "rmse" in outcome.out
    assert outcome.out.partition("gain:")[2].split()[0] == "size"
    expected = lgb.train({"num_leaves": 7}, lgb.Dataset(sales[FEATURES], sales["price"]), 8).predict(sales)
    assert_array_equal(table(run("predict m.txt sales.csv"))["prediction"], expected)
    sales[FEATURES[::-1]].to_parquet("later.parquet")
    run("predict m.txt later.parquet --output out.parquet")
    assert_array_equal(pd.read_parquet("out.parquet")["prediction"], expected)


@pytest.mark.parametrize(("target", "task"), [("sold", "binary"), ("band", "multiclass")])
def test_text_classes_come_back_by_name(run, sales, target, task):
    sales[[*FEATURES, target]].to_csv("t.csv", index=False)
    assert f"Task: {task} classification" in run(f"train t.csv --target {target} num_trees=20").err
    got = table(run("predict model.txt t.csv"))
    assert list(got) == ["prediction", *(f"probability_{name}" for name in sorted(set(sales[target])))]
    assert (got["prediction"] == sales[target]).mean() > 0.85
    assert_allclose(got.iloc[:, 1:].sum(axis=1), 1, atol=1e-12)


@pytest.mark.parametrize(
    ("values", "said"),
    [
        (["true", "false"], "classes: False, True"),
        ([-1, 1], "classes: -1, 1"),
        ([1, 2, 3], "classes: 1, 2, 3"),
        ([0] * 110 + [1] * 9 + [2], "regression"),
        ([10, 25, 70], "regression"),
        ([0.5, 1.5], "regression"),
    ],
)
def test_the_task_follows_the_target(run, values, said):
    pd.DataFrame({"x": range(120), "y": values * (120 // len(values))}).to_csv("t.csv", index=False)
    assert said in run("train t.csv --target y num_trees=1").err


def test_a_holdout_stops_early_and_is_measured(run, sales):
    outcome = run(f"{PRICE} --holdout 0.25 learning_rate=0.5 early_stopping_round=5")
    assert "150 rows" in outcome.err and lgb.Booster(model_file="model.txt").current_iteration() < 50
    scores = {tuple(line.split()[:2]): line.split()[2] for line in outcome.out.splitlines()[1:4]}
    assert float(scores["training", "rmse"]) < float(scores["holdout", "rmse"]) < 0.8


def test_a_validation_file_is_matched_by_name_and_label(run, sales):
    later = sales[sales["band"] != "high"][::2]
    later[["band", *FEATURES[::-1]]].to_csv("later.tsv", sep="\t", index=False)
    out = run("train sales.csv --target band --ignore price,sold --valid later.tsv num_trees=5").out
    probabilities = table(run("predict model.txt later.tsv"))
    loss = -np.log([probabilities[f"probability_{band}"][i] for i, band in enumerate(later["band"])]).mean()
    assert f"valid     multi_logloss  {loss:.6g}" in out


def test_roles_and_rows_without_a_target(run):
    rng = np.random.default_rng(1)
    frame = pd.DataFrame({"q": np.repeat(range(30), 10), "zip": rng.choice([8001, 10**12, 7], 300), "w": 2.0})
    frame["y"] = np.where(np.arange(300) % 50 == 3, np.nan, frame["zip"] == 8001)
    frame.to_csv("t.csv", index=False)
    err = run("train t.csv --target y --group q --weight w --categorical zip --holdout 20% num_trees=3").err
    assert "Task: ranking" in err and "Left out 6 rows with no target, from line 5" in err
    assert lgb.Booster(model_file="model.txt").schema.labels == (("1000000000000", "7", "8001"),)
    got = table(run("predict model.txt t.csv"))["prediction"]
    assert got[frame["zip"] == 8001].min() > got[frame["zip"] != 8001].max()


def test_a_file_without_a_header_predicts_with_or_without_its_target(run, sales):
    sales[["size", "price", "member"]].to_csv("t.csv", index=False, header=False)
    sales[["size", "member"]].to_csv("bare.csv", index=False, header=False)
    run("train t.csv --target 1 num_trees=20")
    got = table(run("predict model.txt t.csv"))
    assert got.equals(table(run("predict model.txt bare.csv"))) and got["prediction"].corr(sales["price"]) > 0.7


def test_a_model_is_only_continued_on_its_own_classes(run, sales):
    run("train sales.csv --target sold num_trees=2 --model first.txt")
    run("train sales.csv --target sold num_trees=3 input_model=first.txt")
    assert lgb.Booster(model_file="model.txt").current_iteration() == 5
    sales.replace({"sold": {"no": "zero"}}).to_csv("other.csv", index=False)
    assert "['no', 'yes']" in run("train other.csv --target sold input_model=first.txt", fails=True).err


def test_cv_prints_the_librarys_score(run, sales):
    data = lgb.Dataset(sales[FEATURES], sales["price"])
    expected = lgb.cv({"metric": "rmse"}, data, 5, nfold=3, stratified=False)["valid rmse-mean"][-1]
    assert f"rmse  {expected:.6g}" in run(f"cv{PRICE.removeprefix('train')} --folds 3 num_trees=5").out


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("trian sales.csv", "Did you mean"),
        ("train sales.csv", "add --target and one of 'size'"),
        ("train none.csv --target y", "none.csv: No such file"),
        ("train sales.csv --target prize", "Did you mean 'price'"),
        ("train sales.csv --target day", "is a datetime"),
        ("train sales.csv --target band objective=binary", "'band' has 3"),
        ("train sales.csv --target band objective=huber", "needs numbers"),
        (f"{PRICE} num_leaves=1", "num_leaves"),
        (f"{PRICE} num_leaves 5", "name=value"),
        (f"{PRICE} label=0", "use --target"),
        (f"{PRICE} --holdout 2", "between 0 and 1"),
        (f"{PRICE} --model nowhere/m.txt", "no folder"),
        (f"{PRICE} --model sales.csv", "destroy"),
        ("predict sales.csv sales.csv", "model"),
        ("predict m.txt sales.csv num_iteration=3", "num_iteration_predict"),
        ("config=none.conf", "none.conf: No such file"),
        ("task=predict data=sales.csv", "input_model"),
    ],
)
def test_an_error_is_one_line(run, sales, line, message):
    outcome = run(line, "verbosity=-1", fails=True)
    assert outcome.err.startswith("emberboost: error: ") and outcome.err.count("\n") == 1 and message in outcome.err
    assert not outcome.out and not os.path.exists("model.txt")


def start_long_fit(options, awaited, **streams):
    command = [sys.executable, "-m", "emberboost", *f"{PRICE} eta=0.001 device=cpu {options}".split()]
    process = subprocess.Popen(
        command,
        **{"stderr": subprocess.PIPE} | streams,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    deadline = time.monotonic() + 300
    while not os.path.exists(awaited):
        if process.poll() is not None or time.monotonic() > deadline:
            process.kill()
            pytest.fail(f"The fit never wrote {awaited}: {process.communicate()[1]}")
        time.sleep(0.01)
    return process


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and terminals")
def test_ctrl_c_keeps_the_rounds_so_far_and_a_terminal_shows_a_bar(run, sales):
    import pty
    import termios

    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 100))
    process = start_long_fit("num_trees=1000000 snapshot_freq=20", "model.txt.snapshot_iter_20", stderr=theirs)
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 130
    shown = os.read(ours, 1 << 16).decode()
    os.close(ours), os.close(theirs)
    assert "/1000000 [" in shown and "Traceback" not in shown
    rounds = lgb.Booster(model_file="model.txt").current_iteration()
    run(f"{PRICE} eta=0.001 num_trees={rounds} --model whole.txt")
    assert rounds >= 20 and trees("model.txt") == trees("whole.txt")


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
def test_a_killed_fit_resumes_to_the_same_trees(run, sales):
    process = start_long_fit("--holdout 0.2 --checkpoint saved num_trees=300", "saved")
    process.kill()
    process.communicate()
    options = f"{PRICE} eta=0.001 --holdout 0.2 num_trees=300"
    assert "Resuming" in run(f"{options} --checkpoint saved snapshot_freq=1000").err
    run(f"{options} --model whole.txt")
    assert trees("model.txt") == trees("whole.txt") != ""


def test_ctrl_c_keeps_the_best_round(run, sales, monkeypatch):
    def interrupt(env):
        if env.iteration == 40:
            raise KeyboardInterrupt

    options = f"{PRICE} eta=0.9 --holdout 0.2 early_stopping_round=100"
    run(f"{options} num_trees=40 --model whole.txt")
    monkeypatch.setattr("emberboost.cli.train.progress_callbacks", lambda params: [interrupt])
    assert "up to the best" in run(f"{options} num_trees=99", fails=True).err
    assert lgb.Booster(model_file="model.txt").current_iteration() < 40 and trees("model.txt") == trees("whole.txt")
