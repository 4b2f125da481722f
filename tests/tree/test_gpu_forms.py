"""The forms that a GPU's stages take on large tables, forced on small ones, give the CPU's trees."""

import numpy as np
import pytest

from emberboost.tree import gpu, gpu_builder
from emberboost.tree.evaluate import gpu as evaluation
from emberboost.tree.histogram.gpu import Layout
from tree_cases import fit, trees_text


def few_valued_table(n_rows, n_columns):
    rng = np.random.default_rng(0)
    x = rng.integers(rng.choice([2, 2, 2, 3, 3, 4, 5, 5, 9, 11, 40], n_columns), size=(n_rows, n_columns)).astype(
        np.float64
    )
    x[:, :2] = rng.normal(size=(n_rows, 2))
    y = x[:, 2:] @ rng.normal(0, 0.2, n_columns - 2) + x[:, 0] * x[:, 1]
    x[:, ::7][rng.random(x[:, ::7].shape) < 0.2] = np.nan
    return x, y


def assert_same_trees(device, x, y, **params):
    assert trees_text(fit(x, y, device_type=device, **params)) == trees_text(fit(x, y, **params))


@pytest.mark.parametrize("params", [{}, {"feature_fraction": 0.3, "max_depth": 4}, {"max_bin": 600}], ids=str)
def test_joint_codes(gpu_device, params, monkeypatch):
    layouts = []
    monkeypatch.setattr(gpu_builder, "MIN_SAVED_BYTES", 0)
    monkeypatch.setattr(gpu_builder.tiles, "Layout", lambda *a, **k: layouts.append(Layout(*a, **k)) or layouts[-1])
    assert_same_trees(gpu_device, *few_valued_table(2000, 150), data={"categorical_feature": [5, 6, 8]}, **params)
    assert layouts[-1].folds.size


@pytest.mark.parametrize(("least", "whole"), [(3, 99), (1, -99)])
def test_long_segments_and_many_rows_to_a_thread(gpu_device, least, whole, monkeypatch):
    monkeypatch.setattr(evaluation, "LEAST_BITS", least)
    monkeypatch.setattr(evaluation, "WHOLE_BITS", whole)
    monkeypatch.setattr(gpu, "FEW_ROWS_PER_UNIT", 0)
    monkeypatch.setattr(gpu_builder, "SMALL_BYTES", 0)
    params = {
        "max_bin": 600 if least == 3 else 255,
        "zero_as_missing": least == 3,
        "bagging_fraction": 0.7,
        "bagging_freq": 1,
    }
    assert_same_trees(gpu_device, *few_valued_table(3000, 20), data={"categorical_feature": [5, 6]}, **params)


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
