"""The loop over rounds that `train` and `cv` share."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from emberboost.api.booster import Booster
from emberboost.api.callbacks import Callback, CallbackEnv, LogEvaluation, RecordEvaluation, ResetParameter
from emberboost.api.checkpoints import Checkpoint
from emberboost.api.evaluation import EvalResult
from emberboost.api.progress import Progress
from emberboost.api.stopping import EarlyStopException, EarlyStopping, early_stopping
from emberboost.base import log
from emberboost.base.errors import InputError
from emberboost.model import Forest, load_model
from emberboost.params import SPECS, by_main_name, lookup, setting, spellings, without
from emberboost.params.values import read_value

_SECONDS_BEFORE_PROGRESS = 2.0
# A resumed fit shows these the rounds before the checkpoint again, to bring them up to date.
_REPLAYED = (ResetParameter, RecordEvaluation, EarlyStopping)
_FOR_THE_COMMAND_LINE = {
    "config": "pass the parameters as a dict",
    "input_model": "pass init_model",
    "save_binary": "call Dataset.save_binary",
    "snapshot_freq": "pass a checkpoint callback",
}


def settle_rounds(params: Mapping[str, Any], num_boost_round: int) -> dict[str, Any]:
    """A copy of `params` with the number of rounds under its main name. A value in `params` beats the argument."""
    if not isinstance(params, Mapping):
        raise TypeError(f"params must be a dict, not {type(params).__name__}.")
    wanted = lookup(params, "num_iterations", num_boost_round)
    if not isinstance(wanted, str) and wanted <= 0:
        raise InputError(f"Number of boosting rounds must be greater than 0. Got {wanted}.")
    rounds = read_value(SPECS["num_iterations"], wanted)
    given = {key: params[key] for key in spellings("num_iterations") if params.get(key) is not None}
    if len(set(map(str, given.values()))) > 1:
        log.caution(
            f"params disagree on the number of rounds ({given}). "
            f"{log.library_name()} will perform up to {rounds} boosting rounds."
        )
    settled = without(params, "num_iterations", "objective", "early_stopping_round") | {"num_iterations": rounds}
    for name in ("objective", "early_stopping_round"):  # Callbacks and other libraries look for these main names.
        if (value := lookup(params, name)) is not None:
            settled[name] = value
    return settled


def warn_about_command_params(params: Mapping[str, Any], has_init_model: bool) -> None:
    given = by_main_name(params)
    for name, instead in _FOR_THE_COMMAND_LINE.items():
        if name in given and read_value(SPECS[name], given[name]) != SPECS[name].default:
            if name != "input_model" or not has_init_model:
                log.caution(f"{name} acts on the command line only. In Python, {instead}.")


def read_init_model(init_model: Any) -> Forest | None:
    if init_model is None:
        return None
    if isinstance(init_model, str | os.PathLike):
        return load_model(init_model)
    booster = getattr(init_model, "booster_", init_model)
    if isinstance(booster, Booster):
        return booster._forest.copy()
    if hasattr(booster, "model_to_string"):  # LightGBM's own.
        return Booster(model_str=booster.model_to_string(num_iteration=-1))._forest
    raise TypeError(f"init_model must be a Booster or a model file's path, not {type(init_model).__name__}.")


def gather_callbacks(callbacks: Iterable[Callback] | None, params: Mapping[str, Any]) -> list[Callback]:
    """The user's callbacks and those that `params` ask for, in running order. Those without an `order` go first."""
    gathered = list({id(callback): callback for callback in callbacks or ()}.values())

    value = partial(setting, params)
    patience = params.get("early_stopping_round", 0)
    if isinstance(patience, str) and patience.strip().lstrip("-").isdecimal():
        patience = int(patience)
    if patience:
        arguments = value("first_metric_only"), value("verbosity") > 0, value("early_stopping_min_delta")
        gathered.append(early_stopping(patience, *arguments))
    is_quiet = log.verbosity() < 1 if lookup(params, "verbosity") is None else value("verbosity") < 1
    if not is_quiet and not any(isinstance(callback, Progress | LogEvaluation) for callback in gathered):
        gathered.append(Progress(_SECONDS_BEFORE_PROGRESS))
    return sorted(gathered, key=lambda callback: getattr(callback, "order", -1))


@dataclass
class Rounds:
    model: Any
    params: dict[str, Any]
    iterations: range
    callbacks: list[Callback]
    _resumed_sizes: list[int] = field(default_factory=list)

    def run(self, step: Callable[[], list[EvalResult]]) -> tuple[int, list[EvalResult]]:
        """Call `step` for each round. Return the best iteration, or 0 if nothing chose one, and its results."""
        before = [callback for callback in self.callbacks if getattr(callback, "before_iteration", False)]
        after = [callback for callback in self.callbacks if not getattr(callback, "before_iteration", False)]
        try:
            history = self._resume(before, after)
            results = history[-1] if history else []
            for iteration in self.iterations[len(history) :]:
                if before:
                    self._call(before, iteration, None)
                results = step()
                if after:
                    self._call(after, iteration, results)
        except EarlyStopException as stop:
            return stop.best_iteration + 1, stop.best_score
        finally:
            for callback in after:
                if isinstance(callback, Progress):
                    callback.close()
        return 0, results

    def size_at(self, best: int, sizes: list[int]) -> int:
        """A model's rounds at the best iteration, given those after each step; 0 if no step was that iteration.

        They are fewer than the iterations when some found no split, which adds no tree.
        """
        step, sizes = best - 1 - self.iterations.start, self._resumed_sizes + sizes
        return sizes[step] if 0 <= step < len(sizes) else 0

    def _call(self, callbacks: list[Callback], iteration: int, results: list[EvalResult] | None) -> None:
        env = CallbackEnv(self.model, self.params, iteration, self.iterations.start, self.iterations.stop, results)
        for callback in callbacks:
            callback(env)

    def _resume(self, before: list[Callback], after: list[Callback]) -> list[list[EvalResult]]:
        checkpoints = [callback for callback in after if isinstance(callback, Checkpoint)]
        if not checkpoints:
            return []
        if len(checkpoints) > 1:
            raise InputError("A fit takes one checkpoint() callback, not several.")
        history, restore = checkpoints[0].open(self.model, len(self.iterations))
        before = [callback for callback in before if isinstance(callback, _REPLAYED)]
        after = [callback for callback in after if isinstance(callback, _REPLAYED)]
        restore()
        self._resumed_sizes = list(checkpoints[0].sizes)
        for iteration, results in zip(self.iterations, history, strict=False):
            self._call(before, iteration, None)
            self._call(after, iteration, results)
        return history
