"""Each parameter changes a result, or is listed as internal and changes nothing, or raises."""

import json
from pathlib import Path

import numpy as np
import pytest

import emberboost as lgb
from emberboost.params import INTERNAL_PARAMS, SPECS, resolve_params, spellings, table
from emberboost.params.unbuilt import UNBUILT

BINARY = {"objective": "binary"}
CLASSES = {"objective": "multiclass", "num_class": 3}
RANKING = {"objective": "lambdarank"}
BAGGING = {"bagging_freq": 1, "bagging_fraction": 0.5}
GOSS = {"data_sample_strategy": "goss", "learning_rate": 0.9}
DART = {"boosting": "dart", "skip_drop": 0.0, "drop_rate": 0.6}
MONOTONE = {"monotone_constraints": [1, -1, 1, 0], "num_leaves": 20, "min_data_in_leaf": 5}
QUANTISED = {"use_quantized_grad": True}
CATEGORY = {"categorical_feature": [3], "min_data_per_group": 10}
SAMPLED = {"bin_construct_sample_cnt": 100}
STOPPING = {"early_stopping_round": 1, "metric": ["l2", "mape"]}
CLEAR = {**BINARY, "learning_rate": 1.0, "pred_early_stop_freq": 1, "pred_early_stop_margin": 0.5}
FILES = {
    "forcedsplits_filename": {"feature": 2, "threshold": 0.5},
    "forcedbins_filename": [{"feature": 0, "bin_upper_bound": [0.123, 0.456]}],
}

