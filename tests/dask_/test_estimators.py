import gc
import inspect
import pickle
from pathlib import Path

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone

import emberboost as lgb
from cluster_kit import CUTS, N_ROWS, dealt, problem

SETTINGS = {"n_estimators": 4, "num_leaves": 6, "verbosity": -1, "device_type": "cpu", "n_jobs": 1}
SAMPLES = Path(__file__).parents[1] / "samples" / "distributed"


def assert_same_fit(spread, alone):
    assert spread.booster_.model_to_string() == alone.booster_.model_to_string()
    assert (spread.evals_result_, spread.best_iteration_) == (alone.evals_result_, alone.best_iteration_)


@pytest.mark.parametrize("name", ["DaskLGBMClassifier", "DaskLGBMRegressor", "DaskLGBMRanker"])
def test_signatures_are_lightgbms(name):
    theirs, ours = getattr(pytest.importorskip("lightgbm"), name), getattr(lgb, name)
    for method in {"__init__", "fit", "predict", "predict_proba", "decision_function", "to_local"} & set(dir(theirs)):
        specs = (inspect.getfullargspec(getattr(cls, method))._replace(annotations={}) for cls in (theirs, ours))
        assert next(specs) == next(specs)


def test_a_classifier_agrees_on_classes_and_categories(client, workers):
    x, fields = problem("multiclass")
    order = np.argsort(fields["label"], kind="stable")  # So that each partition lacks classes, and labels.
    y = pd.Series(np.array(["d", "b", "c", "a"])[fields["label"][order].astype(int)])
    frame = pd.DataFrame(x[order, :4], columns=list("abcd"))
    frame["town"] = [f"town {(row // 100 * 7) % 15}" for row in range(N_ROWS)]
    data = dealt(client, frame, CUTS, workers)
    labels = dd.from_pandas(y, npartitions=4)
    settings = SETTINGS | {"class_weight": "balanced"}
    options = {"sample_weight": fields["weight"], "eval_metric": "error", "eval_class_weight": [{"a": 3.0}]}

    alone = lgb.LGBMClassifier(**settings).fit(frame, y, eval_X=frame[::3], eval_y=y[::3], **options)
    valid = {"eval_X": dd.from_pandas(frame[::3], npartitions=2), "eval_y": y[::3]}
    spread = lgb.DaskLGBMClassifier(**settings, time_out=5).fit(data, labels, **valid, **options)

    assert_same_fit(spread, alone)
    assert_array_equal(spread.classes_, alone.classes_, strict=True)
    data = dd.concat([dd.from_pandas(frame[:0], npartitions=1), dd.from_pandas(frame, npartitions=3)])
    for method in ("predict", "predict_proba", "decision_function"):
        assert_array_equal(getattr(spread, method)(data).compute(), getattr(alone, method)(frame), strict=True)
    local = spread.to_local()
    assert type(local) is lgb.LGBMClassifier
    assert local.get_params() == alone.get_params()
    assert_array_equal(local.predict(frame), alone.predict(frame))


def test_a_shuffled_frame_keeps_its_rows_with_their_labels(client):
    x, fields = problem("l2")
    frame = dd.from_pandas(pd.DataFrame(x, columns=list("abcde")).assign(y=fields["label"]), npartitions=4).shuffle("e")
    model = lgb.DaskLGBMRegressor(**SETTINGS | {"learning_rate": 0.5}).fit(frame[list("abcde")], frame["y"])
    assert model.to_local().score(x, fields["label"]) > 0.2  # Labels out of order would give none.
    assert model.score(frame[list("abcde")], frame["y"]) == pytest.approx(model.score(x, fields["label"]))


def test_a_classifier_weighs_its_own_rows_apart_goes_on_from_itself_and_scores(client):
    x, fields = problem("binary")
    y, weight = np.where(fields["label"] > 0, "yes", "no"), fields["weight"]
    alone, spread = lgb.LGBMClassifier(**SETTINGS), lgb.DaskLGBMClassifier(**SETTINGS)
    for model, rows in ((alone, x), (spread, da.from_array(x, (400, 5)))):
        model.fit(rows, y).fit(rows, y, eval_X=rows, eval_y=y, eval_sample_weight=[weight], init_model=model)
        with pytest.raises(ValueError, match="eval_class_weight names"):
            model.fit(rows, y, eval_X=rows, eval_y=y, eval_class_weight=[{0: 2}], init_model=model)
    assert_same_fit(spread, alone)
    assert spread.score(rows, y, da.from_array(weight, 700)) == alone.score(x, y, weight)


