"""Metrics that average a function of one row, and the decorator that defines one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from emberboost.base.errors import InputError
from emberboost.formulas.language import Function, device_function
from emberboost.metrics.base import METRICS, Result, SummedMetric
from emberboost.numerics.exact_sums import ExactSums
from emberboost.objectives import Link
from emberboost.objectives.entry import OBJECTIVES, RowFunction, Settings
from emberboost.objectives.labels import FINITE, Labels, LabelSums
from emberboost.objectives.link_kernels import OF_LEVELS
from emberboost.objectives.regression import single_alpha
from emberboost.objectives.row_kernels import sum_kernel
from emberboost.runtime import Buffer


@dataclass(frozen=True, kw_only=True)
class RowMetric:
    """A model with a copy of its loss for each label column or level gets the mean over those."""

    value: RowFunction  # Of a prediction, the labels and the settings.
    labels: Labels = FINITE
    settings: Settings = lambda params: ()
    finish: Callable[[float, LabelSums], float] = lambda total, sums: total / sums.weight
    higher_is_better: bool = False
    takes_level: bool = False  # Its first setting is `alpha`, or the output's own among several.
    takes_weight: bool = False  # Otherwise the row's weight multiplies the value.
    n_raw_scores: int = 0  # If positive, it takes this many raw scores in place of a prediction.


def metric(name: str, **traits: Any) -> Callable[[Function], Function]:
    """Make a function of one row a metric. The traits are the fields of `RowMetric`, and optionally `bound`."""

    def define(value: Function) -> Function:
        bound = traits.pop("bound", PointwiseMetric)
        METRICS[name] = partial(bound, entry=RowMetric(value=device_function(value), **traits))
        return value

    return define


class PointwiseMetric(SummedMetric):
    def __init__(self, *place: Any, entry: RowMetric) -> None:
        self.entry = entry
        super().__init__(*place)

    def prepare(self) -> None:
        entry, objective = self.entry, self.objective
        if entry.n_raw_scores:
            is_foreign = objective and objective.name != "custom" and objective.entry.value is not entry.value
            if is_foreign or self.n_outputs % entry.n_raw_scores:
                raise InputError(f"{self.user} measures the scores of its own objective only. Choose another metric.")
            self.link = Link()
        # Of a distribution's scores, a prediction is the first.
        self._n_scores = entry.n_raw_scores or (objective.entry.n_scores if objective else 1)
        n_copies = self.n_outputs // self._n_scores
        if entry.labels.n_columns > 1 or self.targets.n_labels != n_copies:
            self.targets.require_labels(entry.labels.n_columns, self.user)
        self.sums = self.sum_labels(entry.labels)
        self._settings = [(*level, *entry.settings(self.params)) for level in self._levels(n_copies)]
        self.totals = ExactSums(self.backend, self.collective, self.targets.n_rows, n_copies)
        self._kernel = sum_kernel(entry.value, entry.n_raw_scores or 1, entry.labels.n_columns, entry.takes_weight)
        if self.link.kind in OF_LEVELS:
            self._sorted = self.backend.empty(self.n_outputs * self.targets.n_rows, np.float64)

    def _levels(self, n_copies: int) -> list[Sequence[float]]:
        if not self.entry.takes_level:
            return [()] * n_copies
        if self.link.kind in OF_LEVELS:
            return [[level] for level in np.atleast_1d(self.params.alpha)]
        return [single_alpha(self.params, self.name)] * n_copies

    def add_up(self, scores: Buffer) -> None:
        """The totals are the weighted sums of the values, one for each copy of the loss."""
        targets, link = self.targets, self.link
        if link.kind in OF_LEVELS:
            link.apply(self.backend, scores, targets.n_rows, self.n_outputs, into=self._sorted)
            scores = self._sorted
        for copy, settings in enumerate(self._settings):
            rows = targets.rows(scores, copy, self._n_scores)
            self.totals.add(self._kernel, copy, *rows, link.kind, link.slope, *settings, cost=4)

    def results(self, totals: list[float]) -> list[Result]:
        return [(self.name, self.entry.finish(mean(totals), self.sums), self.entry.higher_is_better)]


def mean(values: list[float]) -> float:
    total = 0.0
    for value in values:  # The built-in sum rounds differently from one Python to the next.
        total += value
    return total / len(values)


def add_losses_as_metrics() -> None:
    for name, loss in OBJECTIVES.items():
        if loss.value:
            metric(name, labels=loss.labels, settings=loss.settings, n_raw_scores=loss.n_scores)(loss.value)


add_losses_as_metrics()
