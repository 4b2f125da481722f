import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import emberboost as lgb
from user_kit import BASE, fit, smooth

X, Y = smooth(0)
YEARS = np.random.default_rng(2).uniform(1, 9, len(Y))
FRAME = pd.DataFrame(
    {"a": X[:, 0], "b": X[:, 1], "offset": np.log(YEARS), "y": np.random.default_rng(3).poisson(YEARS)}
)


def fit_counts(rounds=20, **options):
    data = lgb.Dataset(FRAME, label="y", init_score="offset", free_raw_data=False)
    return lgb.train(BASE | {"objective": "poisson"}, data, rounds, **options)


def test_a_named_offset_column_applies_at_prediction(on_each_device):
    assert fit_counts().predict(FRAME).mean() == pytest.approx(FRAME["y"].mean(), rel=0.1)


def test_the_offset_lasts_through_storing_continuing_and_refitting(tmp_path):
    model, bare = fit_counts(), FRAME[["a", "b"]]
    expected = model.predict(FRAME)
    assert_allclose(expected, model.predict(bare, init_score=0) * YEARS, rtol=1e-12)
    FRAME.to_parquet(tmp_path / "rows.parquet")
    for other in (lgb.Booster(model_str=model.model_to_string()), pickle.loads(pickle.dumps(model))):
        assert_array_equal(other.predict(tmp_path / "rows.parquet"), expected)
    for row in (FRAME[:1], FRAME.iloc[0], FRAME.iloc[0].to_dict()):
        assert_array_equal(model.predict(row), expected[:1])
    assert_array_equal(model.predict(FRAME.rename(columns={"offset": "new"}), init_score="new"), expected)
    assert_allclose(fit_counts(10, init_model=fit_counts(10)).predict(FRAME), expected, rtol=1e-9)
    assert model.refit(FRAME, FRAME["y"], 0.0).predict(FRAME).mean() == pytest.approx(expected.mean(), rel=0.1)
    assert model.predict(bare, pred_leaf=True).shape == (len(Y), 20)


def test_continuing_without_the_offset_is_refused():
    with pytest.raises(lgb.InputError, match="init_score='offset'"):
        lgb.train(BASE | {"objective": "poisson"}, lgb.Dataset(FRAME[["a", "b"]], FRAME["y"]), init_model=fit_counts(2))


@pytest.mark.parametrize("data", [FRAME[["a", "b"]], X[:1, :2], [0.5, 0.5], FRAME.assign(offset=np.nan)], ids=type)
def test_an_absent_offset_is_refused(data):
    with pytest.raises(lgb.InputError, match="'offset'"):
        fit_counts(1).predict(data)


@pytest.mark.parametrize(
    ("params", "label"),
    [
        ({"objective": "binary"}, Y > 0),
        ({"objective": "multiclass", "num_class": 3}, np.digitize(Y, [-1, 1])),
        ({"objective": "quantile", "alpha": [0.4, 0.6]}, Y),
    ],
    ids=["binary", "multiclass", "quantiles"],
)
def test_init_score_adds_to_the_raw_scores_before_the_link(params, label):
    model = fit(X, label, 3, **params)
    raw = model.predict(X, raw_score=True)
    offsets = np.random.default_rng(0).normal(size=raw.shape)
    total = raw + offsets
    expected = {
        "binary": lambda: 1 / (1 + np.exp(-total)),
        "multiclass": lambda: np.exp(total) / np.exp(total).sum(axis=1, keepdims=True),
        "quantile": lambda: np.sort(total),
    }[params["objective"]]()
    assert_array_equal(model.predict(X, raw_score=True, init_score=offsets), total)
    assert_allclose(model.predict(X, init_score=offsets), expected, rtol=1e-12)  # Our exp is not NumPy's.
    assert_allclose(model.predict(X[:1], init_score=offsets[:1]), expected[:1], rtol=1e-12)
    explained = expected if params["objective"] == "quantile" else total
    parts = model.predict(X, pred_contrib=True, init_score=offsets)
    assert_allclose(parts.reshape(*raw.shape, -1).sum(axis=-1), explained, atol=1e-9)
    sparse = model.predict(scipy.sparse.csr_matrix(X), pred_contrib=True, init_score=offsets)
    assert_allclose((scipy.sparse.hstack(sparse) if raw.ndim > 1 else sparse).toarray(), parts, atol=1e-12)
    with pytest.raises(lgb.InputError, match="init_score"):
        model.predict(X, init_score=np.zeros((len(X), 5)))


@pytest.mark.parametrize("kind", ["subset", "binary"])
def test_a_validation_set_takes_the_offset_of_a_subset_or_a_stored_dataset(kind, tmp_path):
    X, y = smooth(1)
    frame = pd.DataFrame({"a": X[:, 0], "base": 9 * X[:, 3], "y": y + 9 * X[:, 3]})
    data = lgb.Dataset(frame, label="y", init_score="base").save_binary(tmp_path / "d.bin")
    data = data.subset(np.arange(400)) if kind == "subset" else lgb.Dataset(tmp_path / "d.bin")
    model = lgb.train(BASE, data, 10, [lgb.Dataset(frame[400:], label="y")])
    expected = np.mean((model.predict(frame[400:]) - frame["y"][400:]) ** 2)
    assert_allclose(model.best_score["valid_0"]["l2"], expected, rtol=1e-5)
    with pytest.raises(lgb.InputError, match="a validation set has no init_score"):
        lgb.train(BASE, data, 1, [lgb.Dataset(frame.drop(columns="base"), label="y")])
