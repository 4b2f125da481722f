"""Fit a forest's leaves to other rows, keeping its splits."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from emberboost.base import log
from emberboost.base.errors import InputError
from emberboost.binning.raw_values import RawValues, copy_values
from emberboost.boosting.leaf_fitter import LeafFitter
from emberboost.boosting.overflow import require_finite
from emberboost.boosting.scored_set import starting_scores
from emberboost.data.table import Table
from emberboost.data.targets import Targets
from emberboost.model.forest import Forest
from emberboost.model.tree import Tree
from emberboost.objectives import BoundTargets, create_objective
from emberboost.params import Params
from emberboost.runtime import Backend, Buffer, Collective, select_backend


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
    # Every tree of a random forest is fitted from the same constant, which it includes.
    is_averaged = forest.average_output
    biases = bound.start_scores() if is_averaged and params.boost_from_average else [0.0] * n_outputs
    constants = np.repeat(biases, n_rows) if any(biases) else None
    scores = starting_scores(backend, n_outputs, n_rows, constants, targets.init_score)
    gradients = backend.empty(2 * scores.size, np.float32)
    raw = RawValues.upload(backend, copy_values(table) if any(tree.linear for tree in forest.trees) else None)
    fitter = LeafFitter(backend, collective, gradients, n_rows, raw)
    refitted, leaves = replace(forest.copy(), trees=[]), leaves.reshape(n_rows, -1)
    for number, tree in enumerate(forest.trees):
        output = number % n_outputs
        if output == 0:
            bound.compute_gradients(scores, gradients)
        leaf_of_row = backend.upload(np.ascontiguousarray(leaves[:, number], np.int32))
        fitted = _fitted(
            backend, fitter, params, tree.shifted(-biases[output]) if is_averaged else tree, output, leaf_of_row
        )
        if not np.isfinite(fitted.leaves["value"]).all():
            raise InputError(
                f"Tree {number}'s gradients are not finite. Look for extreme labels, weights or init_score values."
            )
        refitted.trees.append(_blended(tree, fitted.shifted(biases[output]), params.refit_decay_rate))
        require_finite(refitted.trees[-1:], f"Refitting tree {number}")
        if not is_averaged:
            raw.add_outputs(backend, refitted.trees[-1], leaf_of_row, scores, output)
    return refitted


def _fitted(backend: Backend, fitter: LeafFitter, params: Params, tree: Tree, output: int, leaf_of_row: Buffer) -> Tree:
    """Return the tree with the leaves that the gradients alone would give it."""
    values = backend.empty(tree.n_leaves, np.float64)
    is_smoothed = params.path_smooth > 0 and tree.n_leaves > 1 and tree.shrinkage != 0
    fitter.fit_constants(params, output, leaf_of_row, values, _parent_values(tree) if is_smoothed else None)
    leaves, linear = tree.leaves.copy(), tree.linear
    leaves["value"] = backend.download(values)
    if linear is not None:
        linear = fitter.fit_linear(
            params.linear_lambda, output, leaf_of_row, replace(linear, constants=leaves["value"])
        )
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
