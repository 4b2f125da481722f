"""Binary, one-against-all and softmax classification."""

from __future__ import annotations

import math

import numpy as np

from emberboost.base import log
from emberboost.base.errors import InputError
from emberboost.formulas import maths
from emberboost.metrics.pointwise_kernels import LEAST_PROBABILITY
from emberboost.objectives import labels, losses
from emberboost.objectives.base import BoundObjective, Objective, line_for_labels
from emberboost.objectives.label_kernels import IS_CLASS, IS_POSITIVE
from emberboost.objectives.labels import LabelError, Survey, survey
from emberboost.objectives.links import number_text
from emberboost.objectives.pointwise import log_odds
from emberboost.objectives.targets import BoundTargets
from emberboost.params import Params
from emberboost.runtime import Backend, Buffer, Collective

CPU_BLOCK_ROWS = 512
XGBOOST_LEAST_HESSIAN = 1e-16
XGBOOST_PRIOR_OFFSET = 1e-6


class Logistic(Objective):
    """A logistic loss for each label column (`binary`), or for each class against the rest (`multiclassova`)."""

    def __init__(self, params: Params, n_labels: int) -> None:
        if params.is_unbalance and abs(params.scale_pos_weight - 1) > 1e-6:
            raise InputError("Cannot set is_unbalance and scale_pos_weight at the same time. Remove one of them.")
        self.name, self.params = params.objective, params
        self.by_class = self.name == "multiclassova"
        self.n_outputs, self.n_labels = (params.num_class, 1) if self.by_class else (n_labels, n_labels)
        slope = f"sigmoid:{number_text(params.sigmoid)}"
        if self.by_class:
            self.text = f"multiclassova num_class:{params.num_class} {slope}"
        else:
            self.text = line_for_labels(f"binary {slope}", n_labels)

    def bind(self, backend: Backend, targets: BoundTargets, collective: Collective) -> BoundObjective:
        rows = (backend, targets, collective)
        if self.by_class:
            sums = survey(*rows, labels.classes(self.n_outputs), self.user, IS_CLASS, self.n_outputs)
        else:
            targets.require_labels(self.n_outputs, self.user)
            try:
                sums = survey(*rows, labels.ZERO_OR_ONE, self.user, IS_POSITIVE)
            except LabelError as not_zero_or_one:
                try:
                    sums = survey(*rows, labels.SIGNS, self.user, IS_POSITIVE)
                except LabelError:
                    raise not_zero_or_one from None
        return BoundLogistic(self, backend, targets, sums)


class BoundLogistic(BoundObjective):
    def __init__(self, objective: Logistic, backend: Backend, targets: BoundTargets, sums: Survey) -> None:
        self.objective, self.backend, self.targets, self.sums = objective, backend, targets, sums
        self._class_weights = [self._weigh_classes(n_positive) for n_positive in sums.n_hits]
        if not all(map(self.needs_tree, range(objective.n_outputs))):
            log.warning("Contains only one class" if objective.n_outputs == 1 else "Some class has no rows, or all.")
        if objective.n_outputs == 1:
            n_positive = sums.n_hits[0]
            log.info(f"Number of positive: {n_positive}, number of negative: {sums.n_rows - n_positive}")

    def _weigh_classes(self, n_positive: int) -> tuple[float, float]:
        """Return the weights of the negative and the positive class."""
        params, n_negative = self.objective.params, self.sums.n_rows - n_positive
        if params.is_unbalance and n_positive and n_negative:
            return max(n_positive / n_negative, 1.0), max(n_negative / n_positive, 1.0)
        return 1.0, params.scale_pos_weight

    def needs_tree(self, output: int) -> bool:
        return 0 < self.sums.n_hits[output] < self.sums.n_rows

    def start_scores(self) -> list[float]:
        starts = []
        for share, (negative_weight, positive_weight) in zip(self.sums.means, self._class_weights, strict=True):
            mean = share * positive_weight / (share * positive_weight + (1 - share) * negative_weight)
            starts.append(log_odds(mean) / self.objective.params.sigmoid)
        return starts

    def compute_gradients(self, scores: Buffer, gradients: Buffer) -> None:
        targets, slope = self.targets, self.objective.params.sigmoid
        for output, class_weights in enumerate(self._class_weights):
            rows = (scores, output * targets.n_rows, targets.label, targets.first_label(output), *targets.weights)
            positive = output if self.objective.by_class else 1
            self.backend.map(losses.binary_gradients, targets.n_rows, *rows, positive, slope, *class_weights, gradients)


class Softmax(Objective):
    """LightGBM's `multiclass`, and XGBoost's `multi:softprob` and `multi:softmax`, which step and start otherwise."""

    def __init__(self, params: Params, n_labels: int) -> None:
        self.name, self.n_outputs = params.objective, params.num_class
        self.as_xgboost = self.name != "multiclass"
        # A model of probabilities is the same to every reader, whichever hessian grew it.
        self.text = f"{'multi:softmax' if self.name == 'multi:softmax' else 'multiclass'} num_class:{self.n_outputs}"

    def bind(self, backend: Backend, targets: BoundTargets, collective: Collective) -> BoundObjective:
        sums = survey(backend, targets, collective, labels.classes(self.n_outputs), self.user, IS_CLASS, self.n_outputs)
        return BoundSoftmax(self, backend, targets, sums.means)


class BoundSoftmax(BoundObjective):
    def __init__(self, objective: Softmax, backend: Backend, targets: BoundTargets, priors: list[float]) -> None:
        self.objective, self.backend, self.targets, self.priors = objective, backend, targets, priors
        self._scratch = [backend.empty(targets.n_rows, np.float64) for _ in range(2)]

    def needs_tree(self, output: int) -> bool:
        return self.objective.as_xgboost or LEAST_PROBABILITY < self.priors[output] < 1 - LEAST_PROBABILITY

    def start_scores(self) -> list[float]:
        if not self.objective.as_xgboost:
            return [float(maths.log(max(prior, LEAST_PROBABILITY))) for prior in self.priors]
        logs = [float(maths.log(prior + XGBOOST_PRIOR_OFFSET)) for prior in self.priors]
        centre = math.fsum(logs) / len(logs)
        return [value - centre for value in logs]

    def compute_gradients(self, scores: Buffer, gradients: Buffer) -> None:
        targets, n_classes = self.targets, self.objective.n_outputs
        hessian = (2.0, XGBOOST_LEAST_HESSIAN) if self.objective.as_xgboost else (n_classes / (n_classes - 1), 0.0)
        rows = (scores, targets.n_rows, n_classes, targets.label, *targets.weights)
        block_rows = CPU_BLOCK_ROWS if self.backend.device_type == "cpu" else 1
        arguments = (block_rows, *rows, *hessian, *self._scratch, gradients)
        n_blocks = -(-targets.n_rows // block_rows)
        self.backend.map(losses.softmax_gradients, n_blocks, *arguments, cost=2 * n_classes * block_rows)
