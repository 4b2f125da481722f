"""Objectives with a score for each label, whose gradient depends on that row alone."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from emberboost.base import log
from emberboost.base.errors import InputError
from emberboost.data.targets import Targets
from emberboost.formulas import maths
from emberboost.metrics.pointwise_kernels import LEAST_PROBABILITY
from emberboost.objectives import labels, losses
from emberboost.objectives.base import BoundObjective, Objective, is_weighted, line_for_labels
from emberboost.objectives.label_kernels import take_signed_roots
from emberboost.objectives.labels import Labels, Survey, survey
from emberboost.objectives.targets import BoundTargets
from emberboost.params import Params
from emberboost.runtime import Backend, Buffer, Collective


def log_odds(mean: float) -> float:
    p = min(max(mean, LEAST_PROBABILITY), 1 - LEAST_PROBABILITY)
    return float(maths.log(p / (1 - p)))


def _inverse_softplus(mean: float) -> float:
    return float(maths.log(maths.expm1(max(mean, LEAST_PROBABILITY))))


def single_alpha(params: Params, user: str) -> float:
    alphas = np.atleast_1d(params.alpha)
    if len(alphas) != 1:
        raise InputError(f"{user} takes one alpha, not {len(alphas)}. Several are for objective='quantile'.")
    return float(alphas[0])


@dataclass(frozen=True)
class Traits:
    gradients: losses.PointwiseLoss
    setting: Callable[[Params], float] = lambda params: 0.0
    labels: Labels = labels.FINITE
    start: Callable[[float], float] = float  # From the mean label.
    unit_hessian: bool = False
    takes_sqrt: bool = False


def _log_link(gradients: losses.PointwiseLoss, setting: Callable[[Params], float] = lambda params: 0.0) -> Traits:
    return Traits(gradients, setting, labels.NOT_NEGATIVE, maths.log)


TRAITS = {
    "regression": Traits(losses.l2_gradients, unit_hessian=True, takes_sqrt=True),
    "huber": Traits(losses.huber_gradients, lambda p: single_alpha(p, "objective='huber'"), unit_hessian=True),
    "fair": Traits(losses.fair_gradients, lambda p: p.fair_c, takes_sqrt=True),
    "poisson": _log_link(losses.poisson_gradients, lambda p: maths.exp(p.poisson_max_delta_step)),
    "gamma": _log_link(losses.gamma_gradients),
    "tweedie": _log_link(losses.tweedie_gradients, lambda p: p.tweedie_variance_power),
    "cross_entropy": Traits(losses.cross_entropy_gradients, labels=labels.PROBABILITIES, start=log_odds),
    "cross_entropy_lambda": Traits(losses.exposure_gradients, labels=labels.PROBABILITIES, start=_inverse_softplus),
}


class Pointwise(Objective):
    def __init__(self, params: Params, n_labels: int, traits: Traits) -> None:
        self.name, self.traits = params.objective, traits
        self.n_labels = self.n_outputs = n_labels
        self.settings = [float(traits.setting(params))] * n_labels
        self.sqrt = params.reg_sqrt and traits.takes_sqrt
        if params.reg_sqrt and not self.sqrt:
            log.warning(f"reg_sqrt does not go with {self.user}, and is switched off.")
        self.text = line_for_labels(self.name + " sqrt" * self.sqrt, n_labels)

    def is_constant_hessian(self, targets: Targets | BoundTargets) -> bool:
        return self.traits.unit_hessian and not is_weighted(targets)

    def bind(self, backend: Backend, targets: BoundTargets, collective: Collective) -> BoundObjective:
        return BoundPointwise(self, backend, *self.prepare(backend, targets, collective))

    def prepare(self, backend: Backend, targets: BoundTargets, collective: Collective) -> tuple[BoundTargets, Survey]:
        """Return the labels that are fitted, checked, and their sums."""
        targets.require_labels(self.n_labels, self.user)
        if self.sqrt:
            roots = backend.empty(targets.label.size, np.float32)
            backend.map(take_signed_roots, roots.size, targets.label, roots)
            targets = replace(targets, label=roots)
        sums = survey(backend, targets, collective, self.traits.labels, self.user)
        if self.traits.labels is labels.NOT_NEGATIVE and not all(sums.means):
            raise InputError(f"{self.user} needs a positive label with some weight, but the sum of labels is zero.")
        if self.traits.gradients is losses.exposure_gradients:
            labels.require_exposures(targets, collective, self.user)
        return targets, sums


class BoundPointwise(BoundObjective):
    def __init__(self, objective: Pointwise, backend: Backend, targets: BoundTargets, sums: Survey) -> None:
        self.objective, self.backend, self.targets, self.sums = objective, backend, targets, sums
        self._formula = losses.over_rows(objective.traits.gradients)

    def start_scores(self) -> list[float]:
        return [float(self.objective.traits.start(mean)) for mean in self.sums.means]

    def compute_gradients(self, scores: Buffer, gradients: Buffer) -> None:
        targets = self.targets
        for output, setting in enumerate(self.objective.settings):
            rows = (scores, output * targets.n_rows, targets.label, targets.first_label(output), *targets.weights)
            self.backend.map(self._formula, targets.n_rows, *rows, setting, gradients)
