"""Measuring raw scores on held-out rows, and choosing the blend of several models' scores."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from emberboost.data import read_targets
from emberboost.features.task import Floats, Rows, Task
from emberboost.metrics import create_metrics
from emberboost.objectives import BoundTargets, create_objective
from emberboost.objectives.links import link_from_text
from emberboost.params import resolve_params
from emberboost.runtime import Collective
from emberboost.runtime.select import cpu_backend

_SCALES = (1.0, 0.95, 1.05, 0.9, 1.1, 0.8, 1.2, 0.7, 1.3, 0.5, 0.25, 0.0)  # Of equal ones the first wins.


class Scorer:
    """One of the library's metrics, whose sums are exact, on some of a task's rows."""

    def __init__(self, task: Task, rows: Rows, objective: str, metric: str) -> None:
        given = {"objective": objective, "metric": metric, "num_class": task.n_classes if task.n_classes > 2 else 1}
        params, backend = resolve_params(given), cpu_backend(1)
        targets = read_targets(len(rows), task.label[rows], None if task.weight is None else task.weight[rows])
        own = create_metrics(params, create_objective(params))[0]
        self._metric = own.bind(backend, BoundTargets.upload(backend, targets), Collective())

    def score(self, raw: Floats) -> float:
        """Of raw[output, row]."""
        return self._metric.evaluate(raw.reshape(-1))[0][1]

    def loss(self, raw: Floats) -> float:
        """Lower is better."""
        _, value, is_gain = self._metric.evaluate(raw.reshape(-1))[0]
        return np.inf if value != value else -value if is_gain else value


def linked(raw: Floats, objective_line: str) -> Floats:
    """Predictions for raw[output, row]."""
    predictions = np.array(raw, order="C")
    link_from_text(objective_line).apply(cpu_backend(1), predictions.reshape(-1), raw.shape[1], len(raw))
    return predictions


class Blend(NamedTuple):
    picks: list[int]  # Models that are averaged. One may be picked several times.
    scale: float  # Stretches the average's distance from a constant prediction.

    def apply(self, scores: Sequence[Floats], constant: Floats) -> Floats:
        summed = np.zeros_like(constant)
        for pick in self.picks:
            summed += scores[pick]
        return summed * (self.scale / len(self.picks)) + constant * (1 - self.scale)


def choose_blend(scores: Sequence[Floats], constant: Floats, scorer: Scorer, n_picks: int) -> Blend:
    """Each pick is the model that helps the average most."""
    picks, summed = list[int](), np.zeros_like(constant)
    for count in range(1, n_picks + 1):
        picks.append(min(range(len(scores)), key=lambda model: scorer.loss((summed + scores[model]) / count)))
        summed += scores[picks[-1]]
    blends = [Blend(sorted(picks), scale) for scale in _SCALES]
    return min(blends, key=lambda blend: scorer.loss(blend.apply(scores, constant)))
