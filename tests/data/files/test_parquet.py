"""Parquet read in passes gives what Arrow's reading of the whole gives."""

import os
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from pyarrow import dataset, parquet

import emberboost as lgb
from emberboost.data import read_training_table
from emberboost.data.files import batches, open_file
from stream_kit import PARAMS, assert_same_model, fit, fit_in_memory, mixed_table, write_parts

pytestmark = pytest.mark.usefixtures("small_batches")


def test_every_way_to_name_the_files_gives_the_trees_of_the_table(tmp_path):
    paths = write_parts(mixed_table(), tmp_path / "rows", [0, 1, 700, 700, 1500], row_group_size=470)
    (tmp_path / "rows" / "_SUCCESS").write_text("done")
    whole = parquet.read_table(tmp_path / "rows")
    expected = fit_in_memory(whole)
    for data in (tmp_path / "rows", list(map(str, paths)), dataset.dataset(paths)):
        assert_same_model(fit(lgb.Dataset(data, label="y")), expected)
        assert_array_equal(expected.predict(data), expected.predict(whole))
    parquet.write_table(whole, tmp_path / "one.parquet")
    expected = fit_in_memory(parquet.read_table(tmp_path / "one.parquet"))
    assert_same_model(fit(lgb.Dataset(tmp_path / "one.parquet")), expected)
    assert_same_model(fit(lgb.Dataset(parquet.ParquetFile(tmp_path / "one.parquet"), label="y")), expected)


def test_a_device_grows_the_same_trees(tmp_path, gpu_device):
    write_parts(mixed_table(), tmp_path, [900])
    assert_same_model(fit(lgb.Dataset(tmp_path), device=gpu_device), fit_in_memory(parquet.read_table(tmp_path)))


