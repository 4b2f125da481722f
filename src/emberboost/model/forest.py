"""A trained model: its trees, and what is needed to read input and to interpret output."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emberboost.base.errors import InputError
from emberboost.data.schema import Schema
from emberboost.model.derived import Derived, all_names, fold_into_columns, with_inputs
from emberboost.model.tree import SPLIT, Tree, join_records
from emberboost.params.choices import MULTICLASS_OBJECTIVES


@dataclass(eq=False, kw_only=True)
class Forest:
    """Trees in rounds: tree `round * n_outputs + k` adds to output k."""

    schema: Schema
    feature_infos: list[str]  # Per feature: "[min:max]", category codes joined by ":", or "none" if unused.
    lightgbm_infos: list[str] | None = None  # The feature_infos of LightGBM's own file, if it was read from one.
    n_outputs: int = 1
    num_class: int = 1
    objective: str = ""  # LightGBM's objective line, such as "binary sigmoid:1"; empty for a custom objective.
    average_output: bool = False
    parameters: dict[str, str] = field(default_factory=dict)  # As `params.to_saved` spells them.
    trees: list[Tree] = field(default_factory=list)
    best_iteration: int = 0  # Rounds to predict with by default; 0 for all.
    class_labels: list[Any] | None = None  # What class 0, 1, ... stand for: JSON scalars.
    attributes: dict[str, Any] = field(default_factory=dict)  # Anything else worth saving with the model, as JSON.
    derived: tuple[Derived, ...] = ()  # Trees split on these too, as features `n_features` and up.
    _input: tuple[list[Tree], Schema, Schema] | None = field(default=None, init=False, repr=False)  # The latest.

    @property
    def input_schema(self) -> Schema:
        """The schema by which to read data for these trees: a feature that none of them uses is not needed."""
        latest = self._input
        if latest is None or latest[1] is not self.schema or latest[0] != self.trees:
            trees, schema = list(self.trees), self.schema
            unused = frozenset(range(schema.n_features)) - self._needed_by(trees)
            is_current = latest is not None and latest[1] is schema and latest[2].unused == unused
            inputs = frozenset(i for feature in self.derived for i in feature.inputs).intersection(schema.categorical)
            reading = latest[2] if latest and is_current else replace(schema, unused=unused, open=inputs)
            latest = self._input = trees, schema, reading
        return latest[2]

    def _needed_by(self, trees: list[Tree]) -> set[int]:
        return with_inputs(used_features(trees).tolist(), self.derived, self.n_features)

    def expanded(self) -> Forest:
        """The same list of trees as a plain forest, which takes the derived features as further columns."""
        if not self.derived:
            return self
        added = Schema(all_names(self.schema.feature_names, self.derived)[self.n_features :])
        infos = self.feature_infos + ["none"] * len(self.derived)
        return replace(self, schema=self.schema.joined(added), feature_infos=infos, derived=())

    def require_plain(self, action: str) -> None:
        if self.derived:
            raise InputError(
                f"Cannot {action} a model that derives features from its columns, as automatic models and those with "
                "target_statistics do."
            )

    @property
    def n_features(self) -> int:
        return len(self.feature_infos)

    @property
    def n_rounds(self) -> int:
        return len(self.trees) // self.n_outputs

    @property
    def classes(self) -> list[Any] | None:
        """What each class stands for, or its number. None unless the model is a classifier of one label."""
        name, n_classes = self.objective.partition(" ")[0], max(self.n_outputs, 2)
        if name not in MULTICLASS_OBJECTIVES and (name, self.n_outputs) != ("binary", 1):
            return None
        labels = self.class_labels
        return labels if labels is not None and len(labels) == n_classes else list(range(n_classes))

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

    def for_storage(self, rounds: range) -> Forest:
        """Without the labels and ranges of the features that these rounds do not use, which may be private."""
        needed = self._needed_by(self.trees_of(rounds))
        unused = set(range(self.n_features)) - needed
        derived = tuple(x if i in needed else x.blank() for i, x in enumerate(self.derived, self.n_features))
        infos = ["none" if feature in unused else info for feature, info in enumerate(self.feature_infos)]
        return replace(self, schema=self.schema.without_values_of(unused), feature_infos=infos, derived=derived)

    def feature_importance(self, importance_type: str = "split", num_iteration: int | None = -1) -> NDArray[Any]:
        """Per feature, the number (int32) or the total gain (float64) of its splits that have a positive gain."""
        trees = self.trees_of(self.rounds(0, num_iteration))
        found = importances(trees, self.n_features + len(self.derived), importance_type)
        shares = fold_into_columns(found, self.derived)
        return np.ceil(shares).astype(np.int32) if importance_type == "split" else shares

    def lower_bound(self) -> float:
        """The sum of each tree's smallest leaf value."""
        return float(sum(tree.leaves["value"].min() for tree in self.trees))

    def upper_bound(self) -> float:
        """The sum of each tree's largest leaf value."""
        return float(sum(tree.leaves["value"].max() for tree in self.trees))


def used_features(trees: list[Tree]) -> NDArray[np.int32]:
    """Those of the splits and of linear leaves, ascending."""
    in_leaves = [tree.linear.features for tree in trees if tree.linear is not None]
    return np.unique(np.concatenate([join_records([tree.splits for tree in trees], SPLIT)["feature"], *in_leaves]))


def importances(trees: list[Tree], n_features: int, importance_type: str) -> NDArray[Any]:
    if importance_type not in ("split", "gain"):
        raise InputError(f"importance_type must be 'split' or 'gain', not {importance_type!r}.")
    splits = join_records([tree.splits for tree in trees], SPLIT)
    useful = splits["gain"] > 0
    features = splits["feature"][useful]
    if importance_type == "split":
        return np.bincount(features, minlength=n_features).astype(np.int32)
    return np.bincount(features, splits["gain"][useful], minlength=n_features).astype(np.float64)
