"""Every back end grows the same trees, and they are the trees of LightGBM and of a naive grower."""

import lightgbm
import numpy as np
import pytest
import scipy.sparse

import emberboost
from tree_cases import (
    MIXED_CATEGORICAL,
    assert_same_splits,
    fit,
    mixed_table,
    numeric_table,
    train_on_shards,
    tree_field,
    trees_text,
)

CATEGORIES = {"categorical_feature": MIXED_CATEGORICAL}
SHAPING = [
    {},
    {"num_leaves": 2},
    {"num_leaves": 100, "min_data_in_leaf": 10},
    {"num_leaves": 32, "max_depth": 5},
    {"num_leaves": 20, "max_depth": 5},
    {"min_sum_hessian_in_leaf": 150},
    {"min_gain_to_split": 20},
    {"lambda_l1": 15, "lambda_l2": 30},
    {"max_delta_step": 4, "num_leaves": 12},
    {"path_smooth": 25},
    {"max_bin": 1000},
    {"max_bin": 7, "min_data_in_bin": 50},
    {"boost_from_average": False},
]


@pytest.mark.parametrize("params", SHAPING, ids=str)
def test_l2_trees_are_lightgbms_split_for_split(device, params):
    x, y = numeric_table(1)
    assert_same_splits(fit(x, y, device_type=device, **params), fit(x, y, library=lightgbm, **params))


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"zero_as_missing": True},
        {"use_missing": False},
        {"min_data_per_group": 20, "cat_smooth": 5, "cat_l2": 1, "max_cat_threshold": 50},
        {"max_cat_to_onehot": 50, "path_smooth": 3},
    ],
    ids=str,
)
def test_missing_values_and_categories_give_lightgbms_predictions(device, params):
    # Either library may mirror a split on categories, or send missing values either way where a node has none.
    x, y = mixed_table(2, n_levels=150)
    params = {"learning_rate": 0.6, "rounds": 5, **params}
    ours = fit(x, y, data=CATEGORIES, device_type=device, **params)
    theirs = fit(x, y, data=CATEGORIES, library=lightgbm, **params)
    assert ours.feature_importance()[MIXED_CATEGORICAL].all()
    np.testing.assert_allclose(ours.predict(x), theirs.predict(x), atol=1e-6)


def naive_splits(x, gradients, num_leaves, min_rows, grow_policy):
    """Grow by trying every threshold of every leaf. Return each split's feature and its rows' count."""
    leaves, splits, waiting = [np.arange(len(x))], [], [0]

    def best_split(rows):
        options = [(0, 0, 0)]
        for feature in range(x.shape[1]):
            for value in np.unique(x[rows, feature])[:-1]:
                sides = [gradients[rows][side] for side in (x[rows, feature] <= value, x[rows, feature] > value)]
                if min(map(len, sides)) >= min_rows:
                    gain = sum(side.sum() ** 2 / len(side) for side in sides) - gradients[rows].sum() ** 2 / len(rows)
                    options.append((gain, -feature, value))
        return max(options)

    best = [best_split(leaves[0])]
    while len(leaves) < num_leaves and max(best)[0] > 0:
        leaf = best.index(max(best)) if grow_policy == "lossguide" else next(k for k in waiting if best[k][0] > 0)
        waiting = [*(k for k in waiting if k != leaf), leaf, len(leaves)]
        rows, (_, feature, value) = leaves[leaf], best[leaf]
        leaves[leaf], right = rows[x[rows, -feature] <= value], rows[x[rows, -feature] > value]
        leaves.append(right)
        best[leaf] = best_split(leaves[leaf])
        best.append(best_split(right))
        splits.append((-feature, len(rows)))
    return splits, [len(rows) for rows in leaves]


