import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from emberboost.base.errors import InputError
from emberboost.data import Schema, read_table, read_training_table

nan = np.nan
CELLS = {
    "count": [2**40 + 1, None, -3],
    "size": [0.1, np.inf, None],
    "flag": [True, None, False],
    "wood": ["oak", "ash", None],
    "price": [Decimal("0.30"), None, Decimal("12.07")],
    "day": [dt.date(1970, 1, 3), None, dt.date(1969, 12, 31)],
    "seen": [dt.datetime(1970, 1, 1, 0, 1, 0, 500_000), dt.datetime(2001, 9, 9, 1, 46, 40), None],
    "zoned": [None, dt.datetime(1970, 1, 1, 3, tzinfo=dt.timezone(dt.timedelta(hours=2))), None],
    "clock": [dt.time(1, 0, 1), None, dt.time(0, 0, 0, 250_000)],
    "wait": [dt.timedelta(days=1), dt.timedelta(seconds=-1.5), None],
    "nothing": [None, None, None],
}
EXPECTED = np.array(
    [
        [2**40 + 1, 0.1, 1, 1, 0.3, 172800, 60.5, nan, 3601, 86400, nan],
        [nan, np.inf, nan, 0, nan, nan, 1e9, 3600, nan, -1.5, nan],
        [-3, nan, 0, nan, 12.07, -86400, nan, nan, 0.25, nan, nan],
    ]
)
KINDS = ("number",) * 3 + ("category", "number") + ("datetime",) * 3 + ("time", "duration", "number")
FRAMES = {
    "dict": lambda: CELLS,
    "pandas": lambda: pd.DataFrame(CELLS),
    "pandas objects": lambda: pd.DataFrame(CELLS, dtype=object),
    "pandas nullable": lambda: pd.DataFrame(CELLS).convert_dtypes(),
    "pandas arrow": lambda: pa.table(CELLS).to_pandas(types_mapper=pd.ArrowDtype),
    "arrow": lambda: pa.table(CELLS),
    "arrow chunks": lambda: pa.concat_tables([pa.table(CELLS)[:1], pa.table(CELLS)[1:]]),
    "arrow batch": lambda: pa.record_batch(CELLS),
    "arrow stream": lambda: pa.table(CELLS).to_reader(),
    "polars": lambda: pytest.importorskip("polars").DataFrame(CELLS),
}


@pytest.mark.parametrize("library", FRAMES)
def test_every_library_gives_the_same_kinds_and_values(library):
    table, schema = read_training_table(FRAMES[library]())
    assert (schema.feature_names, schema.kinds, schema.categorical) == (tuple(CELLS), KINDS, (3,))
    assert schema.labels[3] == ("ash", "oak")
    assert_array_equal(table.block(0, 3), EXPECTED)
    assert_array_equal(read_table(FRAMES[library](), read_training_table(CELLS)[1]).block(0, 3), EXPECTED)


@pytest.mark.parametrize("library", [name for name in FRAMES if name not in ("dict", "arrow stream")])
def test_one_row_equals_that_row_of_the_table(library):
    frame, schema = FRAMES[library](), read_training_table(CELLS)[1]
    for row in range(3):
        cells = {name: values[row] for name, values in CELLS.items()}
        forms = [frame[row : row + 1], cells, [cells], list(cells.values()), [tuple(cells.values())]]
        forms += [dict(reversed(cells.items())) | {"extra": "x"}, pd.Series(cells, dtype=object)]
        for form in forms:
            assert_array_equal(read_table(form, schema).block(0, 1), EXPECTED[row : row + 1])


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_the_unit_of_a_timestamp_does_not_matter(unit):
    seconds = np.random.default_rng(0).integers(-(10**9), 2 * 10**9, 50)
    table, _ = read_training_table(pd.DataFrame({"t": seconds.astype("M8[s]").astype(f"M8[{unit}]")}))
    assert_array_equal(table.block(0, 50)[:, 0], seconds)


@pytest.mark.parametrize(
    "labels",
    [
        [30, 10, 2**60 + 1],
        [0.5, np.inf, -1.0],
        ["a", 1, 2.5],
        [b"\xff", b"a", b"b"],
        ['"\n', "é ", "é"],
        pd.interval_range(0, 3),
        pd.date_range("2020-01-01", periods=3, tz="Asia/Tokyo"),
        pd.period_range("2020-01", periods=3, freq="M"),
        pd.to_timedelta([1, 2, 3], unit="h"),
        pd.Index([(1, 2), (3, 4), (5, 6)], tupleize_cols=False),
    ],
)
def test_labels_of_any_type_match_after_storage(labels):
    column = pd.Categorical.from_codes([0, 1, 2, -1], labels)
    schema = Schema.from_json(read_training_table(pd.DataFrame({"c": column}))[1].to_json())
    later = pd.DataFrame({"c": column.reorder_categories(column.categories[::-1])})
    assert_array_equal(read_table(later, schema).block(0, 4)[:, 0], [0, 1, 2, nan])
    assert_array_equal([read_table(later[i : i + 1], schema).block(0, 1)[0, 0] for i in range(4)], [0, 1, 2, nan])


