"""The CPU's own short cuts leave the trees as they are: shared groups, packed counts, slices and the vector search."""

import lightgbm
import numpy as np
import pytest
import scipy.sparse

import emberboost
from emberboost.tree import cpu as grower
from emberboost.tree.histogram.cpu_packing import layout_of
from tree_cases import assert_same_splits, fit, trees_text


def table_of_few_values(seed, n_rows, n_dense):
    """Flags and small integers, which share groups, beside dense columns with missing values."""
    rng = np.random.default_rng(seed)
    few = rng.integers(rng.choice([2, 2, 2, 3, 5, 16], 30), size=(n_rows, 30))
    x = np.hstack([few, rng.normal(size=(n_rows, n_dense))])
    y = x @ (rng.normal(size=x.shape[1]) / x.std(axis=0)) + rng.normal(size=n_rows)
    x[rng.random(n_rows) < 0.1, -1] = np.nan
    return x.astype(np.float32), y


@pytest.mark.parametrize("n_rows", [3000, 150_000])
def test_features_that_share_a_group_split_as_in_lightgbm(n_rows):
    x, y = table_of_few_values(0, n_rows, 1)
    x = x[:, :-1]
    assert_same_splits(fit(x, y, 2, num_threads=3), fit(x, y, 2, library=lightgbm))


def table_of_exclusive_columns(seed, n_rows):
    """Groups of columns with one non-zero a row: flags or counts. A few clash in the last row alone."""
    rng, groups = np.random.default_rng(seed), []
    for size, most in zip(rng.choice([2, 3, 5, 40, 300], 5), rng.choice([1, 1, 3, 9], 5), strict=True):
        chosen = rng.integers(size + rng.integers(2), size=(n_rows, 1)) == np.arange(size)
        groups.append(chosen * rng.integers(1, most + 1, size=(n_rows, 1)))
    x = np.hstack(groups).astype(np.float32)
    y = x @ (rng.normal(size=x.shape[1]) / x.max(axis=0)) + 0.1 * rng.normal(size=n_rows)
    x[-1, rng.integers(x.shape[1], size=4)] = 1
    return x, y


@pytest.mark.parametrize(("seed", "n_rows"), [*((seed, 9000) for seed in range(6)), (6, 140_000)])
def test_features_that_share_a_digit_split_as_in_lightgbm(seed, n_rows):
    x, y = table_of_exclusive_columns(seed, n_rows)
    expected = fit(x, y, 2, library=lightgbm, enable_bundle=False, feature_pre_filter=False)
    assert_same_splits(fit(x, y, 2, num_threads=3), expected)
    assert_same_splits(fit(x, y, 2, force_col_wise=True), expected)


def test_one_hot_columns_take_one_group_unless_a_row_has_two(monkeypatch):
    layouts = []
    monkeypatch.setattr(grower, "layout_of", lambda *arguments: layouts.append(layout_of(*arguments)) or layouts[-1])
    x = np.tile(np.eye(200, dtype=np.float32), (30, 1))
    fit(x, x[:, 0], 1)
    x[-1, 50] = 1
    fit(x, x[:, 0], 1)
    assert [layout.shape["n_narrow_groups"] for layout in layouts] == [1, 2]


SAMPLING = [
    {},
    {"feature_fraction": 0.3, "lambda_l1": 2},
    {"bagging_fraction": 0.45, "bagging_freq": 1, "feature_fraction_bynode": 0.5, "zero_as_missing": True},
    {"histogram_pool_size": 0.001, "max_bin_by_feature": [255] * 58 + [700, 300]},
]


@pytest.mark.parametrize("params", SAMPLING, ids=lambda params: "+".join(params))
def test_any_number_of_threads_grows_a_devices_trees_from_large_nodes_and_two_tiles(gpu_device, params):
    x, y = table_of_few_values(1, 140_000, 30)  # The root's children lie on both sides of the packed counts' limit.
    params = {"objective": "binary", "bin_construct_sample_cnt": 10_000, **params}
    expected = trees_text(fit(x, y > np.median(y), 2, device_type=gpu_device, **params))
    for n_threads in (1, 3, 16):
        assert trees_text(fit(x, y > np.median(y), 2, num_threads=n_threads, **params)) == expected


