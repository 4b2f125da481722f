"""Seeded tables, and ways to compare the trees grown on them."""

import re

import numpy as np

import emberboost
from emberboost.binning.binned_set import BinnedSet
from emberboost.boosting.gbdt import GBDT
from emberboost.data import read_targets, read_training_table
from emberboost.model import write_text
from emberboost.params import resolve_params
from loss_kit import on_shards


def numeric_table(seed, n_rows=3000, n_columns=6):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n_rows, n_columns))
    x[:, -1] = rng.integers(-2, 4, n_rows)
    signal = 2 * x[:, 0] + np.sin(3 * x[:, 1]) + x[:, 2] * x[:, 3] + (x[:, -1] == 1)
    return x, signal + 0.3 * rng.normal(size=n_rows)


MIXED_CATEGORICAL = [4, 5, 6]


def mixed_table(seed, n_rows=4000, n_levels=400):
    """Missing values that matter, zeros, a constant, and categories with few, some and many levels."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n_rows, 8))
    x[:, 2] *= rng.random(n_rows) < 0.4
    x[:, 3] = 7
    y = x[:, 0] + np.abs(x[:, 1]) + x[:, 2] + 0.3 * rng.normal(size=n_rows)
    for column, levels in zip(MIXED_CATEGORICAL, (3, 40, n_levels), strict=True):
        codes = rng.integers(levels, size=n_rows)
        x[:, column] = codes
        y += rng.normal(size=levels)[codes]
    for column, effect in ((0, 2.0), (1, -2.0), (5, 1.0)):
        is_missing = rng.random(n_rows) < 0.1
        x[is_missing, column] = np.nan
        y += effect * is_missing
    return x, y


def fit(x, y, rounds=3, library=emberboost, data=None, **params):
    params = {"objective": "regression", "verbosity": -1, "device_type": "cpu", **params}
    return library.train(params, library.Dataset(x, y, **(data or {})), rounds)


def train_on_shards(x, y, data, params, cuts):
    """Return each shard's model text and training metrics after three rounds."""
    params, categorical = resolve_params({"verbosity": -1} | params), data.get("categorical_feature", "auto")

    def train(rows, collective):
        table, schema = read_training_table(x[rows], categorical_feature=categorical)
        weight = None if data.get("weight") is None else data["weight"][rows]
        targets = read_targets(table.n_rows, y[rows], weight, None, None, None)
        binned = BinnedSet.build(table, schema, params, collective=collective)
        trainer = GBDT(params, binned, targets, schema, collective=collective)
        for _ in range(3):
            trainer.update()
        return between_headers(write_text(trainer.forest)), trainer.evaluate(0)

    return on_shards(cuts, train)


def between_headers(text):
    return text[text.index("Tree=0") : text.index("end of trees")]


def trees_text(booster):
    """The model's trees as text, which holds every bit of them."""
    return between_headers(booster.model_to_string())


def tree_field(booster, name):
    """One array for each tree."""
    return [np.array(line.split(), float) for line in re.findall(rf"^{name}=(.*)$", trees_text(booster), re.MULTILINE)]


def assert_same_splits(ours, theirs):
    for name in (
        "split_feature",
        "threshold",
        "decision_type",
        "left_child",
        "right_child",
        "leaf_count",
        "cat_threshold",
    ):
        assert [a.tolist() for a in tree_field(ours, name)] == [a.tolist() for a in tree_field(theirs, name)], name
    # Gradients keep about 20 bits, and LightGBM writes some fields with six digits.
    for name in ("leaf_value", "leaf_weight", "internal_value", "internal_weight", "split_gain", "shrinkage"):
        values = [np.concatenate(tree_field(booster, name)) for booster in (ours, theirs)]
        np.testing.assert_allclose(*values, rtol=1e-4, atol=2e-6, err_msg=name)
