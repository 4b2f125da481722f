"""From scores to one round's trees: gradients, growth and leaf renewal. It changes no score."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from emberboost import log
from emberboost.backends.grower import GrowthTask
from emberboost.backends.tree_transfer import TreeReader
from emberboost.boosting.rules import constrained_features, growth_rules, interaction_groups
from emberboost.boosting.scored_set import ScoredSet
from emberboost.data.schema import Schema
from emberboost.errors import InputError
from emberboost.formulas.scores import clear_gradient, copy_derivative
from emberboost.objectives import BoundObjective
from emberboost.params import Params

ERASED_SHARE = 0.1  # Of the rows: when more lose their gradient to rounding, the user should know.


class Learner:
    def __init__(
        self,
        params: Params,
        train: ScoredSet,
        schema: Schema,
        n_outputs: int,
        objective: BoundObjective | None,
        is_constant_hessian: bool,
    ) -> None:
        backend, bins = train.backend, train.rows.bins
        self._train = train
        self._objective = objective
        self._n_outputs = n_outputs
        self._total_rows = train.collective.total_rows(train.n_rows)
        self.gradients = backend.empty(2 * n_outputs * train.n_rows, np.float32)
        self._in_bag = backend.empty(0, np.uint8)
        rules = growth_rules(params, bins, self._total_rows, is_constant_hessian, has_bag=False)
        task = GrowthTask(
            rows=train.rows,
            rules=rules,
            features=constrained_features(params, bins, schema),
            groups=interaction_groups(params, bins),
            n_trees=n_outputs,
            gradients=self.gradients,
            in_bag=self._in_bag,
            pool_bytes=max(int(params.histogram_pool_size * 2**20), 1) if params.histogram_pool_size > 0 else None,
            collective=train.collective,
        )
        self.grower = backend.create_grower(task)
        self.reader = TreeReader(bins, self.grower.rules, needs_numbering=not self.grower.numbers_splits)
        self._replay_gradients: Callable[[], None] | None = None
        self._started_round: int | None = None
        self._next_round = 0  # That the objective expects.
        self._has_finished_a_round = False
        if objective and objective.renews_leaves:
            self._leaf_of_row = backend.empty(train.n_rows, np.int32)
            self._leaf_values = backend.empty(self.grower.size("max_leaves"), np.float64)
        self.can_run_ahead = bool(
            backend.runs_ahead and objective and not objective.state().size and train.collective.n_shards == 1
        )

    def start(self, round_number: int, derivatives: tuple[Any, Any] | None = None) -> None:
        """Begin a round from the present scores, or from a user's gradients and hessians, unless it has begun."""
        if derivatives is not None:
            self._copy_derivatives(derivatives)
        elif self._started_round == round_number:
            return
        else:
            self._compute_gradients(round_number)
        self.grower.start(round_number)
        self._started_round = round_number

    def abandon(self) -> None:
        """Forget a round that was begun from scores that have changed since."""
        self._started_round = None

    def finish(self) -> list[int]:
        """Complete the round's trees in `grower.trees`, unshrunk, and return each one's number of splits."""
        round_number, self._started_round = self._started_round, None
        growths = self.grower.finish()
        if any(growths["n_not_finite"].tolist()):
            self._refuse_gradients(round_number or 0)
        if not self._has_finished_a_round and growths["n_erased"].max() > ERASED_SHARE * self._total_rows:
            log.caution(
                f"The gradients of {growths['n_erased'].max()} rows round to zero beside the largest, which are over a "
                "billion times as large. Look for extreme labels, weights or init_score values, and cap or transform them."
            )
        self._has_finished_a_round = True
        if self._objective and self._objective.renews_leaves:
            self._renew_leaves(self._objective)
        n_splits: list[int] = growths["n_picks"].tolist()
        return n_splits

    def _compute_gradients(self, round_number: int) -> None:
        objective, train = self._objective, self._train
        if objective is None:
            raise InputError("There is no objective. Set the objective parameter, or pass a function as fobj.")
        if round_number != self._next_round:
            objective.set_round(round_number)
        self._next_round = round_number + 1
        if self._replay_gradients is None:
            gradients, idle = self.gradients, [k for k in range(self._n_outputs) if not objective.needs_tree(k)]

            def queue() -> None:
                objective.compute_gradients(train.scores, gradients)
                for output in idle:  # Without gradients it finds no split.
                    train.backend.map(clear_gradient, train.n_rows, gradients, output * train.n_rows)

            self._replay_gradients = train.backend.record(queue) if objective.is_replayable else queue
        self._replay_gradients()

    def _copy_derivatives(self, derivatives: tuple[Any, Any]) -> None:
        backend, n_rows = self._train.backend, self._train.n_rows
        for kind, values in enumerate(derivatives):
            matrix = backend.place_matrix(values)
            source = (matrix.values, matrix.row_stride, matrix.column_stride)
            backend.map(copy_derivative, self._n_outputs * n_rows, *source, n_rows, self.gradients, kind)

    def _renew_leaves(self, objective: BoundObjective) -> None:
        trees, train = self.grower.trees, self._train
        trees.seal()
        for output in range(self._n_outputs):
            trees.find_leaves(self._leaf_of_row, output, train.rows, self.grower.node_of_row, self._in_bag)
            trees.get_leaf_values(output, self._leaf_values)
            objective.renew_leaves(train.scores, output, self._leaf_of_row, self._leaf_values.size, self._leaf_values)
            trees.set_leaf_values(output, self._leaf_values)

    def _refuse_gradients(self, round_number: int) -> None:
        gradients = self._train.backend.download(self.gradients)
        places = np.flatnonzero(~np.isfinite(gradients))
        where = "A gradient or hessian on another shard is not finite"
        if places.size:
            row = self._train.collective.first_row + places[0] // 2 % self._train.n_rows
            where = f"The {('gradient', 'hessian')[places[0] % 2]} of row {row} is {gradients[places[0]]}"
        raise InputError(
            f"{where} in round {round_number + 1}. Look for extreme labels, weights or init_score values, lower "
            "learning_rate, set max_delta_step, or correct the custom objective."
        )
