"""Any mix of options gives one model, whatever the device, the thread count and the shards."""

import hashlib
import json

import numpy as np
import pytest

from boosting_kit import draws
from emberboost.binning.binned_set import BinnedSet
from emberboost.boosting.gbdt import GBDT
from emberboost.data import read_table, read_targets, read_training_table
from emberboost.model import write_text
from emberboost.params import resolve_params
from loss_kit import labels_for, on_shards
from tree_cases import MIXED_CATEGORICAL, fit, mixed_table, trees_text

OBJECTIVES = {
    "regression": "l2,l1",
    "binary": "auc,binary_logloss",
    "multiclass": "multi_logloss,auc_mu",
    "quantile": "quantile",
    "lambdarank": "ndcg,map",
    "poisson": "poisson",
    "regression_l1": "l1",
    "multiclassova": "multi_error",
    "huber": "huber",
    "rank_xendcg": "ndcg",
    "tweedie": "tweedie",
    "cross_entropy": "cross_entropy",
    "mape": "mape",
    "multi:softprob": "multi_logloss",
    "gamma": "gamma",
    "fair": "fair",
    "cross_entropy_lambda": "cross_entropy_lambda",
}
SAMPLING = [
    {},
    {"bagging_fraction": 0.7, "bagging_freq": 2},
    {"bagging_fraction": 0.6, "bagging_freq": 1, "bagging_by_query": True},
    {"pos_bagging_fraction": 0.8, "neg_bagging_fraction": 0.5, "bagging_freq": 1},
    {"data_sample_strategy": "goss", "learning_rate": 0.6, "top_rate": 0.3, "other_rate": 0.3},
]
BOOSTING = [
    {},
    {"boosting": "dart", "drop_rate": 0.6, "skip_drop": 0.1},
    {"boosting": "dart", "drop_rate": 0.6, "uniform_drop": True, "xgboost_dart_mode": True},
    {"boosting": "rf", "feature_fraction": 0.8},
]
EXTRAS = [
    {"feature_fraction": 0.7},
    {"feature_fraction_bynode": 0.6},
    {"extra_trees": True},
    {"use_quantized_grad": True, "num_grad_quant_bins": 16},
    {"use_quantized_grad": True, "quant_train_renew_leaf": True},
    {"interaction_constraints": [[0, 1, 4, 7], [1, 2, 5, 6]]},
    {"feature_contri": [1, 0.5, 2, 1, 1, 0.3, 1, 1]},
    {"max_bin_by_feature": [15, 300, 7, 255, 255, 255, 255, 63]},
    {"lambda_l1": 0.5, "lambda_l2": 2, "max_delta_step": 1.5},
    {"path_smooth": 5, "max_depth": 3},
    {"boost_from_average": False},
    {"cegb_penalty_split": 1e-4, "cegb_penalty_feature_lazy": [1e-4] * 8, "cegb_penalty_feature_coupled": [0.1] * 8},
]
QUERY_ROWS, N_ROWS = 20, 1200


def random_job(seed, folder):
    rng = np.random.default_rng(seed)
    x, signal = mixed_table(seed, N_ROWS, n_levels=30)
    objective = list(OBJECTIVES)[seed % len(OBJECTIVES)]
    params = {"objective": objective, "metric": OBJECTIVES[objective], "num_class": 4 if "multi" in objective else 1}
    params |= {"verbosity": -1, "seed": seed, "num_leaves": int(rng.integers(3, 14)), "min_data_per_group": 10}
    for options in (SAMPLING[seed % len(SAMPLING)], BOOSTING[rng.integers(len(BOOSTING))]):
        params |= options
    for options in EXTRAS:
        params |= options if rng.random() < 0.25 else {}
    if seed % 3 == 0 and objective != "regression_l1":
        params |= {"linear_tree": True, "linear_lambda": 0.5}
    elif seed % 3 == 1:
        params["monotone_constraints"] = [1, -1, 0, 0, 0, 0, 0, 1]
        params["monotone_constraints_method"] = str(rng.choice(["basic", "intermediate", "advanced"]))
    if rng.random() < 0.2:
        path = folder / "forced.json"
        path.write_text(json.dumps({"feature": 7, "threshold": 0.2}))
        params["forcedsplits_filename"] = str(path)
    weight = rng.uniform(0.3, 2, N_ROWS) if rng.random() < 0.5 else None
    return x.astype(rng.choice(["f4", "f8"])), labels_for(objective, rng, signal / 3), weight, params


