"""onnxruntime, fed the user's own columns, against `predict`."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import xgboost
from numpy.testing import assert_allclose

import emberboost as lgb
from emberboost.data import read_table, read_training_table
from emberboost.export import write_onnx
from emberboost.model import Forest, LinearLeaves, Tree
from emberboost.model.derived import DATE_PARTS, MISSING_KEY, OPERATIONS, Derived
from emberboost.predict.deriving import Stage
from model_cases import CASES, forest_of, make_data, predict, probing_rows

QUIET = {"verbosity": -1, "device_type": "cpu", "num_threads": 1}
CLOSE = {"rtol": 1e-10, "atol": 1e-12}  # Both add float64 leaves, in different orders.


def open_session(content):
    onnx.checker.check_model(onnx.load_from_string(content), full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])


def run_on_array(content, x):
    session = open_session(content)
    return session.run(None, {i.name: x[:, int(i.name.split("_")[1])].copy() for i in session.get_inputs()})


def run_on_frame(content, frame):
    session, feeds = open_session(content), {}
    for wanted in session.get_inputs():
        column = frame[wanted.name]
        if wanted.type == "tensor(string)":
            feeds[wanted.name] = column.astype(object).fillna("").map(str).to_numpy(object)
        elif column.dtype.kind == "M":
            feeds[wanted.name] = (column - np.datetime64(0, "s")).dt.total_seconds().to_numpy()
        else:
            feeds[wanted.name] = column.to_numpy(float, na_value=np.nan)
    return session.run(None, feeds)


def make_frame(seed, n=600, n_shops=150):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "size m²": rng.normal(size=n),
            "prediction": rng.choice(["Bern", "São Paulo", "a b"], n),
            "shop": [f"shop {i}" for i in rng.integers(n_shops, size=n)],
            "floor": pd.Categorical(rng.choice([-3, 0, 10, 20], n)),
            "account": pd.Categorical(2**60 + rng.integers(3, size=n)),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(10**7, size=n), "s"),
            "member": rng.random(n) < 0.5,
            "unused": 1.0,
        }
    )
    y = frame["size m²"] + (frame["prediction"] == "Bern") + frame["shop"].str.endswith(("1", "7")) + frame["member"]
    y += (frame["floor"] == 10) * 1 + (frame["account"].cat.codes == 1) * 1 + (frame["day"].dt.month > 2) - 2
    for name in ("size m²", "prediction", "shop", "floor", "day"):
        frame[name] = frame[name].mask(rng.random(n) < 0.1)
    return frame, y.to_numpy()


@pytest.mark.parametrize("case", CASES)
def test_every_kind_of_tree_routes_odd_values_alike(case):
    forest = forest_of(case)
    x = probing_rows(forest, np.float64)
    assert_allclose(run_on_array(write_onnx(forest), x)[0], predict(forest, x), **CLOSE)


@pytest.mark.parametrize(
    ("params", "label"),
    [
        ({"objective": "regression"}, lambda y: y * 1e9),
        ({"objective": "binary"}, lambda y: y > 0),
        ({"objective": "multiclassova", "num_class": 3}, lambda y: np.digitize(y, [-1, 1])),
        ({"objective": "multi:softmax", "num_class": 3}, lambda y: np.digitize(y, [-1, 1])),
        ({"objective": "multiclass", "num_class": 3, "linear_tree": True}, lambda y: np.digitize(y, [-1, 1])),
        ({"objective": "cross_entropy_lambda"}, lambda y: y > 0),
        ({"objective": "binary:hinge"}, lambda y: y > 0),
        ({"objective": "reg:expectileerror", "alpha": [0.1, 0.5, 0.9]}, lambda y: y),
        ({"objective": "quantile", "alpha": [0.1, 0.5, 0.9]}, lambda y: y),
        ({"objective": "regression"}, lambda y: np.column_stack([y, -y])),
    ],
)
def test_raw_strings_dates_gaps_and_unseen_labels(params, label):
    frame, y = make_frame(0)
    small = {"min_data_per_group": 2, "cat_smooth": 1, "min_data_in_leaf": 3}
    booster = lgb.train(params | QUIET | small, lgb.Dataset(frame, label(y)), 20)
    new = make_frame(1, n_shops=200)[0]
    content = write_onnx(booster._forest)
    assert_allclose(run_on_frame(content, new)[0], booster.predict(new), **CLOSE)
    assert run_on_frame(content, new[:1])[0].shape == booster.predict(new[:1]).shape
    assert [x.name for x in open_session(content).get_inputs()] == list(frame.columns)


@pytest.mark.parametrize("classes", [["no", "yes"], [False, True], [2**60, 2**60 + 1, 7]])
def test_the_second_output_is_the_class(classes):
    x, y = make_data()
    params = {"objective": "binary"} if len(classes) == 2 else {"objective": "multiclass", "num_class": 3}
    booster = lgb.train(params | QUIET, lgb.Dataset(x, np.digitize(y, [0, 1][: len(classes) - 1])), 5)
    booster.class_labels = classes
    p = booster.predict(x)
    best = p.argmax(axis=1) if p.ndim == 2 else (p > 0.5).astype(int)
    assert run_on_array(write_onnx(booster._forest), x)[1].tolist() == [classes[k] for k in best]


def test_a_model_of_xgboost():
    frame, y = make_frame(0)
    frame = frame[["size m²", "shop"]].astype({"shop": "category"})
    peer = xgboost.XGBRegressor(n_estimators=5, enable_categorical=True, n_jobs=1).fit(frame, y)
    forest = lgb.Booster(model_str=peer.get_booster().save_raw("json").decode())._forest
    assert_allclose(run_on_frame(write_onnx(forest), frame)[0], peer.predict(frame), atol=1e-5)  # It adds float32.


def test_a_range_of_rounds():
    forest, x = forest_of("random_forest"), make_data()[0]
    expected = predict(forest, x, start_iteration=2, num_iteration=3)
    assert_allclose(run_on_array(write_onnx(forest, 2, 3), x)[0], expected, **CLOSE)


def test_saving_keeps_the_best_round_and_takes_the_offset_column(tmp_path):
    frame, y = make_frame(0)
    frame["exposure"] = np.linspace(-1, 1, len(y))
    booster = lgb.train(QUIET | {"objective": "poisson"}, lgb.Dataset(frame, np.exp(y), init_score="exposure"), 6)
    booster.best_iteration = 3
    booster.save_model(tmp_path / "m.onnx")
    assert_allclose(run_on_frame(Path(tmp_path, "m.onnx").read_bytes(), frame)[0], booster.predict(frame), **CLOSE)


def test_a_distributions_offset_column_moves_its_centre_alone():
    frame, y = make_frame(0)
    frame["exposure"] = np.linspace(-1, 1, len(y))
    model = lgb.DistributionRegressor("lognormal", n_estimators=3, **QUIET).fit(frame, np.exp(y), offset="exposure")
    expected = model.predict(frame, offset=0) * np.exp(frame["exposure"])
    assert_allclose(run_on_frame(write_onnx(model.booster_._forest), frame)[0], expected, **CLOSE)


def test_a_distributions_parameters():
    frame, y = make_frame(0)
    booster = lgb.train(QUIET | {"objective": "normal"}, lgb.Dataset(frame, y), 5)
    assert_allclose(run_on_frame(write_onnx(booster._forest), frame)[0], booster.predict(frame), **CLOSE)


def test_labels_that_lightgbm_left_without_a_column_are_refused():
    forest = forest_of("regression")
    forest.schema = replace(forest.schema, unplaced_labels=(("low", "high"),))
    with pytest.raises(lgb.InputError, match="which columns"):
        write_onnx(forest)


def rows_to_derive_from(seed, texts):
    rng = np.random.default_rng(seed)
    when = rng.integers(-(10**10), 10**10, 2000).astype("M8[s]")
    when[:5] = ["2000-02-29", "1900-03-01", "2024-12-31", "2023-12-31", "NaT"]
    a, b = rng.choice([np.nan, -0.0, 1, 2, np.inf], (2, 2000))
    return pd.DataFrame({"a": a, "b": b, "text": rng.choice(texts, 2000), "when": when})


DERIVED = [
    *(Derived(op, (0, 1)) for op in ("add", "subtract", "multiply", "divide")),
    *(Derived(op, (3,)) for op in DATE_PARTS),
    Derived("cell", (0,), width=0.3),
    *(Derived("word", (2,), word) for word in ("red", "grün", "k9")),
    Derived("lookup", (2,), "mean", np.array([[MISSING_KEY], [0.0], [2.0]]), np.array([5.0, 1.0, 2.0]), -3.0),
    Derived("lookup", (2, 0), "mean", np.array([[MISSING_KEY, 1], [0, 0], [0, 2], [1, 0]]), np.arange(4.0), -3.0),
]


@pytest.mark.parametrize("feature", DERIVED, ids=lambda feature: feature.op)
def test_derived_features(feature):
    """One linear leaf shows the feature itself, or 777 where it is missing."""
    texts = ["Red car", "blue car", "red-van", None]
    schema = read_training_table(rows_to_derive_from(0, texts))[1]
    terms = LinearLeaves(np.zeros(1), np.array([0, 1], np.int32), np.array([4], np.int32), np.ones(1))
    tree = replace(Tree.constant(777.0), linear=terms)
    forest = Forest(schema=schema, feature_infos=["none"] * 4, trees=[tree], derived=(feature,))
    new = rows_to_derive_from(1, [*texts, "RED\nbus", "tired", "N/A", "GRüN k9", "redé", "\u212a9"])
    reading = forest.input_schema
    expected = Stage([feature], 4).apply(read_table(new, reading).block(0, len(new)), reading)[:, 4]
    assert len(np.unique(expected)) > 2
    assert_allclose(run_on_frame(write_onnx(forest), new)[0], np.nan_to_num(expected, nan=777), **CLOSE)


def test_padding_and_stored_accents_do_not_make_a_new_label():
    labels = ["Bern", " Bern", " New York ", "Zürich", " "]
    frame = pd.DataFrame({"city": labels * 30})
    booster = lgb.train(QUIET | {"max_cat_to_onehot": 9}, lgb.Dataset(frame, np.arange(150) % 5), 9)
    content = write_onnx(booster._forest)
    for cities in ([*labels, "Bern  ", "New York", "NewYork", "New", " Zu\u0308rich", None], [None, None]):
        new = pd.DataFrame({"city": pd.Series(cities, dtype=object)})
        assert_allclose(run_on_frame(content, new)[0], booster.predict(new), **CLOSE)


def test_every_operation_of_the_feature_stage_is_tested_here():
    assert {feature.op for feature in DERIVED} == set(OPERATIONS)


@pytest.mark.parametrize("classes", [None, ["low", "mid", "high"]])
def test_automatic_models(classes, tmp_path):
    frame, y = make_frame(0)
    model = lgb.AutoClassifier("fast") if classes else lgb.AutoRegressor("fast")
    model.set_params(n_jobs=1, device_type="cpu").fit(
        frame, np.take(classes, np.digitize(y, [-1, 1])) if classes else y
    )
    model.save_model(tmp_path / "m.onnx")
    new = make_frame(1, n_shops=200)[0]
    assert model.booster_._forest.derived
    expected = [model.predict_proba(new), model.predict(new)] if classes else [model.predict(new)]
    outputs = run_on_frame((tmp_path / "m.onnx").read_bytes(), new)
    assert_allclose(outputs[0], expected[0], **CLOSE)
    assert all((got == wanted).all() for got, wanted in zip(outputs[1:], expected[1:], strict=True))


@pytest.mark.parametrize(
    "model", [lgb.SurvivalRegressor(objective="aft"), lgb.DistributionRegressor("lognormal")], ids=["risk", "mean"]
)
def test_an_estimators_own_prediction_comes_first(model):
    frame, y = make_frame(0)
    target = np.column_stack([np.exp(y), y < 1]) if isinstance(model, lgb.SurvivalRegressor) else np.exp(y)
    model.set_params(n_estimators=5, **QUIET).fit(frame, target)
    assert_allclose(run_on_frame(write_onnx(model.booster_._forest), frame)[0], model.predict(frame), **CLOSE)