@pytest.mark.parametrize("seed", range(6))
def test_any_blocks_and_rows_in_any_order_are_those_of_the_table(tmp_path, seed):
    rng = np.random.default_rng(seed)
    cuts = sorted(rng.integers(0, 900, 3))
    write_parts(mixed_table(900, seed), tmp_path, cuts, row_group_size=int(rng.integers(20, 900)), data_page_size=300)
    streamed, schema = read_training_table(open_file(tmp_path))
    plain, plain_schema = read_training_table(parquet.read_table(tmp_path))
    assert streamed.is_streamed and schema == plain_schema
    for start, stop in rng.integers(0, 1000, (8, 2)).tolist():
        assert_array_equal(streamed.block(start, stop), plain.block(start, stop))
        rows = rng.integers(900, size=start // 3)
        assert_array_equal(streamed.take(rows), plain.take(rows))


def test_hive_partitions_are_columns_and_filters_apply(tmp_path):
    table = mixed_table()
    table = table.append_column("year", pa.array(2000 + (table["y"].to_numpy() > 3) * 9))
    parquet.write_to_dataset(table.drop_columns(["nothing", "code", "spelt"]), tmp_path, ["year", "wood"])
    expected = fit_in_memory(parquet.read_table(tmp_path))
    assert expected.feature_importance()[-2:].all()
    assert_same_model(fit(lgb.Dataset(tmp_path)), expected)
    assert_same_model(fit(lgb.Dataset(sorted(tmp_path.rglob("*.parquet")))), expected)
    whole = dataset.dataset(tmp_path, partitioning="hive")
    large = dataset.field("size") > -0.5
    for data in (whole, whole.filter(large)):
        assert_same_model(fit(lgb.Dataset(data, label="y")), fit_in_memory(data.to_table()))
    assert_same_model(fit(lgb.Dataset(whole.scanner(filter=large), "y")), fit_in_memory(whole.to_table(filter=large)))


def test_files_may_differ_in_order_types_and_columns(tmp_path, capsys):
    frame = mixed_table().select(["y", "size", "count", "city", "day", "member"]).to_pandas(date_as_object=False)
    first, second, third = frame[:600].copy(), frame[600:1200].copy(), frame[1200:].copy()
    first["city"], second["count"] = None, second["count"] + 0.5
    second["day"] += pd.Timedelta(hours=7)
    first.astype({"count": "i1", "member": bool}).assign(day=first["day"].dt.date).to_parquet(tmp_path / "b.parquet")
    second[frame.columns[::-1]].astype({"size": "f8", "member": int}).to_parquet(tmp_path / "c.parquet")
    third.drop(columns="size").assign(extra=1).astype({"city": "category"}).to_parquet(tmp_path / "d.parquet")
    pd.DataFrame({"other": []}).to_parquet(tmp_path / "a.parquet")
    (tmp_path / "0.parquet").touch()
    ours, log = fit(lgb.Dataset(tmp_path)), capsys.readouterr().out
    assert "d.parquet has no column 'size'" in log and "'extra'" in log and "0 bytes" in log
    joined = pd.concat([first, second, third.assign(size=np.nan)])
    assert_same_model(ours, fit(lgb.Dataset(joined.drop(columns="y"), joined["y"])))


def test_fields_go_by_name_and_a_validation_set_inherits_them(tmp_path):
    def table(seed):
        rows = mixed_table(1500, seed).to_pandas().drop(columns=["wood", "nothing"])
        grades = np.digitize(rows.pop("y"), [2, 4, 6])
        return rows.assign(grade=grades, w=1 + grades / 2, query=[f"q{i // 30}" for i in range(1500)])

    def curves(train_set, valid, **params):
        history, train_set.params = {}, PARAMS | params
        lgb.train(
            PARAMS | {"objective": "lambdarank"}, train_set, 5, [valid], callbacks=[lgb.record_evaluation(history)]
        )
        return history, train_set.get_feature_name()

    def plain(rows):
        return lgb.Dataset(rows.iloc[:, :-3], rows["grade"], weight=rows["w"], group=[30] * 50)

    train, valid = tmp_path / "train.parquet", tmp_path / "valid.parquet"
    table(0).to_parquet(train), table(1).to_parquet(valid)
    expected = curves(plain(table(0)), plain(table(1)))
    assert curves(lgb.Dataset(train, label="grade", weight="w", group="query"), lgb.Dataset(valid)) == expected
    assert curves(lgb.Dataset(table(0), label="grade", weight="w", group="query"), lgb.Dataset(table(1))) == expected
    columns = {"label_column": "name:grade", "weight_column": "name:w", "group_column": "name:query"}
    assert curves(lgb.Dataset(train), lgb.Dataset(valid), **columns)[0] == expected[0]
    assert curves(lgb.Dataset(dataset.dataset(train)), lgb.Dataset(dataset.dataset(valid)), **columns)[0] == expected[0]


def test_a_named_label_survives_pickling_binning_again_and_training_on(tmp_path):
    table = mixed_table().select([1, 2, 3, 0])
    write_parts(table, tmp_path, [800])
    ours = pickle.loads(pickle.dumps(lgb.Dataset(tmp_path, label="y", free_raw_data=False).construct()))
    plain = lgb.Dataset(table.drop_columns("y"), table["y"], free_raw_data=False)
    models = [lgb.train(PARAMS | {"max_bin": 9}, rows, 3, init_model=fit(rows)) for rows in (ours, plain)]
    assert_same_model(*models)


def test_an_ignored_column_is_never_read_and_estimators_predict_files(tmp_path):
    table = mixed_table().select(["y", "size", "city"])
    write_parts(table.append_column("tags", [[[1, 2]] * 2000]), tmp_path, [800])
    model = fit(lgb.Dataset(tmp_path), ignore_column="name:tags")
    assert_array_equal(model.predict(tmp_path), fit_in_memory(table).predict(table))
    estimator = lgb.LGBMRegressor(n_estimators=3, verbose=-1).fit(table.drop_columns("y"), table["y"])
    assert_array_equal(estimator.predict(tmp_path), estimator.predict(table))


def test_an_unseen_label_is_reported_once_with_its_row(tmp_path, capsys):
    table = mixed_table().select(["y", "size", "city"])
    model = fit_in_memory(table)
    write_parts(table.set_column(2, "city", [["a"] * 1500 + ["A"] * 500]), tmp_path, [800])
    model.predict(tmp_path)
    (line,) = capsys.readouterr().out.splitlines()
    assert "In 500 of 2,000 rows" in line and "'A' in row 1500. Did you mean 'a'?" in line


def test_a_list_takes_no_columns_from_the_folders_above_it_unless_the_model_has_them(tmp_path):
    table, root = mixed_table().select(["y", "size", "city"]), tmp_path / "lr=0.1"
    parquet.write_to_dataset(table.append_column("k", [np.digitize(table["y"], [2, 4])]), root, ["k"])
    files = sorted(root.rglob("*.parquet"))
    train_set = lgb.Dataset(files[:2])
    model = lgb.train(PARAMS, train_set, 3, [train_set.create_valid(files[1:2])])
    assert model.feature_name() == ["size", "city", "k"]
    assert_array_equal(model.predict(files[:1]), model.predict(root)[: parquet.read_metadata(files[0]).num_rows])
    assert set(lgb.Dataset(root, label="k").construct().get_label()) == {0, 1, 2}


def test_an_empty_first_file_orders_the_columns_and_refit_takes_a_name(tmp_path):
    table = mixed_table().select(["y", "size", "city"])
    parquet.write_table(table[:0], tmp_path / "0.parquet")
    parquet.write_table(table.select([1, 0, 2]), tmp_path / "1.parquet")
    model = fit(lgb.Dataset(tmp_path))
    assert_same_model(model, fit_in_memory(table))
    assert_same_model(model.refit(tmp_path, "y"), model.refit(table, table["y"]))


def test_text_that_could_be_one_row_is_not_taken_for_files(tmp_path):
    paths = list(map(str, write_parts(mixed_table(), tmp_path, [800])))
    table = mixed_table().select(["y", "city", "wood"])
    assert fit_in_memory(table).predict(paths).shape == (1,)
    assert fit_in_memory(mixed_table().select(["y", "size", "wood"])).predict(paths).shape == (2000,)


def test_only_bins_and_a_few_batches_are_held(tmp_path, monkeypatch):
    monkeypatch.setattr(batches, "BATCH_BYTES", 200_000)
    values = np.random.default_rng(0).normal(size=(30, 100_000))
    table = pa.table(list(values), [f"x{i}" for i in range(30)])
    parquet.write_table(table, tmp_path / "a.parquet", use_dictionary=False, data_page_size=20_000)
    fit(lgb.Dataset(values.T[:900], values[0, :900]))  # Loads the compiled code.
    peaks, read = [], batches._Cursor._columns_of
    monkeypatch.setattr(batches._Cursor, "_columns_of", lambda *a: peaks.append(pa.total_allocated_bytes()) or read(*a))
    before = pa.total_allocated_bytes()
    tracemalloc.start()
    try:
        lgb.Dataset(tmp_path / "a.parquet", params=PARAMS).construct()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak + max(peaks) - before < values.nbytes / 2
    assert pa.total_allocated_bytes() <= before


def test_a_band_of_columns_lets_go_of_its_pages_after_the_sample(tmp_path):
    write_parts(mixed_table(), tmp_path, [])
    table = read_training_table(open_file(tmp_path))[0]
    before = pa.total_allocated_bytes()
    samples = [band.take(np.arange(0, 900, 9)) for _, band in table.bands()]
    assert len(samples) == 2 and pa.total_allocated_bytes() <= before
    assert_array_equal(np.hstack(samples), table.block(0, 900)[::9])


def test_faults_name_the_file_the_column_and_the_row(tmp_path):
    def refused(message, data, **arguments):
        with pytest.raises(lgb.InputError, match=message):
            lgb.Dataset(data, **arguments).construct()

    table = mixed_table()
    paths = write_parts(table, tmp_path / "rows", [800])
    refused("no column 'sise' for label. Did you mean 'size'", paths, label="sise")
    first_null = table["count"].to_pylist().index(None)
    refused(f"'count' needs a number in every row; row {first_null} has none", paths, label="y", weight="count")
    refused("no file .*gone.parquet", [*paths, tmp_path / "gone.parquet"])
    refused("empty", write_parts(table[:0], tmp_path / "empty", [0]))
    refused("no column names", np.zeros((5, 2)), label="y")
    spelt = [*table["spelt"].to_pylist()[:1900], "tba", *["1"] * 99]
    refused(
        "'spelt' holds numbers, but row 1900", write_parts(table.set_column(8, "spelt", [spelt]), tmp_path / "a", [])
    )
    parquet.write_table(table.set_column(1, "size", table["day"]), paths[1])
    refused(r"'size' has the type date32\[day\] in .*part-1", paths)
    paths[1].write_bytes(paths[0].read_bytes()[:-30])
    refused("part-1.parquet is gone, damaged", paths)
    paths[1].write_text("a,b\n1,2\n")
    refused("part-1.parquet is not a Parquet file", tmp_path / "rows")

    rows, _ = read_training_table(open_file(paths[0]))
    os.utime(paths[0], (0, 0))
    with pytest.raises(lgb.InputError, match="changed while it was being read"):
        rows.block(0, 10)


def test_damaged_bytes_are_read_or_refused(tmp_path):
    (path,) = write_parts(mixed_table(400), tmp_path, [], row_group_size=150, compression="none")
    whole, rng, n_refused = path.read_bytes(), np.random.default_rng(0), 0
    for _ in range(60):
        content = bytearray(whole)
        for place in rng.integers(len(content), size=4):
            content[place] = rng.integers(256)
        path.write_bytes(content)
        try:
            assert read_training_table(open_file(path))[0].block(0, 400).shape[1] == 11
        except lgb.InputError:
            n_refused += 1
    assert 0 < n_refused < 60


@pytest.mark.parametrize("gaps", [pa.nulls(2, pa.float64()), pa.array([np.nan, np.nan])], ids=["nulls", "NaN"])
@pytest.mark.parametrize("cells", [["ash", "7"], [2**60 + 1, 2**60 + 2]], ids=["text", "ids"])
@pytest.mark.parametrize("opened", [str, dataset.dataset], ids=["folder", "dataset"])
def test_a_column_of_gaps_stored_as_floats_takes_the_type_of_other_files(tmp_path, gaps, cells, opened):
    for number, column in enumerate([gaps, cells, gaps]):
        parquet.write_table(pa.table({"y": [0, 1], "x": column}), tmp_path / f"{number}.parquet")
    data = lgb.Dataset(opened(tmp_path), label="y", categorical_feature=["x"]).construct()
    assert data.pandas_categorical == [sorted(cells)]
