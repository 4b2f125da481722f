"""A data set's labels and weights on a back end."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from emberboost.base.errors import InputError
from emberboost.data.targets import Targets
from emberboost.numerics.weights import Weights
from emberboost.runtime import Backend, Buffer, Collective

_in_use: WeakValueDictionary[tuple[object, int], BoundTargets] = WeakValueDictionary()


@dataclass(frozen=True, eq=False)
class BoundTargets:
    host: Targets
    n_rows: int
    n_labels: int  # Label columns.
    label: Buffer  # f32[n_labels, n_rows]
    weights: Weights
    sums: dict[Any, Any] = field(default_factory=dict, init=False)  # What `sum_labels` has found.

    @classmethod
    def upload(cls, backend: Backend, targets: Targets) -> BoundTargets:
        """Models that are under way on the same rows share one copy."""
        if shared := _in_use.get(key := (backend.memory, id(targets))):
            return shared
        label = backend.upload(targets.label)
        weight = label if targets.weight is None else backend.upload(targets.weight)
        n_labels, n_rows = np.atleast_2d(targets.label).shape
        bound = _in_use[key] = cls(targets, n_rows, n_labels, label, Weights(weight, targets.weight is not None))
        return bound

    def shared_weights(self, backend: Backend, collective: Collective) -> Weights:
        """They are given on every worker if they are on any, so that their integers have one scale."""
        if any(collective.gather(self.weights.is_given)) and not self.weights.is_given:
            return Weights(backend.upload(np.ones(self.n_rows, np.float32)), True)
        return self.weights

    def first_label(self, output: int) -> int:
        """Where an output's labels start. One column serves all outputs."""
        return output * self.n_rows if self.n_labels > 1 else 0

    def rows(self, scores: Buffer, copy: int, n_scores: int) -> tuple[object, ...]:
        """The arguments by which a row function's kernel finds the scores and labels of one copy of a loss."""
        return scores, copy * n_scores * self.n_rows, self.label, self.first_label(copy), self.n_rows, self.weights

    def require_labels(self, n_labels: int, user: str) -> None:
        if self.n_labels != n_labels:
            raise InputError(f"{user} takes {n_labels} label column(s) here, but the data has {self.n_labels}.")

    def query_starts(self, user: str) -> np.ndarray:
        self.require_labels(1, user)
        if self.host.group_starts is None:
            raise InputError(
                f"Ranking tasks require query information, and {user} has none. Pass `group`, the size of each query."
            )
        return self.host.group_starts
