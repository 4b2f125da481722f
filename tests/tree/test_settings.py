"""Options that the growers read from the rules."""

import lightgbm
import numpy as np
import pytest

from tree_cases import assert_same_splits, fit, numeric_table, tree_field, trees_text

X, Y = numeric_table(6, 1500)
SIGNS = [1, -1, 0, 1, 0, 0]


@pytest.mark.parametrize(
    ("base", "option"),
    [
        ({}, {"monotone_constraints": SIGNS}),
        ({"monotone_constraints": SIGNS}, {"monotone_penalty": 0.9}),
        ({"monotone_constraints": SIGNS}, {"monotone_penalty": 2.5}),
        ({}, {"interaction_constraints": [[0, 2], [1, 2, 3], [5]]}),
        ({}, {"feature_contri": [0.05, 1, 2, 1, 0, 0.5]}),
        ({}, {"max_bin_by_feature": [4, 8, 255, 16, 2, 3]}),
    ],
)
def test_options_without_draws_give_lightgbms_trees(device, base, option):
    ours = fit(X, Y, num_leaves=10, device_type=device, **base, **option)
    assert_same_splits(ours, fit(X, Y, 3, lightgbm, num_leaves=10, **base, **option))
    assert trees_text(ours) != trees_text(fit(X, Y, num_leaves=10, **base))


@pytest.mark.parametrize(
    "options",
    [
        {"objective": "regression_l1"},
        {"use_quantized_grad": True, "quant_train_renew_leaf": True},
        {"boosting": "dart"},
    ],
)
def test_monotone_constraints_hold_with_missing_values_and_after_renewal(options):
    x = np.where(np.random.default_rng(0).random(X.shape) < 0.1, np.nan, X)
    model, grid = fit(x, Y, 8, monotone_constraints=SIGNS, learning_rate=0.5, **options), np.linspace(-3, 3, 25)
    for column in np.flatnonzero(SIGNS):
        rows = np.repeat(x[:40], len(grid), axis=0)
        rows[:, column] = np.tile(grid, 40)
        assert (SIGNS[column] * np.diff(model.predict(rows).reshape(40, -1)) >= 0).all()


def test_each_tree_gets_its_own_share_of_the_features():
    def used(seed):
        model = fit(X, Y, 12, feature_fraction=0.34, feature_fraction_seed=seed)
        return [frozenset(features) for features in tree_field(model, "split_feature")]

    assert max(map(len, used(1))) == 2
    assert len(set(used(1))) > 4
    assert used(1) != used(2)


def test_each_node_gets_its_own_share_of_the_features():
    features = tree_field(fit(X, Y, 60, feature_fraction_bynode=0.5, learning_rate=1e-6), "split_feature")
    assert 15 < sum(tree[0] == 0 for tree in features) < 45  # The best is on offer half of the time.
    assert max(len(set(tree)) for tree in features) > 3


def test_extra_trees_draw_their_thresholds_evenly():
    x = np.repeat(np.arange(20.0), 30)[:, None]

    def thresholds(seed):
        model = fit(x, x[:, 0], 150, extra_trees=True, extra_seed=seed, num_leaves=2, learning_rate=1e-6)
        return np.concatenate(tree_field(model, "threshold")).astype(int)

    assert len(set(thresholds(1))) >= 17
    assert np.bincount(thresholds(1)).max() < 22
    assert (thresholds(1) != thresholds(2)).any()
