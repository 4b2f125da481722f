"""Training, against XGBoost itself."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import emberboost.xgboost as xgb
from emberboost import InputError
from emberboost.model.xgboost_objectives import OBJECTIVES
from xgboost_kit import fitted, problem

xgboost = pytest.importorskip("xgboost")

IS_CURRENT = tuple(map(int, xgboost.__version__.split(".")[:2])) >= (3, 4)
CHANGED_IN_3_4 = ("reg:absoluteerror", "reg:quantileerror", "reg:expectileerror")
CLOSE = {"rtol": 1e-4, "atol": 1e-4}  # XGBoost sums in float32.


def assert_as_xgboost(params, frame, fields, **options):
    if not IS_CURRENT:  # Its order of categories depends on min_child_weight.
        params = params | {"max_cat_to_onehot": 20}
    (ours, data, curves), (theirs, their_data, their_curves) = (
        fitted(library, params, frame, fields, **options) for library in (xgb, xgboost)
    )
    assert_allclose(ours.predict(data, output_margin=True), theirs.predict(their_data, output_margin=True), **CLOSE)
    assert curves.keys() == their_curves.keys()
    assert_allclose(list(curves.values()), list(their_curves.values()), **CLOSE)


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_each_objective_gives_xgboosts_predictions_and_metric(objective):
    if objective in CHANGED_IN_3_4 and not IS_CURRENT:
        pytest.skip("It needs XGBoost 3.4.")
    params, frame, fields = problem(objective)
    assert_as_xgboost(params, frame, fields)
    assert_as_xgboost(params, frame, fields | {"weight": None})


@pytest.mark.parametrize(
    "changes",
    [
        {"gamma": 20},
        {"gamma": 1e9, "base_score": 3},
        {"alpha": 9, "lambda": 30, "eta": 0.9},
        {"max_delta_step": 0.3},
        {"learning_rate": 0.5, "eta": 0.1, "reg_lambda": 30, "lambda": 2},
        {"min_child_weight": 200, "max_cat_to_onehot": 20},
        {"max_leaves": 6},
        {"max_leaves": 6, "max_depth": 0, "grow_policy": "lossguide"},
        {"num_parallel_tree": 3},
        {"max_cat_to_onehot": 20},
        {"max_cat_to_onehot": 1},
        {"max_cat_threshold": 2},
        {"monotone_constraints": {"a": 1, "b": -1}, "max_depth": 5 if IS_CURRENT else 2},
        {"interaction_constraints": [["a", "city"], ["b", "c"]]},
        {"rate_drop": 1.0, "booster": "dart"},
        {"rate_drop": 1.0, "booster": "dart", "normalize_type": "forest"},
    ],
    ids=str,
)
def test_a_parameter_means_what_it_does_in_xgboost(changes):
    params, frame, fields = problem("reg:squarederror")
    ours, theirs = (fitted(library, params | changes, frame, fields) for library in (xgb, xgboost))
    assert_allclose(ours[0].predict(ours[1]), theirs[0].predict(theirs[1]), **CLOSE)


@pytest.mark.parametrize("strategy", ["one_output_per_tree", "multi_output_tree"])
@pytest.mark.parametrize("objective", ["reg:squarederror", "binary:logistic", "multi:softprob"])
def test_several_outputs(objective, strategy):
    params, frame, fields = problem(objective, n_targets=1 if "multi" in objective else 3)
    frame = frame if strategy == "one_output_per_tree" else frame[list("abc")]
    if strategy == "multi_output_tree" and not IS_CURRENT:
        params["min_child_weight"] = 0
    assert_as_xgboost(params | {"multi_strategy": strategy}, frame, fields)


def test_vector_leaves_need_a_mean_hessian():
    """One output's hessians alone would allow no split of a hundred rows."""
    gradients = np.repeat([[1.0, 0.01], [-1, -0.01]], [30, 70], axis=0)
    hessians, x = np.tile([1.0, 0.01], (100, 1)), np.arange(100.0)[:, None]
    params = {"multi_strategy": "multi_output_tree", "max_depth": 1, "eta": 1, "lambda": 0, "base_score": 0}
    for least, n_left in ((15, 30), (20, 40), (26, 100)):
        data = xgb.DMatrix(x, np.zeros((100, 2)))
        model = xgb.train(params | {"min_child_weight": least}, data, 1, obj=lambda *_: (gradients, hessians))
        expected = -gradients[:n_left].sum(axis=0) / hessians[:n_left].sum(axis=0)
        assert_allclose(model.predict(data)[:n_left], np.tile(expected, (n_left, 1)), rtol=1e-5)


def test_sparse_gaps_a_missing_value_and_a_margin():
    params, frame, fields = problem("binary:logistic")
    x = frame[list("abc")].fillna(0).to_numpy()
    assert_as_xgboost(params, scipy.sparse.csr_matrix(np.where(x > 1.2, x, 0)), fields)
    assert_as_xgboost(params, x, fields | {"missing": 0.5, "base_margin": x[:, 0] / 2})


@pytest.mark.parametrize("first", [-15, -13, 0, 1])
def test_as_many_values_as_bins_keep_a_bin_each(first):
    """Most rows hold the highest, which would leave the others few bins if these went by the rows."""
    codes = np.append(np.arange(64) % 16, [15] * 400)
    x = np.append(codes + first + 0.5 * (first < 0), [np.nan] * 9)[:, None]
    params = {"max_bin": 16, "max_depth": 15, "device": "cpu"}
    assert_as_xgboost(params, x, {"label": np.append(np.sin(3.0 * codes), [2] * 9)})


