"""Policies that change nothing leave the trees alone, and those that need more than they are given say so."""

import numpy as np
import pytest

from emberboost.base.errors import InputError
from tree.fingerprints import COUPLED, LAZY, MONOTONE, POLICIES, case
from tree_cases import fit, mixed_table, numeric_table, tree_field, trees_text


@pytest.mark.parametrize("cost", ["coupled", "lazy"])
def test_growing_split_by_split_gives_the_same_trees(device, cost, tmp_path):
    for number in range(0, 4 * len(POLICIES), len(POLICIES)):
        x, y, data, params = case(number, tmp_path)
        negligible = {f"cegb_penalty_feature_{cost}": [1e-300] * 8, "device_type": device}
        assert trees_text(fit(x, y, data=data, **params | negligible)) == trees_text(fit(x, y, data=data, **params))


def test_a_pool_that_is_too_small_is_refused_with_the_size_that_works():
    x, y = numeric_table(2)
    params = {"cegb_penalty_feature_coupled": [0.01] * 6}
    with pytest.raises(InputError, match="Set histogram_pool_size=1,"):
        fit(x, y, histogram_pool_size=0.5, **params)
    assert fit(x, y, histogram_pool_size=1, **params).num_trees() == 3


def test_gradients_that_are_not_finite_are_refused(device):
    x, y = mixed_table(3, 200)
    y[17] = np.inf
    params = MONOTONE | LAZY | COUPLED | {"monotone_constraints_method": "advanced", "device_type": device}
    with pytest.raises(InputError, match="17"):
        fit(x, 0 * x[:, 7], objective=lambda *_: (y, np.ones(200)), **params)


def features_by_depth(node, depth, found):
    if "split_feature" in node:
        found.setdefault(depth, set()).add(node["split_feature"])
        for side in ("left_child", "right_child"):
            features_by_depth(node[side], depth + 1, found)
    return found


def table_of_equal_columns(n_columns):
    x = np.random.default_rng(0).normal(size=(2000, n_columns))
    return x, np.sin(2 * x).sum(axis=1)


def test_a_level_shares_one_sample_of_the_features(device):
    x, y = table_of_equal_columns(12)
    params = {"max_depth": 5, "num_leaves": 32, "colsample_bylevel": 0.25}
    booster = fit(x, y, 5, device_type=device, **params)
    for tree in booster.dump_model()["tree_info"]:
        levels = features_by_depth(tree["tree_structure"], 0, {})
        assert max(map(len, levels.values())) <= 3 < len(set().union(*levels.values()))
    assert trees_text(booster) == trees_text(fit(x, y, 5, **params))


@pytest.mark.parametrize("fraction", ["feature_fraction", "feature_fraction_bylevel", "feature_fraction_bynode"])
def test_features_are_drawn_in_proportion_to_their_weights(fraction):
    x, y = table_of_equal_columns(4)
    booster = fit(x, y, 400, num_leaves=2, learning_rate=1e-3, feature_weights=[0, 1, 3, 6], **{fraction: 0.25})
    counts = np.bincount(np.concatenate(tree_field(booster, "split_feature")).astype(int), minlength=4)
    assert counts[0] == 0
    np.testing.assert_allclose(counts / 400, [0, 0.1, 0.3, 0.6], atol=0.075)  # Three standard errors.


@pytest.mark.parametrize("params", [{}, {"objective": "multiclass", "num_class": 2, "max_bin": 15}], ids=str)
def test_trees_that_read_only_their_sampled_columns_are_the_same(gpu_device, params):
    x, y = table_of_equal_columns(200)
    x[:, 100:] = np.round(x[:, 100:])
    params = {"feature_fraction": 0.15, "feature_weights": [1, 2] * 100, "data": {"categorical_feature": []}, **params}
    assert trees_text(fit(x, y > 0, device_type=gpu_device, **params)) == trees_text(fit(x, y > 0, **params))
