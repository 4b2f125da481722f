import json
import struct

import lightgbm
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

import emberboost as lgb
from emberboost.base.errors import InputError
from emberboost.model import read_model, write_text
from emberboost.model.files import read_as_stored
from emberboost.model.xgboost_file import write_xgboost
from model_cases import make_data, predict, probing_rows

xgboost = pytest.importorskip("xgboost")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

FLOAT32 = {"rtol": 1e-5, "atol": 3e-6}  # XGBoost adds its leaves in float32.
CATEGORIES = {"feature_types": list("qqcqqq"), "enable_categorical": True}
LABELS = {
    "real": lambda y: y,
    "positive": lambda y: np.abs(y) + 0.1,
    "flag": lambda y: y > 1,
    "class": lambda y: np.digitize(y, [-1, 0.2]),
    "reals": lambda y: np.column_stack([y, 3 - y * y]),
    "flags": lambda y: np.column_stack([y > 1, y * y > 1]),
}
MODELS = [
    ("real", {}),
    ("real", {"objective": "reg:absoluteerror"}),
    ("real", {"objective": "reg:pseudohubererror", "base_score": 0.3}),
    ("real", {"objective": "reg:quantileerror", "quantile_alpha": 0.8}),
    ("real", {"objective": "reg:quantileerror", "quantile_alpha": [0.4, 0.45, 0.5]}),
    ("real", {"booster": "dart", "rate_drop": 0.5}),
    ("real", {"grow_policy": "lossguide", "max_depth": 0, "max_leaves": 60}),
    ("real", {"gamma": 1e9}),
    ("positive", {"objective": "reg:squaredlogerror"}),
    ("positive", {"objective": "count:poisson"}),
    ("positive", {"objective": "reg:gamma"}),
    ("positive", {"objective": "reg:tweedie"}),
    ("positive", {"objective": "survival:cox"}),
    ("flag", {"objective": "binary:logistic"}),
    ("flag", {"objective": "binary:logitraw"}),
    ("flag", {"objective": "binary:hinge"}),
    ("flag", {"objective": "reg:logistic"}),
    ("flag", {"objective": "rank:ndcg"}),
    ("class", {"objective": "multi:softprob", "num_class": 3, "num_parallel_tree": 2, "subsample": 0.5}),
    ("class", {"objective": "multi:softmax", "num_class": 3}),
    ("reals", {}),
    ("flags", {"objective": "binary:logistic"}),
    ("flags", {"objective": "binary:logitraw"}),
    ("flags", {"objective": "count:poisson"}),
]


def fit(label="real", params=None, rounds=6, **data):
    x, y = make_data(n=600)
    params = {"nthread": 1, "max_depth": 4, **(params or {})}
    return xgboost.train(params, xgboost.DMatrix(x, LABELS[label](y), **data), rounds)


def rows_for(forest, dtype):
    x = probing_rows(forest, dtype, n=300)
    x[np.isinf(x)] = 1e30  # XGBoost refuses infinities.
    x[:, 2] = np.floor(x[:, 2])  # Category codes are whole numbers.
    return x


@pytest.mark.parametrize(("label", "params"), MODELS, ids=str)
def test_predictions_match_xgboost(label, params):
    model = fit(label, params, **CATEGORIES)

    forest = read_model(model.save_raw("ubj"))

    assert write_text(read_model(model.save_raw("json"))) == write_text(forest)
    x = rows_for(forest, np.float64)
    data = xgboost.DMatrix(x, **CATEGORIES)
    for loaded in (forest, read_model(write_text(forest))):
        assert_allclose(predict(loaded, x), model.predict(data), **FLOAT32)
    for as_json in (False, True):
        returned = xgboost.Booster(model_file=bytearray(write_xgboost(read_as_stored(model.save_raw()), as_json)))
        assert returned.num_boosted_rounds() == model.num_boosted_rounds()
        assert_allclose(returned.predict(data), model.predict(data), **FLOAT32)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_routing_and_explanations_match_xgboost_on_every_device(device, dtype):
    model = fit(rounds=80, params={"max_depth": 3}, **CATEGORIES)
    forest = read_model(model.save_raw())
    x = rows_for(forest, dtype)
    data = xgboost.DMatrix(x, **CATEGORIES)

    assert_allclose(predict(forest, x, device), model.predict(data), **FLOAT32)
    assert_allclose(predict(forest, x, device, pred_contrib=True), model.predict(data, pred_contribs=True), **FLOAT32)
    pairs = model.predict(xgboost.DMatrix(x[:10], **CATEGORIES), pred_interactions=True)
    assert_allclose(predict(forest, x[:10], device, pred_interactions=True), pairs, **FLOAT32)


