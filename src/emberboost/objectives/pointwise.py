"""Objectives whose gradients depend on each row alone, and the decorator that defines one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from emberboost.formulas.language import Function, device_function
from emberboost.numerics.exact_sums import ExactSums
from emberboost.objectives.base import BoundObjective
from emberboost.objectives.entry import OBJECTIVES, Entry, RowFunction
from emberboost.objectives.label_kernels import take_signed_roots
from emberboost.objectives.labels import LabelSums, sum_labels
from emberboost.objectives.link_kernels import IDENTITY
from emberboost.objectives.row_kernels import gradient_kernel, sum_kernel
from emberboost.objectives.targets import BoundTargets
from emberboost.runtime import Backend, Buffer, Collective


def objective(name: str, **traits: Any) -> Callable[[Function], Function]:
    """Make a function of one row the gradients of an objective. The traits are the fields of `Entry`."""

    def define(gradients: Function) -> Function:
        OBJECTIVES[name] = Entry(gradients=device_function(gradients), **{"bound": Pointwise, **traits})
        if "value" in traits:
            device_function(traits["value"])
        return gradients

    return define


@dataclass(frozen=True)
class LabelledRows:
    """All workers' rows, as one copy of a loss sees them."""

    backend: Backend
    targets: BoundTargets
    collective: Collective
    user: str
    sums: LabelSums
    copy: int
    n_labels: int = 1

    @property
    def mean(self) -> float:
        """The weighted mean of the first label."""
        return self.sums.means[min(self.copy, len(self.sums.means) - 1)]

    def total_of(self, function: RowFunction, *settings: float) -> float:
        """The weighted sum of a row function that takes no scores."""
        targets, total = self.targets, ExactSums(self.backend, self.collective, self.targets.n_rows)
        rows = targets.rows(self.backend.empty(1, np.float64), self.copy, 0)
        total.add(sum_kernel(function, 0, self.n_labels, False), 0, *rows, IDENTITY, 1.0, *settings, cost=4)
        return total.take()[0]

    def mean_of(self, function: RowFunction, *settings: float) -> float:
        return self.total_of(function, *settings) / self.sums.weight


class Pointwise(BoundObjective):
    def prepare(self) -> None:
        backend, entry = self.backend, self.objective.entry
        assert entry.gradients is not None
        self._kernel = gradient_kernel(entry.gradients, entry.n_scores, entry.labels.n_columns, entry.takes_weight)
        if self.objective.sqrt:
            roots = backend.empty(self.targets.label.size, np.float32)
            backend.map(take_signed_roots, roots.size, self.targets.label, roots)
            self.targets = replace(self.targets, label=roots)
        self.sums = self.sum_labels()
        self.settings: Sequence[Sequence[float]] = self.objective.settings
        place = (backend, self.targets, self.collective, self.user, self.sums)
        self.copies = [LabelledRows(*place, copy, entry.labels.n_columns) for copy in range(len(self.settings))]
        for rows in self.copies:
            entry.check(rows)

    def sum_labels(self) -> LabelSums:
        return sum_labels(self.backend, self.targets, self.collective, self.objective.entry.labels, self.user)

    def start_scores(self) -> list[float]:
        entry = self.objective.entry
        starts = [float(start) for rows in self.copies for start in entry.start(rows)]
        if entry.refines_start:
            return self.best_constants(None, starts)
        return starts

    def compute_gradients(self, scores: Buffer, gradients: Buffer) -> None:
        entry, targets = self.objective.entry, self.targets
        for copy, settings in enumerate(self.settings):
            rows = targets.rows(scores, copy, entry.n_scores)
            self.backend.map(self._kernel, targets.n_rows, *rows, gradients, *settings, cost=entry.cost)
