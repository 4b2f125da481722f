"""Batches that can be read only once."""

import tempfile

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import emberboost as lgb
from emberboost.data import read_training_table
from stream_kit import PARAMS, assert_same_model, fit, fit_in_memory, mixed_table

pytestmark = pytest.mark.usefixtures("small_batches")


class Exporter:
    def __init__(self, table):
        self.reader = table.to_reader(300)

    def __arrow_c_stream__(self, requested_schema=None):
        return self.reader.__arrow_c_stream__(requested_schema)


def ipc_file(table):
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, table.schema) as writer:
        writer.write_table(table, 300)
    return pa.ipc.open_file(sink.getvalue())


STREAMS = {
    "tiny batches": lambda table: table.to_reader(7),
    "one batch": lambda table: table.to_reader(),
    "generator": lambda table: (table.slice(start, size) for start, size in [(0, 0), (0, 900), (900, 0), (900, 5000)]),
    "list": lambda table: table.to_batches(450),
    "pandas": lambda table: (batch.to_pandas() for batch in table.to_batches(450)),
    "exporter": Exporter,
    "ipc": ipc_file,
    "in-memory dataset": lambda table: pytest.importorskip("pyarrow.dataset").dataset(table),
}


@pytest.fixture
def spilled(monkeypatch, tmp_path):
    """The temporary files that were opened."""
    files, make = [], tempfile.TemporaryFile
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **options: files.append(make(**options)) or files[-1])
    return files


@pytest.mark.parametrize("kind", STREAMS)
def test_a_stream_trains_and_predicts_as_its_table_does(kind):
    table, stream = mixed_table(), STREAMS[kind]
    expected = fit_in_memory(table)
    assert_same_model(fit(lgb.Dataset(stream(table), label="y")), expected)
    assert_same_model(fit(lgb.Dataset(stream(table.drop_columns("y")), table["y"])), expected)
    assert_same_model(fit(lgb.Dataset(stream(table), params={"label_column": "name:y"})), expected)
    assert_array_equal(expected.predict(stream(table)), expected.predict(table))


def test_each_batch_may_have_its_own_dictionary():
    table = mixed_table().select(["y", "size", "city"])
    parts = [table.slice(start, 40) for start in range(0, 2000, 40)]
    parts = [part.set_column(2, "city", part["city"].dictionary_encode()) for part in parts]
    assert_same_model(fit(lgb.Dataset(iter(parts), "y")), fit_in_memory(pa.concat_tables(parts)))
    frame = pl.from_arrow(table).cast({"city": pl.Categorical})
    assert_same_model(fit(lgb.Dataset(frame.iter_slices(300), "y")), fit(lgb.Dataset(frame, "y")))


def test_validate_features_applies_to_a_stream():
    table = mixed_table().select(["y", "size", "city"])
    with pytest.raises(lgb.InputError, match="'size' at position 0"):
        fit_in_memory(table).predict(table.select([2, 1]).to_reader(), validate_features=True)


def test_one_reading_serves_cv_new_bins_training_on_and_the_estimators():
    table = mixed_table()
    features, y = table.drop_columns("y"), table["y"].to_numpy()
    both = lgb.Dataset(table.to_reader(99), "y", free_raw_data=False), lgb.Dataset(features, y, free_raw_data=False)
    assert_same_model(*(lgb.train(PARAMS | {"max_bin": 9}, rows, 3, init_model=fit(rows)) for rows in both))
    assert lgb.cv(PARAMS, both[0], 3, nfold=2) == lgb.cv(PARAMS, both[1], 3, nfold=2)
    model = lgb.LGBMClassifier(n_estimators=3, verbose=-1)
    expected = model.fit(features, y > 3).predict_proba(features)
    assert_array_equal(model.fit(features.to_reader(99), y > 3).predict_proba(features.to_reader(99)), expected)
    assert_array_equal(model.predict(features.to_reader(99)), expected[:, 1] > 0.5)


def test_the_temporary_file_has_no_name_and_goes_with_the_raw_data(spilled, tmp_path):
    kept = lgb.Dataset(mixed_table().to_reader(99), "y", free_raw_data=False).construct()
    model = fit(lgb.Dataset(mixed_table().to_reader(99), "y"))
    model.predict(mixed_table().to_reader(99))
    model.predict(mixed_table(20).to_reader())  # Too little to spill.
    assert [file.closed for file in spilled] == [False, True, True] and not list(tmp_path.iterdir())
    del kept
    assert spilled[0].closed


def test_a_failed_stream_is_cleaned_up_and_never_trained_on_in_part(spilled):
    def batch(number):
        if number == 5:
            raise KeyboardInterrupt
        return mixed_table(300, number)

    rows = lgb.Dataset(map(batch, range(9)), "y")
    with pytest.raises(KeyboardInterrupt):
        rows.construct()
    assert [file.closed for file in spilled] == [True]
    with pytest.raises(lgb.InputError, match="read part of this stream"):
        rows.construct()


def test_a_misspelt_label_can_be_corrected_without_a_new_stream():
    rows = lgb.Dataset(mixed_table().to_reader(99), "why")
    with pytest.raises(lgb.InputError, match="no column 'why'"):
        rows.construct()
    assert_same_model(fit(rows.set_label("y")), fit_in_memory(mixed_table()))


def test_bad_streams_are_refused(monkeypatch, tmp_path):
    def refused(message, data):
        with pytest.raises(lgb.InputError, match=message):
            lgb.Dataset(data, "y").construct()

    spent = mixed_table().to_reader()
    spent.read_all()
    refused("only once", spent)
    refused("item 0 is of type ndarray", iter(np.zeros((3, 2))))
    refused("'x' has the type .*string in Batch 1", (pd.DataFrame({"y": [1], "x": [x]}) for x in (1, "one")))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    refused("Set TMPDIR", mixed_table().to_reader())


def test_csv_chunks_may_start_with_an_empty_text_column(tmp_path):
    frame = mixed_table().select(["y", "size", "city"]).to_pandas()
    frame.assign(city=frame["city"].where(frame.index > 600)).to_csv(path := tmp_path / "rows.csv", index=False)
    assert_same_model(fit(lgb.Dataset(pd.read_csv(path, chunksize=500), "y")), fit(lgb.Dataset(pd.read_csv(path), "y")))


def test_reading_leaves_the_position_that_forked_processes_share(spilled):
    table = read_training_table(mixed_table().to_reader(99))[0]
    spilled[0].seek(5)
    table.block(0, 2000)
    assert spilled[0].tell() == 5


def test_column_parameters_beside_label_values_are_not_dropped_in_silence():
    with pytest.warns(UserWarning, match="ignore_column does not apply"):
        fit(lgb.Dataset(mixed_table().to_reader(), np.arange(2000)), ignore_column="name:y")
