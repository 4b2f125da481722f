"""Run by test_alias.py in a process of its own, because the alias cannot be undone."""

import pickle
import sys
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

import emberboost

emberboost.alias_as_xgboost()
import xgboost as xgb  # noqa: E402

X = np.random.default_rng(0).normal(size=(500, 4)).astype(np.float32)
y = (X[:, 0] + X[:, 1] * X[:, 2] > 0).astype(int)
PARAMS = {"objective": "binary:logistic", "max_depth": 3, "device": "cpu", "n_jobs": 1}
booster = xgb.train(PARAMS, xgb.DMatrix(X, y), 5)
classifier = xgb.XGBClassifier(n_estimators=5, **PARAMS).fit(X, y)
assert xgb is emberboost.xgboost
assert b"xgboost.sklearn" not in pickle.dumps(classifier)


def shap():
    import shap

    classes = xgb.XGBClassifier(n_estimators=2, max_depth=2, device="cpu").fit(X, y + (X[:, 3] > 1))
    for model, like in ((booster, classifier), (classifier, classifier), (classes, classes)):
        for background in (None,) if model is classes else (None, X[:50]):  # With one, shap reads one base score.
            explanation = shap.TreeExplainer(model, background)(X[:20])
            total = explanation.values.sum(axis=1) + explanation.base_values
            assert_allclose(total, like.predict(X[:20], output_margin=True), atol=1e-5)  # In float32.
    assert shap.TreeExplainer(booster).shap_interaction_values(X[:3]).shape == (3, 4, 4)


def optuna_integration():
    import optuna
    from optuna_integration.xgboost import XGBoostPruningCallback

    data, valid = xgb.DMatrix(X[:400], y[:400]), xgb.DMatrix(X[400:], y[400:])

    def objective(trial, is_cv):
        params = PARAMS | {"eta": [0.3, 0.001][trial.number]}
        options = {"callbacks": [XGBoostPruningCallback(trial, "test-logloss")], "verbose_eval": False}
        xgb.cv(params, data, 5, **options) if is_cv else xgb.train(params, data, 5, evals=[(valid, "test")], **options)
        return 0

    for is_cv in (False, True):
        study = optuna.create_study(pruner=optuna.pruners.MedianPruner(n_startup_trials=1))
        study.optimize(lambda trial, is_cv=is_cv: objective(trial, is_cv), n_trials=2)
        assert [trial.state.name for trial in study.trials] == ["COMPLETE", "PRUNED"]


def mlflow():
    import mlflow.pyfunc
    import mlflow.xgboost

    for name, model in (("booster", booster), ("classifier", classifier)):
        mlflow.xgboost.save_model(model, name, pip_requirements=[])
        assert type(mlflow.xgboost.load_model(name)) is type(model)
        expected = model.predict(xgb.DMatrix(X) if model is booster else X)
        assert_array_equal(mlflow.pyfunc.load_model(name).predict(X), expected)
    mlflow.set_tracking_uri(Path("runs").absolute().as_uri())
    mlflow.xgboost.autolog(importance_types=[], log_models=False)
    data = xgb.DMatrix(X, y)
    xgb.train(PARAMS, data, 3, evals=[(data, "train")], verbose_eval=False)
    assert mlflow.last_active_run().data.metrics.keys() == {"train-logloss"}
    xgb.XGBClassifier(n_estimators=2, **PARAMS).fit(X, y, eval_set=[(X, y)], verbose=False)
    assert "validation_0-logloss" in mlflow.last_active_run().data.metrics
    mlflow.xgboost.autolog(disable=True)


def sklearn():
    from sklearn.model_selection import GridSearchCV, RandomizedSearchCV

    for search, options in ((GridSearchCV, {}), (RandomizedSearchCV, {"n_iter": 2})):
        found = search(classifier, {"max_depth": [1, 5]}, cv=2, scoring="roc_auc", error_score="raise", **options)
        assert found.fit(X, y).best_params_ == {"max_depth": 5}


def treelite():
    import treelite

    predicted = treelite.gtil.predict(treelite.frontend.from_xgboost(booster), X)
    assert_allclose(predicted.ravel(), booster.inplace_predict(X), atol=1e-6)


for tool in sys.argv[1:]:
    globals()[tool]()
    print(f"passed {tool}", flush=True)
