"""The intermediate and advanced monotone methods."""

import lightgbm
import numpy as np
import pytest

from emberboost.base.errors import InputError
from tree_cases import assert_same_splits, fit, tree_field

SIGNS = [1, -1, 0, 0]
METHODS = ["intermediate", "advanced"]


def wavy_table(seed, n_rows=1500, missing_share=0.0):
    """The label goes against the constraints in places."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(size=(n_rows, 4))
    y = 2 * x[:, 0] - 2 * x[:, 1] + np.sin(9 * x[:, 0] * x[:, 2]) + np.cos(8 * x[:, 1] + 5 * x[:, 3])
    is_missing = rng.random(x.shape) < missing_share
    x[is_missing] = np.nan
    return x, y + is_missing @ rng.normal(size=4) + 0.2 * rng.normal(size=n_rows)


def constrained(x, y, method, rounds=3, **params):
    return fit(x, y, rounds, **{"monotone_constraints": SIGNS, "monotone_constraints_method": method, **params})


def worst_step(booster, x):
    """The largest move against a constraint along lines through the rows."""
    grid, worst = np.linspace(0.001, 1, 40), 0.0
    for column in np.flatnonzero(SIGNS):
        probe = np.repeat(x[:300], grid.size, axis=0)
        probe[:, column] = np.tile(grid, 300)
        scores = booster.predict(probe, raw_score=True).reshape(300, grid.size, -1)
        worst = max(worst, (-SIGNS[column] * np.diff(scores, axis=1)).max())
    return worst


@pytest.mark.parametrize(
    "params",
    [{}, {"num_leaves": 60}, {"max_depth": 5}, {"monotone_penalty": 1.5}, {"lambda_l2": 10}],
    ids=str,
)
def test_intermediate_trees_are_lightgbms_split_for_split(params):
    x, y = wavy_table(1, 3000)
    params = {"min_gain_to_split": 1e-9, **params}  # LightGBM takes splits whose gain is only rounding noise.
    ours = constrained(x, y, "intermediate", **params)
    assert_same_splits(ours, constrained(x, y, "intermediate", library=lightgbm, **params))
    assert ours.predict(x).tolist() != constrained(x, y, "basic", **params).predict(x).tolist()


def naive_advanced_tree(x, y, num_leaves, min_rows):
    """Keep the tree as its value at every point of the grid, and bound a region by all points in line with it."""
    n_levels = x.max() + 1
    points = np.indices([n_levels] * x.shape[1])
    leaf_at, value_at = np.zeros(points.shape[1:], int), np.full(points.shape[1:], y.mean())

    def fitted(region, leaf):
        lowest, highest = -np.inf, np.inf
        for axis in np.flatnonzero(SIGNS):
            in_line = region.any(axis=axis, keepdims=True) & (leaf_at != leaf)
            is_above = SIGNS[axis] * (points[axis] - points[axis][region][0]) > 0
            lowest = value_at[in_line & ~is_above].max(initial=lowest)
            highest = value_at[in_line & is_above].min(initial=highest)
        labels = y[region[tuple(x.T)]]
        value = np.clip(labels.mean(), lowest, highest)
        return value, 2 * labels.sum() * value - len(labels) * value**2

    for new_leaf in range(1, num_leaves):
        best_gain, best = 1e-9, None
        for leaf in range(new_leaf):
            region = leaf_at == leaf
            labels = y[region[tuple(x.T)]]
            for axis, threshold in np.ndindex(x.shape[1], n_levels - 1):
                sides = [region & (points[axis] <= threshold), region & (points[axis] > threshold)]
                if min(side[tuple(x.T)].sum() for side in sides) >= min_rows:
                    (left, left_gain), (right, right_gain) = (fitted(side, leaf) for side in sides)
                    gain = left_gain + right_gain - labels.sum() ** 2 / len(labels)
                    if SIGNS[axis] * (right - left) >= 0 and gain > best_gain:
                        best_gain, best = gain, (sides, left, right)
        if best is None:
            break
        sides, left, right = best
        value_at[sides[0]], value_at[sides[1]], leaf_at[sides[1]] = left, right, new_leaf
    return value_at[tuple(x.T)]


@pytest.mark.parametrize("seed", range(2))
def test_advanced_trees_equal_a_search_over_a_grid(seed):
    x, y = wavy_table(seed, 2500)
    x = (6 * x).astype(int)
    params = {"num_leaves": 25, "learning_rate": 1, "boost_from_average": False, "min_data_in_leaf": 15}
    advanced, intermediate = (constrained(x + 1.0, y, m, 1, **params).predict(x + 1.0) for m in METHODS[::-1])
    # Gradients keep about 20 bits.
    np.testing.assert_allclose(advanced, naive_advanced_tree(x, y, 25, 15), atol=1e-5)
    assert np.abs(advanced - intermediate).max() > 0.01


def test_later_methods_fit_closer_and_advanced_as_close_as_lightgbms():
    x, y = wavy_table(2, 3000)
    losses = [np.mean((constrained(x, y, m, 40).predict(x) - y) ** 2) for m in ("basic", *METHODS)]
    assert losses == sorted(losses, reverse=True)
    assert losses[-1] < 1.01 * np.mean((constrained(x, y, "advanced", 40, library=lightgbm).predict(x) - y) ** 2)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "params",
    [
        {},
        {"zero_as_missing": True},
        {"use_missing": False},
        {"objective": "l1"},
        {"objective": "quantile", "alpha": 0.8, "bagging_fraction": 0.7, "bagging_freq": 1},
        {"objective": "multiclass", "num_class": 3},
        {"extra_trees": True, "feature_fraction_bynode": 0.7},
        {"path_smooth": 10, "max_delta_step": 1},
        {"data": {"categorical_feature": [3]}, "min_data_per_group": 5, "cat_smooth": 1},
        {"cegb_penalty_feature_coupled": [5, 5, 30, 30]},
    ],
    ids=str,
)
def test_predictions_are_monotone_with_missing_values(method, params):
    x, y = wavy_table(3, missing_share=0.15)
    x[:, 3] = np.floor(12 * x[:, 3])
    if "num_class" in params:
        y = np.digitize(y, [-0.5, 0.5])
    params = {"num_leaves": 60, "min_data_in_leaf": 3, "learning_rate": 0.4, **params}
    assert worst_step(constrained(x, y, method, 6, **params), x) == 0
    assert worst_step(fit(x, y, 6, **params), x) > 0.05


@pytest.mark.parametrize("method", METHODS)
def test_renewed_leaves_are_not_held_to_the_scale_of_the_gradients(method):
    x, y = wavy_table(4)
    small, large = (constrained(x, scale * y, method, 20, objective="l1").predict(x) / scale for scale in (1, 1024))
    assert small.tolist() == large.tolist()
    assert np.abs(small - y).mean() < 0.7 * np.abs(y - np.median(y)).mean()


def test_a_method_without_constraints_changes_nothing():
    x, y = wavy_table(5)
    loose = constrained(x, y, "advanced", monotone_constraints=[0] * 4)
    assert np.array_equal(tree_field(loose, "leaf_value"), tree_field(fit(x, y), "leaf_value"))


def test_too_many_leaves_are_refused():
    x, y = wavy_table(6, 40_000)
    with pytest.raises(InputError, match="allow 32768 leaves"):
        constrained(x, y, "intermediate", num_leaves=40_000, min_data_in_leaf=1, max_bin=4)