def train(job, cuts, **device):
    """Return each shard's trees and metrics. A shard's validation set is its own rows again."""
    x, y, weight, given = job
    params = resolve_params(given | device, warn=False)

    def work(rows, collective):
        table, schema = read_training_table(x[rows], categorical_feature=MIXED_CATEGORICAL)
        weights, group = None if weight is None else weight[rows], [QUERY_ROWS] * (table.n_rows // QUERY_ROWS)
        targets = read_targets(table.n_rows, y[rows], weights, None, group, None)
        binned = BinnedSet.build(table, schema, params, collective=collective)
        trainer = GBDT(params, binned, targets, schema, collective=collective)
        trainer.add_validation(BinnedSet.build(read_table(x[rows], schema), schema, params, binned), targets)
        metrics = []
        for _ in range(5):
            trainer.update()
            metrics.append((trainer.evaluate(0), trainer.evaluate(1)))
        assert sum(tree.n_leaves > 1 for tree in trainer.forest.trees) >= 3
        return write_text(trainer.forest), metrics

    return on_shards(cuts, work)


@pytest.mark.parametrize("seed", range(2 * len(OBJECTIVES)))
def test_devices_give_equal_trees_and_metrics(gpu_device, seed, tmp_path):
    job = random_job(seed, tmp_path)
    assert train(job, [0, N_ROWS], device_type=gpu_device) == train(job, [0, N_ROWS], device_type="cpu"), job[-1]


@pytest.mark.parametrize("seed", range(2 * len(OBJECTIVES)))
def test_shards_and_threads_give_equal_trees_and_metrics(seed, tmp_path):
    job = random_job(seed, tmp_path)
    whole = train(job, [0, N_ROWS], device_type="cpu", num_threads=2)
    assert train(job, [0, 14 * QUERY_ROWS, N_ROWS], device_type="cpu", num_threads=1) == 2 * whole, job[-1]


@pytest.mark.parametrize("objective", ["regression", "quantile"])
def test_rows_enough_for_many_lanes_and_counters_give_equal_trees(gpu_device, objective):
    x, y = mixed_table(0, 40_000)
    params = {**SAMPLING[-1], **EXTRAS[4], "objective": objective, "linear_tree": True, "num_leaves": 8}
    models = fit(x, y, 4, device_type=gpu_device, **params), fit(x, y, 4, num_threads=3, **params)
    assert trees_text(models[0]) == trees_text(models[1])


GOLDEN = [
    ({}, "1df2b3a5681f6159"),
    ({"objective": "binary", "bagging_fraction": 0.7, "bagging_freq": 1, "feature_fraction": 0.8}, "99e47389d9174faa"),
    ({"objective": "multiclass", "num_class": 3, "boosting": "goss", "learning_rate": 0.5}, "081dbb7c21047251"),
    (
        {"objective": "quantile", "boosting": "dart", "drop_rate": 0.5, "monotone_constraints": [1, 0, 0, 0, 0]},
        "08172aed9dd1359e",
    ),
    ({"objective": "poisson", "boosting": "rf", "feature_fraction": 0.6, "extra_trees": True}, "c12d48ee81f457ba"),
    ({"linear_tree": True, "use_quantized_grad": True}, "6932d02a764c1698"),
]


@pytest.mark.parametrize(("params", "digest"), GOLDEN)
def test_pinned_models_do_not_change(device, params, digest):
    """The table takes only exact arithmetic, so that it is the same on every machine. Change a hash only on purpose."""
    x = draws(1, 0, 0, 5000).reshape(1000, 5)
    x[:, 4] = np.floor(12 * x[:, 4])
    y = 2 * x[:, 0] + 3 * x[:, 1] * x[:, 2] + x[:, 3] + x[:, 4] % 3 / 2
    x[::9, 1] = np.nan
    y = {"binary": y > 2.5, "multiclass": np.digitize(y, [2, 3])}.get(params.get("objective"), y)
    model = fit(x, y, 6, data={"categorical_feature": [4]}, num_leaves=8, device_type=device, **params)
    assert hashlib.sha256(trees_text(model).encode()).hexdigest()[:16] == digest