def test_a_rare_category_keeps_its_bin_and_a_negative_one_is_refused():
    x = np.repeat([0.0, 1, 2, 3], [300, 300, 300, 2])[:, None]
    fields, params = {"label": x[:, 0] ** 3, "feature_types": ["c"]}, {"max_depth": 1, "device": "cpu"}
    assert_as_xgboost(params | {"eta": 1}, x, fields)
    with pytest.raises(InputError, match="invalid code -1"):
        fitted(xgb, params, x - 1, fields)


def test_constant_features_still_learn_the_level():
    params, _, fields = problem("reg:squarederror", 50)
    assert_as_xgboost(params | {"base_score": 9, "alpha": 2}, np.ones((50, 2)), fields)


def test_a_custom_objective_and_metric():
    def objective(scores, data):
        return np.tanh(scores - data.get_label()), np.full_like(scores, 0.8)

    def metric(scores, data):
        return "worst", float(np.abs(scores - data.get_label()).max())

    assert_as_xgboost(*problem("reg:squarederror"), obj=objective, custom_metric=metric)


def test_a_far_off_margin_does_not_lose_the_level():
    params, frame, fields = problem("count:poisson")
    model, data, _ = fitted(xgb, params, frame, fields | {"base_margin": np.full(len(frame), 9.0)})
    assert model.predict(data).mean() == pytest.approx(fields["label"].mean(), rel=0.2)


def test_early_stopping_and_cv_end_where_xgboosts_do():
    params, frame, fields = problem("reg:squarederror", 600)
    params |= {"eta": 1, "max_depth": 1}
    tables = [
        library.cv(params, library.DMatrix(frame[list("abc")], **fields), 30, early_stopping_rounds=2)
        for library in (xgb, xgboost)
    ]
    assert list(tables[0]) == list(tables[1])
    assert len(tables[0]) < 30
    assert_allclose(*tables, **CLOSE)


def test_gradient_based_sampling_is_unbiased_and_favours_large_gradients():
    gradients = np.where(np.arange(4000) < 200, 50.0, 1.0)
    data, params = xgb.DMatrix(np.arange(4000)[:, None] >= 200), {"eta": 1, "lambda": 0, "device": "cpu"}
    params |= {"subsample": 0.25, "sampling_method": "gradient_based"}
    model = xgb.train(params, data, 1, obj=lambda scores, data: (gradients, np.ones(4000)))
    assert model._model.trees[0].leaves["count"].tolist() == [200, pytest.approx(800, abs=80)]
    assert model._model.trees[0].leaves["weight"].tolist() == [200, pytest.approx(3800, rel=0.1)]


@pytest.mark.parametrize(
    "changes",
    [
        {"subsample": 0.5, "sampling_method": "gradient_based", "num_parallel_tree": 2, "colsample_bylevel": 0.7},
        {"rate_drop": 0.1, "one_drop": True, "max_cat_to_onehot": 20},
        {"multi_strategy": "multi_output_tree", "min_child_weight": 30},
    ],
    ids=str,
)
@pytest.mark.filterwarnings("error:Training on the CPU")
def test_every_device_grows_the_cpus_trees(gpu_device, changes):
    params, frame, fields = problem("multi:softprob")
    models = [fitted(xgb, params | changes | {"device": own}, frame, fields) for own in ("cpu", gpu_device)]
    assert models[0][0].save_raw() == models[1][0].save_raw()
    assert models[0][2] == models[1][2]


def test_training_in_two_parts_gives_the_same_model():
    params, frame, fields = problem("binary:logistic")
    params |= {"subsample": 0.6, "colsample_bynode": 0.6}
    first = fitted(xgb, params, frame, fields, 2)[0]
    continued, data, _ = fitted(xgb, params, frame, fields, 2, xgb_model=first.save_raw())
    assert_array_equal(continued.predict(data), fitted(xgb, params, frame, fields)[0].predict(data))


def test_what_is_not_there_is_refused_or_reported():
    params, frame, fields = problem("reg:squarederror", 60)
    with pytest.raises(InputError, match="gblinear"):
        fitted(xgb, {"booster": "gblinear"}, frame, fields)
    with pytest.warns(UserWarning, match="exact trains by histograms"):
        fitted(xgb, params | {"tree_method": "exact"}, frame, fields)
    with pytest.warns(UserWarning, match="Training on the CPU"):
        assert fitted(xgb, params | {"device": "cuda:63"}, frame, fields)[0].inplace_predict(frame).shape == (60,)
    with pytest.warns(UserWarning, match="max_dept.*not used.*max_depth"):
        fitted(xgb, params | {"max_dept": 2}, frame, fields)


def test_many_labels_are_copied_and_checked():
    x, y = np.zeros((2**19, 1), np.float32), np.arange(2.0**19)
    data, y[5] = xgb.QuantileDMatrix(x, y), np.nan
    assert_array_equal(data.get_label(), np.arange(2**19))
    with pytest.raises(InputError, match="row 5"):
        xgb.QuantileDMatrix(x, y)


def test_a_quantile_matrix_notices_that_its_array_has_changed():
    x = np.random.default_rng(0).normal(size=(100, 2)).astype(np.float32)
    data = xgb.QuantileDMatrix(x, x[:, 0])
    expected = xgb.train({"device": "cpu"}, data, 2).save_raw()
    x[:] = 0
    model = xgb.train({"device": "cpu"}, data, 2)
    assert model.save_raw() == expected
    with pytest.raises(InputError, match="has changed"):
        model.predict(data)
