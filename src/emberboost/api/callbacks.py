"""The callbacks that log, record and change parameters."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from emberboost.base import log
from emberboost.base.errors import InputError
from emberboost.boosting.evaluation import describe
from emberboost.boosting.fit import Callback as Callback
from emberboost.boosting.fit import CallbackEnv as CallbackEnv
from emberboost.params import overlay

History = dict[str, dict[str, list[Any]]]


@dataclass(eq=False)
class LogEvaluation:
    period: int
    show_stdv: bool
    order: int = 10
    before_iteration: bool = False

    def __call__(self, env: CallbackEnv) -> None:
        if self.period > 0 and env.evaluation_result_list and (env.iteration + 1) % self.period == 0:
            log.announce(f"[{env.iteration + 1}]\t{describe(env.evaluation_result_list, self.show_stdv)}")


def log_evaluation(period: int = 1, show_stdv: bool = True) -> LogEvaluation:
    """Log the validation results every `period` rounds."""
    return LogEvaluation(period, show_stdv)


@dataclass(eq=False)
class RecordEvaluation:
    eval_result: History
    order: int = 20
    before_iteration: bool = False
    is_replayed = True

    def __call__(self, env: CallbackEnv) -> None:
        if env.iteration == env.begin_iteration:
            self.eval_result.clear()
        for result in env.evaluation_result_list or ():
            curves = self.eval_result.setdefault(result.dataset_name, {})
            if result.is_cv_result():
                curves.setdefault(f"{result.metric_name}-mean", []).append(result.metric_value)
                curves.setdefault(f"{result.metric_name}-stdv", []).append(result.metric_std_dev)
            else:
                curves.setdefault(result.metric_name, []).append(result.metric_value)


def record_evaluation(eval_result: History) -> RecordEvaluation:
    """Empty this dict, and fill it with each round's results: `eval_result[data's name][metric's name]`."""
    if not isinstance(eval_result, dict):
        raise TypeError("eval_result should be a dictionary")
    return RecordEvaluation(eval_result)


@dataclass(eq=False)
class ResetParameter:
    kwargs: dict[str, Any]
    order: int = 10
    before_iteration: bool = True
    is_replayed = True

    def __call__(self, env: CallbackEnv) -> None:
        values = {name: _scheduled(name, schedule, env) for name, schedule in self.kwargs.items()}
        changes = {name: value for name, value in values.items() if value != env.params.get(name)}
        if changes:
            env.model.reset_parameter(changes)
            updated = overlay(env.params, changes)
            env.params.clear()
            env.params.update(updated)


def _scheduled(name: str, schedule: Any, env: CallbackEnv) -> Any:
    step = env.iteration - env.begin_iteration
    if callable(schedule):
        return schedule(step)
    if isinstance(schedule, str) or not hasattr(schedule, "__len__"):
        raise InputError(f"reset_parameter needs a list or a function of the round for {name}, not {schedule!r}.")
    if len(schedule) != env.end_iteration - env.begin_iteration:
        raise InputError(f"Length of list {name!r} has to be equal to 'num_boost_round'.")
    return schedule[step]


def reset_parameter(**kwargs: Any) -> ResetParameter:
    """Set parameters before each round, from a list with a value a round or a function of the round's number."""
    return ResetParameter(kwargs)
