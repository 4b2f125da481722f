import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import emberboost as lgb
from emberboost.base import log
from emberboost.base.errors import InputError
from emberboost.data import Schema, read_table, read_training_table
from user_kit import BASE

FRAME = pd.DataFrame({"Unit price": [1.5, 2.5], "wood": pd.Categorical(["elm", "ash"]), "zip": ["0123", "99"]})
SCHEMA = read_training_table(FRAME)[1]
VALUES = [[1.5, 1, 0], [2.5, 0, 1]]


def read(data, schema=SCHEMA, **options):
    """All rows at once, checked against one row at a time."""
    table = read_table(data, schema, **options)
    whole = table.block(0, table.n_rows)
    for row in range(table.n_rows):
        assert_array_equal(read_table(data[row : row + 1], schema, **options).block(0, 1), whole[row : row + 1])
    return whole


@pytest.mark.parametrize(
    "later",
    [
        FRAME[["zip", "wood", "Unit price"]].assign(unused=[[1], {}]),
        FRAME.rename(columns={"Unit price": " UNIT_PRICE"}),
        FRAME.set_axis(range(3), axis=1),
        FRAME.assign(wood=[" elm", "ash"], zip=[123, 99.0]),
        FRAME.assign(**{"Unit price": pd.Categorical([1.5, 2.5])}),
        FRAME.to_numpy(),
        FRAME.to_numpy().tolist(),
        np.array(VALUES),
        VALUES,
    ],
)
def test_columns_match_by_name_and_categories_by_label(later):
    assert_array_equal(read(later), VALUES)


def test_unseen_labels_and_empty_columns_are_missing():
    later = FRAME.assign(wood=["acacia", "elm"], zip=np.nan)
    assert_array_equal(read(later), [[1.5, np.nan, np.nan], [2.5, 1, np.nan]])


@pytest.mark.parametrize("rows", [1, 2])
@pytest.mark.parametrize(
    ("later", "message"),
    [
        (FRAME.rename(columns={"wood": "woods"}), r"lacks the column 'wood'.*Did you mean 'woods'"),
        (FRAME[["wood", "wood", "zip", "Unit price"]], "more than one column named 'wood'"),
        (FRAME.assign(wood=[1, 0]), "'wood' was a category with text labels"),
        (FRAME.assign(**{"Unit price": ["dear", "1"]}), r"'Unit price' was a number.*'dear'"),
        (FRAME.assign(**{"Unit price": pd.Timestamp(0)}), "'Unit price' was a number"),
        (np.zeros((2, 4)), r"features in data \(4\)"),
        ([[1, 2], [3, 4]], r"features in data \(2\)"),
    ],
)
def test_a_mismatch_names_the_column(later, message, rows):
    with pytest.raises(InputError, match=message):
        read_table(later[:rows], SCHEMA)


def test_a_model_of_unnamed_data_takes_columns_in_order():
    schema = read_training_table(np.zeros((1, 2)))[1]
    assert_array_equal(read(pd.DataFrame({"b": [1, 2], "a": [3, 4]}), schema), [[1, 3], [2, 4]])


def test_without_the_shape_check_columns_are_cut_or_padded():
    assert_array_equal(read(np.ones((2, 1)), check_shape=False), [[1, 0, 0]] * 2)
    assert_array_equal(read(np.ones((2, 5)), check_shape=False), [[1, 1, 1]] * 2)


def test_lightgbms_label_lists_go_to_the_category_columns_in_order():
    # LightGBM lists the labels of an ordered column too, though it splits that column as a number.
    schema = Schema.from_lightgbm(["a_b", "size", "wood"], [2], [["s", "m"], ["ash", "elm"]])
    later = pd.DataFrame({"a b": [7, 8], "size": pd.Categorical(["m", "s"]), "wood": pd.Categorical(["elm", "oak"])})
    assert_array_equal(read(later, schema), [[7, 1, 1], [8, 0, np.nan]])
    assert schema.pandas_categorical == [["s", "m"], ["ash", "elm"]]


def test_dates_match_a_feature_that_had_them_as_categories():
    days = pd.to_datetime(["2024-03-01", "2024-01-01"])
    schema = read_training_table(pd.DataFrame({"day": pd.Categorical(days)}))[1]
    assert_array_equal(read(pd.DataFrame({"day": days}), schema), [[1], [0]])


@pytest.mark.parametrize("rows", [slice(0, 2), slice(1, 2)])
def test_an_unseen_label_gets_a_warning(rows, capsys, monkeypatch):
    monkeypatch.setattr(log, "_registered", None)
    monkeypatch.setattr(log, "_verbosity", 0)
    read_table(FRAME.assign(wood=["elm", None], zip=["99", "NA"])[rows], SCHEMA)
    assert not capsys.readouterr().out
    read_table(FRAME.assign(wood=["elm", "ASH"], zip=[99, 7])[rows], SCHEMA)
    wood, code = capsys.readouterr().out.splitlines()
    assert "'wood' has a label that training did not see" in wood and "Did you mean 'ash'?" in wood and "'7'" in code


@pytest.mark.parametrize("columns", [["w", "day"], ["day", "w"]])
def test_a_continued_model_still_reads_text_as_the_first_one_did(columns, tmp_path):
    days = pd.date_range("2024-01-01", periods=200)
    clean = pd.DataFrame({"w": np.arange(200) % 13 / 4, "day": days})
    label = clean["w"] + np.arange(200) / 50
    text = {"w": [f"{w} kg".replace(".", ",") for w in clean["w"]], "day": days.strftime("%d/%m/%Y"), "y": label}
    pd.DataFrame(text).to_csv(tmp_path / "rows.tsv", sep="\t", index=False)
    first = lgb.train(BASE, lgb.Dataset(tmp_path / "rows.tsv", label="y"), 5)

    model = lgb.train(BASE, lgb.Dataset(clean[columns], label), 2, init_model=first)

    assert model.predict({"w": "1,500 kg", "day": "02/06/2024"}) == model.predict({"w": 1.5, "day": days[153]})
    with pytest.raises(InputError, match="'kg'"):
        model.predict({"w": "2 lb", "day": days[0]})


@pytest.mark.parametrize("first", [10**11, 2**60])
def test_ids_too_large_for_codes_are_labels_in_arrays_and_lists_too(first):
    code = np.arange(400) % 4
    frame = pd.DataFrame({"id": first + code, "other": code % 2})
    model = lgb.train({"verbose": -1}, lgb.Dataset(frame, code, categorical_feature=["id"]), 5)
    array, expected = frame.to_numpy()[:4], model.predict(frame[:4]).tolist()
    for rows in (array, array.tolist(), [[x, 0.0 + other] for x, other in array.tolist()], array - [first, 0]):
        assert model.predict(rows).tolist() == expected
    assert model.predict(array[3]) == model.predict(array[3].tolist()) == expected[3]
    if first < 2**53:
        assert model.predict(array[3:].astype(float)) == expected[3]
