"""L1, MAPE and quantile losses. Their gradients only shape the tree; its leaves are percentiles of the residuals."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from emberboost.base import log
from emberboost.base.errors import InputError
from emberboost.numerics.percentiles import Percentiles, Residuals
from emberboost.objectives import labels, losses
from emberboost.objectives.base import BoundObjective
from emberboost.objectives.label_kernels import weigh_by_size
from emberboost.objectives.labels import survey
from emberboost.objectives.links import MULTI_QUANTILE, number_text
from emberboost.objectives.pointwise import BoundPointwise, Pointwise, Traits
from emberboost.objectives.targets import BoundTargets
from emberboost.params import Params
from emberboost.runtime import Backend, Buffer, Collective

GRADIENTS = {"regression_l1": losses.l1_gradients, "mape": losses.mape_gradients, "quantile": losses.quantile_gradients}


class Quantiles(Pointwise):
    """`settings` holds each output's level."""

    renews_leaves = True

    def __init__(self, params: Params, n_labels: int) -> None:
        traits = Traits(GRADIENTS[params.objective], lambda params: 0.5, unit_hessian=True, takes_sqrt=True)
        super().__init__(params, n_labels, traits)
        if not params.boost_from_average:
            log.warning(f"Disabling boost_from_average in {self.name} may cause slow convergence")
        if self.name != "quantile":
            return
        alphas = np.atleast_1d(params.alpha).tolist()
        levels = [float(np.float32(min(alpha, 1))) for alpha in alphas]  # Rounded as in LightGBM.
        if not all(0 < level < 1 for level in levels):
            raise InputError(f"{self.user} needs alpha between 0 and 1, not {params.alpha}.")
        self.settings = levels * n_labels
        if len(levels) > 1:
            if levels != sorted(set(levels)):
                raise InputError(f"Several quantiles must be distinct and in rising order, not alpha={params.alpha}.")
            if n_labels > 1 or self.sqrt:
                raise InputError("Several quantiles go with neither reg_sqrt nor several label columns.")
            self.n_outputs = len(levels)
            self.text = f"{MULTI_QUANTILE} alpha:{','.join(map(number_text, alphas))}"

    def bind(self, backend: Backend, targets: BoundTargets, collective: Collective) -> BoundObjective:
        return BoundQuantiles(self, backend, targets, collective)


class BoundQuantiles(BoundPointwise):
    renews_leaves = True

    def __init__(self, objective: Quantiles, backend: Backend, targets: BoundTargets, collective: Collective) -> None:
        super().__init__(objective, backend, *objective.prepare(backend, targets, collective))
        targets, n_rows = self.targets, targets.n_rows
        if objective.name == "mape":
            self._percentiles = [self._relative(collective, output) for output in range(objective.n_outputs)]
            return
        weighted = any(collective.gather(targets.weighted))
        weight = backend.upload(np.ones(n_rows, np.float32)) if weighted and not targets.weighted else targets.weight
        shared = Percentiles(backend, collective, n_rows, weight, self.sums.weight if weighted else None)
        self._percentiles = [shared] * objective.n_outputs

    def _relative(self, collective: Collective, output: int) -> Percentiles:
        """Percentiles in which each row weighs less as its label grows."""
        backend, targets = self.backend, self.targets
        weight = backend.empty(targets.n_rows, np.float32)
        backend.map(weigh_by_size, targets.n_rows, targets.label, targets.first_label(output), *targets.weights, weight)
        reweighted = replace(targets, weight=weight, weighted=True)
        total = survey(backend, reweighted, collective, labels.FINITE, self.objective.user).weight
        return Percentiles(backend, collective, targets.n_rows, weight, total)

    def _select(self, output: int, values: Buffer, n_leaves: int = 1, residuals: Residuals | None = None) -> None:
        level, first_label = self.objective.settings[output], self.targets.first_label(output)
        self._percentiles[output].select(level, self.targets.label, first_label, values, n_leaves, residuals)

    def start_scores(self) -> list[float]:
        value, starts = self.backend.zeros(1, np.float64), []
        for output in range(self.objective.n_outputs):
            self._select(output, value)
            starts.append(float(np.float32(self.backend.download(value)[0])))  # A label's precision, as in LightGBM.
        return starts

    def renew_leaves(self, scores: Buffer, output: int, leaf_of_row: Buffer, n_leaves: int, values: Buffer) -> None:
        self._select(output, values, n_leaves, Residuals(scores, output * self.targets.n_rows, leaf_of_row))
