"""Translate parameters into what a grower reads."""

from __future__ import annotations

import numpy as np

from emberboost.base.errors import InputError
from emberboost.binning.bins import Bins
from emberboost.data.schema import Schema
from emberboost.formulas.maths import power
from emberboost.params import Params
from emberboost.tree.state import TreeParams


def growth_rules(params: Params, bins: Bins, total_rows: int, is_constant_hessian: bool, has_bag: bool) -> np.ndarray:
    """Return one TreeParams record. `total_rows` counts all shards."""
    n_features, min_rows = len(bins.features), max(params.min_data_in_leaf, 1)
    max_depth = min(params.max_depth, params.num_leaves) if params.max_depth > 0 else params.num_leaves
    possible_leaves = max(min(1 << min(max_depth, 62), total_rows // min_rows), 2)
    is_clamped = params.max_delta_step > 0 or params.path_smooth > 1e-15 or any(params.monotone_constraints)
    is_sampled = params.feature_fraction < 1 or params.feature_fraction_bynode < 1
    penalty = params.monotone_penalty
    return TreeParams.single(
        l1=params.lambda_l1,
        l2=params.lambda_l2,
        max_step=params.max_delta_step,
        smoothing=params.path_smooth if params.path_smooth > 1e-15 else 0,
        min_gain=params.min_gain_to_split,
        min_weight=params.min_sum_hessian_in_leaf,
        cat_l2=params.cat_l2,
        cat_smooth=params.cat_smooth,
        monotone_penalty=penalty,
        penalty_scale=penalty if penalty <= 1 else power(2.0, min(penalty, 1000.0) - 1),
        min_rows=min_rows,
        min_group_rows=params.min_data_per_group,
        max_leaves=min(params.num_leaves, possible_leaves),
        max_depth=max_depth,
        max_one_hot=params.max_cat_to_onehot,
        max_categories=max(min(params.max_cat_threshold, bins.max_categorical_bins // 2), 1),
        is_plain=not is_clamped,
        is_ordered=params.num_leaves < possible_leaves,
        extra_trees=params.extra_trees,
        extra_seed=params.extra_seed,
        limits_features=is_sampled or bool(params.interaction_constraints),
        feature_seed=params.feature_fraction_seed,
        n_tree_features=max(int(n_features * params.feature_fraction + 0.5), 1),
        node_fraction=params.feature_fraction_bynode,
        n_group_words=-(-len(params.interaction_constraints) // 64),
        n_features=n_features,
        n_categorical=bins.n_categorical,
        n_bitset_words=bins.n_bitset_words,
        has_bag=has_bag,
        is_constant_hessian=is_constant_hessian,
    )


def constrained_features(params: Params, bins: Bins, schema: Schema) -> np.ndarray:
    """Return the bins' Feature records with their monotone constraints and gain factors."""
    features, n_columns = bins.features.copy(), len(bins.mappers)
    for name, field in (("monotone_constraints", "monotone"), ("feature_contri", "gain_factor")):
        if values := getattr(params, name):
            if len(values) != n_columns:
                raise InputError(
                    f"{name} has {len(values)} values, but the data has {n_columns} columns. Give one for each."
                )
            features[field] = np.array(values)[features["column"]]
    for column in schema.categorical:
        if params.monotone_constraints and params.monotone_constraints[column]:
            raise InputError(
                f"The output cannot be monotone with respect to categorical column '{schema.feature_names[column]}', "
                "as categories have no order. Set its entry of monotone_constraints to 0."
            )
    return features


def interaction_groups(params: Params, bins: Bins) -> np.ndarray:
    """Return u64[feature, word]: a bit for each group of interaction_constraints that holds the feature."""
    n_columns = len(bins.mappers)
    words = np.zeros((n_columns, -(-len(params.interaction_constraints) // 64)), np.uint64)
    for group, columns in enumerate(params.interaction_constraints):
        if outside := [column for column in columns if not 0 <= column < n_columns]:
            raise InputError(
                f"interaction_constraints names column {outside[0]}, but the data has 0 to {n_columns - 1}."
            )
        words[list(columns), group // 64] |= np.uint64(1 << (group % 64))
    return words[bins.features["column"]]
