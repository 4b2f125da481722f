"""Categories, types and names in data frames, on every device."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import emberboost as gbdt
from user_kit import BASE, REFUSALS, assert_mentions, fit, smooth

pytestmark = pytest.mark.usefixtures("on_each_device")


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


def test_dates_as_text_in_a_frame_are_dates():
    day, x = np.sort(np.random.default_rng(0).integers(0, 200, 4000)), np.random.default_rng(1).normal(size=4000)
    dates = (pd.Timestamp("2024-01-01") + pd.to_timedelta(day, "D")).strftime("%Y-%m-%d")
    frame, past = pd.DataFrame({"date": dates, "x": x}), day < 180
    model = fit(frame[past], (day + x)[past], 50)
    assert np.abs(model.predict(frame[~past]) - day[~past]).mean() < 20  # With the column typed as dates: 12.


def test_one_missing_id_does_not_change_the_other_rows():
    code = np.arange(600) % 4
    ids = pd.Series(2**60 + code, dtype="Int64")
    model = fit(pd.DataFrame({"id": pd.Categorical(2**60 + code)}), code, 30)
    whole = model.predict(pd.DataFrame({"id": ids}))
    ids[0] = pd.NA
    assert len(set(whole)) == 4
    assert (model.predict(pd.DataFrame({"id": ids}))[1:] == whole[1:]).all()


def test_versions_as_text_stay_apart():
    code = np.arange(600) % 3
    frame = pd.DataFrame({"python": np.array(["3.1", "3.10", "3.9"])[code]})
    assert fit(frame, code, 60).predict(frame[:3]) == pytest.approx([0, 1, 2], abs=0.1)


def test_a_polars_column_of_128_bit_integers_is_read_as_numbers():
    pl = pytest.importorskip("polars")
    count = np.random.default_rng(21).integers(0, 50, 500)
    narrow = pl.DataFrame({"count": count})
    wide, expected = narrow.cast(pl.Int128), fit(narrow, count % 7).predict(narrow)
    assert_array_equal(fit(wide, count % 7).predict(wide), expected)
    assert_array_equal(fit(iter([wide[:99], wide[99:]]), count % 7).predict(wide), expected)


def test_the_row_index_that_pandas_leaves_in_an_arrow_table_is_no_feature():
    X, y = smooth(22)
    frame = pd.DataFrame(X, columns=list("abcd")).sample(frac=0.8, random_state=0)
    table = pa.Table.from_pandas(frame)
    for data in (table, table.to_reader()):
        assert fit(data, y[frame.index]).feature_name() == list("abcd")
    for model in (fit(frame, y[frame.index]), fit(frame.to_numpy(), y[frame.index])):
        assert_array_equal(model.predict(table), model.predict(frame))


@pytest.mark.parametrize("index", [np.arange(600), [f"row {i // 300}" for i in range(600)]], ids=["numbers", "text"])
def test_the_index_that_pandas_reads_back_from_a_csv_file_is_never_split(index):
    X, y = smooth(23)
    frame, y = pd.DataFrame({"Unnamed: 0": index, "a": X[:, 0]}), y + np.arange(600)
    model = gbdt.train(BASE, data := gbdt.Dataset(frame, y, free_raw_data=False), 3, [data.create_valid(frame, y)])
    assert fit(frame, y, 3).feature_importance()[0] == 0
    assert (
        gbdt.train(BASE, data, 3, init_model=gbdt.Booster(model_str=model.model_to_string())).feature_importance()[0]
        == 0
    )
    assert_array_equal(model.predict(frame), fit(frame[["a"]], y, 3).predict(frame))
