"""What each effort tries. docs/automatic.md has the measurements behind these values."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

Setting = dict[str, Any]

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
# The first is the pilot, which also tries out features. `pace` multiplies the learning rate.
SETTINGS: dict[str, Setting] = {
    "medium": {},
    "random": {"extra_trees": True, "num_leaves": 48, "min_data_in_leaf": 3, "lambda_l2": 0.1},
    "shallow": {"num_leaves": 5, "pace": 1.5},
    "deep": {"num_leaves": 48, "feature_fraction": 1.0, "feature_fraction_bynode": 0.25, "path_smooth": 10},
}


@dataclass(frozen=True)
class Plan:
    settings: tuple[str, ...]
    rate: float  # The learning rate on folds.
    final_rate: float  # That of the models that are kept.
    n_picks: int  # How many those are.
    held_out_rows: int  # Folds are added, up to five, until they hold out this many rows.
    study_rows: int  # A larger table is searched on a sample of this size.
    n_operands: int
    n_arithmetic: int
    tries_links: bool = True


PLANS = {
    "fast": Plan(("medium", "random"), 0.2, 0.08, 2, 2_000, 30_000, 6, 8, tries_links=False),
    "good": Plan(("medium", "random", "shallow", "deep"), 0.12, 0.06, 6, 6_000, 50_000, 10, 16),
    "best": Plan(tuple(SETTINGS), 0.06, 0.03, 16, 50_000, 100_000, 12, 20),
}
