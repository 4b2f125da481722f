import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import emberboost as lgb
from emberboost.base.errors import InputError
from emberboost.data import Schema
from emberboost.model import LEAF, SPLIT, Forest, Tree
from emberboost.predict.shap import cpu as cpu_shap
from emberboost.predict.shap import explaining
from emberboost.predict.shap import gpu as gpu_shap
from emberboost.predict.shap.quadrature import gauss_legendre
from model_cases import CASES, forest_of, lightgbm_model, make_data, predict, probing_rows

EXPLAINABLE = [case for case in CASES if not case.startswith("linear")]


@pytest.mark.parametrize("case", EXPLAINABLE)
def test_contributions_match_lightgbm_and_add_up(device, case):
    forest = forest_of(case)
    x = probing_rows(forest, np.float64, n=200)

    values = predict(forest, x, device, pred_contrib=True)

    expected = lightgbm_model(case).predict(x, pred_contrib=True) / (forest.n_rounds if forest.average_output else 1)
    assert_allclose(values, expected, rtol=0, atol=1e-12)
    raw = predict(forest, x, raw_score=True).reshape(len(x), -1)
    assert_allclose(values.reshape(*raw.shape, -1).sum(axis=2), raw, rtol=0, atol=1e-12)
    assert_array_equal(values, predict(forest, x, pred_contrib=True))
    assert_array_equal(values[7:8], predict(forest, x[7:8], pred_contrib=True))


@pytest.mark.parametrize("raw_score", [False, True])
def test_shap_values_of_quantiles_add_up_to_the_prediction(device, raw_score):
    x = np.random.default_rng(0).normal(size=(600, 4))
    params = {"objective": "quantile", "alpha": [0.45, 0.5, 0.55], "device_type": "cpu", "verbose": -1}
    x, y = x[:, :3], x[:, 0] + x[:, 3]
    model, options = lgb.train(params, lgb.Dataset(x, y), 50), {"device_type": device, "raw_score": raw_score}
    expected = model.predict(x, raw_score=raw_score)
    assert (model.predict(x) != model.predict(x, raw_score=True)).any()

    values = model.predict(x, pred_contrib=True, **options).reshape(600, 3, -1)

    assert_allclose(values.sum(axis=2), expected, rtol=0, atol=1e-12)
    assert_allclose(model.predict(x, pred_interactions=True, **options).sum(axis=3), values, rtol=0, atol=1e-12)
    matrices = model.predict(scipy.sparse.csr_matrix(x), pred_contrib=True, **options)
    assert_allclose(np.stack([matrix.toarray() for matrix in matrices], axis=1), values, rtol=0, atol=1e-12)


def test_the_quadrature_has_the_nearest_floats():
    points, weights = gauss_legendre(3)
    offset = Fraction(math.isqrt(15 * 10**80), 10**41)
    assert points.tolist() == [float(Fraction(1, 2) + side * offset) for side in (-1, 0, 1)]
    assert weights.tolist() == [5 / 18, 8 / 18, 5 / 18]
    for n_points in (1, 2, 16, 256):
        points, weights = gauss_legendre(n_points)
        assert weights @ points ** (2 * n_points - 1) == pytest.approx(1 / (2 * n_points), rel=1e-13)


def test_segments_batches_and_ranges_change_nothing(device, monkeypatch):
    monkeypatch.setattr(explaining, "SEGMENT_SPLITS", 50)
    monkeypatch.setattr(cpu_shap, "PARTS_BYTES", 1)
    monkeypatch.setattr(gpu_shap, "MAX_SCRATCH_BYTES", 1)
    case, x = "multiclass_with_categories", make_data(2, 300)[0]
    options = {"pred_contrib": True, "start_iteration": 1, "num_iteration": 7}

    values = predict(forest_of(case), x, device, **options)

    assert_allclose(values, lightgbm_model(case).predict(x, **options), rtol=0, atol=1e-12)


@pytest.mark.parametrize("room", [8, 5000])  # For nothing; for the stack but not the credits.
def test_scratch_in_global_memory_gives_the_same_bits(gpu_device, monkeypatch, room):
    monkeypatch.setattr(gpu_shap, "MAX_LOCAL_BYTES", room)
    forest, x = chain(4, 4), np.random.default_rng(0).normal(size=(150, 4))

    assert_array_equal(predict(forest, x, gpu_device, pred_contrib=True), predict(forest, x, pred_contrib=True))


def value_given(tree, known, row, node=0):
    """A tree's expected output when only the `known` features of a row are."""
    if node < 0:
        return tree["leaves"][~node]
    feature, goes_left, children, counts = tree["splits"][node]
    if feature in known:
        return value_given(tree, known, row, children[0 if goes_left(row[feature]) else 1])
    values = [value_given(tree, known, row, child) for child in children]
    return np.average(values, weights=counts)


