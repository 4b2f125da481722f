"""What the round loop asks of an objective."""

from __future__ import annotations

from abc import ABC, abstractmethod

import numpy as np

from emberboost.base.errors import InputError
from emberboost.data.targets import Targets
from emberboost.objectives.constants import Totals, derivative_totals, search_constants
from emberboost.objectives.entry import Entry
from emberboost.objectives.links import MULTI_OUTPUT, link_from_text
from emberboost.objectives.targets import BoundTargets
from emberboost.params import Params
from emberboost.runtime import Backend, Buffer, Collective


class Objective:
    """An entry with its settings, before it has seen data."""

    def __init__(self, entry: Entry, params: Params, n_labels: int) -> None:
        self.entry, self.params, self.name = entry, params, params.objective
        self.user = f"objective='{self.name}'"  # How errors name it.
        self.sqrt = params.reg_sqrt and entry.takes_sqrt
        levels: list[tuple[float, ...]] = [(level,) for level in entry.levels(params)] or [()]
        n_columns = n_labels if entry.is_per_column else 1
        if len(levels) > 1 and (n_columns > 1 or self.sqrt):
            raise InputError(f"Several {self.name}s go with neither reg_sqrt nor several label columns.")
        self.settings = [(*level, *entry.settings(params)) for level in levels] * n_columns  # Of each copy of the loss.
        self.n_outputs = len(self.settings) * entry.n_scores  # Trees per round.
        self.n_labels = n_columns * entry.labels.n_columns
        line = entry.line(params) + " sqrt" * self.sqrt
        self.text = line if n_columns == 1 else f"{MULTI_OUTPUT} {line or self.name}"  # The model's objective line.
        self.link = link_from_text(self.text)

    def is_constant_hessian(self, targets: Targets | BoundTargets) -> bool:
        """Whether every hessian is 1 in every round."""
        weighted = targets.weights.is_given if isinstance(targets, BoundTargets) else targets.weight is not None
        return self.entry.unit_hessian and not weighted

    def bind(self, backend: Backend, targets: BoundTargets, collective: Collective) -> BoundObjective:
        """Check the labels, and prepare for training on them."""
        targets.require_labels(self.n_labels, self.user)
        bound: BoundObjective = self.entry.bound(self, backend, targets, collective)
        return bound


class BoundObjective(ABC):
    """An objective with its training rows. Scores are f64[n_outputs, n_rows]."""

    is_replayable = True  # `compute_gradients` only queues launches, with fixed arguments and no allocation.
    renews_leaves = False
    has_level = True  # False if adding a constant to every score changes nothing.

    def __init__(self, objective: Objective, backend: Backend, targets: BoundTargets, collective: Collective) -> None:
        self.objective, self.params, self.user = objective, objective.params, objective.user
        self.backend, self.targets, self.collective = backend, targets, collective
        self.prepare()

    @abstractmethod
    def prepare(self) -> None:
        """Check the labels, and do the work that does not depend on the scores."""

    @abstractmethod
    def compute_gradients(self, scores: Buffer, gradients: Buffer) -> None:
        """Fill gradients, f32[n_outputs, n_rows, 2], with each row's gradient and hessian."""

    def start_scores(self) -> list[float]:
        """The best constant for each output."""
        return [0.0] * self.objective.n_outputs

    def best_constants(self, offsets: Buffer | None, guess: list[float] | None = None) -> list[float]:
        """The constants that, added to these scores, give the least loss."""
        guess = guess or [0.0] * self.objective.n_outputs
        movable = [self.has_level and self.fits_constant(output) for output in range(len(guess))]
        return search_constants(self.totals(offsets), guess, movable) if any(movable) else guess

    def totals(self, offsets: Buffer | None = None) -> Totals:
        """The sums of the derivatives, as a function of constants that are added to these scores, or to zeros."""
        n_outputs = self.objective.n_outputs
        offsets = self.backend.zeros(n_outputs * self.targets.n_rows, np.float64) if offsets is None else offsets
        return derivative_totals(self.backend, self.collective, self.compute_gradients, offsets, n_outputs)

    def fits_constant(self, output: int) -> bool:
        return self.needs_tree(output)

    def needs_tree(self, output: int) -> bool:
        """False for a class that no row has, or every row."""
        return True

    def renew_leaves(self, scores: Buffer, output: int, leaf_of_row: Buffer, n_leaves: int, values: Buffer) -> None:
        """Overwrite values, f64[n_leaves], with each leaf's best unshrunk step; call it only if `renews_leaves`.

        `scores` lack the new tree. `leaf_of_row` is i32[n_rows], -1 outside the bag. A leaf without weight keeps
        its value. On one worker this only queues launches, and allocates only when `n_leaves` is the largest so far.
        """
        raise TypeError("This objective keeps the leaf values that its gradients give.")

    def set_round(self, iteration: int) -> None:  # noqa: B027 - most objectives draw no random numbers.
        """Say which round comes next, if it does not follow the last call of `compute_gradients`."""

    def state(self) -> np.ndarray:
        """What the objective has learned besides the trees, as f64, for a checkpoint or a rollback."""
        return np.empty(0)

    def restore(self, state: np.ndarray) -> None:  # noqa: B027 - most objectives learn nothing.
        """Go back to an earlier `state()`."""