def test_a_regressor_of_two_outputs_stops_early_and_explains(client):
    x, fields = problem("l2")
    y, data = np.column_stack([fields["label"], x[:, 0]]), da.from_array(x, (400, 2))  # Cut across columns too.
    settings = SETTINGS | {"n_estimators": 300, "learning_rate": 1.0}
    options = {"eval_y": y[:200] + 1, "eval_X": x[:200], "callbacks": [lgb.early_stopping(3, verbose=False)]}
    alone = lgb.LGBMRegressor(**settings).fit(x, y, 2.0, **options)
    spread = lgb.DaskLGBMRegressor(**settings).fit(data, da.from_array(y, (700, 1)), 2.0, **options)

    assert_same_fit(spread, alone)
    assert 0 < spread.best_iteration_ < 290
    for kind in ({}, {"pred_leaf": True}, {"pred_contrib": True}, {"pred_interactions": True, "num_iteration": 1}):
        expected = alone.predict(x, **kind)
        for lazy in (spread.predict(data, **kind), lgb.dask.predict(alone.booster_, data, **kind)):
            assert (lazy.shape, lazy.dtype) == (expected.shape, expected.dtype)
            assert_array_equal(lazy.compute(), expected)
    with pytest.raises(TypeError, match="to_local"):
        spread.predict(x)


def test_sparse_rows_give_sparse_shap_values_for_each_class(client, workers):
    sparse = pytest.importorskip("scipy.sparse")
    x, fields = problem("multiclass")
    x = sparse.csr_matrix(np.where(np.abs(x) > 1, x, 0))
    model = lgb.LGBMClassifier(**SETTINGS).fit(x, fields["label"])
    lazy = lgb.dask.predict(model, dealt(client, x, CUTS, workers), pred_contrib=True)
    for ours, expected in zip(lazy, model.predict(x, pred_contrib=True), strict=True):
        assert_array_equal(ours.compute().toarray(), expected.toarray())


def test_a_ranker_takes_lazy_groups(client, workers):
    x, fields = problem("lambdarank")
    y, group = fields["label"], fields["group"]
    data, labels, sizes = dealt(client, x, CUTS, workers), da.from_array(y, 500), da.from_array(np.array(group), 50)
    alone = lgb.LGBMRanker(**SETTINGS).fit(x, y, group=group, eval_X=x, eval_y=y, eval_group=[group], eval_at=[3])
    spread = lgb.DaskLGBMRanker(**SETTINGS)
    spread.fit(data, labels, group=sizes, eval_X=data, eval_y=labels, eval_group=[sizes], eval_at=[3])
    assert_same_fit(spread, alone)


def test_pickles_and_clones(client):
    x, fields = problem("binary")
    data, model = da.from_array(x, (500, 5)), lgb.DaskLGBMClassifier(client=client, **SETTINGS)
    with pytest.raises(ValueError, match="before calling fit"):
        _ = model.client_
    assert clone(model).get_params() == model.get_params()
    loaded = pickle.loads(pickle.dumps(model.fit(data, fields["label"])))
    assert (type(loaded), loaded.client, loaded.client_, model.client) == (type(model), None, client, client)
    assert_array_equal(loaded.predict_proba(data).compute(), model.to_local().predict_proba(x))

    stored = pickle.loads((SAMPLES / "classifier-v1.pickle").read_bytes())
    assert stored.predict(da.from_array(np.array([[0.0], [5.0]]), 1)).compute().tolist() == ["small", "large"]


def test_one_call_serves_every_estimator_as_in_lightgbm(client):
    x, fields = problem("l2")
    x, y = da.from_array(x), da.from_array(fields["label"])
    assert lgb.DaskLGBMRegressor(**SETTINGS).fit(x, y, group=None, eval_class_weight=None).booster_.num_trees() == 4
    with pytest.raises(TypeError, match="'groups'"):
        lgb.DaskLGBMRegressor().fit(x, y, groups=None)


def test_offsets_last_to_the_predictions_for_a_frame_of_futures(client, workers):
    x, fields = problem("l2")
    frame, y = pd.DataFrame({"a": x[:, 0], "base": 9 * x[:, 2]}), fields["label"] + 9 * x[:, 2]
    alone = lgb.LGBMRegressor(**SETTINGS).fit(frame, y, init_score="base")
    spread = lgb.DaskLGBMRegressor(**SETTINGS).fit(dealt(client, frame, CUTS, workers), y, init_score="base")
    assert_same_fit(spread, alone)
    lazy = dd.from_pandas(frame, 3)
    results = [
        spread.predict(dealt(client, frame, CUTS, workers)),
        spread.predict(lazy[["a"]], init_score=lazy["base"]),
        spread.predict(da.from_array(x[:, :1], 500), init_score=frame["base"].to_numpy()),
    ]
    gc.collect()  # Only the lazy result holds the frame's futures now.
    for result in results:
        assert_array_equal(result.compute(), alone.predict(frame))
