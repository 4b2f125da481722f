"""Sparse rows grow the trees that the same values grow when they are dense."""

import json

import lightgbm
import numpy as np
import pytest
import scipy.sparse

import emberboost
from emberboost.binning.binned_set import BinnedSet
from emberboost.boosting.gbdt import GBDT
from emberboost.data import read_table, read_targets, read_training_table
from emberboost.model import write_text
from emberboost.params import resolve_params
from emberboost.tree.histogram import sparse_cpu
from loss_kit import labels_for, on_shards
from sparse_cases import N_COLUMNS, SPARSE_CATEGORICAL, compressed, sparse_table
from tree_cases import assert_same_splits, fit, trees_text

N_ROWS = 1500
SIGNS = [1, -1, 0, 0, 0, 0, 0, 1, 1, -1] + [0] * (N_COLUMNS - 10)
OPTIONS = [
    {},
    {"zero_as_missing": True},
    {"use_missing": False, "enable_bundle": False},
    {"max_bin": 400, "min_data_in_bin": 1},
    {"objective": "binary", "bagging_fraction": 0.7, "bagging_freq": 1, "feature_fraction": 0.7},
    {"objective": "multiclass", "num_class": 4, "data_sample_strategy": "goss", "learning_rate": 0.6},
    {"objective": "regression_l1", "bagging_fraction": 0.8, "bagging_freq": 2},
    {"boosting": "dart", "drop_rate": 0.6, "skip_drop": 0.1, "feature_fraction_bynode": 0.5},
    {"boosting": "rf", "feature_fraction": 0.6, "extra_trees": True},
    {"monotone_constraints": SIGNS, "monotone_penalty": 1.5, "path_smooth": 3},
    {"interaction_constraints": [list(range(0, N_COLUMNS, 2)), list(range(30))]},
    {"use_quantized_grad": True, "quant_train_renew_leaf": True, "max_depth": 3, "num_leaves": 31},
    {"linear_tree": True, "linear_lambda": 0.5},
    {"histogram_pool_size": 0.01, "num_leaves": 40},
    {"histogram_pool_size": 0.2, "num_leaves": 40, "lambda_l1": 0.3},
    {"num_leaves": 2},
    {
        "monotone_constraints": SIGNS,
        "monotone_constraints_method": "advanced",
        "bagging_fraction": 0.7,
        "bagging_freq": 1,
    },
    {"cegb_penalty_feature_lazy": [1e-3] * N_COLUMNS, "cegb_penalty_feature_coupled": [0.1] * N_COLUMNS},
    {"objective": "multiclass", "num_class": 4, "multi_strategy": "multi_output_tree", "max_bin": 400},
]


def make_job(seed, options):
    rng = np.random.default_rng(seed)
    x, signal = sparse_table(seed, N_ROWS)
    params = {"objective": "regression", "verbosity": -1, "seed": seed, "num_leaves": 14, "min_data_per_group": 10}
    params |= {"min_data_in_leaf": int(rng.choice([1, 5, 20])), "bin_construct_sample_cnt": 1000, **options}
    return x.astype(rng.choice(["f4", "f8"])), labels_for(params["objective"], rng, signal), params


def train(job, forms, cuts=(0, N_ROWS), **device):
    """Return each shard's model and metrics. `forms` turn the shards' rows into their input."""
    x, y, given = job
    params = resolve_params({"device_type": "cpu"} | given | device, warn=False)

    def work(rows, collective):
        data = forms[collective.rank](x[rows])
        schema = read_training_table(x, categorical_feature=SPARSE_CATEGORICAL)[1]
        table = read_table(data, schema)
        targets = read_targets(N_ROWS, y, None, None, None, None).take(np.arange(N_ROWS)[rows])
        binned = BinnedSet.build(table, schema, params, collective=collective)
        assert binned.is_sparse == (scipy.sparse.issparse(data) and table.n_rows > 0)
        trainer = GBDT(params, binned, targets, schema, collective=collective)
        trainer.add_validation(BinnedSet.build(table, schema, params, binned), targets)
        metrics = []
        for _ in range(4):
            trainer.update()
            metrics.append((trainer.evaluate(0), trainer.evaluate(1)))
        assert all(tree.n_leaves > 1 for tree in trainer.forest.trees)
        return write_text(trainer.forest), metrics

    return on_shards(list(cuts), work)


