"""What training showed about numbers and dates as text settles the doubts of later data, and no more."""

import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from emberboost.base.errors import InputError
from emberboost.data import Schema, read_table, read_training_table
from emberboost.data.files import batches, open_file

GERMAN = "km;rate\n80.000;0,5\n7;1\n"
ENGLISH = 'km,rate\n"80,000",0.5\n7,1\n'
DAYS = "due,sent\n31/01/1970,1970-01-01\n"
DAY = 86400


@pytest.fixture
def read(tmp_path):
    """The first row of a later file, under the stored schema of a training file."""

    def read(training, later):
        (tmp_path / "a").write_text(training, encoding="utf-8")
        (tmp_path / "b").write_text(later, encoding="utf-8")
        schema = Schema.from_json(read_training_table(open_file(tmp_path / "a"))[1].to_json())
        row = read_table(tmp_path / "b", schema).block(0, 1)
        if "," not in later.partition("\n")[0]:  # A frame has no separator to go by.
            frame = pd.read_csv(io.StringIO(later.replace("\t", ";")), sep=";", dtype=str)
            assert_array_equal(read_table(frame, schema).block(0, 1), row)
        return row[0].tolist()

    return read


@pytest.mark.parametrize(
    ("training", "later", "expected"),
    [
        (GERMAN, "km;rate\n80.000;1,250\n", [80000, 1.25]),
        (GERMAN, "km\trate\n80.000\t2\n", [80000, 2]),
        ("km;rate\n80;0,5\n", "km;rate\n80.000;2\n", [80000, 2]),
        (ENGLISH, "km;rate\n80,000;1.250\n", [80000, 1.25]),
        (GERMAN, "km,rate\n80.000,2\n", [80, 2]),
        (GERMAN, "km;rate\n80.000;0.5\n", [80, 0.5]),
        (GERMAN, "km;rate\n80.000;2\n" + "1;2\n" * 300 + "1;2.5\n", [80, 2]),
        (ENGLISH, "km;rate\n80,000;2\n" + "1;2\n" * 300 + "1;2,5\n", [80, 2]),
        (GERMAN, "km;rate;note\n80.000;2;see 3.1\n", [80000, 2]),
        ("km\n0,5\n12,25\n", "km\n1,250\n", [1.25]),
        (DAYS, "due;sent\n01/02/1970;02/01/1970\n", [31 * DAY, DAY]),
        (DAYS, "due;sent\n01/02/1970;\n" + ";1970-01-01\n" * 300 + ";01/13/1970\n", [DAY, np.nan]),
        ("w;p\n5 kg;$1\n", "w;p\n7 kg;$2\n8;3\n", [7, 2]),
        ("w;p\n5%;1\n", "w;p\n0.07;2%\n", [0.07, 0.02]),
        ("w;p\n5;1\n", "w;p\n7 kg;$2\n", [7, 2]),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_later_data_is_read_its_own_way_or_else_as_in_training(read, training, later, expected):
    assert_array_equal(read(training, later), expected)


@pytest.mark.parametrize(
    ("training", "later", "message"),
    [
        ("w\n5 kg\n", "w\n5000 g\n", "'w' was in 'kg' in training, but line 2 has '5000 g'"),
        ("w\n5 kg\n", "w\n5 kg\n11 lb\n", "line 3 has '11 lb'"),
        ("p\n$5\n", "p\n€5\n", "'p' was in '.' in training"),
        ("p\n5 €\n", "p\n5 USD\n", "'p' was in '€' in training"),
        ("p\n$5\n", "p\n5%\n", "'p' was in '.' in training, but line 2 has '5%'"),
        ("p\n5%\n", "p\n5 kg\n", "'p' was in '%' in training"),
        ("p\n$5 million\n", "p\n$5\n", "was in '. million'"),
        ("a,b\n1.5,2\n", "a;b\n1,250;2\n", "may be 1250 or 1.25"),
        ("due\n1970-01-31\n", "due\n01/02/1970\n", "whether the day or the month"),
    ],
)
def test_another_unit_or_an_open_doubt_is_refused(read, training, later, message):
    with pytest.raises(InputError, match=message):
        read(training, later)


def test_all_batches_of_a_stream_are_read_alike(monkeypatch):
    monkeypatch.setattr(batches, "BATCH_BYTES", 1000)
    by_month = pa.table({"due": ["01/02/1970"] * 999 + ["01/13/1970"]})
    by_day = read_training_table({"due": ["31/01/1970"]})[1]
    for table in (read_training_table(by_month.to_reader())[0], read_table(by_month.to_reader(), by_day)):
        assert table.is_streamed and table.block(0, 1000)[:, 0].tolist() == [DAY] * 999 + [12 * DAY]