@pytest.mark.parametrize("grow_policy", ["lossguide", "depthwise"])
@pytest.mark.parametrize(("seed", "num_leaves"), [(0, 5), (1, 17), (2, 40), (3, 70)])
def test_the_plan_equals_a_naive_grower(device, seed, num_leaves, grow_policy):
    rng = np.random.default_rng(seed)
    x = rng.integers(1, 13, size=(1500, 3)).astype(float)
    # Parity hides large gains under small ones, which is where ranking nodes by their paths goes wrong.
    y = (3 * ((x[:, 0] > 6) ^ (x[:, 1] > 6)) + np.exp(x[:, 2] / 5) * rng.normal(size=1500)).astype(np.float32)
    params = {"num_leaves": num_leaves, "min_data_in_leaf": 5, "boost_from_average": False, "grow_policy": grow_policy}
    booster = fit(x, y, 1, device_type=device, **params)

    splits, leaf_counts = naive_splits(x, y.astype(float), num_leaves, 5, grow_policy)

    assert (
        list(zip(*(tree_field(booster, name)[0] for name in ("split_feature", "internal_count")), strict=True))
        == splits
    )
    assert tree_field(booster, "leaf_count")[0].tolist() == leaf_counts


def random_job(seed):
    rng = np.random.default_rng(seed)
    x, y = mixed_table(seed, int(rng.choice([300, 2500, 9000])))
    x = np.hstack([x, rng.normal(size=(len(x), rng.choice([0, 30])))]).astype(rng.choice([np.float32, np.float64]))
    objective = ("regression", "binary", "multiclass", "multiclassova")[seed % 4]
    n_classes = 3 if objective.startswith("multi") else 1
    if objective != "regression":
        y = np.digitize(y, np.quantile(y, [0.3, 0.8][: max(n_classes - 1, 1)]))
    data = {**CATEGORIES, "weight": rng.lognormal(0, 2, len(x)) if rng.random() < 0.5 else None}
    params = {"objective": objective, "num_class": n_classes, "min_data_per_group": 10, "cat_smooth": 3}
    params |= {"zero_as_missing": seed % 5 == 0, "min_data_in_leaf": int(rng.choice([1, 20]))}
    for shaping in rng.choice(SHAPING, 2):
        params |= shaping
    return x, y, data, params


@pytest.mark.parametrize("seed", range(12))
def test_devices_grow_equal_trees(gpu_device, seed):
    x, y, data, params = random_job(seed)
    expected = trees_text(fit(x, y, data=data, **params))
    assert trees_text(fit(x, y, data=data, device_type=gpu_device, **params)) == expected


@pytest.mark.parametrize("seed", range(4))
def test_the_thread_count_does_not_change_the_trees(seed):
    _, _, _, params = random_job(4 * seed)
    x, y = mixed_table(seed, 80_000)  # Enough for several chunks, parts and flushes.
    assert len({trees_text(fit(x, y, data=CATEGORIES, num_threads=n, **params)) for n in (1, 2, 5)}) == 1


@pytest.mark.parametrize("megabytes", [0.001, 0.5, 3])
@pytest.mark.parametrize("seed", [0, 2])
def test_a_tiny_histogram_pool_does_not_change_the_trees(device, seed, megabytes):
    x, y, data, params = random_job(seed)
    for shape in ({"num_leaves": 40, "max_depth": -1}, {"num_leaves": 32, "max_depth": 5}):
        small = fit(x, y, 2, data=data, device_type=device, histogram_pool_size=megabytes, **params | shape)
        assert trees_text(small) == trees_text(fit(x, y, 2, data=data, **params | shape))


def test_sums_that_pass_32_bits_and_negative_hessians_are_exact(device):
    rng = np.random.default_rng(5)
    x = rng.integers(1, 4, size=(70_000, 1)).astype(float)
    gradients = np.round(100 * rng.normal(x[:, 0] - 2)) + 2.0**16 * (rng.random(len(x)) < 0.01)
    hessians = rng.integers(-3, 40, len(x)).astype(float)
    params = {"objective": lambda *_: (gradients, hessians), "learning_rate": 1, "device_type": device, "verbosity": -1}

    booster = emberboost.train(params, emberboost.Dataset(x, np.zeros(len(x))), 1)

    expected = [-gradients[x[:, 0] == v].sum() / hessians[x[:, 0] == v].sum() for v in (1, 2, 3)]
    assert booster.predict(np.array([[1.0], [2.0], [3.0]])).tolist() == expected


