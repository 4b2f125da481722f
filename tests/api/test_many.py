import numpy as np
import pytest

import emberboost as lgb

SETTINGS = [
    {"num_leaves": 7, "learning_rate": 0.5, "early_stopping_round": 3},
    {"num_leaves": 20, "lambda_l2": 3, "bagging_fraction": 0.6, "bagging_freq": 2, "feature_fraction": 0.6, "seed": 4},
    {"max_depth": 3, "objective": "huber", "num_iterations": 9, "min_data_in_leaf": 5},
]
FOLDS = [(np.flatnonzero(np.arange(900) % 2 != k), np.flatnonzero(np.arange(900) % 2 == k)) for k in range(2)]


def summary(booster):
    return booster.model_to_string(), booster.best_iteration, booster.best_score


def test_each_fold_of_each_setting_is_its_separate_fit(rows, device):
    data = lgb.Dataset(*rows).construct()
    models = lgb.train_many([own | {"device_type": device} for own in SETTINGS], data, 25, folds=FOLDS)
    apart = [
        lgb.train(own | {"device_type": "cpu"}, data.subset(kept), 25, [data.subset(held_out)], ["valid"])
        for own in SETTINGS
        for kept, held_out in FOLDS
    ]
    assert list(map(summary, models)) == list(map(summary, apart))
    assert models[0].num_trees() < 20


def test_models_stop_apart_under_one_callback(rows):
    X, y = rows
    data = lgb.Dataset(X[:600], y[:600]).construct()
    options = {"valid_sets": [data.create_valid(X[600:], y[600:])], "callbacks": [lgb.early_stopping(3, verbose=False)]}
    settings = [{"learning_rate": rate} for rate in (0.9, 0.2, 0.5)]
    models = lgb.train_many(settings, data, 40, **options)
    assert list(map(summary, models)) == [summary(lgb.train(own, data, 40, **options)) for own in settings]
    assert len({model.best_iteration for model in models}) == 3


def test_each_model_may_have_callbacks_of_its_own(rows):
    histories = [{} for _ in range(3)]
    lgb.train_many([{}], lgb.Dataset(*rows), 4, folds=3, callbacks=lambda i: [lgb.record_evaluation(histories[i])])
    mean = np.mean([history["valid"]["l2"] for history in histories], axis=0)
    assert mean.tolist() == lgb.cv({}, lgb.Dataset(*rows), 4, nfold=3)["valid l2-mean"]
    with pytest.raises(lgb.InputError, match="of its own"):
        lgb.train_many([{}, {}], lgb.Dataset(*rows), callbacks=[lgb.record_evaluation({})])


def test_models_that_ask_for_other_bins_are_refused(rows):
    with pytest.raises(lgb.InputError, match=r"item 0.*max_bin"):
        lgb.train_many([{"max_bin": 15}, {}], lgb.Dataset(*rows))


def test_an_error_in_one_model_ends_all(rows):
    with pytest.raises(lgb.InputError, match="labels"):
        lgb.train_many([{}, {"objective": "poisson"}], lgb.Dataset(*rows), 10**6)
