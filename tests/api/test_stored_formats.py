"""What earlier releases stored still opens. A new format version adds samples; it never replaces these."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import emberboost as lgb
from user_kit import frame_of_text

SAMPLES = Path(__file__).parents[1] / "samples" / "api"
X = pd.DataFrame({"size": np.arange(60.0) // 10 * 10, "wood": ["ash", "elm", "oak"] * 20})
Y = np.where(X["size"] < 30, 1.0, 5.0) + 2 * (X["wood"] == "elm").to_numpy()
PARAMS = {"learning_rate": 1.0, "num_leaves": 4, "min_data_in_leaf": 5, "verbosity": -1}  # One round fits Y.


def unpickle(name):
    return pickle.loads((SAMPLES / name).read_bytes())


def test_pickled_models_predict():
    assert_allclose(unpickle("booster-v1.pickle").predict(X), Y, atol=1e-5)
    assert_array_equal(unpickle("classifier-v1.pickle").predict(X), np.where(Y > 4, "large", "small"))
    assert np.shape(unpickle("cvbooster-v1.pickle").predict(X)) == (2, 60)


def test_a_pickled_automatic_model_gives_what_it_gave_when_it_was_stored():
    model = unpickle("auto-regressor-v1.pickle")  # Cut down to a few trees.
    assert_allclose(model.predict(X[::30]), [1.4636378362722564, 1.9579458195822579])
    assert_allclose(model.predict_interval(X[:1]), [[1.0225785560043008, 2.391148052842356]])


def test_a_stored_configuration_takes_effect():
    booster = lgb.Booster({"verbosity": -1}, lgb.Dataset(X, Y)).load_config((SAMPLES / "config-v1.json").read_text())
    booster.update()
    assert_allclose(booster.predict(X), Y, atol=1e-5)


def test_pickled_callbacks_serve_another_fit(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = lgb.Dataset(X, Y)
    model = lgb.train(PARAMS, data, 3, [data.create_valid(X, -Y)], callbacks=unpickle("callbacks-v1.pickle"))
    assert model.best_iteration == 1 and (tmp_path / "fit.checkpoint").exists()


def test_stored_datasets_train():
    for data in (lgb.Dataset(SAMPLES / "dataset-v1.bin"), unpickle("dataset-v1.pickle")):
        assert_allclose(lgb.train(PARAMS, data, 1).predict(X), Y, atol=1e-5)


@pytest.mark.parametrize("version", [1, 3])
def test_a_stored_checkpoint_resumes(tmp_path, version):
    path, seen = shutil.copy(SAMPLES / f"checkpoint-v{version}.bin", tmp_path), []
    callbacks = [lgb.checkpoint(path), lambda env: seen.append(env.iteration)]
    model = lgb.train(PARAMS | {"learning_rate": 0.5}, lgb.Dataset(X, Y), 3, callbacks=callbacks)
    assert seen == [2]
    assert_allclose(model.predict(X), Y - (Y - Y.mean()) / 8, atol=1e-5)


def test_a_later_format_is_refused_by_name(monkeypatch):
    booster = unpickle("booster-v1.pickle")
    with monkeypatch.context() as patch:
        patch.setattr(lgb.Booster, "_pickle_version", 99)
        later = pickle.dumps(booster)
    with pytest.raises(lgb.InputError, match="later release"):
        pickle.loads(later)


def test_a_checkpoint_whose_columns_were_read_otherwise_resumes_again_and_again(tmp_path):
    path, seen = shutil.copy(SAMPLES / "checkpoint-text-v2.bin", tmp_path), []
    callbacks = [lgb.checkpoint(path), lambda env: seen.append(env.iteration)]
    frame, label = frame_of_text()
    for n_rounds in (3, 4):
        data = lgb.Dataset(frame, label)
        valid = lgb.Dataset(frame[:30], label[:30])
        model = lgb.train(PARAMS | {"learning_rate": 0.5}, data, n_rounds, [valid], callbacks=callbacks)
    assert seen == [2, 3]
    assert_allclose(model.predict(frame), label - (label - label.mean()) / 16, atol=1e-5)
    with pytest.raises(lgb.InputError, match="differed"):
        lgb.train(PARAMS | {"learning_rate": 0.5}, lgb.Dataset(frame[::-1], label), 5, [valid], callbacks=callbacks)
