import pickle
import subprocess
import sys

import lightgbm
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax
from sklearn.base import clone
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import emberboost as lgb


def grades(y):
    return np.array(["low", "middling", "high"])[np.digitize(y, [-1, 1])]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["LGBMClassifier", "LGBMRegressor"])
def test_scikit_learns_checks_pass_wherever_lightgbm_passes_them(name):
    def failures(library):
        estimator = getattr(library, name)(
            n_estimators=20, min_child_samples=1, min_data_in_bin=1, verbose=-1, n_jobs=1
        )
        return {
            r["check_name"]: r["exception"] for r in check_estimator(estimator, on_fail=None) if r["status"] == "failed"
        }

    theirs = failures(lightgbm)
    assert {check: error for check, error in failures(lgb).items() if check not in theirs} == {}


@pytest.mark.filterwarnings("ignore:The argument 'eval_set'")
def test_a_regressor_fits_as_lightgbms(rows):
    X, y = rows

    def bias(y_true, y_pred, weight):
        return "bias", abs(np.average(y_true - y_pred, weights=weight)), False

    fits = [
        library.LGBMRegressor(
            objective=lambda y_true, y_pred: (y_pred - y_true, np.ones_like(y_pred)),
            num_leaves=7,
            learning_rate=0.3,
            verbose=-1,
        ).fit(
            X[:600],
            y[:600],
            eval_metric=["rmse", bias],
            eval_sample_weight=[np.linspace(1, 2, 300)],
            callbacks=[library.early_stopping(3, first_metric_only=True, verbose=False)],
            **validation,
        )
        for library, validation in (
            (lightgbm, {"eval_X": X[600:], "eval_y": y[600:]}),
            (lgb, {"eval_X": X[600:], "eval_y": y[600:]}),
            (lgb, {"eval_set": [(X[600:], y[600:])]}),
        )
    ]
    for ours in fits[1:]:
        assert (ours.best_iteration_, ours.n_estimators_) == (fits[0].best_iteration_, fits[0].n_estimators_)
        assert ours.best_score_["valid_0"] == pytest.approx(fits[0].best_score_["valid_0"], abs=1e-4)
        assert_allclose(ours.predict(X), fits[0].predict(X), atol=1e-4)  # Gradients are rounded differently.


def test_class_weights_are_row_weights(rows):
    X, y = rows[0], grades(rows[1])
    weighted = lgb.LGBMClassifier(n_estimators=3, class_weight={"low": 4}).fit(X, y)
    by_row = lgb.LGBMClassifier(n_estimators=3).fit(X, y, sample_weight=np.where(y == "low", 4, 1))
    assert_array_equal(weighted.predict_proba(X), by_row.predict_proba(X))
    with pytest.raises(ValueError, match="lwo"):
        lgb.LGBMClassifier(class_weight={"lwo": 4}).fit(X, y)


