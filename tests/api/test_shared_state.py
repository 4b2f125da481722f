"""A Dataset owns its fields: neither the caller's arrays nor a callback can change them."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import emberboost as gbdt
from user_kit import BASE, REFUSALS, assert_mentions, fit, smooth

pytestmark = pytest.mark.usefixtures("on_each_device")


@pytest.mark.parametrize(("field", "dtype"), [("label", "f4"), ("weight", "f4"), ("init_score", "f8")])
def test_a_constructed_dataset_keeps_its_fields(field, dtype):
    X, y = smooth(8)
    values = (1 + np.abs(y)).astype(dtype)
    data = gbdt.Dataset(X, **{"label": y, field: values}).construct()
    before = gbdt.train(BASE, data, 3).predict(X)
    values[:] = values[::-1].copy()
    data.get_field(field)[:] = 1
    assert (gbdt.train(BASE, data, 3).predict(X) == before).all()


def test_labels_given_to_a_shuffled_subset_follow_its_rows_or_are_refused():
    X, y = smooth(6)
    rows = np.random.default_rng(6).permutation(600)[:450]
    try:
        part = gbdt.Dataset(X, label=np.zeros(600), params=BASE).subset(rows).construct()
        part.set_label(y[rows])
    except REFUSALS as error:
        assert_mentions(error, "order", "sort", "ascending")
    else:
        assert np.mean((gbdt.train(BASE, part, 40).predict(X) - y) ** 2) < 1


def test_fold_preprocessing_can_read_the_labels_of_its_fold():
    X, y = smooth(7)
    positives = []

    def balance(train_set, valid_set, params):
        label = train_set.get_label()
        positives.append(label.sum() + valid_set.get_label().sum())
        return train_set, valid_set, {**params, "scale_pos_weight": (1 - label.mean()) / label.mean()}

    gbdt.cv({**BASE, "objective": "binary"}, gbdt.Dataset(X, label=y > 2), 2, nfold=3, fpreproc=balance)
    assert positives == [(y > 2).sum()] * 3


def test_a_metric_that_edits_its_labels_does_not_change_the_model():
    X, y = smooth(9)

    def error_above_zero(predicted, data):
        label = data.get_label()
        if label.flags.writeable:
            label[label < 0] = 0
        return "error_above_zero", float(np.abs(label - predicted.clip(0)).mean()), False

    data = gbdt.Dataset(X, label=y)
    measured = gbdt.train(BASE, data, 10, valid_sets=[data], feval=error_above_zero)
    assert_allclose(measured.predict(X), fit(X, y).predict(X), atol=1e-9)


def test_cv_does_not_average_a_python_metric_with_a_built_in_one_of_the_same_name():
    X, y = smooth(10)
    params, options = {**BASE, "metric": "rmse"}, {"nfold": 3, "stratified": False}

    def in_cents(predicted, data):
        return "rmse", 100 * float(np.sqrt(np.mean((predicted - data.get_label()) ** 2))), False

    plain = gbdt.cv(params, gbdt.Dataset(X, label=y), 3, **options)["valid rmse-mean"]
    try:
        got = gbdt.cv(params, gbdt.Dataset(X, label=y), 3, feval=in_cents, **options)["valid rmse-mean"]
    except REFUSALS as error:
        assert_mentions(error, "rmse")
    else:
        assert np.allclose(got, plain) or np.allclose(got, np.multiply(plain, 100), rtol=1e-4), (got, plain)


@pytest.mark.parametrize("scores", [None, np.zeros(600)])
def test_other_initial_scores_replace_a_named_offset_column(scores, tmp_path):
    X, y = smooth(33)
    frame = pd.DataFrame({"a": X[:, 0], "offset": 5 * X[:, 3]})
    data = gbdt.Dataset(frame, y, init_score="offset").save_binary(tmp_path / "data.bin")
    assert gbdt.train(BASE, data, 1).schema.offset == "offset"
    for replaced in (data.set_init_score(scores), gbdt.Dataset(tmp_path / "data.bin", init_score=np.zeros(600))):
        assert abs(np.corrcoef(gbdt.train(BASE, replaced, 2).predict(frame), frame["offset"])[0, 1]) < 0.2


@pytest.mark.parametrize("ahead_bytes", [0, 1 << 30], ids=["read ahead", "read in turn"])
@pytest.mark.parametrize("shape", [(600,), (600, 1), (600, 3)], ids=str)
@pytest.mark.parametrize(("dtype", "order"), [("f4", "C"), ("f4", "F"), ("f8", "C")])
def test_labels_of_any_layout_are_copied_and_checked(shape, dtype, order, ahead_bytes, monkeypatch):
    monkeypatch.setattr("emberboost.api.fields.AHEAD_BYTES", ahead_bytes)
    x, expected = np.arange(600.0)[:, None], np.random.default_rng(0).normal(size=shape).astype(np.float32)
    label = np.array(expected, dtype, order=order)
    data = gbdt.Dataset(x, label).construct()
    label[:] = np.finfo(dtype).max
    np.testing.assert_array_equal(data.get_label(), expected.squeeze())
    with pytest.raises(ValueError, match="too large" if dtype == "f8" else "label"):
        gbdt.Dataset(x if dtype == "f8" else x[1:], label).construct()


def test_fits_on_two_threads_may_share_an_early_stopping_callback():
    (X, y), stopping, in_step = smooth(3), gbdt.early_stopping(3, verbose=False), threading.Barrier(2)

    def best_round(sign, *callbacks):
        data = gbdt.Dataset(X, y)
        return gbdt.train(BASE, data, 9, [data.create_valid(X, sign * y)], callbacks=callbacks).best_iteration

    def meet(env):
        if env.iteration < 3:
            in_step.wait(60)

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(best_round, [1, -1], [stopping] * 2, [meet] * 2)) == [9, 1]


def test_a_validation_set_that_was_binned_apart_is_matched_by_its_column_names():
    code = np.arange(400) % 4
    frame = pd.DataFrame({"low": code % 2, "high": code // 2})  # Their bins are equal.
    apart = gbdt.Dataset(frame[["high", "low"]], code, free_raw_data=False).construct()
    model = gbdt.train(BASE, gbdt.Dataset(frame, code), 20, [apart])
    assert_allclose(model.best_score["valid_0"]["l2"], np.mean((model.predict(frame) - code) ** 2))


def test_a_rollback_takes_back_all_parallel_trees_of_an_update():
    X, y = smooth(4)
    params = {"num_parallel_tree": 3, "feature_fraction": 0.5}
    booster = gbdt.Booster(BASE | params, gbdt.Dataset(X, y))
    booster.update(), booster.update()
    assert booster.rollback_one_iter().num_trees() == 3
    booster.update()
    assert_allclose(booster.predict(X), fit(X, y, 2, **params).predict(X), atol=1e-6)