@pytest.mark.parametrize("case", range(len(OPTIONS)))
def test_sparse_input_gives_the_trees_and_metrics_of_dense_input(device, case):
    job = make_job(case, OPTIONS[case])
    assert train(job, [compressed], device_type=device) == train(job, [np.asarray])


@pytest.mark.parametrize("case", [0, 4, 5, 6, 13, 17])
def test_shards_agree_whatever_holds_their_rows(device, case):
    job = make_job(100 + case, OPTIONS[case])
    forms = [scipy.sparse.csc_matrix, np.asarray, compressed, compressed]
    assert train(job, forms, (0, 500, 600, 600, N_ROWS), device_type=device) == 4 * train(job, [np.asarray])


def test_forced_splits_and_bins(device, tmp_path):
    splits, bins = tmp_path / "splits.json", tmp_path / "bins.json"
    splits.write_text(json.dumps({"feature": 8, "threshold": 0.2, "left": {"feature": 2, "threshold": -0.5}}))
    bins.write_text(json.dumps([{"feature": f, "bin_upper_bound": [-0.5, 0.2, 1]} for f in (70, 8, 2)]))
    job = make_job(0, {"forcedsplits_filename": str(splits), "forcedbins_filename": str(bins)})
    assert train(job, [compressed], device_type=device) == train(job, [np.asarray])


def test_rows_enough_for_many_blocks_and_threads(device):
    x, y = sparse_table(0, 40_000)
    params = {"num_leaves": 20, "bagging_fraction": 0.8, "bagging_freq": 1}
    sparse = fit(compressed(x), y, 2, device_type=device, num_threads=3, **params)
    assert trees_text(sparse) == trees_text(fit(x, y, 2, **params))


def test_sums_in_batches_and_trees_of_many_leaves(device, monkeypatch):
    monkeypatch.setattr(sparse_cpu, "BLOCK_NONZEROS", 500)
    x, y = sparse_table(1)
    params = {"num_leaves": 300, "min_data_in_leaf": 2}
    assert trees_text(fit(compressed(x), y, 1, device_type=device, **params)) == trees_text(fit(x, y, 1, **params))


@pytest.mark.parametrize("linear_tree", [False, True])
def test_continuing_rolling_back_and_refitting(device, linear_tree):
    x, y = sparse_table(2)
    x, texts = np.clip(x, -9, 50), []
    for data, device_type in ((compressed(x), device), (x, "cpu")):
        params = {"verbosity": -1, "device_type": device_type, "num_leaves": 8, "linear_tree": linear_tree}
        first = fit(data, y, 2, **params)
        model = emberboost.train(params, emberboost.Dataset(data, y), 2, init_model=first, keep_training_booster=True)
        model.rollback_one_iter().update()
        texts.append((trees_text(model), trees_text(model.refit(data, -y))))
    assert texts[0] == texts[1]


def test_splits_match_lightgbm():
    rng = np.random.default_rng(0)
    x = scipy.sparse.random(4000, 300, 0.03, "csr", random_state=rng, data_rvs=lambda n: rng.normal(size=n))
    y = x @ rng.normal(size=300) + 0.1 * rng.normal(size=4000)
    assert_same_splits(fit(x, y, num_leaves=12), fit(x, y, library=lightgbm, num_leaves=12))


def test_a_table_too_wide_to_be_dense_trains_and_predicts():
    """As bytes it would take 200 GB."""
    n_rows, n_columns, rng = 100_000, 2_000_000, np.random.default_rng(0)
    columns = np.column_stack([rng.integers(4, size=n_rows), rng.integers(4, n_columns, n_rows)])
    x = scipy.sparse.csr_matrix((np.ones(2 * n_rows), columns.ravel(), 2 * np.arange(n_rows + 1)), (n_rows, n_columns))
    y = columns[:, 0].astype(float)
    # Gradients keep about 20 bits.
    np.testing.assert_allclose(fit(x, y, 1, learning_rate=1.0).predict(x), y, atol=1e-5)