@pytest.mark.parametrize(
    ("label", "params"),
    [("real", {"tree_method": "exact", "gamma": 20}), ("reals", {"multi_strategy": "multi_output_tree"})],
)
def test_pruned_trees_and_vector_leaves(label, params):
    model = fit(label, params)
    forest = read_model(model.save_raw())
    x = rows_for(forest, np.float32)

    assert_allclose(predict(forest, x), model.inplace_predict(x), **FLOAT32)


def test_frames_are_matched_by_name_and_label():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"wood": rng.choice(["ash", "elm", "yew", None], 300), "code": rng.choice([5, 70, 9], 300)})
    frame = frame.astype("category").assign(age=rng.normal(size=300))
    y = frame["wood"].cat.codes % 2 + 2.0 * (frame["code"] == 9) + frame["age"]
    data = xgboost.DMatrix(frame, y, enable_categorical=True)
    model = xgboost.train({"nthread": 1}, data, 5)
    later = frame.astype({"wood": object, "code": int})[["age", "code", "wood"]]

    assert_allclose(predict(read_model(model.save_raw()), later), model.predict(data), **FLOAT32)


def test_lightgbm_gets_the_numeric_models_and_refuses_missing_categories_in_a_set():
    forest = read_model(fit().save_raw())
    x = make_data(1, 100)[0]
    assert_array_equal(lightgbm.Booster(model_str=write_text(forest)).predict(x), predict(forest, x))

    with pytest.raises(lightgbm.basic.LightGBMError, match="Emberboost"):
        lightgbm.Booster(model_str=write_text(read_model(fit(**CATEGORIES).save_raw())))


def test_what_has_no_counterpart_is_refused_by_name():
    with pytest.raises(InputError, match="gblinear"):
        read_model(fit(params={"booster": "gblinear"}).save_raw())


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("left_children", 0, "cycle"),
        ("right_children", 10**6, "out of range"),
        ("split_indices", 2**32, "feature outside"),
        ("split_conditions", "x", "should hold numbers"),
        ("categories", 2**30, "valid categories"),
        ("categories_sizes", 2**30, "segments out of range"),
    ],
)
def test_damaged_trees_are_refused(name, value, cause):
    document = json.loads(fit(**CATEGORIES).save_raw("json"))
    document["learner"]["gradient_booster"]["model"]["trees"][0][name][0] = value

    with pytest.raises(InputError, match=cause):
        read_model(json.dumps(document))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"{i\x01a" + b"[" * 1000, "nested"),
        (b'{"a":' + b"[" * 70 + b"]" * 70 + b"}", "nested"),
        (b"{i\x01a[$d#L\x7f\xff\xff\xff\xff\xff\xff\xff", "cut short"),
        (b"{i\x01a[$Z#L\x7f\xff\xff\xff\xff\xff\xff\xff", "typed array"),
        (b"{i\xffa", "damaged"),
    ],
    ids=range(5),
)
def test_absurd_containers_are_refused(content, cause):
    with pytest.raises(InputError, match=cause):
        read_model(content)


def test_survival_times_match_xgboost():
    x, y = make_data(n=300)
    data = xgboost.DMatrix(x, label_lower_bound=np.abs(y) + 0.1, label_upper_bound=np.abs(y) + 1)
    model = xgboost.train({"objective": "survival:aft", "nthread": 1}, data, 4)

    assert_allclose(predict(read_model(model.save_raw()), x), model.predict(data), **FLOAT32)


def sparse_rows(n_rows, n_columns, density):
    """Some stored values are zeros, which XGBoost tells from the gaps."""
    rng = np.random.default_rng(25)
    x = sp.random(n_rows, n_columns, density, "csr", np.float32, rng)
    x.data = rng.integers(-1, 3, x.nnz).astype(np.float32)
    return x, x @ rng.normal(size=n_columns) + np.diff(x.indptr)


