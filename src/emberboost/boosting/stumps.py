"""A round on data without a usable column, by XGBoost's rule: each output takes one Newton step."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from emberboost.base.device_arrays import to_host
from emberboost.boosting.scored_set import ScoredSet
from emberboost.model.tree import LEAF, Tree
from emberboost.numerics.exact_sums import ExactSums
from emberboost.objectives import BoundObjective
from emberboost.params import Params
from emberboost.runtime import Buffer
from emberboost.tree.gain import shrunk


def fit_stumps(
    params: Params, rate: float, train: ScoredSet, scores: Buffer, source: BoundObjective | tuple[Any, Any]
) -> list[Tree]:
    """`source` gives the gradients and hessians at these scores, or is them."""
    backend, n_sums = train.backend, 2 * train.n_outputs
    if isinstance(source, tuple):
        terms = np.stack([to_host(values) for values in source], axis=1)
    else:
        source.compute_gradients(scores, pairs := backend.empty(n_sums * train.n_rows, np.float32))
        terms = backend.download(pairs).reshape(train.n_outputs, train.n_rows, 2).transpose(0, 2, 1)
    sums = ExactSums(backend, train.collective, train.n_rows, n_sums)
    sums.add_rows(backend.upload(np.ravel(terms).astype(np.float64)))
    trees, cap, n_rows = [], max(params.max_delta_step, 0) or np.inf, train.collective.total_rows(train.n_rows)
    for gradient, hessian in np.reshape(sums.take(), (-1, 2)).tolist():
        step = 0.0 if hessian <= 0 else -shrunk(gradient, params.lambda_l1) / (hessian + params.lambda_l2)
        leaf = np.float32(np.clip(step, -cap, cap) * rate), hessian, n_rows
        trees.append(replace(Tree.constant(0.0), leaves=np.array([leaf], LEAF)))
    return trees
