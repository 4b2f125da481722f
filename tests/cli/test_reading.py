"""A command reads a file to predict as it read the training file, and gives back every row and every digit."""

import csv
import os
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pyarrow import parquet

import emberboost as lgb
from emberboost.data.files import batches
from user_kit import BASE, fit, smooth

N = 600
X, Y = smooth(0, N)
TABLE = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": Y})


@pytest.fixture
def train(run, device):
    return lambda line, **options: run(f"train {line} device_type={device} num_threads=1", **options)


@pytest.fixture
def table_model(run):
    fit(TABLE[["a", "b"]], Y, 5).save_model("m.txt")
    return lgb.Booster(model_file="m.txt")


def read_output(column):
    with open("out.csv", newline="") as file:
        return [row[column] for row in csv.DictReader(file)]


def test_prediction_reads_numbers_as_training_did(run, train):
    km = np.random.default_rng(0).integers(1, 90, N)
    Path("train.csv").write_text("km;rate;y\n" + "".join(f"{k}.000;{k % 3},5;{k}000\n" for k in km))
    Path("new.csv").write_text("km;rate\n80.000;2\n")
    train("train.csv --target y --decimal comma")
    run("predict model.txt new.csv --output out.csv")
    assert float(read_output("prediction")[0]) == pytest.approx(80_000, rel=0.1)


def test_the_target_of_a_validation_file_is_read_as_in_training(run):
    Path("train.csv").write_text("x;y\n" + "0,5;1.000\n1,5;3.000\n" * 50)
    Path("valid.csv").write_text("x;y\n0;1.000\n2;3.000\n")
    run("train train.csv --target y --valid valid.csv num_trees=1 learning_rate=1 objective=l2")
    assert lgb.Booster(model_file="model.txt").attributes["command_line"]["curves"]["valid"]["rmse"] == [0]


def test_prediction_refuses_another_unit(run, train):
    Path("train.csv").write_text("w,y\n" + "".join(f"{i % 90} kg,{i % 90}.5\n" for i in range(N)))
    Path("new.csv").write_text("w\n5000 g\n6000 g\n7000 g\n")
    train("train.csv --target y num_trees=3")
    assert "was in 'kg' in training" in run("predict model.txt new.csv --output out.csv", fails=True).err


@pytest.mark.parametrize("row", [",,", "Total,3,4"])
def test_every_row_of_a_csv_gets_a_prediction(run, table_model, row):
    Path("new.csv").write_text(f"company,a,b\nShell,1,2\nBP,2,3\nEsso,0,1\n{row}\n")
    assert len(table_model.predict("new.csv")) == 4
    run("predict m.txt new.csv --keep company --output out.csv")
    assert read_output("company") == ["Shell", "BP", "Esso", row.split(",")[0]]


def test_the_command_line_predicts_every_row_of_a_one_column_file_with_gaps(run):
    model = fit(pd.DataFrame({"dose": X[:, 0]}), Y)
    model.save_model("m.txt")
    new = pd.DataFrame({"dose": [1.5, np.nan, -1.5, 0.25]})
    new.to_csv("new.csv", index=False)  # The gap is written as "".
    run("predict m.txt new.csv --output out.csv")
    assert_allclose(pd.read_csv("out.csv")["prediction"], model.predict(new))


def test_a_model_from_the_command_line_takes_the_same_file_through_pandas(train):
    TABLE.assign(day=pd.date_range("2024-01-01", periods=N), y=Y + np.arange(N) / 99).to_csv("d.csv", index=False)
    train("d.csv --target y num_iterations=5")
    model = lgb.Booster(model_file="model.txt")
    assert model.feature_importance()[2] > 0
    assert np.allclose(model.predict(pd.read_csv("d.csv")), model.predict("d.csv"))


def test_a_cyrillic_file_is_refused(run):
    TABLE.set_axis(["возраст", "доход", "y"], axis=1).to_csv("d.csv", index=False, encoding="cp1251")
    assert "save it as UTF-8" in run("train d.csv --target y num_iterations=3", fails=True).err


@pytest.mark.parametrize(
    "ids",
    [
        pa.array([1234567890123456789, 1234567890123456791, None]),
        pa.array([12345678901, 12345678902, None]),
        pa.array([2**64 - 1, 2**64 - 2, None], pa.uint64()),
        pa.array([Decimal(1234567890123456789), Decimal(1234567890123456791), Decimal(1)], pa.decimal128(38, 0)),
        pa.array([Decimal("12345678901234567.10"), Decimal("0.30"), None]),
        pa.array(["007", "7", None], pa.large_string()).dictionary_encode(),
    ],
    ids=lambda ids: str(ids.type)[:10],
)
@pytest.mark.parametrize("batch_bytes", [16, 1 << 20])
def test_kept_ids_are_copied_exactly(run, table_model, monkeypatch, ids, batch_bytes):
    monkeypatch.setattr(batches, "BATCH_BYTES", batch_bytes)
    parquet.write_table(pa.table({"id": ids, "a": X[:3, 0], "b": X[:3, 1]}), "new.parquet")
    run("predict m.txt new.parquet --keep id --output out.csv")
    assert read_output("id") == [str(value or "") for value in ids.to_pylist()]
    run("predict m.txt new.parquet --keep id --output out.parquet")
    assert parquet.read_table("out.parquet")["id"].to_pylist() == ids.to_pylist()


@pytest.mark.parametrize("name", ["d.csv", "d.parquet"])
@pytest.mark.parametrize("low", [1234567890123456001, 1234567890123456788])
def test_long_class_labels_are_predicted_as_written(run, train, name, low):
    table = TABLE.assign(y=pd.array(np.where(Y > 0, 1234567890123456789, low), "Int64"))
    table.loc[0, "y"] = pd.NA
    table.to_csv("d.csv", index=False, na_rep="NA")
    table.to_parquet("d.parquet")
    train(f"{name} --target y --valid d.csv num_iterations=5")
    run(f"predict model.txt {name} --output out.csv")
    assert set(read_output("prediction")) == {"1234567890123456789", str(low)}


