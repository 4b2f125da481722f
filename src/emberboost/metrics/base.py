"""What the round loop asks of a metric."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace

from emberboost.base.errors import InputError
from emberboost.numerics.exact_sums import ExactSums, weight_scale
from emberboost.numerics.weights import Weights
from emberboost.objectives import BoundTargets, Link, Objective
from emberboost.objectives.labels import Labels, LabelSums, sum_labels
from emberboost.objectives.link_kernels import LOGISTIC, SOFTMAX
from emberboost.params import Params
from emberboost.runtime import Backend, Buffer, Collective

Result = tuple[str, float, bool]  # A name, its value, and whether higher is better.
METRICS: dict[str, Callable[..., BoundMetric]] = {}


@dataclass(frozen=True)
class Metric:
    """A metric with its settings, before it has seen data."""

    name: str
    params: Params
    objective: Objective | None
    bound: Callable[..., BoundMetric]

    def bind(self, backend: Backend, targets: BoundTargets, collective: Collective) -> BoundMetric:
        """Check the labels, and prepare to score these rows."""
        return self.bound(self, backend, targets, collective)


class BoundMetric(ABC):
    def __init__(self, metric: Metric, backend: Backend, targets: BoundTargets, collective: Collective) -> None:
        self.name, self.params, self.objective = metric.name, metric.params, metric.objective
        self.backend, self.targets, self.collective = backend, targets, collective
        self.user = f"metric='{self.name}'"
        self.link = self.objective.link if self.objective else Link()
        if self.params.scores_are_logits and self.params.objective == "custom":
            self.link = Link(SOFTMAX if self.params.num_class > 1 else LOGISTIC)
        self.n_outputs = self.objective.n_outputs if self.objective else max(self.params.num_class, targets.n_labels)
        if self.objective:
            targets.require_labels(self.objective.n_labels, self.user)
        self.prepare()

    def sum_labels(self, labels: Labels) -> LabelSums:
        return sum_labels(self.backend, self.targets, self.collective, labels, self.user)

    def whole_weights(self, labels: Labels, n_repeats: int) -> Weights:
        """Check the labels, and scale the weights so that `n_repeats` times their sum fits an integer."""
        scale = weight_scale(self.sum_labels(labels).weight * n_repeats)
        return replace(self.targets.shared_weights(self.backend, self.collective), scale=scale)

    def require_one_output(self) -> None:
        if self.n_outputs > 1:
            raise InputError(f"{self.user} takes one score a row, but the model has {self.n_outputs}. Choose another.")

    @abstractmethod
    def prepare(self) -> None:
        """Do the work that does not depend on the scores."""

    @abstractmethod
    def evaluate(self, scores: Buffer) -> list[Result]:
        """Measure raw scores, f64[n_outputs, n_rows], over all workers."""


class SummedMetric(BoundMetric):
    """A function of some sums. On one worker they take launches alone, so many models' can be fetched at once."""

    totals: ExactSums

    @abstractmethod
    def add_up(self, scores: Buffer) -> None:
        """Queue the additions to `totals`."""

    @abstractmethod
    def results(self, totals: list[float]) -> list[Result]: ...

    def evaluate(self, scores: Buffer) -> list[Result]:
        self.add_up(scores)
        return self.results(self.totals.take())
