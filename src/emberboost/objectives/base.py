"""What the round loop asks of an objective."""

from __future__ import annotations

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np

from emberboost.data.targets import Targets
from emberboost.objectives.links import MULTI_OUTPUT, Link, link_from_text
from emberboost.objectives.targets import BoundTargets
from emberboost.runtime import Backend, Buffer, Collective


class Objective(ABC):
    """A loss with its settings, before it has seen data."""

    name: str
    n_outputs: int  # Trees per round.
    n_labels = 1  # Label columns.
    text: str  # The model file's objective line.
    renews_leaves = False

    @cached_property
    def link(self) -> Link:
        return link_from_text(self.text)

    @property
    def user(self) -> str:
        """How errors name it."""
        return f"objective='{self.name}'"

    def is_constant_hessian(self, targets: Targets | BoundTargets) -> bool:
        """Whether every hessian is 1 in every round."""
        return False

    @abstractmethod
    def bind(self, backend: Backend, targets: BoundTargets, collective: Collective) -> BoundObjective:
        """Check the labels, and prepare for training on them."""


class BoundObjective(ABC):
    """An objective with its training rows. Scores are f64[n_outputs, n_rows]."""

    is_replayable = True  # `compute_gradients` only queues launches, with fixed arguments and no allocation.
    renews_leaves = False

    @abstractmethod
    def start_scores(self) -> list[float]:
        """The best constant for each output."""

    @abstractmethod
    def compute_gradients(self, scores: Buffer, gradients: Buffer) -> None:
        """Fill gradients, f32[n_outputs, n_rows, 2], with each row's gradient and hessian."""

    def needs_tree(self, output: int) -> bool:
        """False for a class that no row has, or every row."""
        return True

    def renew_leaves(self, scores: Buffer, output: int, leaf_of_row: Buffer, n_leaves: int, values: Buffer) -> None:
        """Overwrite values, f64[n_leaves], with each leaf's best unshrunk step; call it only if `renews_leaves`.

        `scores` lack the new tree. `leaf_of_row` is i32[n_rows], -1 outside the bag. A leaf without weight keeps
        its value. On one shard this only queues launches, and allocates only when `n_leaves` is the largest so far.
        """
        raise TypeError("This objective keeps the leaf values that its gradients give.")

    def set_round(self, iteration: int) -> None:  # noqa: B027 - most objectives draw no random numbers.
        """Say which round comes next, if it does not follow the last call of `compute_gradients`."""

    def state(self) -> np.ndarray:
        """What the objective has learned besides the trees, as f64, for a checkpoint or a rollback."""
        return np.empty(0)

    def restore(self, state: np.ndarray) -> None:  # noqa: B027 - most objectives learn nothing.
        """Go back to an earlier `state()`."""


def is_weighted(targets: Targets | BoundTargets) -> bool:
    return targets.weighted if isinstance(targets, BoundTargets) else targets.weight is not None


def line_for_labels(line: str, n_labels: int) -> str:
    """The objective line of a model with one such objective for each label column."""
    return line if n_labels == 1 else f"{MULTI_OUTPUT} {line}"