@pytest.mark.parametrize("params", SAMPLING, ids=lambda params: "+".join(params))
def test_growing_from_columns_alone_keeps_no_copy_and_gives_the_same_trees(params, monkeypatch):
    tile_bytes = []

    def watched_layout(*arguments):
        layout = layout_of(*arguments)
        tile_bytes.append(layout.tiles.nbytes)
        return layout

    monkeypatch.setattr(grower, "layout_of", watched_layout)
    x, y = table_of_few_values(3, 70_000, 30)
    params = {"device_type": "cpu", "num_threads": 3, "verbose": -1, "bin_construct_sample_cnt": 10_000, **params}
    data, texts = emberboost.Dataset(x, y, params=params, free_raw_data=False), []
    for way in ("force_col_wise", "force_row_wise"):
        booster = emberboost.train({**params, way: True}, data, 2, keep_training_booster=True)
        texts.append(trees_text(booster))
        assert (tile_bytes[-1] < len(x)) == (way == "force_col_wise")
    assert texts[0] == texts[1]


@pytest.mark.parametrize("extra", [{}, {"objective": "multiclass", "num_class": 3}, {"max_bin": 400}])
def test_trees_that_pack_their_own_sample_equal_those_grown_from_columns(extra, monkeypatch):
    layouts = []
    monkeypatch.setattr(grower, "layout_of", lambda task: layouts.append(layout_of(task)) or layouts[-1])
    x, y = table_of_few_values(4, 5000, 4)
    x = np.hstack(
        [x, table_of_exclusive_columns(0, 5000)[0][:, :60], np.random.default_rng(0).integers(40, size=(5000, 70))]
    )
    y, params = np.digitize(y, [-3, 3]), {"feature_fraction": 0.45, "num_threads": 3, **extra}
    assert trees_text(fit(x, y, 4, **params)) == trees_text(fit(x, y, 4, force_col_wise=True, **params))
    assert [layout.is_sampled for layout in layouts] == [True, False]


@pytest.mark.parametrize("extra", [{}, {"monotone_constraints": [1, -1, 0], "lambda_l1": 1, "max_delta_step": 0.5}])
def test_negative_hessians_hide_no_threshold(gpu_device, extra):
    """Sums of hessians then fall as well as rise, so the allowed thresholds are not one stretch."""
    rng = np.random.default_rng(5)
    x = rng.normal(size=(600, 3))
    y, hessians = x[:, 0] + rng.normal(size=600), rng.normal(0.5, 2, 600) + np.sin(3 * x[:, 0])
    params = {"objective": lambda scores, _: (scores - y, hessians), "min_sum_hessian_in_leaf": 8, **extra}
    expected = fit(x, y, 3, device_type=gpu_device, **params)
    assert expected.dump_model()["tree_info"][0]["num_leaves"] > 3
    assert trees_text(fit(x, y, 3, **params)) == trees_text(expected)


@pytest.mark.parametrize("extra", [{}, {"monotone_constraints": [1, -1, 0, 0], "lambda_l1": 0.1}])
def test_skimming_small_nodes_finds_the_splits_of_whole_histograms(extra):
    """Sparse rows are never skimmed."""
    x = np.random.default_rng(6).normal(size=(1500, 4))
    y = np.sin(3 * x[:, 0]) + x[:, 1] * x[:, 2]
    x[::7, 0], x[::3, 2] = np.nan, np.nan
    params = {"num_leaves": 200, "min_data_in_leaf": 2, **extra}
    assert trees_text(fit(x, y, 3, **params)) == trees_text(fit(scipy.sparse.csr_matrix(x), y, 3, **params))


def test_rows_routed_by_blocks_get_the_scores_of_prediction():
    rng = np.random.default_rng(7)
    x = np.column_stack([rng.normal(size=(9000, 3)), rng.integers(20, size=9000)])
    y = np.sin(3 * x[:, 0]) + x[:, 1] * x[:, 2] + x[:, 3] % 3
    x[::5, 1] = np.nan
    params = {"device_type": "cpu", "verbose": -1, "num_leaves": 150, "min_data_in_leaf": 3, "num_threads": 3}
    train, seen = emberboost.Dataset(x[:4000], y[:4000], categorical_feature=[3]), []
    valid = train.create_valid(x[4000:], y[4000:])
    booster = emberboost.train(params, train, 3, [valid], feval=lambda p, _: seen.append(p.copy()) or ("none", 0, True))
    np.testing.assert_array_equal(seen[-1], booster.predict(x[4000:]))


def test_a_table_with_only_wide_features():
    x = np.random.default_rng(2).normal(size=(5000, 2))
    y = x[:, 0] * x[:, 1]
    assert_same_splits(fit(x, y, max_bin=600), fit(x, y, library=lightgbm, max_bin=600))