def test_arrow_chunks_may_have_different_dictionaries():
    chunks = [pa.array(["b", "a"]).dictionary_encode(), pa.array(["c", None, "b"]).dictionary_encode()]
    table, schema = read_training_table(pa.table({"c": pa.chunked_array(chunks)}))
    codes = table.block(0, 5)[:, 0]
    assert [None if np.isnan(code) else schema.labels[0][int(code)] for code in codes] == ["b", "a", "c", None, "b"]


def test_category_types_follow_lightgbm_and_text_is_always_categorical():
    frame = pd.DataFrame(
        {"n": [1, 2], "plain": pd.Categorical(["b", "a"]), "ranked": pd.Categorical(["x", "y"], ordered=True)}
    ).assign(text=["p", "q"])
    assert read_training_table(frame)[1].categorical == (1, 3)
    assert read_training_table(frame, categorical_feature=["ranked", 0])[1].categorical == (0, 2, 3)
    assert read_training_table(frame, categorical_feature="name:plain")[1].categorical == (1, 3)


def test_a_stray_word_among_numbers_is_reported_with_its_row():
    values = [str(i / 4) for i in range(100)]
    assert_array_equal(read_training_table({"x": values})[0].block(0, 100)[:, 0], np.arange(100) / 4)
    values[41] = "oops"
    with pytest.raises(InputError, match=r"'x' holds numbers, but row 41 has 'oops'"):
        read_training_table(pd.DataFrame({"x": values}))
    assert read_training_table({"x": values}, categorical_feature=["x"])[1].kinds == ("category",)
    assert read_training_table({"rooms": ["1", "2", "3+"] * 30})[1].labels[0] == ("1", "2", "3+")


IDS = [2**60 + 2, None, 2**60 + 1, -(2**60) - 1]
ID_COLUMNS = {
    "list": lambda: IDS,
    "objects": lambda: pd.Series(IDS, dtype=object),
    "nullable": lambda: pd.array(IDS, "Int64"),
    "masked": lambda: np.ma.masked_equal([x or 0 for x in IDS], 0),
    "arrow": lambda: pa.chunked_array([IDS[:2], IDS[2:]]),
    "decimals": lambda: [x and Decimal(x) for x in IDS],
    "arrow decimals": lambda: pa.array([x and Decimal(x) for x in IDS], pa.decimal128(38, 2)),
    "polars 128": lambda: (pl := pytest.importorskip("polars")).Series(IDS, dtype=pl.Int128),
}


@pytest.mark.parametrize("form", ID_COLUMNS)
def test_large_integers_stay_exact_as_categories(form):
    data = {"id": ID_COLUMNS[form]()}
    table, schema = read_training_table(data, categorical_feature=["id"])
    assert schema.labels == ((-(2**60) - 1, 2**60 + 1, 2**60 + 2),)
    for read in (table, read_table(data, schema), read_table({"id": [x and str(x) for x in IDS]}, schema)):
        assert_array_equal(read.block(0, 4)[:, 0], [2, nan, 1, 0])


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        ([f"3.{minor}" for minor in range(120)], "category"),
        ([f"{x / 100:{form}}" for x in range(300) for form in (".2f", "g")], "number"),
        (["2", "2.0", "2.5"], "number"),
        ([*map(str, range(10_000, 10_100)), "no home"], "category"),
        (["31/01/2024", "01/02/2024", "?", " 2024-03-01 ", None], "datetime"),
        (["9:05 AM", "13:30"], "time"),
        (["2024-01-01", "soon", "later", "never", "asap"], "category"),
    ],
)
def test_text_is_read_as_what_it_spells(cells, kind):
    assert read_training_table({"x": cells})[1].kinds == (kind,)


def test_dates_as_text_need_an_order_and_no_strays():
    doubtful = {"due": ["01/02/1970", "02/01/1970"]}
    with pytest.raises(InputError, match="whether the day or the month"):
        read_training_table(doubtful)
    assert read_training_table(doubtful, categorical_feature=["due"])[1].kinds == ("category",)
    table, _ = read_training_table(doubtful | {"sent": ["01/13/1970", None]})
    assert table.block(0, 2)[:, 0].tolist() == [86400, 31 * 86400]
    with pytest.raises(InputError, match="holds datetimes, but row 3 has '2023-02-30'"):
        read_training_table({"due": ["2023-02-01", "2023-02-02", "2023-02-03", "2023-02-30"]})
