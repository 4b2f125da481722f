"""A stored model holds no values of a column that no tree uses, and does not need that column."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import emberboost as lgb
from user_kit import BASE, ESTIMATOR, fit, smooth

X, _ = smooth(0)
Y = X[:, 0] > 0
FRAME = pd.DataFrame(
    {
        "email": [f"user{i}@example.com" for i in range(len(X))],
        "salary": np.where(np.arange(len(X)) % 3, 31415.0, 271828.0),
        "wood": pd.Categorical(np.where(X[:, 1] > 0, "secret ash", "secret elm")),
        "a": X[:, 0],
    }
)
SECRETS = [b"@example.com", b"31415:", b"271828]", b"271828.0", b"secret"]


def test_the_model_file_omits_the_text_of_a_column_that_no_tree_uses(on_each_device):
    model = fit(FRAME[["email", "a"]], X[:, 0] + X[:, 1], 5)
    assert model.feature_importance()[0] == 0
    assert model.model_to_string().count("@example.com") == 0


def test_no_stored_form_holds_their_values(tmp_path):
    params = BASE | {"num_leaves": 2}
    model = lgb.train(params, lgb.Dataset(FRAME, Y), 3, callbacks=[lgb.checkpoint(tmp_path / "checkpoint")])
    estimator = lgb.LGBMClassifier(num_leaves=2, n_estimators=3, **ESTIMATOR).fit(FRAME, Y)
    folds = lgb.cv(params, lgb.Dataset(FRAME, Y), 2, nfold=2, return_cvbooster=True)["cvbooster"]
    for name, saved in {"model": model, "estimator": estimator, "folds": folds}.items():
        saved.save_model(tmp_path / name)
        (tmp_path / f"{name}.pickle").write_bytes(pickle.dumps(saved))
    (tmp_path / "dump").write_text(json.dumps(model.dump_model()))
    assert model.feature_importance().tolist() == [0, 0, 0, 3]
    assert [(path.name, x) for path in tmp_path.iterdir() for x in SECRETS if x in path.read_bytes()] == []


def test_only_the_saved_rounds_count():
    model = fit(FRAME, 9 * Y + (X[:, 1] > 0), 3, num_leaves=2, learning_rate=1)
    assert "secret" in model.model_to_string() and "secret" not in model.model_to_string(num_iteration=1)


def test_named_data_need_not_have_them(tmp_path):
    model = fit(FRAME, Y, 3, num_leaves=2)
    expected = model.predict(FRAME)
    FRAME[["a"]].to_csv(tmp_path / "a.csv", index=False)
    for booster in (model, lgb.Booster(model_str=model.model_to_string())):
        for data in (FRAME[["a"]], FRAME.assign(salary="withheld", email=7), tmp_path / "a.csv"):
            assert_array_equal(booster.predict(data), expected)
        assert_array_equal(booster.predict({"a": X[0, 0]}), expected[:1])
        with pytest.raises(lgb.InputError, match="lacks the column 'a',"):
            booster.predict(FRAME[["email", "wood"]])


def test_training_goes_on_with_a_column_that_was_unused():
    stored = lgb.Booster(model_str=fit(FRAME, Y, 3, num_leaves=2).model_to_string())
    label = Y + 5 * (X[:, 1] > 0)
    longer = lgb.train(
        BASE | {"learning_rate": 0.5}, lgb.Dataset(FRAME[FRAME.columns[::-1]], label), 12, init_model=stored
    )
    assert longer.feature_importance()[2] > 0
    assert np.abs(lgb.Booster(model_str=longer.model_to_string()).predict(FRAME) - label).mean() < 0.05


def test_lightgbm_reads_such_a_model():
    lightgbm = pytest.importorskip("lightgbm")
    frame = FRAME.drop(columns="email")
    model = fit(frame, Y, 3, num_leaves=2)
    assert_array_equal(lightgbm.Booster(model_str=model.model_to_string()).predict(frame), model.predict(frame))