def plain_tree(tree):
    splits = []
    for index, split in enumerate(tree.splits):
        children = (split["left"], split["right"])
        counts = [(tree.splits[c] if c >= 0 else tree.leaves[~c])["count"] for c in children]
        if split["decision_type"] & 1:
            test = set(tree.categories(index)).__contains__
        else:
            test = split["threshold"].__ge__
        splits.append((split["feature"], test, children, counts))
    return {"splits": splits, "leaves": tree.leaves["value"]}


def brute_force_interactions(trees, row):
    m = len(row)
    subsets = [frozenset(s) for size in range(m + 1) for s in itertools.combinations(range(m), size)]
    worth = {s: sum(value_given(tree, s, row) for tree in trees) for s in subsets}
    result = np.zeros((m + 1, m + 1))
    result[m, m] = worth[frozenset()]
    for s in subsets:
        absent = set(range(m)) - s
        for i in absent:
            result[i, i] += (worth[s | {i}] - worth[s]) / (m * math.comb(m - 1, len(s)))
        for i, j in itertools.permutations(absent, 2):
            joint = worth[s | {i, j}] - worth[s | {i}] - worth[s | {j}] + worth[s]
            share = joint / (2 * (m - 1) * math.comb(m - 2, len(s)))
            result[i, j] += share
            result[i, i] -= share
    return result


def test_interactions_match_brute_force(device):
    forest, x = forest_of("multiclass_with_categories"), np.nan_to_num(make_data(3, 70)[0])

    values = predict(forest, x, device, pred_interactions=True, num_iteration=3)

    assert values.shape == (70, 3, 7, 7)
    for row, output in ((0, 0), (1, 1), (69, 2)):
        trees = [plain_tree(tree) for tree in forest.trees[output:9:3]]
        assert_allclose(values[row, output], brute_force_interactions(trees, x[row]), rtol=0, atol=1e-13)


@pytest.mark.parametrize("case", ["deep", "random_forest", "binary_with_categories", "constant"])
def test_interactions_are_symmetric_and_add_up_to_contributions(device, case):
    forest = forest_of(case)
    x = probing_rows(forest, np.float64, n=40)

    values = predict(forest, x, device, pred_interactions=True)

    assert_array_equal(values, values.transpose(0, 2, 1))
    assert_allclose(values.sum(axis=2), predict(forest, x, pred_contrib=True), rtol=0, atol=1e-12)
    assert_array_equal(values, predict(forest, x, pred_interactions=True))


def chain(depth, n_features):
    """One tree in which each split has a leaf of one row on its left; only the last leaf has a value."""
    splits, leaves = np.zeros(depth, SPLIT), np.zeros(depth + 1, LEAF)
    level = np.arange(depth)
    splits["feature"], splits["left"], splits["right"] = level % n_features, ~level, level + 1
    splits["right"][-1], splits["count"], leaves["count"], leaves["value"][-1] = ~depth, depth + 1 - level, 1, 1.0
    schema = Schema(tuple(f"f{i}" for i in range(n_features)))
    return Forest(schema=schema, feature_infos=["none"] * n_features, trees=[Tree(splits, leaves)])


def test_a_path_of_70_features_matches_exact_fractions(device):
    depth = 70
    shares = [Fraction(depth - level, depth + 1 - level) for level in range(depth)]

    values = predict(chain(depth, depth), np.ones((1, depth)), device, pred_contrib=True)[0]

    for feature in (0, 35, 69):
        by_size = [Fraction(1)]  # The leaf's probability, summed over the sets of known features of each size.
        for share in shares[:feature] + shares[feature + 1 :]:
            by_size = [a * share + b for a, b in zip([*by_size, 0], [0, *by_size], strict=True)]
        exact = (1 - shares[feature]) * sum(p / (depth * math.comb(depth - 1, k)) for k, p in enumerate(by_size))
        assert values[feature] == pytest.approx(float(exact), rel=1e-12)


def test_a_tree_thousands_of_levels_deep_adds_up(device):
    forest, x = chain(3000, 4), np.array([[1.0, 1, 1, 1], [1, -1, 1, 1]])

    assert_allclose(predict(forest, x, device, pred_contrib=True).sum(axis=1), [1, 0], rtol=0, atol=1e-12)


def test_leaves_that_no_training_row_reached_are_explained():
    forest = chain(3, 3)
    forest.trees[0].splits["count"], forest.trees[0].leaves["count"] = [5, 0, 0], [5, 0, 0, 0]

    assert_allclose(predict(forest, np.ones((1, 3)), pred_contrib=True).sum(), 1, rtol=0, atol=1e-14)


def test_what_cannot_be_explained_is_refused_by_name():
    with pytest.raises(InputError, match="linear trees"):
        predict(forest_of("linear_with_categories"), np.ones((1, 6)), pred_contrib=True)
    with pytest.raises(InputError, match="513 different features"):
        predict(chain(513, 513), np.ones((1, 513)), pred_contrib=True)
