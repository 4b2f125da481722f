"""Random trees with thresholds and flags that training seldom makes, against LightGBM's reading of the same text."""

import lightgbm
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from emberboost.data import Schema
from emberboost.model import LEAF, SPLIT, Forest, Tree, write_text
from emberboost.predict import Predictor, predictor
from model_cases import predict

SIZES = np.array([0, 5e-324, 1e-45, 1e-36, np.float32(1e-35), 0.1, 1, 33, 2**24 + 1, 3.4028235e38, 1e300, np.inf])
EDGES = np.concatenate([SIZES, -SIZES])
VALUES = np.concatenate([EDGES, np.nextafter(EDGES, np.inf), np.nextafter(EDGES, -np.inf), [np.nan] * 6])


def random_tree(rng, n_splits):
    splits, leaves = np.zeros(n_splits, SPLIT), np.zeros(n_splits + 1, LEAF)
    leaves["value"], leaves["count"] = rng.normal(size=n_splits + 1), rng.integers(1, 100, n_splits + 1)
    roots = [(~leaf, count) for leaf, count in enumerate(leaves["count"])]
    for index in reversed(range(n_splits)):
        (left, n_left), (right, n_right) = (roots.pop(rng.integers(len(roots))) for _ in range(2))
        splits[["left", "right", "count"]][index] = left, right, n_left + n_right
        roots.append((index, n_left + n_right))
    splits["feature"], splits["decision_type"] = rng.integers(3, size=n_splits), rng.integers(12, size=n_splits)
    is_set = splits["decision_type"] & 1 == 1
    splits["threshold"] = rng.choice(VALUES[:-6], n_splits)
    splits["threshold"][is_set] = rng.integers(2, size=is_set.sum())
    return Tree(splits, leaves, np.array([0, 1, 3], np.int32), rng.integers(2**32, size=3, dtype=np.uint32))


def forest_with(trees):
    return Forest(schema=Schema(("a", "b", "c")), feature_infos=["none"] * 3, trees=trees)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_path_routes_edge_values_as_lightgbm_does(device, dtype, monkeypatch):
    monkeypatch.setattr(predictor, "FEW_WALKS", -1)
    for seed in range(4):
        rng = np.random.default_rng(seed)
        forest = forest_with([random_tree(rng, n_splits) for n_splits in rng.integers(0, 30, 41)])
        with np.errstate(over="ignore"):
            x = rng.choice(VALUES, (700, 3)).astype(dtype)
        oracle = lightgbm.Booster(model_str=write_text(forest))

        assert_array_equal(predict(forest, x, device), oracle.predict(x))
        assert_array_equal(Predictor(forest).predict_row(x), oracle.predict(x))
        assert_allclose(predict(forest, x, device, pred_contrib=True), oracle.predict(x, pred_contrib=True), atol=1e-12)


@pytest.mark.parametrize("n_leaves", [32_768, 32_769])  # The most that compact nodes can number, and one more.
def test_the_largest_trees(device, n_leaves, monkeypatch):
    monkeypatch.setattr(predictor, "FEW_WALKS", -1)
    splits, leaves = np.zeros(n_leaves - 1, SPLIT), np.zeros(n_leaves, LEAF)
    index = np.arange(n_leaves - 1)
    splits["threshold"], splits["left"], splits["right"] = index, ~index, index + 1
    splits["right"][-1], leaves["value"] = ~(n_leaves - 1), np.arange(n_leaves)
    x = np.linspace(0, n_leaves - 1, 64).round()[:, None].repeat(3, axis=1)

    assert_array_equal(predict(forest_with([Tree(splits, leaves)]), x, device), x[:, 0])
