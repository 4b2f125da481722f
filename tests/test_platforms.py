"""Where systems differ: paths, open files, encodings and memory.

tools/check_platforms.py runs this file on Windows and Arm64, so it needs no optional package, fixture or oracle.
"""

import os
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

import emberboost as lgb
from emberboost.base import log, memory
from emberboost.cli import main

PARAMS = {"num_leaves": 4, "verbosity": -1, "device_type": "cpu", "num_threads": 2}
X = np.random.default_rng(0).integers(50, size=(300, 2)).astype(np.float32)
Y = X[:, 0] + X[:, 1] / 4


def fit(rounds=3, **options):
    return lgb.train(PARAMS, lgb.Dataset(X, Y), rounds, **options)


def test_the_machines_memory_is_known(monkeypatch):
    monkeypatch.setattr(memory, "_UNKNOWN_BYTES", 0)
    assert 2**28 < memory.host_bytes.__wrapped__() < 2**47


def test_a_model_is_saved_into_a_file_that_is_open(tmp_path):
    handle, path = tempfile.mkstemp(dir=tmp_path)
    with open(handle, "rb") as file:
        for model in (fit(3), fit(1)):
            model.save_model(path)
            file.seek(0)
            assert file.read().decode() == model.model_to_string()
    assert os.listdir(tmp_path) == [Path(path).name]


def test_a_checkpoint_that_somebody_reads_is_renewed_and_resumed(tmp_path):
    path, seen = tmp_path / "checkpoint", []
    fit(1, callbacks=[lgb.checkpoint(path)])
    with open(path, "rb"):
        fit(2, callbacks=[lgb.checkpoint(path)])
    resumed = fit(3, callbacks=[lgb.checkpoint(path), lambda env: seen.append(env.iteration)])
    assert seen == [2]
    assert_array_equal(resumed.predict(X), fit(3).predict(X))


def test_a_binary_dataset_trains_as_its_rows_do(tmp_path):
    lgb.Dataset(X, Y, params=PARAMS).save_binary(tmp_path / "rows.bin")
    assert_array_equal(lgb.train(PARAMS, lgb.Dataset(tmp_path / "rows.bin"), 3).predict(X), fit().predict(X))


def test_a_parquet_folder_takes_columns_only_from_the_folders_inside_it(tmp_path):
    part = tmp_path / "lr=0.1" / "data" / "year=1" / "part.parquet"
    part.parent.mkdir(parents=True)
    pq.write_table(pa.table({"a": X[:, 0], "y": Y}), part)
    assert lgb.Dataset(part.parents[1], label="y", params=PARAMS).construct().get_feature_name() == ["a", "year"]


def test_the_command_line_takes_a_file_with_windows_line_ends_and_chinese_names(tmp_path, monkeypatch):
    monkeypatch.setattr(log, "_registered", None)  # The command line registers a logger.
    monkeypatch.chdir(tmp_path)
    lines = ["年龄,收入,目标", *(f"{a:g},{b:g},{y}" for (a, b), y in zip(X, Y, strict=True))]
    Path("数据.csv").write_bytes("\r\n".join(lines).encode())
    main(["train", "数据.csv", "--target", "目标", "--model", "模型.txt", "num_iterations=3", "verbosity=-1"])
    main(["predict", "模型.txt", "数据.csv", "--output", "out.csv"])
    model = lgb.Booster(model_file="模型.txt")
    assert model.feature_name() == ["年龄", "收入"]
    assert np.loadtxt("out.csv", skiprows=1) == pytest.approx(model.predict(X))
