import json
import pickle
import re
from dataclasses import replace
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import pytest

import emberboost as lgb
from emberboost.data import Schema, read_training_table
from emberboost.model.derived import DATE_PARTS, MISSING_KEY, Derived
from emberboost.predict.deriving import Stage

QUIET = {"verbosity": -1, "num_threads": 1, "device_type": "cpu"}
DERIVED = (
    Derived("divide", (0, 1)),
    Derived("weekday", (3,)),
    Derived("word", (2,), "red"),
    Derived("lookup", (2,), "mean", np.array([[MISSING_KEY], [0.0], [2.0]]), np.array([5.0, 1.0, 2.0]), -3.0),
)


def by_hand(frame):
    """The columns and DERIVED, without the stage."""
    means = {"Red car": 1.0, "red-van": 2.0}
    return pd.DataFrame(
        {
            "a": frame.a,
            "b": frame.b,
            "text": 0.0,
            "when": 0.0,
            "ratio": frame.a / frame.b,
            "weekday": frame.when.dt.day_of_week,
            "red": [np.nan if pd.isna(x) else float("red" in re.split("[ -]", x.lower())) for x in frame.text],
            "mean": [5.0 if pd.isna(x) else means.get(x, -3.0) for x in frame.text],
        }
    )


def rows(seed, texts):
    rng = np.random.default_rng(seed)
    when = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, 300), "D")
    return pd.DataFrame(
        {"a": rng.normal(size=300), "b": rng.uniform(1, 2, 300), "text": rng.choice(texts, 300), "when": when}
    )


@pytest.fixture(scope="module")
def models():
    """A plain model on features made by hand, and the same trees behind the stage."""
    frame = rows(0, ["Red car", "blue car", "red-van", None])
    wide = by_hand(frame)
    label = wide.ratio + wide.weekday + 4 * wide.red.fillna(0) + wide["mean"]
    plain = lgb.train(QUIET | {"feature_fraction": 0.7}, lgb.Dataset(wide, label), 20)
    forest = plain._forest.copy()
    forest = replace(forest, schema=read_training_table(frame)[1], feature_infos=["none"] * 4, derived=DERIVED)
    return plain, lgb.Booster._around(forest, {})


NEW_ROWS = rows(1, ["Red car", "blue car", "RED bus", "tired", None])


def test_format_2_still_opens():
    frame = rows(0, ["Red car", "blue car", "red-van", None])  # Its one tree fits these rows exactly.
    model, wide = lgb.Booster(model_file=Path(__file__).parents[1] / "samples" / "model-v2.txt"), by_hand(frame)
    expected = (wide.ratio > 0) + 2 * (wide.weekday > 3) + 4 * wide.red.fillna(0) + 8 * (wide["mean"] > 1.5)
    np.testing.assert_allclose(model.predict(frame), expected, atol=1e-5)


def test_cells_round_down():
    values = np.array([[-0.6], [-0.5], [0.0], [0.49], [7.1], [np.nan], [np.inf]])
    cells = Stage([Derived("cell", (0,), width=0.5)], 1).apply(values, Schema(("x",)))[:, 1]
    np.testing.assert_array_equal(cells, [-2, -1, 0, 0, 14, np.nan, np.nan])


def test_date_parts_agree_with_pandas():
    rng = np.random.default_rng(0)
    edges = pd.to_datetime(["2000-02-29", "1900-03-01", "2100-02-28", "2024-12-31", "1969-12-31"]).as_unit("s")
    seconds = np.concatenate([rng.integers(-(10**10), 10**10, 5000), edges.astype("int64")])
    dates = pd.DatetimeIndex(seconds.astype("datetime64[s]"))
    expected = [dates.year, dates.month, dates.day, dates.day_of_week, dates.hour, seconds % 86400, dates.day_of_year]
    stage = Stage([Derived(part, (0,)) for part in DATE_PARTS], 1)
    np.testing.assert_array_equal(stage.apply(seconds[:, None], Schema(("when",)))[:, 1:], np.transpose(expected))
    assert np.isnan(stage.apply(np.array([[np.nan], [np.inf], [1e300]]), Schema(("when",)))[:, 1:]).all()


def test_a_lookup_of_two_inputs_is_a_dictionary():
    rng = np.random.default_rng(0)
    block = rng.choice([np.nan, -1.0, 0.0, 0.5, 2.0, 7.0], (200, 2))
    keys = np.unique(np.nan_to_num(block[:15], nan=MISSING_KEY), axis=0)
    table = {tuple(key): float(i) for i, key in enumerate(keys.tolist())}
    stage = Stage([Derived("lookup", (0, 1), "", keys, np.arange(float(len(keys))), -1.0)], 2)
    expected = [table.get(tuple(row), -1.0) for row in np.nan_to_num(block, nan=MISSING_KEY).tolist()]
    assert stage.apply(block, Schema(("a", "b")))[:, 2].tolist() == expected


def test_unseen_text_keeps_its_words_and_is_no_gap(models, device, tmp_path):
    plain, model = models
    expected = plain.predict(by_hand(NEW_ROWS))
    np.testing.assert_array_equal(model.predict(NEW_ROWS, device_type=device), expected)
    assert [model.predict(row)[0] for row in NEW_ROWS.head(20).to_dict("records")] == expected[:20].tolist()
    assert model.schema.codes[2].unseen == []  # Serving collects nothing.
    NEW_ROWS.to_parquet(tmp_path / "rows.parquet")
    np.testing.assert_array_equal(model.predict(tmp_path / "rows.parquet"), expected)


def test_explanations_are_for_the_users_columns(models):
    plain, model = models
    wide, own = plain.predict(by_hand(NEW_ROWS), pred_contrib=True), model.predict(NEW_ROWS, pred_contrib=True)
    half = wide[:, 4] / 2
    expected = [wide[:, 0] + half, wide[:, 1] + half, wide[:, 6] + wide[:, 7], wide[:, 5], wide[:, 8]]
    np.testing.assert_allclose(own, np.transpose(expected), atol=1e-12)  # Sums in another order.
    np.testing.assert_allclose(model.predict(NEW_ROWS, pred_interactions=True).sum(axis=2), own, atol=1e-9)
    gains = model.feature_importance("gain")
    assert len(gains) == 4 and gains.sum() == pytest.approx(plain.feature_importance("gain").sum())


def test_it_is_stored_whole_and_lightgbm_refuses_it(models):
    model = models[1]
    text = model.model_to_string()
    for loaded in (lgb.Booster(model_str=text), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(loaded.predict(NEW_ROWS), model.predict(NEW_ROWS))
    with pytest.raises(lightgbm.basic.LightGBMError, match="needs=emberboost"):
        lightgbm.Booster(model_str=text)


@pytest.mark.parametrize(
    "damage",
    [{"inputs": [7]}, {"inputs": [-1]}, {"inputs": [6]}, {"op": "eval"}, {"values": [1]}, {"keys": [[2, 1, 0]]}],
)
def test_a_damaged_feature_is_refused(models, damage):
    text, entry = models[1].model_to_string(), DERIVED[-1].to_json()
    with pytest.raises(lgb.InputError, match="derived feature 3 is damaged"):
        lgb.Booster(model_str=text.replace(json.dumps(entry), json.dumps(entry | damage)))


def test_it_cannot_be_trained_further(models):
    with pytest.raises(lgb.InputError, match="derives features"):
        lgb.train(QUIET, lgb.Dataset(NEW_ROWS, NEW_ROWS.a), 1, init_model=models[1])
    with pytest.raises(lgb.InputError, match="derives features"):
        models[1].refit(NEW_ROWS, NEW_ROWS.a)
