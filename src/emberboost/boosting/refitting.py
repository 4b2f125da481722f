"""Fit a forest's leaves to other rows, keeping its splits."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from emberboost.base import log
from emberboost.base.errors import InputError
from emberboost.binning.raw_values import RawValues, copy_values
from emberboost.boosting.leaf_fitter import LeafFitter
from emberboost.boosting.levels import FAR_OFF, measure_level, missing_constants
from emberboost.boosting.modes import shifted
from emberboost.boosting.overflow import require_finite
from emberboost.boosting.scored_set import starting_scores
from emberboost.data.table import Table
from emberboost.data.targets import Targets
from emberboost.model.forest import Forest
from emberboost.model.tree import Tree
from emberboost.objectives import BoundObjective, BoundTargets, create_objective
from emberboost.objectives.constants import add_constants
from emberboost.params import Params
from emberboost.runtime import Buffer, Collective, select_backend


def refit(forest: Forest, leaves: np.ndarray, targets: Targets, params: Params, table: Table) -> Forest:
    """Return a new forest. `leaves[row, tree]` is where each row of the table lands."""
    n_rows, n_outputs, collective = table.n_rows, forest.n_outputs, Collective()
    if not n_rows or not forest.trees:
        raise InputError("refit() needs at least one row, and a model with at least one tree.")
    backend = select_backend(params, leaves.size)
    bound_targets = BoundTargets.upload(backend, targets)
    objective = create_objective(params, bound_targets.n_labels)
    if objective is None or objective.n_outputs != n_outputs:
        raise InputError(f"refit() needs a built-in objective and labels that give the model's {n_outputs} output(s).")
    if any(forest.monotone_constraints):
        log.warning("refit() fits each leaf on its own, so the monotone constraints may no longer hold.")
    bound = objective.bind(backend, bound_targets, collective)
    raw = RawValues.upload(backend, copy_values(table) if any(tree.linear for tree in forest.trees) else None)
    refitter = _Refitter(params, bound, raw, starting_scores(backend, n_outputs, n_rows, targets.init_score))
    refitted, leaves = replace(forest.copy(), trees=[]), leaves.reshape(n_rows, -1)
    level, was_shrunk = [0.0] * n_outputs, False
    if forest.average_output and params.boost_from_average:
        level = bound.start_scores()  # Every tree is fitted from this constant, which it includes.
    for first in range(0, len(forest.trees), n_outputs):
        old = forest.trees[first : first + n_outputs]
        places = [backend.upload(np.ascontiguousarray(leaves[:, first + k], np.int32)) for k in range(n_outputs)]
        is_shrunk = all(tree.shrinkage != 1 for tree in old if tree.n_leaves > 1)
        if forest.average_output:
            new = refitter.fit(shifted(old, [-score for score in level]), places, level)
        elif params.boost_from_average and bound.has_level and (first == 0 or (was_shrunk and not is_shrunk)):
            new = refitter.fit_at_level(old, places, is_shrunk)
        else:
            new = refitter.fit(old, places, level)
        for number, (tree, fitted) in enumerate(zip(old, new, strict=True), first):
            if not np.isfinite(fitted.leaves["value"]).all():
                raise InputError(
                    f"Tree {number}'s gradients are not finite. Look for extreme labels, weights or init_score values."
                )
            refitted.trees.append(_blended(tree, fitted, params.refit_decay_rate))
            require_finite(refitted.trees[-1:], f"Refitting tree {number}")
        if not forest.average_output:
            refitter.add(refitted.trees[first:], places, refitter.scores)
        was_shrunk = is_shrunk
    return refitted


class _Refitter:
    """Fits one round's trees to the scores so far. `places` has each tree's leaf for every row."""

    def __init__(self, params: Params, objective: BoundObjective, raw: RawValues, scores: Buffer) -> None:
        self.params, self.objective, self.raw, self.scores = params, objective, raw, scores
        self.backend, self.n_rows = objective.backend, objective.targets.n_rows
        self._gradients = self.backend.empty(2 * scores.size, np.float32)
        self._fitter = LeafFitter(self.backend, objective.collective, self._gradients, self.n_rows, raw)

    def add(self, trees: list[Tree], places: list[Buffer], scores: Buffer) -> Buffer:
        for output, (tree, leaf_of_row) in enumerate(zip(trees, places, strict=True)):
            self.raw.add_outputs(self.backend, tree, leaf_of_row, scores, output)
        return scores

    def fit(self, trees: list[Tree], places: list[Buffer], level: list[float]) -> list[Tree]:
        """Return the trees with the leaves that the rows alone would give them, from the scores plus `level`."""
        scores = self._scores_plus(level) if any(level) else self.scores
        self.objective.compute_gradients(scores, self._gradients)
        return shifted([self._fitted(tree, k, places[k], scores) for k, tree in enumerate(trees)], level)

    def fit_at_level(self, trees: list[Tree], places: list[Buffer], is_shrunk: bool) -> list[Tree]:
        """As `fit`, for a round that began a fit. If it holds the start scores, it has lost its shrinkage."""
        objective, zeros = self.objective, [0.0] * len(trees)
        if is_shrunk and any(tree.n_leaves > 1 for tree in trees):
            return self.fit(trees, places, missing_constants(objective, self.scores))
        in_one_step = self.fit(trees, places, zeros)  # As in LightGBM.
        levels = measure_level(objective, self.add(in_one_step, places, self._scores_plus(zeros)))
        if all(imbalance <= FAR_OFF for imbalance, _ in levels):
            return in_one_step
        is_from_zero = not self.backend.download(self.scores).any()
        level = objective.start_scores() if is_from_zero else objective.best_constants(self.scores)
        bare = [tree.shifted(-tree.splits["value"][0]) if tree.n_leaves > 1 else tree for tree in trees]
        return self.fit([replace(tree, shrinkage=self.params.learning_rate) for tree in bare], places, level)

    def _scores_plus(self, level: list[float]) -> Buffer:
        scores, constants = self.backend.empty(self.scores.size, np.float64), self.backend.upload(np.array(level))
        self.backend.map(add_constants, scores.size, self.scores, self.n_rows, constants, scores)
        return scores

    def _fitted(self, tree: Tree, output: int, leaf_of_row: Buffer, scores: Buffer) -> Tree:
        params, values = self.params, self.backend.zeros(tree.n_leaves, np.float64)
        if self.objective.renews_leaves:
            self.objective.renew_leaves(scores, output, leaf_of_row, tree.n_leaves, values)
        else:
            is_smoothed = params.path_smooth > 0 and tree.n_leaves > 1 and tree.shrinkage != 0
            parents = _parent_values(tree) if is_smoothed else None
            self._fitter.fit_constants(params, output, leaf_of_row, values, parents)
        leaves, linear = tree.leaves.copy(), tree.linear
        leaves["value"] = self.backend.download(values)
        if linear is not None:
            flat = replace(linear, constants=leaves["value"])
            linear = self._fitter.fit_linear(params.linear_lambda, output, leaf_of_row, flat)
        return replace(tree, leaves=leaves, linear=linear).scaled(tree.shrinkage)


def _parent_values(tree: Tree) -> np.ndarray:
    values = np.empty(tree.n_leaves)
    for side in ("left", "right"):
        above_leaves = tree.splits[tree.splits[side] < 0]
        values[~above_leaves[side]] = above_leaves["value"] / tree.shrinkage
    return values


def _blended(old: Tree, new: Tree, decay: float) -> Tree:
    def blend(kept: np.ndarray, fitted: np.ndarray) -> np.ndarray:
        return decay * kept + (1 - decay) * fitted

    leaves, linear = old.leaves.copy(), old.linear
    leaves["value"] = blend(old.leaves["value"], new.leaves["value"])
    if linear is not None and new.linear is not None:
        constants = blend(linear.constants, new.linear.constants)
        linear = replace(linear, constants=constants, coefficients=blend(linear.coefficients, new.linear.coefficients))
    return replace(old, leaves=leaves, linear=linear)
