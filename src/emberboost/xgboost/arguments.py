"""Arguments that XGBoost takes by keyword, though its older programs pass them by position."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])


def or_by_position(function: Function) -> Function:
    parameters = inspect.signature(function).parameters.values()
    n_positional = sum(parameter.kind is parameter.POSITIONAL_OR_KEYWORD for parameter in parameters)
    keywords = [parameter.name for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY]

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if n_positional < len(args) <= n_positional + len(keywords):
            moved = dict(zip(keywords, args[n_positional:], strict=False))
            warnings.warn(f"Pass {', '.join(moved)} by keyword.", FutureWarning, stacklevel=2)
            return function(*args[:n_positional], **moved, **kwargs)
        return function(*args, **kwargs)

    return cast(Function, call)
