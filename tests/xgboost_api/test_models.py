"""Models that pass between the two libraries."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import emberboost
import emberboost.xgboost as xgb
from emberboost.model.xgboost_objectives import OBJECTIVES
from xgboost_kit import fitted, problem

xgboost = pytest.importorskip("xgboost")

IS_CURRENT = tuple(map(int, xgboost.__version__.split(".")[:2])) >= (3, 4)
FLOAT32 = {"rtol": 1e-5, "atol": 3e-6}
SAMPLES = Path(__file__).parents[1] / "samples" / "xgboost"
VECTORS = {"multi_strategy": "multi_output_tree"}
CASES = [(objective, 1, {}) for objective in OBJECTIVES] + [
    ("reg:squarederror", 3, {}),
    ("binary:logistic", 3, {"num_parallel_tree": 2, "subsample": 0.5}),
    ("reg:squarederror", 3, VECTORS),
    ("multi:softprob", 1, VECTORS),
    ("reg:squarederror", 1, {"booster": "dart", "rate_drop": 0.5}),
]


@pytest.mark.parametrize(("objective", "n_targets", "changes"), CASES, ids=str)
def test_models_go_both_ways(objective, n_targets, changes):
    if objective in ("reg:expectileerror", "reg:quantileerror") and not IS_CURRENT:
        pytest.skip("It needs XGBoost 3.4.")
    params, frame, fields = problem(objective, 360, n_targets=n_targets)
    unseen = problem(objective, 120, seed=1)[1].assign(a=lambda rows: rows["a"].where(rows["c"] > 0) + 0.03)
    unseen["city"] = unseen["city"].cat.reorder_categories(unseen["city"].cat.categories[::-1])
    if changes == VECTORS and not IS_CURRENT:
        frame, unseen = frame[list("abc")], unseen[list("abc")]
    for writer, reader in ((xgb, xgboost), (xgboost, xgb)):
        model = fitted(writer, params | changes, frame, fields, 3)[0]
        for kind in ("json", "ubj"):
            loaded = reader.Booster({"device": "cpu"}, model_file=model.save_raw(kind))
            assert_allclose(loaded.inplace_predict(unseen), model.inplace_predict(unseen), **FLOAT32)


@pytest.fixture(scope="module")
def twins():
    """One model in both libraries, each with its matrix."""
    params, frame, fields = problem("multi:softprob", 360)
    ours, data, _ = fitted(xgb, params | {"num_parallel_tree": 2, "subsample": 0.7}, frame, fields, 3)
    return (ours, data), (xgboost.Booster(model_file=ours.save_raw()), xgboost.DMatrix(frame, enable_categorical=True))


@pytest.mark.parametrize("kind", ["output_margin", "pred_leaf", "pred_contribs", "pred_interactions"])
@pytest.mark.parametrize("options", [{}, {"strict_shape": True, "iteration_range": (0, 2)}], ids=str)
def test_each_kind_of_prediction(twins, kind, options):
    ours, theirs = (model.predict(data, **{kind: True}, **options) for model, data in twins)
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    assert_allclose(ours, theirs, **FLOAT32)


def test_slices_rough_contributions_importances_and_dumps(twins):
    assert_allclose(*(model[1:3].predict(data) for model, data in twins), **FLOAT32)
    assert_allclose(
        *(model.predict(data, pred_contribs=True, approx_contribs=True) for model, data in twins), **FLOAT32
    )
    (ours, _), (theirs, _) = twins
    for kind in ("weight", "gain", "cover", "total_gain", "total_cover"):
        assert ours.get_score(importance_type=kind) == pytest.approx(theirs.get_score(importance_type=kind), rel=1e-5)
    assert ours.get_dump(with_stats=True) == theirs.get_dump(with_stats=True)
    assert [*map(json.loads, ours.get_dump(dump_format="json"))] == [
        *map(json.loads, theirs.get_dump(dump_format="json"))
    ]


def test_copies_predict_the_same_bits(twins):
    model, data = twins[0]
    for twin in (pickle.loads(pickle.dumps(model)), model.copy(), xgb.Booster(model_file=model.save_raw("json"))):
        assert type(twin) is xgb.Booster
        assert_array_equal(twin.predict(data), model.predict(data))


def test_stored_pickles_and_matrices_open():
    frame = pd.DataFrame({"x": [0.0, 1, 2, np.nan] * 2, "kind": pd.Categorical(list("aabbaabb"))})
    classifier, booster = pickle.loads((SAMPLES / "models-v1.pickle").read_bytes())
    data = xgb.DMatrix(SAMPLES / "matrix-v1.bin")
    assert (classifier.max_depth, booster.attr("note"), data.feature_types) == (2, "kept", ["float", "c"])
    assert classifier.predict(frame).tolist() == data.get_label().tolist() == [0, 1, 1, 0] * 2
    assert_array_equal(booster.predict(data), classifier.predict_proba(frame)[:, 1])


def test_an_onnx_graph_predicts_as_what_saved_it(tmp_path):
    onnxruntime, rng, path = pytest.importorskip("onnxruntime"), np.random.default_rng(0), tmp_path / "m.onnx"
    frame = pd.DataFrame({"x": rng.normal(size=200), "city": pd.Categorical(rng.choice(["Oslo", "Bern"], 200))})
    model = xgb.XGBRegressor(n_estimators=4, num_parallel_tree=2).fit(frame, frame["x"] + (frame["city"] == "Oslo"))
    (booster := model.get_booster()).best_iteration = 1
    columns = {"x": frame["x"].to_numpy(), "city": frame["city"].to_numpy(object)}
    for saver, expected in ((model, model.predict(frame)), (booster, booster.inplace_predict(frame))):
        saver.save_model(path)
        assert_allclose(onnxruntime.InferenceSession(path).run(None, columns)[0], expected, **FLOAT32)
    with pytest.raises(ValueError, match="missing=0"):
        model.set_params(missing=0).save_model(path)


def test_labels_are_stored_only_once_a_tree_splits_by_a_category(tmp_path):
    rng, path = np.random.default_rng(0), tmp_path / "m.ubj"
    frame = pd.DataFrame({"x": rng.normal(size=200), "who": pd.Categorical(rng.choice(["Smith", "Jones"], 200))})
    model = xgb.XGBRegressor(n_estimators=2, max_depth=1).fit(frame, frame["x"])
    model.save_model(path)
    assert b"Smith" not in path.read_bytes() + pickle.dumps(model)
    theirs = xgboost.Booster(model_file=path).inplace_predict(frame)
    for predicted in (theirs, emberboost.Booster(model_file=path).predict(frame.astype({"who": str}))):
        assert_allclose(predicted, model.predict(frame), **FLOAT32)
    model.fit(frame, 100 * (frame["who"] == "Smith"), xgb_model=path).save_model(path)
    reordered = frame.assign(who=frame["who"].cat.reorder_categories(["Smith", "Jones"]))
    assert_allclose(xgb.Booster(model_file=path).inplace_predict(reordered), model.predict(frame), **FLOAT32)


@pytest.mark.parametrize(("objective", "kind"), [("reg:squarederror", "Classifier"), ("multi:softprob", "Regressor")])
def test_an_estimator_refuses_a_booster_of_another_kind(objective, kind):
    booster = fitted(xgb, *problem(objective))[0]
    with pytest.raises(ValueError, match=objective):
        getattr(xgb, f"XGB{kind}")().load_model(booster.save_raw())
