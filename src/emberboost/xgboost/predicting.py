"""Predictions and explanations in XGBoost's shapes."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from emberboost.base.device_arrays import to_host
from emberboost.base.errors import InputError
from emberboost.data.table import Table
from emberboost.model.xgboost_model import XGBoostModel
from emberboost.model.xgboost_objectives import objective_line
from emberboost.model.xgboost_trees import node_ids
from emberboost.objectives.links import link_from_text
from emberboost.params import Params
from emberboost.predict import Predictor
from emberboost.predict.shap.saabas import shares_along_paths
from emberboost.runtime.select import cpu_backend


def transformed(model: XGBoostModel, margins: NDArray[np.float64]) -> NDArray[np.float64]:
    """From raw scores on the host, [row, output], to predictions."""
    link, scores = link_from_text(objective_line(model.objective, model.n_outputs)), np.array(margins, order="C")
    link.apply(cpu_backend(), scores.reshape(-1), len(scores), model.n_outputs, by_row=True)
    return scores.argmax(axis=1)[:, None] if link.picks_class else scores


def shaped(values: Any, strict_shape: bool = False) -> Any:
    """float32, without the axis of outputs if there is one output."""
    return (values if strict_shape or values.shape[1] != 1 else values[:, 0]).astype(np.float32, order="C")


class RoundsPredictor:
    """Predicts with some rounds of a model as they are now. A `margin` stands in for the base score."""

    def __init__(self, model: XGBoostModel, rounds: range) -> None:
        self.model = model.sliced(rounds)
        self._predictors: dict[tuple[bool, bool], Predictor] = {}

    def _predictor(self, with_base_score: bool, to_explain: bool = False) -> Predictor:
        if (key := (with_base_score, to_explain)) not in self._predictors:
            self._predictors[key] = Predictor((self.model.as_stored() if to_explain else self.model).forest(key[0]))
        return self._predictors[key]

    def values(self, table: Table, params: Params, margin: Any, raw: bool) -> Any:
        """[row, output]"""
        scores = self._predictor(margin is None).predict(table, params, raw_score=raw, offsets=margin)
        return scores[:, None] if scores.ndim == 1 else scores

    def leaves(self, table: Table, params: Params, strict_shape: bool) -> NDArray[np.float32]:
        """Node numbers, as [row, tree], or strictly as [row, round, output, parallel tree]."""
        model, leaves = self.model, to_host(self._predictor(True).predict(table, params, pred_leaf=True))
        places = [tree.places.start for own in model.stored_trees() for tree in own]
        nodes = np.empty((table.n_rows, len(places)), np.float32)
        for column, at in enumerate(places):
            nodes[:, column] = node_ids(model.trees[at])[1][leaves[:, at]]
        if not strict_shape:
            return shaped(nodes)
        if len(set(model.rounds)) > 1 or any(own.has_vector_leaves for own in model.rounds):
            raise InputError("strict_shape fits neither vector leaf trees nor rounds of different sizes.")
        return nodes.reshape(table.n_rows, len(model.rounds), model.n_outputs, model.n_parallel)

    def contributions(self, table: Table, params: Params, margin: Any, in_pairs: bool, by_path: bool) -> Any:
        """[row, output, feature], or with two axes of features. The expected value comes after the features."""
        predictor, width = self._predictor(margin is None, to_explain=True), table.n_features + 1
        if not by_path:
            asked = {"raw_score": True, "pred_contrib": True, "pred_interactions": in_pairs, "offsets": margin}
            values = predictor.predict(table, params, **asked)
            return to_host(values).reshape(table.n_rows, self.model.n_outputs, *[width] * (1 + in_pairs))
        values = shares_along_paths(predictor.forest, to_host(predictor.predict(table, params, pred_leaf=True)))
        values[..., -1] += 0 if margin is None else margin
        return values[..., None] * np.eye(width) if in_pairs else values
