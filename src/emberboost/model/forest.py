"""A trained model: its trees, and what is needed to read input and to interpret output."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from emberboost.base.errors import InputError
from emberboost.model.tree import SPLIT, Tree, join_records

if TYPE_CHECKING:
    from emberboost.data.schema import Schema


@dataclass(eq=False, kw_only=True)
class Forest:
    """Trees in rounds: tree `round * n_outputs + k` adds to output k."""

    schema: Schema
    feature_infos: list[str]  # Per feature: "[min:max]", category codes joined by ":", or "none" if unused.
    n_outputs: int = 1
    num_class: int = 1
    objective: str = ""  # LightGBM's objective line, such as "binary sigmoid:1"; empty for a custom objective.
    average_output: bool = False
    parameters: dict[str, str] = field(default_factory=dict)  # As `params.to_saved` spells them.
    trees: list[Tree] = field(default_factory=list)
    best_iteration: int = 0  # Rounds to predict with by default; 0 for all.
    class_labels: list[Any] | None = None  # What class 0, 1, ... stand for: JSON scalars.
    attributes: dict[str, Any] = field(default_factory=dict)  # Anything else worth saving with the model, as JSON.

    @property
    def n_features(self) -> int:
        return len(self.feature_infos)

    @property
    def n_rounds(self) -> int:
        return len(self.trees) // self.n_outputs

    @property
    def monotone_constraints(self) -> list[int]:
        """One sign for each feature, or none at all."""
        signs = self.parameters.get("monotone_constraints", "").split(",")
        if len(signs) == self.n_features and {"-1", "0", "1"}.issuperset(signs):
            return [int(sign) for sign in signs]
        return []

    def copy(self) -> Forest:
        """A forest that can grow or change without touching this one. The trees themselves are shared."""
        return replace(self, trees=list(self.trees), parameters=dict(self.parameters), attributes=dict(self.attributes))

    def rounds(self, start_iteration: int = 0, num_iteration: int | None = -1) -> range:
        """The rounds that LightGBM's pair of arguments selects: clamped, and all the rest for a count under 1."""
        total = self.n_rounds
        start = min(max(start_iteration, 0), total)
        if num_iteration is None or num_iteration <= 0:
            return range(start, total)
        return range(start, min(start + num_iteration, total))

    def trees_of(self, rounds: range) -> list[Tree]:
        return self.trees[rounds.start * self.n_outputs : rounds.stop * self.n_outputs]

    def feature_importance(self, importance_type: str = "split", num_iteration: int | None = -1) -> NDArray[Any]:
        """Per feature, the number (int32) or the total gain (float64) of its splits that have a positive gain."""
        return importances(self.trees_of(self.rounds(0, num_iteration)), self.n_features, importance_type)

    def lower_bound(self) -> float:
        """The sum of each tree's smallest leaf value."""
        return float(sum(tree.leaves["value"].min() for tree in self.trees))

    def upper_bound(self) -> float:
        """The sum of each tree's largest leaf value."""
        return float(sum(tree.leaves["value"].max() for tree in self.trees))


def importances(trees: list[Tree], n_features: int, importance_type: str) -> NDArray[Any]:
    if importance_type not in ("split", "gain"):
        raise InputError(f"importance_type must be 'split' or 'gain', not {importance_type!r}.")
    splits = join_records([tree.splits for tree in trees], SPLIT)
    useful = splits["gain"] > 0
    features = splits["feature"][useful]
    if importance_type == "split":
        return np.bincount(features, minlength=n_features).astype(np.int32)
    return np.bincount(features, splits["gain"][useful], minlength=n_features).astype(np.float64)
