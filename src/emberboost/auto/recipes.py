"""One way to train a model, and the parameters that it stands for."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from emberboost.auto.plans import COMMON, SETTINGS
from emberboost.features.catalogue import Features, View
from emberboost.features.task import total
from emberboost.model.derived import ARITHMETIC, LOOKUP

ROWS_PER_BIN, ROWS_PER_DERIVED_BIN, LEAST_BINS, MOST_BINS = 24, 128, 40, 255
ROWS_PER_LEAF = 40  # On a tiny table, the least rows in a leaf are at most this share of all.
CANDIDATE = -1  # In a view, a feature that has no number yet.


@dataclass(frozen=True)
class Recipe:
    setting: str
    view: View
    objective: str
    rate: float
    growth: float = 1.0  # Multiplies the leaves, for more rows than the setting was chosen on.
    stage: int = 0  # If above 0, trees start from the additive model, with its penalty relaxed so many times.

    @property
    def learning_rate(self) -> float:
        return float(self.rate * SETTINGS.get(self.setting, {}).get("pace", 1.0))

    def params(self, features: Features, signs: Mapping[int, int], n_rows: int, seed: int) -> dict[str, Any]:
        task = features.task
        params = {name: value for name, value in (COMMON | SETTINGS[self.setting]).items() if name != "pace"}
        params["min_data_in_leaf"] = min(params["min_data_in_leaf"], 1 + n_rows // ROWS_PER_LEAF)
        params["num_leaves"] = round(params["num_leaves"] * self.growth)
        if "max_depth" in params:
            params["max_depth"] += round(self.growth - 1).bit_length()
        if n_rows < ROWS_PER_LEAF:
            params["bagging_fraction"] = 1.0
        if self.objective == "poisson":  # Its hessians are in the target's unit.
            mean = total(task.weights * task.label) / task.n_rows
            params |= {name: params[name] * mean for name in ("lambda_l2", "min_sum_hessian_in_leaf")}
            params |= {"poisson_max_delta_step": 0.1, "max_delta_step": 3.0}
        if task.n_classes:
            params |= {"num_class": task.n_classes if task.n_classes > 2 else 1, "max_delta_step": 4.0}
        if any(own := [signs.get(feature, 0) for feature in self.view]):
            params["monotone_constraints"] = own
        if self.view:
            params["max_bin_by_feature"] = [_n_bins(features, feature, n_rows) for feature in self.view]
        params["seed"] = int(task.random(3, seed, list(SETTINGS).index(self.setting)).randint(2**31 - 1))
        return params | {"objective": self.objective, "learning_rate": self.learning_rate, "min_data_in_bin": 1}


def _n_bins(features: Features, feature: int, n_rows: int) -> int:
    """On a small table, searching the bins takes longer than filling them."""
    is_own = feature != CANDIDATE and features.op(feature) not in (*ARITHMETIC, LOOKUP)
    return min(max(n_rows // (ROWS_PER_BIN if is_own else ROWS_PER_DERIVED_BIN), LEAST_BINS), MOST_BINS)
