"""Losses that weigh errors by their side. For L1, MAPE and quantiles, leaves are percentiles of the residuals."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from emberboost.base import log
from emberboost.base.errors import InputError
from emberboost.formulas.language import f32, f64, larger
from emberboost.formulas.maths import sign_of
from emberboost.numerics.percentiles import Percentiles, Residuals
from emberboost.numerics.weights import Weights
from emberboost.objectives.label_kernels import weigh_by_size
from emberboost.objectives.labels import FINITE, sum_labels
from emberboost.objectives.links import SEVERAL_LEVELS, number_text
from emberboost.objectives.pointwise import Pointwise, objective
from emberboost.params import Params
from emberboost.runtime import Buffer


class Quantiles(Pointwise):
    renews_leaves = True

    def prepare(self) -> None:
        super().prepare()
        if self.renews_leaves and not self.params.boost_from_average:
            log.warning(f"Disabling boost_from_average in {self.objective.name} may cause slow convergence")
        backend, targets, n_rows = self.backend, self.targets, self.targets.n_rows
        if self.objective.name == "mape":
            self._percentiles = [self._relative(output) for output in range(self.objective.n_outputs)]
            return
        weights = targets.shared_weights(backend, self.collective)
        shared = Percentiles(
            backend, self.collective, n_rows, weights.values, self.sums.weight if weights.is_given else None
        )
        self._percentiles = [shared] * self.objective.n_outputs

    def _relative(self, output: int) -> Percentiles:
        """Percentiles in which each row weighs less as its label grows."""
        backend, targets = self.backend, self.targets
        weight = backend.empty(targets.n_rows, np.float32)
        backend.map(weigh_by_size, targets.n_rows, targets.label, targets.first_label(output), targets.weights, weight)
        reweighted = replace(targets, weights=Weights(weight, True))
        total = sum_labels(backend, reweighted, self.collective, FINITE, self.user).weight
        return Percentiles(backend, self.collective, targets.n_rows, weight, total)

    def _select(self, output: int, values: Buffer, n_leaves: int = 1, residuals: Residuals | None = None) -> None:
        (level,), first_label = self.settings[output] or [0.5], self.targets.first_label(output)
        self._percentiles[output].select(level, self.targets.label, first_label, values, n_leaves, residuals)

    def start_scores(self) -> list[float]:
        value, starts = self.backend.zeros(1, np.float64), []
        for output in range(self.objective.n_outputs):
            self._select(output, value)
            starts.append(float(np.float32(self.backend.download(value)[0])))  # A label's precision, as in LightGBM.
        return starts

    def best_constants(self, offsets: Buffer | None, guess: list[float] | None = None) -> list[float]:
        if offsets is None:
            return self.start_scores()
        value, one_leaf = self.backend.zeros(1, np.float64), self.backend.zeros(self.targets.n_rows, np.int32)
        constants = []
        for output in range(self.objective.n_outputs):
            self.renew_leaves(offsets, output, one_leaf, 1, value)
            constants.append(float(self.backend.download(value)[0]))
        return constants

    def renew_leaves(self, scores: Buffer, output: int, leaf_of_row: Buffer, n_leaves: int, values: Buffer) -> None:
        self._select(output, values, n_leaves, Residuals(scores, output * self.targets.n_rows, leaf_of_row))


def rising_levels(params: Params) -> list[float]:
    levels = [float(np.float32(min(alpha, 1))) for alpha in np.atleast_1d(params.alpha)]  # Rounded as in LightGBM.
    if not all(0 < level < 1 for level in levels):
        raise InputError(f"objective='{params.objective}' needs alpha between 0 and 1, not {params.alpha}.")
    if levels != sorted(set(levels)):
        raise InputError(f"Several {params.objective}s must be distinct and in rising order, not alpha={params.alpha}.")
    return levels


def line_of_levels(params: Params, name: str = "") -> str:
    alphas, name = ",".join(map(number_text, np.atleast_1d(params.alpha))), name or params.objective
    return f"{SEVERAL_LEVELS}{name} alpha:{alphas}" if "," in alphas else name


BY_PERCENTILES = {"bound": Quantiles, "unit_hessian": True, "takes_sqrt": True}


@objective("regression_l1", **BY_PERCENTILES)
def l1_gradients(score: f64, label: f64) -> tuple[f64, f64]:
    return sign_of(score - label), 1.0


@objective("mape", **BY_PERCENTILES)
def mape_gradients(score: f64, label: f64) -> tuple[f64, f64]:
    return sign_of(score - label) * f64(f32(1.0 / larger(abs(label), 1.0))), 1.0


@objective("quantile", levels=rising_levels, line=line_of_levels, **BY_PERCENTILES)
def quantile_gradients(score: f64, label: f64, level: f64) -> tuple[f64, f64]:
    return f64(f32(1.0 - level)) if score >= label else -level, 1.0


@objective("expectile", levels=rising_levels, line=line_of_levels, refines_start=True)
def expectile_gradients(score: f64, label: f64, level: f64) -> tuple[f64, f64]:
    share = 1.0 - level if score >= label else level
    return share * (score - label), share