# For each name, a value other than the default, and the parameters under which it matters.
CASES = {
    "objective": ("huber", {}),
    "boosting": ("rf", BAGGING),
    "num_iterations": (2, {}),
    "learning_rate": (0.5, {}),
    "seed": (5, SAMPLED),
    "num_leaves": (3, {}),
    "max_depth": (1, {}),
    "grow_policy": ("depthwise", {"num_leaves": 6}),
    "xgboost_trees": (True, {}),
    "feature_fraction_bylevel": (0.5, {}),
    "feature_weights": ([0, 1, 1, 9], {"feature_fraction": 0.5}),
    "min_data_in_leaf": (200, {}),
    "min_sum_hessian_in_leaf": (200, {}),
    "min_gain_to_split": (200, {}),
    "lambda_l1": (20, {}),
    "lambda_l2": (20, {}),
    "max_delta_step": (0.1, {}),
    "path_smooth": (20, {}),
    "extra_trees": (True, {}),
    "extra_seed": (1, {"extra_trees": True}),
    "linear_tree": (True, {}),
    "linear_lambda": (50, {"linear_tree": True}),
    "categorical_feature": ([3], {}),
    "max_cat_to_onehot": (50, CATEGORY),
    "max_cat_threshold": (1, CATEGORY),
    "min_data_per_group": (250, CATEGORY),
    "cat_l2": (500, CATEGORY),
    "cat_smooth": (500, CATEGORY),
    "data_sample_strategy": ("goss", {"learning_rate": 0.9}),
    "bagging_fraction": (0.5, {"bagging_freq": 1}),
    "pos_bagging_fraction": (0.5, {**BINARY, "bagging_freq": 1}),
    "neg_bagging_fraction": (0.5, {**BINARY, "bagging_freq": 1}),
    "bagging_freq": (2, BAGGING),
    "bagging_by_query": (True, RANKING | BAGGING),
    "bagging_seed": (1, BAGGING),
    "top_rate": (0.5, GOSS),
    "other_rate": (0.5, GOSS),
    "feature_fraction": (0.5, {}),
    "feature_fraction_bynode": (0.5, {}),
    "feature_fraction_seed": (1, {"feature_fraction": 0.5}),
    "drop_rate": (0.2, DART),
    "max_drop": (1, DART),
    "skip_drop": (1.0, DART),
    "uniform_drop": (True, DART | {"num_iterations": 20}),
    "xgboost_dart_mode": (True, DART),
    "one_drop": (True, DART | {"drop_rate": 0.01}),
    "normalize_type": ("forest", DART),
    "num_parallel_tree": (2, BAGGING),
    "drop_seed": (1, DART),
    "monotone_constraints": ([-1, 0, 0, 0], {}),
    "monotone_constraints_method": ("intermediate", MONOTONE),
    "monotone_penalty": (2, MONOTONE),
    "interaction_constraints": ([[0], [1, 2, 3]], {}),
    "feature_contri": ([0.01, 1, 1, 1], {}),
    "multi_strategy": ("multi_output_tree", CLASSES),
    "forcedsplits_filename": ("forcedsplits_filename", {}),
    "cegb_tradeoff": (0.01, {"cegb_penalty_split": 0.5}),
    "cegb_penalty_split": (0.5, {}),
    "cegb_penalty_feature_lazy": ([5, 0, 0, 0], {}),
    "cegb_penalty_feature_coupled": ([5000, 0, 0, 0], {}),
    "use_quantized_grad": (True, {}),
    "num_grad_quant_bins": (16, QUANTISED),
    "quant_train_renew_leaf": (True, QUANTISED),
    "stochastic_rounding": (False, QUANTISED),
    "num_class": (4, CLASSES),
    "boost_from_average": (False, {}),
    "is_unbalance": (True, BINARY),
    "scale_pos_weight": (3, BINARY),
    "sigmoid": (3, BINARY | {"lambda_l2": 5}),
    "reg_sqrt": (True, {}),
    "alpha": (0.2, {"objective": "huber"}),
    "fair_c": (3, {"objective": "fair"}),
    "poisson_max_delta_step": (0.1, {"objective": "poisson"}),
    "tweedie_variance_power": (1.1, {"objective": "tweedie"}),
    "aft_loss_distribution": ("extreme", {"objective": "aft"}),
    "aft_loss_distribution_scale": (0.5, {"objective": "aft"}),
    "lambdarank_truncation_level": (2, RANKING),
    "lambdarank_norm": (False, RANKING),
    "lambdarank_pair_method": ("mean", {"objective": "rank:ndcg"}),
    "lambdarank_num_pair_per_sample": (2, {"objective": "rank:ndcg"}),
    "lambdarank_score_normalization": (False, {"objective": "rank:ndcg"}),
    "ndcg_exp_gain": (False, {"objective": "rank:ndcg"}),
    "huber_slope": (30, {"objective": "reg:pseudohubererror"}),
    "lambdarank_position_bias_regularization": (5, RANKING),
    "label_gain": ([0, 1, 50], RANKING),
    "objective_seed": (1, {"objective": "rank_xendcg"}),
    "metric": ("l1", {}),
    "eval_at": ([7], RANKING),
    "multi_error_top_k": (2, CLASSES | {"metric": "multi_error"}),
    "auc_mu_weights": ([0, 1, 9, 2, 0, 1, 1, 5, 0], CLASSES | {"metric": "auc_mu"}),
    "early_stopping_round": (1, {"early_stopping_min_delta": 9}),
    "early_stopping_min_delta": (9, STOPPING),
    "first_metric_only": (True, STOPPING | {"early_stopping_min_delta": 0.1}),
    "max_bin": (5, {}),
    "max_bin_by_feature": ([3, 9, 9, 9], {}),
    "min_data_in_bin": (100, {}),
    "bin_construct_sample_cnt": (50, {}),
    "data_random_seed": (9, SAMPLED),
    "use_missing": (False, {}),
    "zero_as_missing": (True, {}),
    "forcedbins_filename": ("forcedbins_filename", {"max_bin": 5}),
    "start_iteration_predict": (2, {}),
    "num_iteration_predict": (2, {}),
    "predict_raw_score": (True, BINARY),
    "predict_leaf_index": (True, {}),
    "predict_contrib": (True, {}),
    "pred_early_stop": (True, CLEAR),
    "pred_early_stop_freq": (3, CLEAR | {"pred_early_stop": True}),
    "pred_early_stop_margin": (50, CLEAR | {"pred_early_stop": True}),
}
# These act on files, logs, devices or a refit rather than on one fit's results, so other tests cover them.
ELSEWHERE = table.names_in(table.command, table.file, table.device, table.network) | {
    "verbosity",
    "saved_feature_importance_type",
    "refit_decay_rate",
    "target_statistics",
    "scores_are_logits",
    "machine_list_filename",
    "local_listen_port",
    "predict_disable_shape_check",
}


