"""A fit in progress: the engine's trainer, kept in step with a model and with its matrices."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emberboost.api.functions import read_gradients
from emberboost.base import log
from emberboost.base.device_arrays import to_host
from emberboost.base.errors import DeviceError, InputError
from emberboost.boosting.gbdt import GBDT
from emberboost.data.targets import Targets
from emberboost.metrics import create_metrics
from emberboost.model.xgboost_model import Round, XGBoostModel
from emberboost.model.xgboost_objectives import OBJECTIVES
from emberboost.objectives import BoundTargets, create_objective
from emberboost.params import Params, resolve_params
from emberboost.runtime import Collective
from emberboost.runtime.select import choose_device, cpu_backend
from emberboost.xgboost import parameters
from emberboost.xgboost.matrix import DMatrix
from emberboost.xgboost.parameters import Settings
from emberboost.xgboost.predicting import RoundsPredictor

_CUSTOM_BASE_SCORE = 0.5


class Fit:
    def __init__(self, model: XGBoostModel, settings: Settings, data: DMatrix, is_custom: bool, n_rounds: int) -> None:
        """`is_custom`: the caller brings the gradients. `n_rounds` is an estimate, by which a device is chosen."""
        self._model, self._settings, self._is_custom = model, settings, is_custom
        self._earlier = RoundsPredictor(model, range(len(model.rounds)))
        self._sets = {data: (0, data._version)}  # Each one's number in the trainer, and which fields that got.
        features, targets = data._features.as_read_by(model), data._targets(settings, needs_label=not is_custom)
        if not features.table.n_features:
            raise InputError("The data has no features.")
        metrics, n_outputs = _metrics(settings, targets)
        if is_custom:
            n_outputs = max(n_outputs, settings["num_target"], model.n_outputs * bool(model.rounds))
        if model.rounds and n_outputs != model.n_outputs:
            raise InputError(
                f"The model has {model.n_outputs} output(s), but these labels and settings give {n_outputs}."
            )
        _check_margin(targets, n_outputs)
        given = parameters.tree_params(settings, model.feature_names, model.n_features)
        given |= {"objective": "custom", "num_class": n_outputs} if is_custom else parameters.loss_params(settings)
        given |= parameters.device_params(settings) | features.binning(data._max_bin(settings))
        given["feature_weights"] = data.get_float_info("feature_weights").tolist()
        given["num_iterations"] = max(n_rounds, 1) * settings["num_parallel_tree"]
        # The engine then mends a base_margin whose level is far off.
        given["boost_from_average"] = targets.init_score is not None and not model.rounds
        self._params = params = _on_a_present_device(resolve_params(given, warn=False))
        forest = model.forest(with_base_score=False) if model.rounds else None
        rows = data._bins(features, params), targets, features.schema
        self.trainer = trainer = GBDT(params, *rows, forest, self._earlier_scores(data), data._collective)
        trainer.metrics = metrics
        self._round = Round(params.num_parallel_tree, params.multi_strategy == "multi_output_tree" and n_outputs > 1)
        if not model.rounds:
            if len(settings["base_score"]) not in (0, 1, n_outputs):
                raise InputError(f"base_score needs one value or {n_outputs}, not {len(settings['base_score'])}.")
            model.base_score = np.resize(np.float32(settings["base_score"] or _CUSTOM_BASE_SCORE), n_outputs)
            if trainer.objective and not settings["base_score"]:
                model.base_score = OBJECTIVES[model.objective].base_score(trainer.objective.start_scores())
        trainer.set_base_scores(model.margins)

    def is_current(self, settings: Settings) -> bool:
        """Whether it can go on under these settings. Ctrl-C may have left it with a part of a round."""
        is_alike = settings is self._settings or settings | {"eta": 0} == self._settings | {"eta": 0}
        return is_alike and len(self.trainer.forest.trees) == len(self._model.trees)

    def trains_on(self, data: DMatrix, is_custom: bool) -> bool:
        return self._sets.get(data) == (0, data._version) and is_custom == self._is_custom

    def update(self, settings: Settings, derivatives: tuple[Any, Any] | None = None) -> None:
        trainer = self.trainer
        if settings["eta"] != self._settings["eta"]:
            trainer.reset_params(replace(trainer.params, learning_rate=parameters.learning_rate(settings)))
        if derivatives is not None:
            shape = trainer.sets[0].n_rows, trainer.forest.n_outputs
            by_row = [
                own.reshape(shape) if np.ndim(own) == 1 and own.size == math.prod(shape) else own for own in derivatives
            ]
            derivatives = read_gradients(by_row, *shape, keep_on_device=trainer.backend.device_type == "cuda")
        trainer.update(derivatives)
        self._settings = settings
        self._model.add_round(trainer.forest.trees, self._round, trainer.mode.rescales)

    def finished(self) -> XGBoostModel:
        """A leaf that was rescaled or shifted is rounded, so that a saved model predicts the same bits."""
        is_rounded = not (parameters.has_dropout(self._settings) or any(self.trainer.grown.level))
        return self._model if is_rounded else self._model.as_stored()

    def margins(self, data: DMatrix, to_fit: bool = False) -> NDArray[np.float64]:
        """[row, output]. Those `to_fit` lack the trees that the coming round drops."""
        return self.trainer.scores(self._number(data), raw=True, to_fit=to_fit).T

    def evaluate(self, data: DMatrix) -> list[float]:
        return [value for _, value, _ in self.trainer.evaluate(self._number(data))]

    def _number(self, data: DMatrix) -> int:
        """The trainer takes a set up when it is first measured, and again when its fields have changed."""
        number, version = self._sets.get(data, (len(self.trainer.sets), None))
        if version != data._version:
            number = number or len(self.trainer.sets)
            binned = data._bins(data._features.as_read_by(self._model), self._params, self.trainer.sets[0].binned)
            targets = data._targets(self._settings, needs_label=bool(self.trainer.metrics))
            _check_margin(targets, self._model.n_outputs)
            self.trainer.add_validation(binned, targets, self._earlier_scores(data), data._collective, number)
            self._sets[data] = number, data._version
        return number

    def _earlier_scores(self, data: DMatrix) -> NDArray[np.float64] | None:
        if not self._earlier.model.rounds:
            return None
        table, zeros = data._values().as_read_by(self._model).table, np.zeros((data.num_row(), self._model.n_outputs))
        return to_host(self._earlier.values(table, self._params, zeros, raw=True)).T


def _on_a_present_device(params: Params) -> Params:
    if params.device_type not in ("auto", "cpu"):
        try:
            choose_device(params)
        except DeviceError as error:
            log.caution(f"Training on the CPU, which gives the same model. {error}")
            return replace(params, device_type="cpu", gpu_device_id=-1)
    return params


def _check_margin(targets: Targets, n_outputs: int) -> None:
    if targets.init_score is not None and len(targets.init_score) != n_outputs:
        raise InputError(f"base_margin needs {n_outputs} value(s) for each row, not {len(targets.init_score)}.")


def _metrics(settings: Settings, targets: Targets) -> tuple[list[Any], int]:
    """With the objective's number of outputs. They read predictions through its link, whoever brings the gradients."""
    params = resolve_params(parameters.loss_params(settings), warn=False)
    objective = create_objective(params, len(np.atleast_2d(targets.label)))
    assert objective
    return create_metrics(params, objective), objective.n_outputs


def measure(settings: Settings, data: DMatrix, margins: NDArray[np.float64]) -> list[float]:
    """The metrics of raw scores, [row, output], outside a fit."""
    names = parameters.metric_names(settings)
    if not names or not data.num_row():
        return [math.nan] * len(names)
    backend, targets = cpu_backend(), data._targets(settings, needs_label=True)
    metrics, n_outputs = _metrics(settings, targets)
    if n_outputs != margins.shape[1]:
        raise InputError(f"The model has {margins.shape[1]} output(s), but these labels and settings give {n_outputs}.")
    rows, scores = BoundTargets.upload(backend, targets), backend.upload(np.ravel(margins.T))
    return [value for own in metrics for _, value, _ in own.bind(backend, rows, Collective()).evaluate(scores)]
