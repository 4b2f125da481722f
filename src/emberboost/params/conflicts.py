"""Settle parameters that bear on each other, as LightGBM does."""

from typing import Any

from emberboost.base import log
from emberboost.base.errors import InputError
from emberboost.params.choices import METRICS, MULTICLASS_METRICS, MULTICLASS_OBJECTIVES
from emberboost.params.table import MAX_LEAVES, Params

_DERIVED_SEEDS = (
    "data_random_seed",
    "bagging_seed",
    "drop_seed",
    "feature_fraction_seed",
    "objective_seed",
    "extra_seed",
)
_NEGLIGIBLE = 1e-15


def settle(params: Params, given: dict[str, Any], warn: bool) -> None:
    """Complete a `Params` under construction; `given` is its attribute dict, which holds only what was set."""
    notes: list[str] = []
    if "seed" in given:
        _derive_seeds(given)
    given["metric"] = given.get("metric") or (METRICS.main_spelling.get(params.objective, params.objective),)
    if "eval_at" in given:
        given["eval_at"] = tuple(sorted(params.eval_at))
    if params.force_col_wise and params.force_row_wise:
        given["force_row_wise"] = False
        notes.append("force_col_wise and force_row_wise ask for opposite layouts; force_col_wise is followed.")
    _check_classes(params)
    _settle_tree(params, given, notes)
    _settle_sampling(params, given, notes)
    if warn:
        for note in notes:
            log.warning(note)


def _derive_seeds(given: dict[str, Any]) -> None:
    """The values are LightGBM's, so that both libraries record the same seeds in a model file."""
    state = given["seed"]
    for name in _DERIVED_SEEDS:
        state = (214013 * state + 2531011) & 0xFFFFFFFF
        given.setdefault(name, ((state >> 16) & 0x7FFF) % 0x7FFF)


def _check_classes(params: Params) -> None:
    multiclass = params.objective in MULTICLASS_OBJECTIVES or (params.objective == "custom" and params.num_class > 1)
    if multiclass and params.num_class == 1:
        raise InputError(
            "Number of classes should be specified and greater than 1 for multiclass training. "
            f"Set num_class, which objective={params.objective} needs."
        )
    if not multiclass and params.num_class > 1 and params.task == "train":
        raise InputError(
            f"Number of classes must be 1 for non-multiclass training, but num_class={params.num_class} "
            f"came with objective={params.objective}. Remove num_class, or use objective=multiclass."
        )
    for metric in params.metric:
        if metric != "custom" and metric in METRICS.spellings and (metric in MULTICLASS_METRICS) != multiclass:
            raise InputError(
                f"Multiclass objective and metrics don't match: objective={params.objective}, metric={metric}."
            )
    if params.auc_mu_weights and len(params.auc_mu_weights) != params.num_class**2:
        raise InputError(
            f"auc_mu_weights must have {params.num_class**2} elements, but found {len(params.auc_mu_weights)}."
        )


def _settle_tree(params: Params, given: dict[str, Any], notes: list[str]) -> None:
    if params.max_depth > 0 and "num_leaves" not in given:
        full_tree = 2 ** min(params.max_depth, MAX_LEAVES.bit_length() - 1)
        if full_tree > params.num_leaves:
            notes.append(
                f"max_depth={params.max_depth} has room for {full_tree} leaves, but trees stop at the default "
                f"num_leaves={params.num_leaves}. Set num_leaves too."
            )
        else:
            given["num_leaves"] = full_tree
    if params.path_smooth > _NEGLIGIBLE and params.min_data_in_leaf < 2:
        given["min_data_in_leaf"] = 2
        notes.append("min_data_in_leaf is raised to 2, the least that path_smooth allows.")
    if params.min_data_in_leaf == 0 and params.min_sum_hessian_in_leaf <= _NEGLIGIBLE:
        given["min_data_in_leaf"] = 1
        notes.append("min_data_in_leaf is raised to 1, because min_sum_hessian_in_leaf is 0 too.")
    if params.linear_tree and params.zero_as_missing:
        raise InputError("zero_as_missing must be false when fitting linear trees.")
    if params.linear_tree and params.objective == "regression_l1":
        raise InputError("Cannot use regression_l1 objective when fitting linear trees. Try objective=huber.")
    if params.feature_fraction_bynode < 1 and params.monotone_constraints_method != "basic":
        notes.append(
            f"monotone_constraints_method={params.monotone_constraints_method} does not go with "
            "feature_fraction_bynode; the basic method is used."
        )
        given["monotone_constraints_method"] = "basic"
    if 0 < params.max_depth <= params.monotone_penalty:
        notes.append("monotone_penalty is at least max_depth, so no monotone feature will be used.")


def _settle_sampling(params: Params, given: dict[str, Any], notes: list[str]) -> None:
    if params.boosting == "goss":
        given.update(boosting="gbdt", data_sample_strategy="goss")
    drops_rows = min(params.bagging_fraction, params.pos_bagging_fraction, params.neg_bagging_fraction) < 1
    if params.num_parallel_tree > 1 and params.boosting != "gbdt":
        raise InputError("num_parallel_tree goes neither with dropout nor with boosting=rf. Leave out one of the two.")
    if params.data_sample_strategy == "gradient_based":
        if params.bagging_by_query or params.bagging_freq > 1:
            raise InputError(
                "data_sample_strategy=gradient_based draws single rows in every round. Leave out bagging_by_query "
                "and bagging_freq."
            )
        given["bagging_freq"] = 1
    if drops_rows and params.bagging_freq <= 0:
        notes.append(
            "bagging_fraction (subsample) has no effect while bagging_freq (subsample_freq) is 0. "
            "Set it to 1 to draw new rows every round."
        )
    if params.data_sample_strategy == "goss":
        if params.bagging_freq > 0 and params.bagging_fraction < 1:
            raise InputError("Cannot use bagging in GOSS. Remove bagging_fraction, or data_sample_strategy=goss.")
        if params.top_rate + params.other_rate > 1 or min(params.top_rate, params.other_rate) == 0:
            raise InputError("GOSS needs top_rate and other_rate above 0, with a sum of at most 1.")
        if params.bagging_by_query:
            given["bagging_by_query"] = False
            notes.append("bagging_by_query is turned off, because GOSS draws single rows.")
    elif params.boosting == "rf" and not (params.bagging_freq > 0 and drops_rows) and params.feature_fraction == 1:
        raise InputError(
            "boosting=rf would grow the same tree every round. Set bagging_fraction below 1 with bagging_freq=1, "
            "or feature_fraction below 1."
        )
