"""Translate parameters into what a grower reads."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from emberboost.base.errors import InputError
from emberboost.binning.bins import Bins
from emberboost.data.schema import Schema
from emberboost.formulas.maths import power
from emberboost.params import Params
from emberboost.tree.constraints.forced_file import read_forced_splits
from emberboost.tree.state import ADVANCED, BASIC, INTERMEDIATE, Cost, TreeParams

_METHODS = {"basic": BASIC, "intermediate": INTERMEDIATE, "advanced": ADVANCED}


@dataclass(frozen=True)
class Constraints:
    """What all trees of a grower have in common."""

    groups: np.ndarray  # u64[feature, word]: a bit for each group of interaction_constraints that holds the feature.
    feature_weights: np.ndarray  # Empty when they are equal.
    forced_splits: np.ndarray
    costs: np.ndarray  # A Cost for each feature, with cegb_tradeoff; or empty.
    monotone_method: int
    n_outputs: int  # That share each tree's splits.

    @property
    def has_lazy_costs(self) -> bool:
        return bool(self.costs["lazy"].any())

    @property
    def revisits_leaves(self) -> bool:
        return self.monotone_method != BASIC or bool(self.costs["coupled"].any())

    @property
    def is_sequential(self) -> bool:
        return self.revisits_leaves or self.has_lazy_costs


def _shares_splits(params: Params, n_outputs: int) -> bool:
    return params.multi_strategy == "multi_output_tree" and n_outputs > 1


def tree_params(
    params: Params, bins: Bins, n_outputs: int, total_rows: int, is_constant_hessian: bool, has_bag: bool
) -> np.ndarray:
    """Return a TreeParams record for each output of one model. `total_rows` counts all workers."""
    min_rows, is_xgboost, is_shared = (
        max(params.min_data_in_leaf, 1),
        params.xgboost_trees,
        _shares_splits(params, n_outputs),
    )
    max_depth = min(params.max_depth, params.num_leaves) if params.max_depth > 0 else params.num_leaves
    possible_leaves = max(min(1 << min(max_depth, 62), total_rows // min_rows), 2)
    is_clamped = params.max_delta_step > 0 or params.path_smooth > 1e-15 or any(params.monotone_constraints)
    n_features, penalty = [len(bins.features)], params.monotone_penalty
    for fraction in (params.feature_fraction, params.feature_fraction_bylevel, params.feature_fraction_bynode):
        n_features.append(max(int(n_features[-1] * fraction + (0 if is_xgboost else 0.5)), 1))
    record = TreeParams.single(
        l1=params.lambda_l1,
        l2=params.lambda_l2,
        max_step=params.max_delta_step,
        smoothing=params.path_smooth if params.path_smooth > 1e-15 else 0,
        min_gain=0 if is_shared else params.min_gain_to_split,
        min_shared_gain=params.min_gain_to_split,
        min_sum_hessian=0 if is_shared and is_xgboost else params.min_sum_hessian_in_leaf,
        min_mean_hessian=params.min_sum_hessian_in_leaf if is_shared and is_xgboost else 0,
        cat_l2=params.cat_l2,
        cat_smooth=params.cat_smooth,
        min_category_rows=1 if is_xgboost else params.cat_smooth,
        monotone_penalty=penalty,
        penalty_scale=penalty if penalty <= 1 else power(2.0, min(penalty, 1000.0) - 1),
        split_cost=params.cegb_tradeoff * params.cegb_penalty_split,
        min_rows=min_rows,
        min_group_rows=params.min_data_per_group,
        max_leaves=min(params.num_leaves, possible_leaves),
        max_depth=max_depth,
        max_one_hot=params.max_cat_to_onehot,
        max_categories=max(
            min(params.max_cat_threshold - is_xgboost, bins.max_categorical_bins // (2 - is_xgboost)), 1
        ),
        is_unconstrained=not is_clamped,
        has_split_rule=params.path_smooth > 1e-15,
        is_leaf_limited=params.num_leaves < possible_leaves,
        is_depthwise=params.grow_policy == "depthwise",
        is_shared=is_shared,
        is_xgboost=is_xgboost,
        extra_trees=params.extra_trees,
        extra_seed=params.extra_seed,
        feature_seed=params.feature_fraction_seed,
        n_tree_features=n_features[1],
        n_level_features=n_features[2],
        n_node_features=n_features[3],
        limits_nodes=n_features[3] < n_features[1] or bool(params.interaction_constraints),
        has_bag=has_bag,
        is_constant_hessian=is_constant_hessian,
    )
    records = np.repeat(record, n_outputs)
    records["output"] = np.arange(n_outputs)
    return records


def _by_feature(params: Params, name: str, bins: Bins, least: float = -np.inf) -> np.ndarray:
    """Return a parameter's value for each column that has bins, or nothing if it is not set."""
    values = getattr(params, name)
    if not values:
        return np.zeros(0)
    if len(values) != len(bins.mappers):
        raise InputError(
            f"{name} has {len(values)} values, but the data has {len(bins.mappers)} columns. Give one for each."
        )
    if min(values) < least:
        raise InputError(f"{name} holds {min(values):g}, but its values cannot be negative.")
    chosen: np.ndarray = np.array(values, np.float64)[bins.features["column"]]
    return chosen


