import numpy as np
import pytest

from emberboost.base.errors import InputError
from emberboost.objectives import create_objective, link_from_text
from emberboost.params import resolve_params
from loss_kit import CPU, labels_for


def linked(backend, text, scores, by_row=True):
    scores = np.array(scores if by_row else np.transpose(scores), np.float64, order="C")
    out = backend.empty(scores.size, np.float64)
    shape = scores.shape if by_row else scores.shape[::-1]
    link_from_text(text).apply(backend, backend.upload(scores), *shape, by_row=by_row, into=out)
    predictions = backend.download(out).reshape(scores.shape)
    return predictions if by_row else predictions.T


@pytest.mark.parametrize(
    "params",
    [
        {"objective": "regression"},
        {"objective": "regression", "reg_sqrt": True},
        {"objective": "fair", "reg_sqrt": True},
        {"objective": "huber", "reg_sqrt": True},
        {"objective": "tweedie"},
        {"objective": "binary", "sigmoid": 0.7},
        {"objective": "cross_entropy"},
        {"objective": "cross_entropy_lambda"},
        {"objective": "multiclass", "num_class": 4},
        {"objective": "multiclassova", "num_class": 4, "sigmoid": 2},
    ],
)
def test_lines_and_predictions_are_lightgbms(backend, params):
    lightgbm = pytest.importorskip("lightgbm")
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 1))
    params = {**params, "verbose": -1, "num_threads": 1}
    model = lightgbm.train(params, lightgbm.Dataset(x, labels_for(params["objective"], rng, x[:, 0])), 5)
    text = create_objective(resolve_params(params)).text
    assert f"\nobjective={text}\n" in model.model_to_string()
    raw = model.predict(x, raw_score=True).reshape(200, -1)
    for by_row in (True, False):
        got = linked(backend, text, raw, by_row)
        np.testing.assert_allclose(got, model.predict(x).reshape(200, -1), rtol=1e-14)
        np.testing.assert_array_equal(got, linked(CPU, text, raw))


def test_extreme_scores(backend):
    assert linked(backend, "multiclass num_class:2", [[-1e9, -1e9], [1e9, 0]]).tolist() == [[0.5, 0.5], [1, 0]]
    assert linked(backend, "binary sigmoid:1", [[-1e9], [1e9]]).tolist() == [[0], [1]]
    assert linked(backend, "cross_entropy_lambda", [[-1e9], [1e9]]).tolist() == [[0], [1e9]]


def test_several_quantiles_are_sorted(backend):
    scores = np.random.default_rng(0).normal(size=(50, 5))
    np.testing.assert_array_equal(linked(backend, "multi_quantile", scores, by_row=False), np.sort(scores))


def test_the_slope_survives_the_text():
    assert create_objective(resolve_params({"objective": "binary", "sigmoid": 1 / 3})).link.slope == 1 / 3


@pytest.mark.parametrize("text", ["hinge", "binary", "binary sigmoid:x", "binary sigmoid:-1", "binary sigmoid:nan"])
def test_a_bad_line_is_refused(text):
    with pytest.raises(InputError, match="objective"):
        link_from_text(text)
