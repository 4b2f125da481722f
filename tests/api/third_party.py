"""Run by test_alias.py in a process of its own, because the alias cannot be undone."""

import pickle
import sys

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

import emberboost

emberboost.alias_as_lightgbm()
import lightgbm as lgb  # noqa: E402

X = np.random.default_rng(0).normal(size=(500, 4)).astype(np.float32)
y = (X[:, 0] + X[:, 1] * X[:, 2] > 0).astype(int)
PARAMS = {"objective": "binary", "num_leaves": 7, "verbosity": -1}
booster = lgb.train(PARAMS, lgb.Dataset(X, y), 5)
classifier = lgb.LGBMClassifier(n_estimators=5, **PARAMS).fit(X, y)
assert lgb is emberboost
assert b"lightgbm" not in pickle.dumps(classifier)


def shap():
    import shap

    for model in (booster, classifier):
        for background in (None, X[:50]):
            explanation = shap.TreeExplainer(model, background)(X[:20])
            total = explanation.values.sum(axis=1) + explanation.base_values
            assert_allclose(total, booster.predict(X[:20], raw_score=True), atol=1e-6)  # shap sums in float32.


def optuna_integration():
    import optuna
    from optuna_integration.lightgbm import LightGBMPruningCallback

    data = lgb.Dataset(X[:400], y[:400])
    valid = data.create_valid(X[400:], y[400:])

    def objective(trial):
        params = PARAMS | {"learning_rate": [0.3, 0.001][trial.number]}
        model = lgb.train(params, data, 10, [valid], callbacks=[LightGBMPruningCallback(trial, "binary_logloss")])
        return model.best_score["valid_0"]["binary_logloss"]

    study = optuna.create_study(pruner=optuna.pruners.MedianPruner(n_startup_trials=1))
    study.optimize(objective, n_trials=2)
    assert [trial.state.name for trial in study.trials] == ["COMPLETE", "PRUNED"]


def mlflow():
    import mlflow.lightgbm

    for name, model in (("booster", booster), ("classifier", classifier)):
        mlflow.lightgbm.save_model(model, name, pip_requirements=[])
        loaded = mlflow.lightgbm.load_model(name)
        assert type(loaded) is type(model)
        assert_array_equal(loaded.predict(X), model.predict(X))


def onnxmltools():
    import onnxmltools
    import onnxruntime
    from onnxmltools.convert.common.data_types import FloatTensorType

    for model in (booster, classifier):
        exported = onnxmltools.convert_lightgbm(model, initial_types=[("x", FloatTensorType([None, 4]))], zipmap=False)
        session = onnxruntime.InferenceSession(exported.SerializeToString(), providers=["CPUExecutionProvider"])
        assert_allclose(session.run(None, {"x": X})[1][:, 1], booster.predict(X), atol=1e-6)  # ONNX is float32.


def treelite():
    import treelite

    predicted = treelite.gtil.predict(treelite.frontend.from_lightgbm(booster), X.astype(np.float64))
    assert_allclose(predicted.ravel(), booster.predict(X), atol=1e-12)


for tool in sys.argv[1:]:
    globals()[tool]()
    print(f"passed {tool}", flush=True)
