import gc

import numpy as np
import pytest

from emberboost.binning.binned_set import BinnedSet
from emberboost.data import read_training_table
from emberboost.model import read_model
from emberboost.params import Params
from emberboost.runtime.gpu.backend import GpuBackend
from emberboost.tree.state import TreeParams
from emberboost.tree.transfer import TreeReader, upload_trees
from tree_cases import MIXED_CATEGORICAL, fit, mixed_table, trees_text


@pytest.fixture(scope="module")
def case():
    """The bins of a table, a booster's first tree on them, and that tree's value for each row."""
    x, y = mixed_table(0)
    booster = fit(x, y, 1, data={"categorical_feature": MIXED_CATEGORICAL}, min_data_per_group=10)
    binned = BinnedSet.build(*read_training_table(x, categorical_feature=MIXED_CATEGORICAL), Params())
    return binned, read_model(booster.model_to_string()).trees[0], booster.predict(x)


def test_a_tree_travels_to_the_device_and_back_intact(backend, case):
    binned, tree, _ = case
    nodes, bitsets = upload_trees(backend, binned.bins, [tree]).download()

    reader = TreeReader(binned.bins, TreeParams.single(max_leaves=tree.n_leaves), needs_numbering=False)
    (back,) = reader.read(nodes, bitsets, [len(tree.splits)], [tree.shrinkage])

    assert tree.n_categorical > 2
    for field in ("splits", "leaves", "cat_boundaries", "cat_words"):
        assert getattr(back, field).tolist() == getattr(tree, field).tolist()


def test_a_tree_shrinks_takes_a_bias_and_adds_itself_to_scores(backend, case):
    binned, tree, values = case
    trees, scores = upload_trees(backend, binned.bins, [tree, tree]), backend.zeros(2 * binned.n_rows, np.float64)

    trees.shrink(0.3)
    trees.add_biases([1.5, -2.0])
    trees.pack_splits()
    trees.add_to(scores, binned.on(backend))

    expected = values * 0.3 + np.array([[1.5], [-2.0]])
    np.testing.assert_array_equal(backend.download(scores), expected.ravel())


def test_monotone_bounds_follow_renewed_leaves_to_the_labels_scale(device):
    x = np.random.default_rng(1).uniform(size=(3000, 2))
    y = 1e4 * (x[:, 0] + np.sin(8 * x[:, 0] * x[:, 1]) / 20)
    params = {"objective": "l1", "learning_rate": 0.5, "monotone_constraints": [1, 0]}

    booster = fit(x, y, 8, device_type=device, **params)

    freer = fit(x, y, 8, monotone_constraints_method="intermediate", **params)
    assert np.abs(booster.predict(x) - y).mean() < 1.2 * np.abs(freer.predict(x) - y).mean()
    probes = np.column_stack([np.tile(np.linspace(0, 1, 50), 40), np.repeat(x[:40, 1], 50)])
    assert np.diff(booster.predict(probes).reshape(40, 50)).min() >= 0
    assert trees_text(booster) == trees_text(fit(x, y, 8, **params))


def test_memory_goes_back_to_the_driver_with_the_last_buffer(gpu_backend, monkeypatch):
    backend, trims = GpuBackend(gpu_backend.runtime), []
    monkeypatch.setattr(backend.runtime, "trim", lambda: trims.append(True))
    monkeypatch.setattr("emberboost.binning.binned_set.select_backend", lambda *_: backend)
    monkeypatch.setattr("emberboost.boosting.gbdt.select_backend", lambda *_, **__: backend)
    gc.disable()  # Dropping the model must be enough: a reference cycle would hold the memory for long.
    try:
        booster = fit(*mixed_table(0, 500), 2, device_type=backend.device_type)
        del booster
        assert trims
        assert backend._placement._tenancy() is None
    finally:
        gc.enable()