def constrained_features(params: Params, bins: Bins, schema: Schema) -> np.ndarray:
    """Return the bins' Feature records with their monotone constraints and gain factors."""
    features = bins.features.copy()
    for name, field in (("monotone_constraints", "monotone"), ("feature_contri", "gain_factor")):
        if (values := _by_feature(params, name, bins)).size:
            features[field] = values
    for column in schema.categorical:
        if params.monotone_constraints and params.monotone_constraints[column]:
            raise InputError(
                f"The output cannot be monotone with respect to categorical column '{schema.feature_names[column]}', "
                "as categories have no order. Set its entry of monotone_constraints to 0."
            )
    return features


def read_constraints(params: Params, bins: Bins, schema: Schema, n_outputs: int) -> Constraints:
    costs, weights = np.zeros(len(bins.features), Cost.dtype), _by_feature(params, "feature_weights", bins, least=0)
    for kind in ("coupled", "lazy"):
        if (values := _by_feature(params, f"cegb_penalty_feature_{kind}", bins, least=0)).size:
            costs[kind] = params.cegb_tradeoff * values
    if weights.size and not 0 < weights.sum() < np.inf:
        raise InputError("feature_weights must be finite, and above 0 for at least one column that is not constant.")
    constraints = Constraints(
        _interaction_groups(params, bins),
        weights,
        read_forced_splits(params.forcedsplits_filename, bins, schema),
        costs if costs["coupled"].any() or costs["lazy"].any() else costs[:0],
        _METHODS[params.monotone_constraints_method] if any(params.monotone_constraints) else BASIC,
        n_outputs if _shares_splits(params, n_outputs) else 1,
    )
    if constraints.n_outputs > 1 and (constraints.monotone_method != BASIC or constraints.forced_splits.size):
        raise InputError(
            "multi_strategy='multi_output_tree' cannot be combined with forced splits, or with the intermediate and "
            "advanced monotone methods. Leave those out, or set multi_strategy='one_output_per_tree'."
        )
    return constraints


def _interaction_groups(params: Params, bins: Bins) -> np.ndarray:
    n_columns = len(bins.mappers)
    words = np.zeros((n_columns, -(-len(params.interaction_constraints) // 64)), np.uint64)
    for group, columns in enumerate(params.interaction_constraints):
        if outside := [column for column in columns if not 0 <= column < n_columns]:
            raise InputError(
                f"interaction_constraints names column {outside[0]}, but the data has 0 to {n_columns - 1}."
            )
        words[list(columns), group // 64] |= np.uint64(1 << (group % 64))
    return words[bins.features["column"]]