def test_a_saved_classifier_keeps_labels_best_iteration_and_parameters(woods, tmp_path):
    X, y = woods[0], grades(woods[1] - 1)
    model = lgb.LGBMClassifier(learning_rate=0.6, max_bin=31, early_stopping_round=2)
    model.fit(X[:500], y[:500], eval_X=X[500:], eval_y=y[500:], eval_metric="logloss").save_model(tmp_path / "m.txt")
    assert (model.predict(X) == y).mean() > 0.9
    in_place = lgb.LGBMClassifier()
    in_place.load_model(tmp_path / "m.txt")
    for twin in (in_place, lgb.LGBMClassifier.load_model(tmp_path / "m.txt"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(twin.predict(X), model.predict(X))
        assert twin.best_iteration_ == model.best_iteration_ > 0
        assert twin.get_params() == model.get_params()


def test_a_later_batch_may_lack_a_class(rows):
    X, y = rows[0], grades(rows[1])
    first = lgb.LGBMClassifier(n_estimators=10).fit(X, y)
    later = lgb.LGBMClassifier(n_estimators=1).fit(X[y != "high"], y[y != "high"], init_model=first)
    assert_array_equal(later.classes_, first.classes_)
    assert (later.predict(X) == first.predict(X)).mean() > 0.8


def test_an_alias_beats_an_argument_left_at_its_default(rows):
    def predict(**params):
        return lgb.LGBMRegressor(n_estimators=2, **params).fit(*rows).predict(rows[0])

    assert_array_equal(predict(eta=0.5, max_leaf_nodes=3), predict(learning_rate=0.5, num_leaves=3))


def test_a_ranker_measures_at_the_given_ranks(rows):
    X, y = rows[0], np.digitize(rows[1], [-1, 1])
    model = lgb.LGBMRanker(n_estimators=5).fit(
        X, y, group=[30] * 30, eval_X=X[:90], eval_y=y[:90], eval_group=[[30] * 3], eval_at=[2, 9]
    )
    assert list(model.evals_result_["valid_0"]) == ["ndcg@2", "ndcg@9"]
    assert np.corrcoef(model.predict(X), y)[0, 1] > 0.6


def test_a_pipeline_is_tuned_in_two_processes(rows):
    pipeline = make_pipeline(StandardScaler(), lgb.LGBMRegressor(n_estimators=10, verbose=-1, n_jobs=1))
    search = GridSearchCV(pipeline, {"lgbmregressor__lambda_l2": [1e4, 0.0]}, cv=2, n_jobs=2).fit(*rows)
    assert search.best_params_ == {"lgbmregressor__lambda_l2": 0.0}
    assert clone(search.best_estimator_[-1]).lambda_l2 == 0.0


def test_the_import_is_light_and_needs_no_optional_package():
    code = """
import sys
sys.modules["sklearn"] = sys.modules["pandas"] = None
from emberboost import LGBMClassifier, LightGBMError
assert not {"llvmlite", "pyarrow", "narwhals", "matplotlib", "scipy", "tqdm"} & sys.modules.keys()
try:
    LGBMClassifier()
except LightGBMError as error:
    print(error)
"""
    assert "pip install scikit-learn" in subprocess.check_output([sys.executable, "-c", code], text=True)


def test_several_targets_equal_one_model_each(rows, tmp_path):
    X, y = rows
    both = np.column_stack([y, X[:, 3]])
    for estimator, target in (
        (lgb.LGBMRegressor(n_estimators=5), both),
        (lgb.LGBMClassifier(n_estimators=5), both > 0),
    ):
        apart = np.column_stack([clone(estimator).fit(X, column).predict(X) for column in target.T])
        estimator.fit(X, target).save_model(tmp_path / "m.txt")
        assert_allclose(type(estimator).load_model(tmp_path / "m.txt").predict(X), apart, atol=1e-5)


def test_a_loss_formula_is_an_objective(rows):
    @lgb.loss
    def squared(score, label):
        return score - label, 1.0

    built_in = lgb.LGBMRegressor(n_estimators=3, boost_from_average=False).fit(*rows)
    formula = lgb.LGBMRegressor(n_estimators=3, objective=squared).fit(*rows)
    assert_allclose(formula.predict(rows[0]), built_in.predict(rows[0]), atol=1e-5)


def test_an_estimator_continues_from_itself_and_survives_a_bad_batch(rows):
    X, y = rows
    model = lgb.LGBMRegressor(n_estimators=3).fit(X[:300], y[:300])
    first = model.predict(X)
    with pytest.raises(ValueError, match="features"):
        model.fit(X[:, :2], y, init_model=model)
    for start in (300, 600):
        model.fit(X[start : start + 300], y[start : start + 300], init_model=model)
    assert model.booster_.num_trees() == 9
    assert_array_equal(model.predict(X, num_iteration=3), first)


def test_a_classifier_takes_its_classes_from_lightgbms_estimator(rows):
    X, y = rows[0], grades(rows[1])
    first = lightgbm.LGBMClassifier(n_estimators=2, verbose=-1, n_jobs=1).fit(X, y)
    later = lgb.LGBMClassifier(n_estimators=1).fit(X[y != "high"], y[y != "high"], init_model=first)
    assert_array_equal(later.classes_, first.classes_)


def test_evaluation_weights_apply_when_the_training_rows_are_the_evaluation_set(rows):
    X, y = rows[0], rows[1] > 1
    weight = np.linspace(1, 9, len(y))
    for given, expected in (
        ({"eval_sample_weight": [weight]}, weight),
        ({"eval_class_weight": [{True: 5}]}, np.where(y, 5, 1)),
        ({}, weight[::-1]),
    ):
        model = lgb.LGBMClassifier(n_estimators=3).fit(X, y, weight[::-1], eval_X=X, eval_y=y, **given)
        loss = log_loss(y, model.predict_proba(X), sample_weight=expected)
        assert model.best_score_ == {"training": {"binary_logloss": pytest.approx(loss)}}


@pytest.mark.parametrize(
    "given",
    [
        {"eval_sample_weight": [2.0] * 300},
        {"eval_sample_weight": {"valid": np.ones(300)}},
        {"eval_init_score": [None, np.ones(300)]},
        {"eval_class_weight": [{0: 1, 1: 20}]},
        {"eval_class_weight": {"low": 2}},
        {"eval_metric": [["auc"]]},
    ],
    ids=lambda given: next(iter(given)),
)
def test_an_evaluation_argument_that_would_be_lost_is_refused(rows, given):
    X, y = rows[0], grades(rows[1])
    with pytest.raises(ValueError, match=next(iter(given))):
        lgb.LGBMClassifier().fit(X[:600], y[:600], eval_X=X[600:], eval_y=y[600:], **given)


def test_class_weight_may_also_name_a_class_that_this_sample_lacks(rows):
    X, y, weights = rows[0], np.where(rows[1] > 1, "worn", "sound"), {"sound": 1, "worn": 3}
    fits = [lgb.LGBMClassifier(n_estimators=2, class_weight=w).fit(X, y) for w in (weights, weights | {"broken": 25})]
    assert_array_equal(fits[0].predict_proba(X), fits[1].predict_proba(X))


def logistic(label, scores):
    return expit(scores) - label, expit(scores) * expit(-scores)


def multinomial(label, scores, factor=1.5):
    p = softmax(scores, axis=1)
    return p - np.eye(3)[label.astype(int)], factor * p * (1 - p)


@pytest.mark.parametrize(("objective", "edges"), [(logistic, [1]), (multinomial, [-1, 1])])
def test_a_python_objective_gets_the_weights_and_the_log_loss_of_the_built_in_one(rows, objective, edges):
    X, y = rows[0], np.digitize(rows[1], edges)
    settings = {"n_estimators": 3, "num_leaves": 4, "class_weight": {1: 4}, "boost_from_average": False}
    built_in, own = (
        lgb.LGBMClassifier(**settings, objective=given).fit(X[:600], y[:600], eval_X=X[600:], eval_y=y[600:])
        for given in (None, objective)
    )
    assert_allclose(own.decision_function(X), built_in.decision_function(X), atol=1e-5)  # Gradients are rounded.
    assert own.best_score_["valid_0"] == pytest.approx(built_in.best_score_["valid_0"], abs=1e-5)


def test_a_metric_may_take_the_weights_by_keyword(rows):
    def total(y_true, y_pred, *, sample_weight=None):
        return "total", sample_weight.sum(), False

    model = lgb.LGBMRegressor(n_estimators=1).fit(*rows, 2, eval_X=rows[0], eval_y=rows[1], eval_metric=total)
    assert model.best_score_["training"]["total"] == 1800
    with pytest.warns(UserWarning, match="cannot apply the evaluation weights"):
        model.fit(
            *rows, eval_X=rows[0], eval_y=rows[1], eval_sample_weight=[2], eval_metric=lambda y, p: ("n", 1, True)
        )


@pytest.mark.parametrize("objective", ["cross_entropy_lambda", "regression", "poisson"])
def test_predict_proba_gives_probabilities_under_any_objective(rows, objective):
    X, y = rows[0], rows[1] > 0
    chances = lgb.LGBMClassifier(objective=objective, n_estimators=20, learning_rate=0.4).fit(X, y).predict_proba(X)
    assert 0 <= chances.min() and chances.max() <= 1
    assert chances[:, 1].mean() == pytest.approx(y.mean(), abs=0.03)


def test_raw_scores_asked_for_by_parameter_are_not_taken_for_probabilities(rows):
    model = lgb.LGBMClassifier(n_estimators=2).fit(rows[0], rows[1] > 0)
    for method in (model.predict, model.predict_proba):
        assert_array_equal(method(rows[0], predict_raw_score=True), model.decision_function(rows[0]))


@pytest.mark.filterwarnings("error")
def test_a_subclass_that_lists_its_own_arguments_can_be_cross_validated(rows, capsys):
    class SmallTrees(lgb.LGBMClassifier):
        def __init__(self, num_leaves=6, threshold=0.5):
            super().__init__(num_leaves=num_leaves, n_estimators=3, max_bin=7, verbose=0)
            self.threshold = threshold

        def predict_proba(self, X, **kwargs):
            return super().predict_proba(X, **kwargs)

    X, y = rows[0], rows[1] > 0
    plain = lgb.LGBMClassifier(num_leaves=5, n_estimators=3, max_bin=7, reg_lambda=500)
    own = SmallTrees(num_leaves=5).set_params(reg_lambda=500)
    assert own.get_params() == {"num_leaves": 5, "threshold": 0.5}
    assert_array_equal(*(cross_val_score(model, X, y, cv=2, error_score="raise") for model in (own, plain)))
    assert "threshold" not in capsys.readouterr().out


def test_a_loaded_classifier_keeps_class_weights_whose_keys_are_numbers(rows, tmp_path):
    model = lgb.LGBMClassifier(n_estimators=1, class_weight={0: 1, np.int64(1): 9})
    model.fit(rows[0], (rows[1] > 2) * 1).save_model(tmp_path / "m.txt")
    assert lgb.LGBMClassifier.load_model(tmp_path / "m.txt").class_weight == {0: 1, 1: 9}


@pytest.mark.parametrize("library", [lgb, lightgbm])
def test_a_model_loads_only_into_its_own_kind_of_estimator(rows, tmp_path, library):
    kinds, path = {"LGBMClassifier": {}, "LGBMRegressor": {}, "LGBMRanker": {"group": [30] * 30}}, tmp_path / "m.txt"
    for name, options in kinds.items():
        model = getattr(library, name)(n_estimators=1, verbose=-1, n_jobs=1).fit(rows[0], rows[1] > 0, **options)
        (model if library is lgb else model.booster_).save_model(path)
        assert_allclose(getattr(lgb, name).load_model(path).predict(rows[0]), model.predict(rows[0]))
        for other in kinds.keys() - {name}:
            with pytest.raises(ValueError, match=f"Load it with {name}"):
                getattr(lgb, other).load_model(path)


def test_a_regressor_loads_its_own_model_of_any_objective(rows, tmp_path):
    model = lgb.LGBMRegressor(n_estimators=1, objective="binary").fit(rows[0], rows[1] > 0).save_model(tmp_path / "m")
    assert_array_equal(lgb.LGBMRegressor.load_model(tmp_path / "m").predict(rows[0]), model.predict(rows[0]))
