import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import emberboost as lgb
from emberboost.base.errors import InputError
from loss_kit import labels_for
from model_cases import make_data

xgboost = pytest.importorskip("xgboost")

FLOAT32 = {"rtol": 1e-5, "atol": 3e-6}
QUIET = {"verbosity": -1, "num_leaves": 6, "min_data_per_group": 5, "device_type": "cpu"}
MODELS = [
    *({"objective": name} for name in ("regression", "huber", "poisson", "lambdarank", "cross_entropy", "aft")),
    {"objective": "binary", "sigmoid": 0.5},
    {"objective": "multiclass", "num_class": 4},
    {"objective": "multiclassova", "num_class": 4},
    {"objective": "regression", "boosting": "rf", "feature_fraction": 0.5},
    {"objective": "regression", "use_missing": False},
]


@pytest.mark.parametrize("params", MODELS, ids=str)
def test_xgboost_predicts_the_same(tmp_path, params):
    x, signal = make_data(n=400)
    x = x.astype(np.float32)
    y = labels_for(params["objective"], np.random.default_rng(0), signal)
    model = lgb.train(QUIET | params, lgb.Dataset(x, y, group=[20] * 20, categorical_feature=[2]), 4)
    x[::7, ::2] = np.nan

    for path in (tmp_path / "model.json", tmp_path / "model.ubj"):
        model.save_model(path)

        data = xgboost.DMatrix(x, feature_types=list("qqcqqq"), enable_categorical=True)
        assert_allclose(xgboost.Booster(model_file=path).predict(data), model.predict(x), **FLOAT32)
        assert_allclose(lgb.Booster(model_file=path).predict(x), model.predict(x), **FLOAT32)


def test_frames_keep_their_names_labels_and_classes(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"city": rng.choice(["Oslo", "Bern", "Lima"], 300), "floor": rng.choice([30, 7, 12], 300)})
    frame = frame.assign(unused="private").astype("category").assign(size=rng.normal(size=300).astype(np.float32))
    y = np.where((frame["city"] == "Bern") | (frame["floor"] == 7) & (frame["size"] > 0), "yes", "no")
    model = lgb.LGBMClassifier(n_estimators=4, **QUIET).fit(frame, y)
    with pytest.warns(UserWarning, match="No tree uses .'unused'."):
        model.save_model(path := tmp_path / "model.json")
    assert "private" not in path.read_text() and ",".join(map(str, b"private")) not in path.read_text()

    shuffled = frame.assign(city=frame["city"].cat.reorder_categories(["Oslo", "Lima", "Bern"]))
    theirs = xgboost.Booster(model_file=path).inplace_predict(shuffled.assign(unused=np.nan))
    assert_allclose(theirs, model.predict_proba(frame)[:, 1], **FLOAT32)
    ours = lgb.LGBMClassifier()
    ours.load_model(path)
    assert ours.predict(shuffled).tolist() == model.predict(frame).tolist()


@pytest.mark.parametrize("name", ["linear_tree", "zero_as_missing", "reg_sqrt"])
def test_what_xgboost_would_predict_otherwise_is_refused(tmp_path, name):
    model = lgb.train(QUIET | {name: True}, lgb.Dataset(*make_data(n=400)), 2)
    with pytest.raises(InputError, match="cannot express"):
        model.save_model(tmp_path / "model.ubj")
    assert not list(tmp_path.iterdir())
