from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import emberboost as lgb
from emberboost.base.errors import InputError
from emberboost.cli.config import parse_config, read_settings

CONFIG = """# as LightGBM's examples write it
task = train
objective = regression  # the default
data = rows.train
valid_data = rows.train
num_trees = 50
num_leaves = 7
is_training_metric = true
metric_freq = 2
output_model = "m.txt"
num_machines = 1
machine_list_file = mlist.txt
"""


@pytest.fixture
def rows(run):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, 3))
    y = x[:, 0] - x[:, 1] ** 2 + 1  # At the level of the initial scores, or a constant would be fitted first.
    np.savetxt("rows.train", np.column_stack([y, x]), delimiter="\t")
    np.savetxt("rows.train.init", x[:, 2])
    Path("train.conf").write_text(CONFIG)
    return x, y


def test_a_configuration_file_gives_lightgbms_model(run, rows):
    lightgbm = pytest.importorskip("lightgbm")
    err = run("config=train.conf num_iterations=4 snapshot_freq=3").err
    assert "[2]\ttraining's l2" in err and "valid_1's l2" in err and "[3]" not in err
    assert lgb.Booster(model_file="m.txt.snapshot_iter_3").current_iteration() == 3
    run("task=predict data=rows.train input_model=m.txt")
    theirs = lightgbm.train({"num_leaves": 7, "verbose": -1}, lightgbm.Dataset("rows.train"), 4)
    # LightGBM sums float32 gradients; ours are rounded to about 20 bits.
    assert_allclose(np.loadtxt("LightGBM_predict_result.txt"), theirs.predict(rows[0]), atol=1e-5)


def test_binary_data_and_an_input_model_continue_a_fit(run, rows):
    Path("rows.train.init").unlink()
    run("task=save_binary data=rows.train")
    run("data=rows.train.bin num_trees=2 output_model=first.txt")
    run("data=rows.train num_trees=2 input_model=first.txt output_model=more.txt")
    run("data=rows.train num_trees=4 output_model=whole.txt")
    more, whole = (lgb.Booster(model_file=name).predict(rows[0]) for name in ("more.txt", "whole.txt"))
    assert_allclose(more, whole, atol=1e-12)


def test_refit_equals_the_librarys(run, rows):
    x, y = rows
    run("config=train.conf num_trees=3")
    np.savetxt("later.csv", np.column_stack([-y, x]), delimiter=",")
    run("task=refit data=later.csv input_model=m.txt output_model=new.txt refit_decay_rate=0.5")
    expected = lgb.Booster(model_file="m.txt").refit(x, -y, 0.5).predict(x)
    assert_array_equal(lgb.Booster(model_file="new.txt").predict(x), expected)


def test_words_beat_the_file_under_any_alias(run):
    Path("c.conf").write_bytes("eta = 0.5\r\nnum_leaves = 3\r\nnum_leaves = 4\r\n".encode("utf-16"))
    assert read_settings(["learning_rate=0.2", "config_file=c.conf"]) == {"learning_rate": "0.2", "num_leaves": "3"}
    with pytest.raises(InputError, match="Line 2 has 'num_leaves 3'"):
        parse_config("\nnum_leaves 3")


def test_predictions_are_written_as_their_suffix_says_or_refused(run, rows):
    Path("rows.train.init").unlink()
    run("data=rows.train objective=quantile alpha=0.1,0.9 num_trees=2 output_model=m.txt")
    predict = "task=predict data=rows.train input_model=m.txt output_result="
    run(predict + "out.csv"), run(predict + "out.txt")
    assert_array_equal(np.loadtxt("out.csv", delimiter=","), np.loadtxt("out.txt", delimiter="\t"))
    assert "stands for" in run(predict + "out.parquet", fails=True).err
    assert not Path("out.parquet").exists()
