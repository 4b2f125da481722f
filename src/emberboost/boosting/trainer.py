"""Gradient boosting: one round after another, with every set's scores kept up to date on the back end."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from emberboost import log
from emberboost.backends import Backend, Buffer, Collective, select_backend
from emberboost.backends.tree_transfer import upload_trees
from emberboost.boosting.binned_set import BinnedSet
from emberboost.boosting.learner import Learner
from emberboost.boosting.scored_set import ScoredSet
from emberboost.data.schema import Schema
from emberboost.data.targets import Targets
from emberboost.errors import InputError
from emberboost.metrics import Result, create_metrics
from emberboost.model.forest import Forest
from emberboost.model.tree import Tree
from emberboost.objectives import create_objective
from emberboost.params import Params


class Trainer:
    def __init__(
        self,
        params: Params,
        binned: BinnedSet,
        targets: Targets,
        schema: Schema,
        init_forest: Forest | None = None,
        init_scores: np.ndarray | None = None,
        collective: Collective | None = None,
    ) -> None:
        """`init_forest` is the trainer's to grow, and `init_scores` are its raw predictions, f64[output, row]."""
        self.params = params
        self.backend = _backend_for(params, binned)
        self._collective = collective or Collective()
        self._schema = schema
        self._bins = binned.bins
        self._n_labels = len(np.atleast_2d(targets.label))
        self._objective = create_objective(params, self._n_labels)
        self._metrics = create_metrics(params, self._objective)
        n_outputs = self._objective.n_outputs if self._objective else max(params.num_class, self._n_labels)
        self.forest = init_forest or Forest(schema=schema, feature_infos=[], n_outputs=n_outputs, num_class=n_outputs)
        if self.forest.n_outputs != n_outputs:
            raise InputError(
                f"init_model has {self.forest.n_outputs} output(s), but these parameters give {n_outputs}. "
                "Continue with the same objective and num_class."
            )
        self.forest.schema, self.forest.feature_infos = schema, list(binned.feature_infos)
        self.forest.objective = self._objective.text if self._objective else ""
        self._n_inherited = len(self.forest.trees)  # These may not split on our bins.
        self._sets = [ScoredSet(self.backend, binned, targets, n_outputs, init_scores, self._collective)]
        self._bind_training_set()

    # Rounds

    def update(self, gradients: tuple[Any, Any] | None = None) -> bool:
        """Add one round, from a user's gradients and hessians if given. Return True if no tree could split."""
        forest, learner = self.forest, self._learner
        is_first = not forest.trees
        biases = self._start_scores(learner is None) if is_first and gradients is None else [0.0] * forest.n_outputs
        if is_first:
            self._add_constants(biases)
        try:
            if learner:
                learner.start(forest.n_rounds, gradients)
            n_splits = learner.finish() if learner else [0] * forest.n_outputs
        except BaseException:
            self._add_constants([-bias for bias in biases])
            raise
        if is_first and not self.params.boost_from_average and learner and gradients is None and 0 in n_splits:
            # As in LightGBM, an output that cannot split at all still predicts its best constant.
            biases = [0.0 if n else score for n, score in zip(n_splits, self._start_scores(True), strict=True)]
            self._add_constants(biases)
        if learner and any(n_splits):
            forest.trees += self._commit(learner, n_splits, biases)
            return False
        if is_first:
            n_rows = self._collective.total_rows(self._sets[0].n_rows)
            forest.trees += [Tree.constant(bias, n_rows) for bias in biases]
        log.warning("Stopped training because there are no more leaves that meet the split requirements")
        return True

    def _commit(self, learner: Learner, n_splits: list[int], biases: list[float]) -> list[Tree]:
        """Shrink the grown trees, add them to all scores and fetch them."""
        trees, rate = learner.grower.trees, self.params.learning_rate
        if self._replay_commit is None:
            train, *others = self._sets

            def queue() -> None:
                trees.shrink(rate)
                trees.seal()
                trees.add_to(train.scores, train.rows, node_of_row=learner.grower.node_of_row)
                for other in others:
                    trees.add_to(other.scores, other.rows)

            self._replay_commit = self.backend.record(queue)
        self._replay_commit()
        if any(biases):
            trees.add_biases(biases)
        nodes, bitsets = trees.download()
        next_round = self.forest.n_rounds + 1
        if learner.can_run_ahead and next_round < self._n_inherited // len(biases) + self.params.num_iterations:
            learner.start(next_round)  # The device works on while the host reads these trees and runs callbacks.
        return [
            learner.reader.read(nodes[k], bitsets[k], n, 1.0 if biases[k] or not n else rate)
            for k, n in enumerate(n_splits)
        ]

    def _start_scores(self, is_forced: bool) -> list[float]:
        has_own = self._sets[0].targets.host.init_score is not None
        if self._bound is None or has_own or not (is_forced or self.params.boost_from_average):
            return [0.0] * self.forest.n_outputs
        scores = self._bound.start_scores()
        for score in scores:
            log.info(f"Start training from score {score:f}")
        return scores

    def _add_constants(self, constants: list[float]) -> None:
        for scored in self._sets:
            scored.add_constants(constants)

    def rollback(self) -> None:
        """Take back the last round that this trainer added."""
        trees, n_outputs = self.forest.trees, self.forest.n_outputs
        if len(trees) > self._n_inherited:
            self._add_trees([tree.scaled(-1.0) for tree in trees[-n_outputs:]], self._sets)
            del trees[-n_outputs:]

    def set_leaf_output(self, tree: int, leaf: int, value: float) -> None:
        """Change a leaf, and the scores of the rows in it."""
        trees, n_outputs = self.forest.trees, self.forest.n_outputs
        if tree < self._n_inherited:
            raise InputError(f"Tree {tree} came from init_model. Change its leaves before training goes on from it.")
        change = trees[tree].scaled(0.0).with_leaf_value(leaf, value - trees[tree].leaves["value"][leaf])
        self._add_trees([change if k == tree % n_outputs else Tree.constant(0.0) for k in range(n_outputs)], self._sets)
        trees[tree] = trees[tree].with_leaf_value(leaf, value)

    def _add_trees(self, trees: list[Tree], sets: list[ScoredSet]) -> None:
        """Add whole rounds of trees that were grown on our bins."""
        for first in range(0, len(trees), self.forest.n_outputs):
            uploaded = upload_trees(self.backend, self._bins, trees[first : first + self.forest.n_outputs])
            for scored in sets:
                uploaded.add_to(scored.scores, scored.rows)
        if self._learner and self._sets[0] in sets:
            self._learner.abandon()

    # Data and parameters

    def add_validation(
        self,
        binned: BinnedSet,
        targets: Targets,
        init_scores: np.ndarray | None = None,
        collective: Collective | None = None,
    ) -> None:
        scored = self._caught_up(binned, targets, init_scores, collective or self._collective)
        scored.bind_metrics(self._metrics)
        self._sets.append(scored)
        self._replay_commit = None

    def replace_training_set(self, binned: BinnedSet, targets: Targets, init_scores: np.ndarray | None = None) -> None:
        self._sets[0] = self._caught_up(binned, targets, init_scores, self._collective)
        self._bind_training_set()

    def _caught_up(
        self, binned: BinnedSet, targets: Targets, init_scores: np.ndarray | None, collective: Collective
    ) -> ScoredSet:
        scored = ScoredSet(self.backend, binned, targets, self.forest.n_outputs, init_scores, collective)
        self._add_trees(self.forest.trees[self._n_inherited :], [scored])
        return scored

    def reset_params(self, params: Params) -> None:
        previous, self.params, self._replay_commit = self.params, params, None
        if replace(previous, learning_rate=params.learning_rate) == params:
            return
        try:
            objective = create_objective(params, self._n_labels)
            if objective and objective.n_outputs != self.forest.n_outputs:
                raise InputError("The number of classes or outputs cannot change during training.")
            if (params.device_type, params.gpu_device_id) != (previous.device_type, previous.gpu_device_id):
                raise InputError("The device cannot change during training. Continue with init_model instead.")
        except InputError:
            self.params = previous
            raise
        self._objective, self._metrics = objective, create_metrics(params, objective)
        self.forest.objective = objective.text if objective else ""
        if self.backend.device_type == "cpu":
            self.backend = self._sets[0].backend = select_backend(replace(params, device_type="cpu"))
        for scored in self._sets:
            scored.forget_metrics()
        self._bind_training_set()

    def _bind_training_set(self) -> None:
        train, objective = self._sets[0], self._objective
        self._replay_commit: Callable[[], None] | None = None
        self._learner: Learner | None = None  # Frees the old one's memory first. There is none without a usable column.
        self._bound = objective.bind(self.backend, train.targets, self._collective) if objective else None
        if len(self._bins.features):
            is_constant = bool(objective and objective.is_constant_hessian(train.targets))
            self._learner = Learner(self.params, train, self._schema, self.forest.n_outputs, self._bound, is_constant)

    # Results

    def evaluate(self, index: int) -> list[Result]:
        """Measure set `index`; 0 is the training set."""
        return self._sets[index].evaluate(self._metrics)

    def scores(self, index: int, raw: bool) -> np.ndarray:
        """Return a set's scores, f64[output, row]."""
        return self.backend.download(self._linked(index, raw)).reshape(self.forest.n_outputs, -1)

    def _linked(self, index: int, raw: bool) -> Buffer:
        scored = self._sets[index]
        if raw or self._objective is None:
            return scored.scores
        linked = self.backend.empty(scored.scores.size, np.float64)
        self._objective.link.apply(self.backend, scored.scores, scored.n_rows, self.forest.n_outputs, into=linked)
        return linked


def _backend_for(params: Params, binned: BinnedSet) -> Backend:
    if params.device_type == "auto" and params.gpu_device_id < 0 and binned.backend.device_type != "cpu":
        return binned.backend
    return select_backend(params, binned.n_rows * binned.n_features * params.num_iterations * params.num_class)
