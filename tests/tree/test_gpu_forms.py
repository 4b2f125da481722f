"""The forms that a GPU's stages take on large tables, forced on small ones, give the CPU's trees."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse

import emberboost
from emberboost.binning.binned_set import BinnedSet
from emberboost.boosting.gbdt import GBDT
from emberboost.data import read_table, read_targets, read_training_table
from emberboost.model import write_text
from emberboost.params import resolve_params
from emberboost.tree import gpu, gpu_builder
from emberboost.tree.evaluate import gpu as evaluation
from emberboost.tree.histogram.gpu import Layout
from emberboost.tree.scale import as_if_large
from loss_kit import on_shards
from tree_cases import between_headers, fit, trees_text


def few_valued_table(n_rows, n_columns):
    rng = np.random.default_rng(0)
    x = rng.integers(rng.choice([2, 2, 2, 3, 3, 4, 5, 5, 9, 11, 40], n_columns), size=(n_rows, n_columns)).astype(
        np.float64
    )
    x[:, :2] = rng.normal(size=(n_rows, 2))
    y = x[:, 2:] @ rng.normal(0, 0.2, n_columns - 2) + x[:, 0] * x[:, 1]
    x[:, ::7][rng.random(x[:, ::7].shape) < 0.2] = np.nan
    return x, y


@pytest.fixture
def large():
    with as_if_large():
        yield


def assert_same_trees(device, x, y, **params):
    assert trees_text(fit(x, y, device_type=device, **params)) == trees_text(fit(x, y, **params))


@pytest.mark.parametrize("params", [{}, {"feature_fraction": 0.3, "max_depth": 4}, {"max_bin": 600}], ids=str)
def test_joint_codes(gpu_device, large, params, monkeypatch):
    layouts = []
    monkeypatch.setattr(gpu_builder.tiles, "Layout", lambda *a, **k: layouts.append(Layout(*a, **k)) or layouts[-1])
    assert_same_trees(gpu_device, *few_valued_table(2000, 150), data={"categorical_feature": [5, 6, 8]}, **params)
    assert layouts[-1].folds.size


@pytest.mark.parametrize(
    ("bins_per_thread", "params", "categorical"),
    [(8.0, {"max_bin": 600, "zero_as_missing": True}, [5, 6]), (256.0, {}, [5, 6]), (256.0, {"lambda_l1": 1}, [])],
)
def test_the_kernels_for_large_tables(gpu_device, large, bins_per_thread, params, categorical, monkeypatch):
    upload = evaluation._upload_lanes
    monkeypatch.setattr(evaluation, "_upload_lanes", lambda *a: replace(upload(*a), bins_per_thread=bins_per_thread))
    params = params | {"bagging_fraction": 0.7, "bagging_freq": 1}
    assert_same_trees(gpu_device, *few_valued_table(3000, 20), data={"categorical_feature": categorical}, **params)


@pytest.mark.parametrize("policy", ["lossguide", "depthwise"])
def test_trees_of_many_leaves(gpu_device, policy):
    params = {"num_leaves": 600, "min_data_in_leaf": 1, "grow_policy": policy, "max_bin": 15}
    assert_same_trees(gpu_device, *few_valued_table(3000, 5), rounds=2, **params)


def test_hessians_of_either_sign_that_wrap_often(gpu_device):
    """One tiny hessian scales the others to 30 bits. The rows are more than one flush may hold."""
    x, y = few_valued_table(300_000, 4)
    hessians = np.random.default_rng(1).uniform(-0.5, 2, len(y))
    hessians[0] = 1e-9
    assert_same_trees(gpu_device, x, y, rounds=1, objective=lambda scores, _: (scores - y, hessians), num_leaves=12)


def test_trees_that_outgrow_the_queued_steps_are_grown_again(gpu_device, monkeypatch):
    outcomes, finish_later = [], gpu.GpuGrower.finish_later

    def watched(grower):
        fetch = finish_later(grower)
        return lambda: outcomes.append(fetch()) or outcomes[-1]

    monkeypatch.setattr(gpu, "N_RECENT_TREES", 1)
    monkeypatch.setattr(gpu.GpuGrower, "finish_later", watched)
    params = {"bagging_fraction": 0.7, "bagging_freq": 1, "feature_fraction": 0.5, "learning_rate": 0.5}
    assert_same_trees(gpu_device, *few_valued_table(1000, 10), rounds=12, **params)
    assert {states is None for states in outcomes} == {True, False}


def test_linear_leaves_of_trees_that_the_host_numbers(gpu_device):
    assert_same_trees(gpu_device, *few_valued_table(1000, 6), linear_tree=True, max_depth=3)


@pytest.mark.parametrize(
    "params",
    [
        {"monotone_constraints": [1] * 4 + [0] * 28, "monotone_constraints_method": "advanced"},
        {"cegb_penalty_feature_lazy": [0.001] * 32, "cegb_penalty_feature_coupled": [2] * 32},
        {"multi_strategy": "multi_output_tree", "feature_fraction_bynode": 0.8},
    ],
    ids=lambda params: next(iter(params)),
)
def test_policies_pass_over_the_features_that_have_no_tile(gpu_device, params):
    x, y = few_valued_table(1000, 32)
    y = np.column_stack([y, -y]) if "multi_strategy" in params else y
    assert_same_trees(gpu_device, x, y, rounds=5, feature_fraction=0.25, num_leaves=8, **params)


def test_a_sparse_and_a_dense_worker_expand_the_same_nodes(gpu_device):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2000, 40)) * (rng.random((2000, 40)) < 0.07)
    y, schema = x[:, :10].sum(axis=1) + rng.normal(size=2000), read_training_table(x)[1]
    params = resolve_params({"device_type": gpu_device, "verbosity": -1, "min_data_in_leaf": 5})

    def train(rows, collective):
        table = read_table(x[rows] if collective.rank else scipy.sparse.csr_matrix(x[rows]), schema)
        binned = BinnedSet.build(table, schema, params, collective=collective)
        targets = read_targets(table.n_rows, y[rows], None, None, None, None)
        trainer = GBDT(params, binned, targets, schema, collective=collective)
        for _ in range(4):
            trainer.update()
        return between_headers(write_text(trainer.forest))

    assert on_shards([0, 900, 2000], train) == 2 * [trees_text(fit(x, y, 4, min_data_in_leaf=5))]


def test_a_first_round_made_again_gives_an_output_without_splits_its_constant(gpu_device):
    x, y = few_valued_table(2000, 4)
    labels = np.where(np.arange(2000) % 40 == 0, 2, y > np.median(y))
    params = {"objective": "multiclass", "num_class": 3, "boost_from_average": False, "min_gain_to_split": 15}

    def trees_on(device):
        booster = emberboost.Booster(params | {"device_type": device, "verbosity": -1}, emberboost.Dataset(x, labels))
        booster.update()
        booster.rollback_one_iter()
        for _ in range(3):
            booster.update()
        return trees_text(booster)

    assert trees_on(gpu_device) == trees_on("cpu")
