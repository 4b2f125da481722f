"""A training or validation set with its running scores, on the trainer's back end."""

from __future__ import annotations

import numpy as np

from emberboost.backends import Backend, Collective
from emberboost.boosting.binned_set import BinnedSet
from emberboost.data.targets import Targets
from emberboost.errors import InputError
from emberboost.formulas.scores import add_constant
from emberboost.metrics import BoundMetric, Metric, Result
from emberboost.objectives import BoundTargets


class ScoredSet:
    def __init__(
        self,
        backend: Backend,
        binned: BinnedSet,
        targets: Targets,
        n_outputs: int,
        init_scores: np.ndarray | None,
        collective: Collective,
    ) -> None:
        """`init_scores` are an earlier model's raw predictions; the targets' own init_score adds to them."""
        self.backend = backend
        self.collective = collective
        self.rows = binned.on(backend)
        self.n_rows = binned.n_rows
        self.targets = BoundTargets.upload(backend, targets)
        self.scores = backend.zeros(n_outputs * self.n_rows, np.float64)  # [output, row]
        self._metrics: list[BoundMetric] | None = None
        offsets = [scores for scores in (init_scores, targets.init_score) if scores is not None]
        for scores in offsets:
            if scores.size != self.scores.size:
                raise InputError(
                    f"init_score needs {n_outputs} value(s) for each of the {self.n_rows} rows, one for each class or "
                    f"output, but it has {scores.size} in all."
                )
        if offsets:
            backend.write(self.scores, np.sum([scores.reshape(-1) for scores in offsets], axis=0, dtype=np.float64))

    def add_constants(self, constants: list[float]) -> None:
        for output, constant in enumerate(constants):
            if constant:
                self.backend.map(add_constant, self.n_rows, self.scores, output * self.n_rows, constant)

    def bind_metrics(self, metrics: list[Metric]) -> list[BoundMetric]:
        if self._metrics is None:
            self._metrics = [metric.bind(self.backend, self.targets, self.collective) for metric in metrics]
        return self._metrics

    def forget_metrics(self) -> None:
        self._metrics = None

    def evaluate(self, metrics: list[Metric]) -> list[Result]:
        return [result for metric in self.bind_metrics(metrics) for result in metric.evaluate(self.scores)]
