"""What each effort tries. docs/auto.md has the measurements behind these values."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

Setting = dict[str, Any]

FEW_CLASSES, LEAST_HELD_OUT_ROWS = 4, 2_000
COMMON: Setting = {
    "num_leaves": 16,
    "min_data_in_leaf": 8,
    "feature_fraction": 0.6,
    "bagging_fraction": 0.85,
    "bagging_freq": 1,
    "lambda_l2": 1.0,
    "min_sum_hessian_in_leaf": 1e-3,
    "max_cat_to_onehot": 33,
}
PILOT, ADDITIVE = "medium", "additive"  # The first tries out features. The second is no setting of trees.
# `pace` multiplies the learning rate.
SETTINGS: dict[str, Setting] = {
    PILOT: {},
    "random": {"extra_trees": True, "num_leaves": 48, "min_data_in_leaf": 3, "lambda_l2": 0.1},
    "shallow": {"num_leaves": 5, "pace": 1.5},
    "deep": {"num_leaves": 48, "feature_fraction": 1.0, "feature_fraction_bynode": 0.25, "path_smooth": 10},
    "shallow random": {
        "extra_trees": True,
        "num_leaves": 8,
        "feature_fraction": 1.0,
        "min_data_in_leaf": 3,
        "pace": 1.5,
    },
    "level": {"num_leaves": 64, "max_depth": 6, "min_data_in_leaf": 2, "lambda_l2": 5.0, "feature_fraction": 0.3},
}


@dataclass(frozen=True)
class Plan:
    settings: tuple[str, ...]  # Beside the pilot's.
    stacked: tuple[str, ...]  # Settings that also start from the additive model.
    rate: float  # The learning rate on folds.
    final_rate: float  # That of the models that are kept.
    n_picks: int  # How many those are.
    most_steps: float  # Rounds times the learning rate.
    held_out_rows: int  # Folds are added, up to five, until they hold out this many rows.
    study_rows: int  # A larger table is searched on a sample of this size.
    n_words: int  # Those that the pilot gained most by are kept.
    n_operands: int
    n_arithmetic: int  # Features in each round of arithmetic.
    arithmetic_rounds: int
    key_rounds: int = 1
    is_thorough: bool = True  # Whether to try other losses, and statistics of neighbourhoods.

    def for_classes(self, n_classes: int) -> Plan:
        """Each class has its own trees, so many classes get fewer folds and fewer models."""
        load = max(n_classes / FEW_CLASSES, 1)
        held_out_rows = min(max(round(self.held_out_rows / load), LEAST_HELD_OUT_ROWS), self.held_out_rows)
        return replace(self, held_out_rows=held_out_rows, n_picks=max(round(self.n_picks / math.sqrt(load)), 1))


PLANS = {
    "fast": Plan(
        settings=("shallow random",),
        stacked=(),
        rate=0.25,
        final_rate=0.12,
        n_picks=2,
        most_steps=25,
        held_out_rows=LEAST_HELD_OUT_ROWS,
        study_rows=30_000,
        n_words=32,
        n_operands=6,
        n_arithmetic=8,
        arithmetic_rounds=1,
        is_thorough=False,
    ),
    "good": Plan(
        settings=("shallow random", "random", "deep"),
        stacked=(PILOT,),
        rate=0.12,
        final_rate=0.06,
        n_picks=6,
        most_steps=50,
        held_out_rows=6_000,
        study_rows=50_000,
        n_words=64,
        n_operands=10,
        n_arithmetic=16,
        arithmetic_rounds=2,
    ),
    "best": Plan(
        settings=("shallow random", "random", "deep", "shallow", "level"),
        stacked=(PILOT, "shallow", "random"),
        rate=0.08,
        final_rate=0.03,
        n_picks=12,
        most_steps=100,
        held_out_rows=20_000,
        study_rows=100_000,
        n_words=200,
        n_operands=14,
        n_arithmetic=20,
        arithmetic_rounds=3,
        key_rounds=3,
    ),
}