def test_thousands_of_levels_and_tens_of_thousands_of_bins(gpu_device):
    x, y = mixed_table(6, 80_000, n_levels=3000)
    y += 3 * (x[:, 6] % 2)
    params = {"max_bin_by_feature": [70_000, 9000, *[255] * 6], "min_data_in_bin": 1, "max_cat_threshold": 900}
    expected = fit(x, y, 2, data=CATEGORIES, **params)
    assert expected.feature_importance()[[0, 1, 6]].all()
    assert trees_text(fit(x, y, 2, data=CATEGORIES, device_type=gpu_device, **params)) == trees_text(expected)


def test_gradients_that_are_not_finite_are_refused_by_row(device):
    x, y = numeric_table(7, 200)
    hessians = np.ones(200)
    hessians[17] = np.inf
    with pytest.raises(emberboost.basic.LightGBMError, match="17"):
        fit(x, y, objective=lambda *_: (y, hessians), device_type=device)


def table_with_huge_labels(size):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3000, 3))
    truth, is_huge = 3 * x[:, 0] + 2 * np.sin(2 * x[:, 1]), np.arange(3000) < 50
    x[is_huge] = 0
    return np.c_[x, is_huge], np.where(is_huge, size * (1 + rng.random(3000)), truth), truth, is_huge


@pytest.mark.parametrize(("size", "rounds"), [(1e10, 300), (1e15, 600)])
def test_a_few_huge_labels_do_not_silently_erase_the_other_rows(size, rounds):
    x, y, truth, is_huge = table_with_huge_labels(size)
    assert np.median(np.abs(fit(x, y, rounds).predict(x) - truth)[~is_huge]) < 0.3


def test_a_few_huge_weights_do_not_erase_the_other_rows():
    x, _, truth, is_huge = table_with_huge_labels(1)
    noisy = truth + is_huge * np.random.default_rng(1).normal(size=len(x))
    model = fit(x, noisy, 100, data={"weight": np.where(is_huge, 1e12, 1)})
    assert np.median(np.abs(model.predict(x) - truth)[~is_huge]) < 0.3


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_matrix])
def test_wide_sums_give_equal_trees_everywhere(device, form):
    x, y, _, _ = table_with_huge_labels(1e13)
    x[np.abs(x) < 0.9] = 0
    params = {"boost_from_average": False, "learning_rate": 1.0, "verbosity": -1}
    expected = fit(x, y, **params)
    assert tree_field(expected, "num_leaves")[0] == 31
    assert trees_text(fit(form(x), y, device_type=device, **params)) == trees_text(expected)


@pytest.mark.parametrize("seed", range(3))
def test_two_shards_grow_the_trees_of_one(device, seed):
    x, y, data, params = random_job(seed)
    params |= {"bin_construct_sample_cnt": len(x) // 2, "histogram_pool_size": (-1, 1, -1)[seed]}
    (whole,) = train_on_shards(x, y, data, params | {"device_type": "cpu"}, [0, len(x)])
    assert train_on_shards(x, y, data, params | {"device_type": device}, [0, len(x) // 5, len(x)]) == [whole, whole]


def test_wide_sums_on_shards(device):
    x, y, _, _ = table_with_huge_labels(1e13)
    params = {"boost_from_average": False, "learning_rate": 1.0}
    (whole,) = train_on_shards(x, y, {}, params | {"device_type": "cpu"}, [0, len(x)])
    assert train_on_shards(x, y, {}, params | {"device_type": device}, [0, 700, len(x)]) == [whole, whole]