def outcome(params):
    """The predictions and the validation curves of a small fit."""
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=(900, 3)), rng.integers(12, size=900)])
    y = X[:, 0] - X[:, 1] + np.sin(3 * X[:, 0] * X[:, 2]) + np.sin(5 * X[:, 3]) + 9
    X[:80, 0], X[80:160, 1] = np.nan, 0
    objective = params.get("objective")
    if objective in ("binary", "multiclass", "lambdarank", "rank:ndcg", "rank_xendcg"):
        y = np.digitize(y, [10] if objective == "binary" else [8, 10])
    if objective == "aft":
        y = np.column_stack([y, np.where(y < 10, y, np.inf)])

    def dataset(rows):
        ranks = {"group": [30] * (len(X[rows]) // 30), "position": np.arange(900)[rows] % 5}
        return lgb.Dataset(X[rows], y[rows], **(ranks if "rank" in str(objective) else {}))

    history, params = {}, {"num_leaves": 8, "verbosity": -1, "device_type": "cpu"} | params
    model = lgb.train(
        params, dataset(slice(600)), 6, [dataset(slice(600, None))], callbacks=[lgb.record_evaluation(history)]
    )
    return model.predict(X, **params).tolist(), history


def other_value(spec):
    if spec.name == "tree_learner":
        return "data"
    return not spec.default if spec.type is bool else spec.default + ("x" if spec.type is str else 1)


def test_no_parameter_is_unaccounted_for():
    assert SPECS.keys() - CASES.keys() - INTERNAL_PARAMS - UNBUILT.keys() - ELSEWHERE == set()


def test_the_command_line_writes_the_chosen_importances_and_result_file(tmp_path, monkeypatch):
    from emberboost.cli import main

    monkeypatch.setattr("emberboost.base.log._registered", None)  # The command line registers a logger.
    monkeypatch.chdir(tmp_path)
    np.savetxt("rows.csv", np.arange(200.0).reshape(100, 2), delimiter=",")
    stump = ["num_trees=1", "num_leaves=2", "min_data_in_bin=1"]
    main(["data=rows.csv", *stump, "saved_feature_importance_type=1", "model_out=m.txt"])
    main(["task=predict", "data=rows.csv", "model_in=m.txt", "output_result=out.txt"])
    assert "\nColumn_0=250000\n" in Path("m.txt").read_text()  # 100 labels, each 50 from the mean by halves.
    assert np.loadtxt("out.txt").shape == (100,)


@pytest.mark.parametrize("name", CASES)
def test_a_parameter_changes_the_result_under_every_alias(name, tmp_path, monkeypatch):
    value, context = CASES[name]
    monkeypatch.chdir(tmp_path)
    if name in FILES:
        Path(name).write_text(json.dumps(FILES[name]))
    assert outcome(context | {name: value}) != outcome(context)
    rest = {key: item for key, item in context.items() if key != name}
    assert len({resolve_params(rest | {alias: value}, warn=False) for alias in spellings(name)}) == 1


def test_the_internal_parameters_change_nothing():
    assert outcome({name: other_value(SPECS[name]) for name in INTERNAL_PARAMS}) == outcome({})


def test_a_machine_list_does_not_stop_a_fit_on_one_machine():
    cluster = {"num_machines": 1, "local_listen_port": 12401, "machine_list_file": "mlist.txt"}
    assert outcome(cluster) == outcome({})
    with pytest.raises(lgb.InputError, match="num_machines=2"):
        outcome(cluster | {"num_machines": 2})


@pytest.mark.parametrize("name", sorted(UNBUILT))
def test_what_cannot_be_honoured_raises(name):
    with pytest.raises(lgb.InputError, match=f"{name}=.* is not supported"):
        resolve_params({name: other_value(SPECS[name])})
