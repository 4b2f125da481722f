"""From an estimator's parameters to `train`'s."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, TypeVar

import numpy as np

from emberboost.base import log
from emberboost.params import MAIN_NAME, SPECS, spellings

_NOT_FOR_TRAIN = ("importance_type", "n_estimators", "class_weight")
_UNNAMED = (inspect.Parameter.VAR_KEYWORD, inspect.Parameter.VAR_POSITIONAL)
Result = TypeVar("Result")


def _cached(function: Callable[[type], Result]) -> Callable[[type], Result]:
    return lru_cache(maxsize=64)(function)


@_cached
def constructor_defaults(cls: type) -> dict[str, Any]:
    """The named arguments of a class's constructor and of its ancestors'."""
    return {p.name: p.default for own in reversed(_constructors(cls)) for p in own if p.kind not in _UNNAMED}


@_cached
def closed_arguments(cls: type) -> frozenset[str] | None:
    """All that a class's constructor takes, or None if **kwargs pass any keyword on to the last ancestor."""
    names: set[str] = set()
    for own in _constructors(cls):
        names.update(p.name for p in own if p.kind not in _UNNAMED)
        if all(p.kind != p.VAR_KEYWORD for p in own):
            return frozenset(names)
    return None


def _constructors(cls: type) -> list[list[inspect.Parameter]]:
    methods = [vars(ancestor)["__init__"] for ancestor in cls.__mro__[:-1] if "__init__" in vars(ancestor)]
    return [list(inspect.signature(method).parameters.values())[1:] for method in methods]


def training_params(given: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """`defaults` are LGBMModel's own. An argument left at its default yields to another spelling in **kwargs."""
    respelt = {MAIN_NAME.get(key) for key, value in given.items() if key not in defaults and value is not None}
    params = {
        key: value
        for key, value in given.items()
        if key not in _NOT_FOR_TRAIN
        and value is not None
        and not (key in defaults and MAIN_NAME[key] in respelt and value == defaults[key])
    }
    if "random_state" in params:
        params["random_state"] = read_seed(params["random_state"])
    return params


def read_seed(state: Any) -> Any:
    """One of NumPy's generators draws a seed."""
    if isinstance(state, np.random.RandomState):
        return int(state.randint(2**31 - 1))
    return int(state.integers(2**31 - 1)) if isinstance(state, np.random.Generator) else state


def take_argument(params: dict[str, Any], name: str, value: Any) -> Any:
    """Remove every spelling of `name` from `params`, and return the value that wins over the argument's."""
    for key in reversed(spellings(name)) if name != "objective" else ("objective", *reversed(SPECS[name].aliases)):
        if key in params:
            value = params.pop(key)
            if key != "objective":
                log.caution(f"Found '{key}' in params. Will use it instead of '{name}' argument")
    return value


def thread_count(n_jobs: Any) -> Any:
    """joblib's meaning: -1 is every core, -2 all but one. None is every physical core."""
    if n_jobs is not None and (isinstance(n_jobs, str) or n_jobs >= 0):
        return n_jobs
    from joblib import cpu_count

    return cpu_count(only_physical_cores=True) if n_jobs is None else max(cpu_count() + 1 + n_jobs, 1)