def test_large_ids_in_parquet_stay_apart_as_categories_and_queries(run):
    ids = pa.array(2**60 + np.arange(N) // 100, mask=np.arange(N) == N - 1)
    parquet.write_table(pa.table({"shop": ids, "query": ids, "y": np.arange(N) % 2}), "d.parquet")
    assert "ranking" in run("train d.parquet --target y --categorical shop --group query num_trees=1").err
    data = lgb.Dataset("d.parquet", "y", group="query", categorical_feature=["shop"]).construct()
    assert data.pandas_categorical == [list(range(2**60, 2**60 + 6))] and len(data.get_group()) == 7


@pytest.mark.parametrize("is_saved_again", [False, True])
def test_a_nameless_index_with_repeats_is_no_feature(train, is_saved_again):
    rng = np.random.default_rng(0)
    parts = [pd.DataFrame({"noise": rng.normal(size=size), "y": y}) for y, size in ((0, 2000), (1, 200))]
    pd.concat(parts).to_csv("d.csv")  # Only class 0 has row numbers from 200 on.
    if is_saved_again:
        pd.read_csv("d.csv").to_csv("d.csv")
    train("d.csv --target y num_iterations=5")
    assert lgb.Booster(model_file="model.txt").feature_name() == ["noise"]


def test_every_command_adds_a_named_offset(run):
    table = TABLE.assign(level=100 * X[:, 2], y=Y + 100 * X[:, 2])
    table.to_csv("d.csv", index=False)
    model = lgb.train(BASE, lgb.Dataset("d.csv", label="y", init_score="level"), 3).save_model("m.txt")
    expected = model.predict(table[["a", "b"]], init_score=0) + table["level"]
    run("predict m.txt d.csv --output out.csv")
    assert_array_equal(list(map(float, read_output("prediction"))), expected)
    run("task=predict input_model=m.txt data=d.csv output_result=plain.txt")
    assert_array_equal(np.loadtxt("plain.txt"), expected)
    run("explain m.txt d.csv --output out.csv")
    assert_allclose(pd.read_csv("out.csv").sum(axis=1), expected, atol=1e-9)
    assert float(run("explain m.txt d.csv --row 2").out.split()[-1]) == pytest.approx(expected[1], rel=1e-5)
    run("report m.txt d.csv")
    assert os.path.exists("report.html")


@pytest.mark.parametrize("command", ["predict", "explain"])
def test_results_are_never_written_under_another_formats_name(run, table_model, command):
    Path("new.csv").write_text("company,a,b\nShell,1,2\n")
    for name in ("out.xlsx", "out.JSON", "out.csv.gz"):
        assert "End the name in .csv" in run(f"{command} m.txt new.csv --output {name}", fails=True).err
        assert not Path(name).exists()
    for name, start in (("out.pq", b"PAR1"), ("out.v2", b"company,")):
        run(f"{command} m.txt new.csv --keep company --output {name}")
        assert Path(name).read_bytes().startswith(start)


@pytest.mark.parametrize("command", ["cv", "train --holdout 0.5"])
@pytest.mark.parametrize("option", ["--distribution gamma", "--distribution negative_binomial", "objective=poisson"])
def test_a_label_outside_the_objectives_range_is_named_by_its_line(run, command, option):
    labels = ["3", "", *"5" * 37, "-2", *"7" * 20]
    Path("train.csv").write_text("x,y\n" + "".join(f"{i},{y}\n" for i, y in enumerate(labels)))
    assert "line 41 has -2" in run(f"{command} train.csv --target y {option}", fails=True).err


def test_a_target_in_another_unit_is_refused(run):
    for name, unit in (("train", " kg"), ("grams", " g"), ("bare", "")):
        Path(f"{name}.csv").write_text("x,y\n" + "".join(f"{i},{i}.5{unit}\n" for i in range(50)))
    run("train train.csv --target y --valid bare.csv num_trees=1")
    run("evaluate model.txt train.csv")
    for line in ("evaluate model.txt grams.csv", "train train.csv --target y --valid grams.csv"):
        assert "was in 'kg' in training, but here it is in 'g'" in run(line, fails=True).err


def test_long_ids_are_segments_of_their_own(tmp_path):
    ids = [2**60 + i % 3 for i in range(N)]
    frame = pd.DataFrame({"shop": pd.array([None, *ids[1:]], "Int64"), "x": X[:, 0], "y": Y})
    frame.to_csv(tmp_path / "rows.csv", index=False)
    for data in (frame, tmp_path / "rows.csv"):
        segments = lgb.evaluate(fit(frame[["x"]], Y), data, "y", by="shop").segments
        assert set(segments) == {*map(str, ids), "missing"}


def test_a_list_of_classes_on_both_sides_of_63_bits_stays_exact():
    classes = [5, 2**63 + 1, 2**63 + 2]
    model = lgb.LGBMClassifier(n_estimators=3, n_jobs=1).fit(np.c_[[0, 1, 2] * 40], classes * 40)
    assert model.predict([[0], [1], [2]]).tolist() == classes


def test_both_levels_of_a_nameless_index_are_no_features_through_polars(tmp_path):
    pd.DataFrame({"x": X[:, 0]}, [np.arange(N) // 9, np.arange(N)]).to_csv(tmp_path / "rows.csv")
    assert fit(pl.read_csv(tmp_path / "rows.csv"), np.arange(N)).feature_importance()[:2].tolist() == [0, 0]