@pytest.mark.parametrize("shape", [(600, 8, 0.3), (3000, 400, 0.2), (3000, 400, 0.01)], ids=str)
def test_the_gaps_of_a_sparse_matrix_are_missing(device, shape):
    x, y = sparse_rows(*shape)
    data = xgboost.DMatrix(x, y)
    theirs = xgboost.train({"nthread": 1}, data, 10)
    loaded = lgb.Booster(model_str=theirs.save_raw("json").decode())

    for ours in (loaded, lgb.Booster(model_str=loaded.model_to_string())):
        assert_allclose(ours.predict(x, device_type=device), theirs.predict(data), atol=1e-4)
    explained = loaded.predict(x[:50].tocsc(), pred_contrib=True, device_type=device).toarray()
    assert_allclose(explained, theirs.predict(xgboost.DMatrix(x[:50]), pred_contribs=True), atol=1e-4)


def test_gaps_are_missing_in_libsvm_files_but_zeros_in_sparse_frames(tmp_path):
    from sklearn.datasets import dump_svmlight_file

    x, y = sparse_rows(300, 8, 0.3)
    theirs = xgboost.train({"nthread": 1}, xgboost.DMatrix(x, y), 5)
    ours = lgb.Booster(model_str=theirs.save_raw("json").decode())
    dump_svmlight_file(x, y, str(tmp_path / "rows.svm"))
    frame = pd.DataFrame(x.toarray()).astype(pd.SparseDtype(np.float32, 0))

    assert_allclose(ours.predict(tmp_path / "rows.svm"), theirs.inplace_predict(x), atol=1e-4)
    assert_allclose(ours.predict(frame), theirs.inplace_predict(x.toarray()), atol=1e-4)


@pytest.mark.parametrize("density", [0.3, 0.05])
def test_training_goes_on_with_gaps_as_missing(device, density):
    x, y = sparse_rows(600, 20, density)
    theirs = xgboost.train({"nthread": 1}, xgboost.DMatrix(x, y), 3)
    start, dense = lgb.Booster(model_str=theirs.save_raw("json").decode()), np.full(x.shape, np.nan)
    dense[x.tocoo().coords] = x.data
    params = {"device_type": device, "verbose": -1, "min_data_in_leaf": 3}

    from_sparse, from_dense = (lgb.train(params, lgb.Dataset(rows, y), 4, init_model=start) for rows in (x, dense))

    assert_array_equal(from_sparse.predict(x), from_dense.predict(dense))


@pytest.mark.parametrize("n_parallel", [1, 3])
def test_an_xgboost_classifier_keeps_its_best_iteration(tmp_path, n_parallel):
    x, y = make_data(n=600)
    flags = y + np.random.default_rng(0).normal(size=600) > 0
    theirs = xgboost.XGBClassifier(n_estimators=99, early_stopping_rounds=30, n_jobs=1, num_parallel_tree=n_parallel)
    theirs.fit(x[:400], flags[:400], eval_set=[(x[400:], flags[400:])], verbose=False).save_model(tmp_path / "x.json")

    assert theirs.best_iteration < 60
    assert_allclose(
        lgb.LGBMClassifier.load_model(tmp_path / "x.json").predict_proba(x), theirs.predict_proba(x), atol=1e-5
    )


def test_a_multi_label_xgboost_classifier_still_gives_every_label(tmp_path):
    x = np.random.default_rng(26).normal(size=(600, 4))
    theirs = xgboost.XGBClassifier(n_estimators=5, n_jobs=1).fit(x, (x[:, :3] > 0).astype(int))
    theirs.save_model(tmp_path / "m.json")

    assert_array_equal(lgb.LGBMClassifier.load_model(tmp_path / "m.json").predict(x), theirs.predict(x))


@pytest.mark.parametrize("signature", [b"", b"binf"])
@pytest.mark.parametrize("base_score", [-0.0, 0.5, 1.7237189e-43])  # The last starts with a brace.
def test_the_old_binary_format_of_xgboost_is_refused_by_name(signature, base_score):
    names = b"".join(struct.pack("<Q", len(name)) + name for name in (b"binary:logistic", b"gbtree"))

    with pytest.raises(InputError, match="old binary format"):
        read_model(signature + struct.pack("<fIi124x", base_score, 12, 0) + names + bytes(160))


def test_early_releases_store_the_base_score_of_logitraw_as_a_probability():
    model, x = fit("flag", {"objective": "binary:logitraw", "base_score": 0.0}), make_data(1, 50)[0]
    document = json.loads(model.save_raw("json")) | {"version": [1, 0, 2]}
    document["learner"]["learner_model_param"]["base_score"] = "0.2"

    assert_allclose(predict(read_model(json.dumps(document)), x), model.inplace_predict(x) + np.log(0.25), **FLOAT32)
