"""XGBoost's interface on a cluster gives the model of one process."""

import copy
import gc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import emberboost.xgboost as xgb
from cluster_kit import dealt
from xgboost_kit import QUERY_ROWS, fitted, problem

dd = pytest.importorskip("dask.dataframe")

CUTS = [0, 0, 130, 131, 600, 905, 1200]


@pytest.mark.parametrize(
    ("objective", "changes"),
    [
        ("multi:softprob", {"subsample": 0.5, "sampling_method": "gradient_based", "num_parallel_tree": 2}),
        ("rank:ndcg", {}),
        ("survival:aft", {}),
    ],
)
def test_the_trees_and_predictions_are_those_of_one_process(client, workers, objective, changes):
    params, frame, fields = problem(objective)
    alone, data, curves = fitted(xgb, params | changes, frame, fields)
    if "qid" in fields:
        fields["weight"] = np.repeat(fields["weight"], QUERY_ROWS)
    spread = xgb.dask.DaskDMatrix(client, dealt(client, frame, CUTS, workers), **fields)
    lazy = xgb.dask.DaskDMatrix(client, dd.from_pandas(frame, 3))  # Dask makes no array of a frame of futures.
    few = xgb.dask.DaskDMatrix(client, dealt(client, frame, [0, 1200], workers), **fields)

    trained = xgb.dask.train(client, params | changes, spread, 4, evals=[(few, "few")], verbose_eval=False)

    assert trained["booster"].save_raw() == alone.save_raw()
    assert trained["history"] == {"few": curves}
    assert_array_equal(xgb.dask.predict(client, trained, lazy).compute(), alone.predict(data))
    predicted = xgb.dask.inplace_predict(client, trained, dealt(client, frame, CUTS, workers))
    gc.collect()  # Only the lazy result holds the frame's futures now.
    predicted = predicted.compute()
    assert_array_equal(predicted, alone.predict(data))
    assert predicted.index.equals(frame.index)


def test_an_estimator_with_functions_a_margin_and_an_earlier_model(client, workers):
    def squared(y, scores):
        return scores - y, np.ones_like(scores)

    def error(y, scores):
        return float(np.abs(scores - y).mean(dtype=np.float64))

    params, frame, fields = problem("reg:squarederror")
    x, y = frame[list("abc")].to_numpy(), fields["label"]
    params |= {"objective": squared, "eval_metric": error, "n_estimators": 2}
    models, margin = [], x[:, 0] / 2
    for cls, train, valid in (
        (xgb.XGBRegressor, x, x),
        (xgb.dask.DaskXGBRegressor, dealt(client, x, [0, 1200], workers), dealt(client, x, CUTS, workers)),
    ):
        first = cls(**params).fit(train, y, base_margin=margin)
        models.append(cls(**params).fit(train, y, eval_set=[(valid, y)], xgb_model=first, verbose=False))
    alone, spread = models[0], copy.deepcopy(models[1])
    assert_array_equal(spread.predict(valid, base_margin=margin).compute(), alone.predict(x, base_margin=margin))
    assert spread.evals_result_["validation_0"]["error"] == pytest.approx(alone.evals_result_["validation_0"]["error"])


def test_a_classifier_finds_the_classes_of_all_partitions(client, workers):
    params, frame, fields = problem("multi:softprob")
    order = np.argsort(fields["label"], kind="stable")
    frame, y, params = frame.iloc[order], fields["label"][order], {"device": "cpu", "n_estimators": 2}
    x = dealt(client, frame, CUTS, workers)
    model = xgb.dask.DaskXGBClassifier(**params).fit(x, dealt(client, y, CUTS, workers))
    predicted = model.predict_proba(dd.from_pandas(frame, 3, sort=False)).compute()
    assert_array_equal(predicted, xgb.XGBClassifier(**params).fit(frame, y).predict_proba(frame))
