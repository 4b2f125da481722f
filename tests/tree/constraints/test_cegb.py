"""Cost-efficient boosting."""

import lightgbm
import numpy as np
import pytest

import emberboost
from emberboost.base.errors import InputError
from tree_cases import assert_same_splits, fit, numeric_table, tree_field, trees_text

LAZY = {"cegb_penalty_feature_lazy": [0.3, 0.1, 0.02, 0.05, 0.01, 0.1]}
COUPLED = {"cegb_penalty_feature_coupled": [3000, 8, 6, 10, 300, 12]}


@pytest.mark.parametrize(
    "params",
    [
        {"cegb_penalty_split": 0.1},
        LAZY,
        LAZY | {"cegb_tradeoff": 0.3, "cegb_penalty_split": 0.05, "num_leaves": 8},
        LAZY | {"max_depth": 4, "feature_contri": [0.5, 1, 2, 1, 1, 1]},
        LAZY | {"monotone_constraints": [1, 0, 0, 0, 0, 0], "monotone_penalty": 0.7},
        {"cegb_penalty_feature_coupled": [3000, 1e6, 0, 0, 0, 1e6]},  # Nothing is bought below the root.
    ],
    ids=str,
)
def test_trees_are_lightgbms_split_for_split(params):
    x, y = numeric_table(1)
    ours = fit(x, y, 5, **params)
    assert_same_splits(ours, fit(x, y, 5, library=lightgbm, **params))
    assert trees_text(ours) != trees_text(fit(x, y, 5, **{k: v for k, v in params.items() if "cegb" not in k}))


def naive_splits(x, residuals, num_leaves, costs):
    """Grow one tree, and set the cost of each feature that it buys to zero. Return its features and net gains."""
    leaves, splits = [np.arange(len(x))], []
    while len(leaves) < num_leaves:
        options = []
        for leaf, rows in enumerate(leaves):
            for feature, value in np.ndindex(x.shape[1], 5):
                sides = rows[x[rows, feature] <= value], rows[x[rows, feature] > value]
                if min(map(len, sides)) >= 20:
                    left, right, whole = (residuals[part].sum() ** 2 / len(part) for part in (*sides, rows))
                    options.append((left + right - whole - costs[feature], feature, leaf, sides))
        gain, feature, leaf, sides = max(options, key=lambda option: option[0])
        if gain <= 0:
            break
        leaves[leaf : leaf + 1], costs[feature] = sides, 0
        splits.append((feature, gain))
    for rows in leaves:
        residuals[rows] -= 0.5 * residuals[rows].mean()
    return splits


def test_a_coupled_cost_is_paid_once_by_the_whole_model():
    x, y = numeric_table(2)
    x = np.clip(np.round(x + 3), 1, 5)
    costs, residuals = list(COUPLED["cegb_penalty_feature_coupled"]), y - y.mean()

    booster = fit(x, y, 4, num_leaves=10, learning_rate=0.5, **COUPLED)

    features, gains = np.concatenate([naive_splits(x, residuals, 10, costs) for _ in range(4)]).T
    assert np.concatenate(tree_field(booster, "split_feature")).tolist() == features.tolist()
    np.testing.assert_allclose(np.concatenate(tree_field(booster, "split_gain")), gains, rtol=1e-4)  # Six digits.
    assert 3 <= costs.count(0) < 6


def test_what_was_paid_survives_new_parameters_and_labels(device):
    x, y = numeric_table(3)
    params = {"device_type": device, "verbosity": -1, **LAZY, **COUPLED}
    data = emberboost.Dataset(x, y, free_raw_data=False)
    booster = emberboost.Booster(params, data)
    for round_number in range(6):
        booster.update()
        booster.reset_parameter({"max_depth": 100 + round_number})
        data.set_label(y)
    assert trees_text(booster) == trees_text(fit(x, y, 6, **LAZY, **COUPLED))


def test_a_round_that_was_begun_in_vain_pays_nothing(gpu_device):
    x, y = numeric_table(4)

    def train(device_type):
        params = {"device_type": device_type, "verbosity": -1, "learning_rate": 0.7, **LAZY, **COUPLED}
        booster = emberboost.Booster(params, emberboost.Dataset(x, y))
        for tree in range(4):
            booster.update()
            booster.set_leaf_output(tree, 0, 5.0)
        return trees_text(booster)

    assert train(gpu_device) == train("cpu")


@pytest.mark.parametrize("name", [*LAZY, *COUPLED])
@pytest.mark.parametrize(("costs", "message"), [([1, 2], "has 2"), ([1, 1, 1, -2, 1, 1], "negative")])
def test_bad_costs_are_refused(name, costs, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        fit(*numeric_table(5, 100), **{name: costs})
