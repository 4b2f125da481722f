"""A user's loss, written for one row and compiled for whichever device trains."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, update_wrapper
from types import CellType, FunctionType, GenericAlias
from typing import Any, overload

import numpy as np

from emberboost.base.errors import InputError
from emberboost.compiler.emit_c import CEmitter
from emberboost.compiler.signatures import FormulaError, declared_type, signature_of
from emberboost.formulas.language import device_function
from emberboost.objectives.entry import Entry
from emberboost.objectives.labels import FINITE
from emberboost.objectives.links import MULTI_OUTPUT
from emberboost.objectives.pointwise import Pointwise

Derivatives = Callable[..., tuple[float, ...]]


class Loss:
    """What `loss` returns: a value for the `objective` parameter."""

    is_objective_formula = True
    __qualname__: str

    def __init__(self, function: Derivatives, start_score: Sequence[float], n_labels: int = 1) -> None:
        """There is a start for each score."""
        if not all(map(math.isfinite, start_score)):
            raise InputError(f"start_score must be finite, not {', '.join(map(str, start_score))}.")
        self.derivatives = _as_device_function(function, len(start_score), n_labels)
        update_wrapper(self, function, updated=())
        self.start_score, self.n_labels = start_score, n_labels
        self.entry = Entry(
            bound=Pointwise,
            gradients=self.derivatives,
            n_scores=len(start_score),
            labels=replace(FINITE, n_columns=n_labels),
            start=lambda rows: start_score,
            line=lambda params: "" if len(start_score) == 1 else f"{MULTI_OUTPUT} custom",
        )

    def __call__(self, *scores_and_labels: float, **by_name: float) -> tuple[float, ...]:
        return self.derivatives(*scores_and_labels, **by_name)

    def __reduce__(self) -> str:
        return self.__qualname__  # Pickled by name and never copied, as functions are.


@overload
def loss(function: Derivatives, *, start_score: Any = 0.0, n_scores: int = 1, n_labels: int = 1) -> Loss: ...
@overload
def loss(*, start_score: Any = 0.0, n_scores: int = 1, n_labels: int = 1) -> Callable[[Derivatives], Loss]: ...
def loss(
    function: Derivatives | None = None, *, start_score: Any = 0.0, n_scores: int = 1, n_labels: int = 1
) -> Loss | Callable[[Derivatives], Loss]:
    """Turn `function(score, label) -> (gradient, hessian)` into an objective that runs as a built-in does.

    The function may use arithmetic, branches, loops and the functions of `emberboost.formulas.maths`. Numbers that it
    takes from outside are read now. Row weights multiply its results, and predictions are raw scores.

    With `n_scores` or `n_labels`, it takes all the scores and then all the labels, and returns a gradient and a
    hessian for each score in turn. `start_score` is one number, or one for each score.
    """
    if not all(isinstance(count, int) and count >= 1 for count in (n_scores, n_labels)):
        raise InputError(f"n_scores and n_labels must be whole and at least 1, not {n_scores!r} and {n_labels!r}.")
    starts = tuple(map(float, start_score if np.ndim(start_score) else [start_score] * n_scores))
    if len(starts) != n_scores:
        raise InputError(f"start_score has {len(starts)} numbers, but n_scores is {n_scores}.")
    decorate = partial(Loss, start_score=starts, n_labels=n_labels)
    return decorate if function is None else decorate(function)


def _as_device_function(function: Derivatives, n_scores: int, n_labels: int) -> Derivatives:
    """Return a checked copy, cut off from later changes to the names around it."""
    n_arguments = n_scores + n_labels
    if not isinstance(function, FunctionType) or function.__code__.co_argcount != n_arguments:
        raise FormulaError(
            "A loss is a function of two numbers, score and label, that returns gradient and hessian. With n_scores "
            f"and n_labels it takes that many of each: here {n_scores} and {n_labels}."
        )
    cells = tuple(CellType(cell.cell_contents) for cell in function.__closure__ or ())
    copy = FunctionType(function.__code__, dict(function.__globals__), function.__name__, None, cells)
    result = GenericAlias(tuple, (float,) * (2 * n_scores))
    implied = {**dict.fromkeys(function.__code__.co_varnames[:n_arguments], float), "return": result}
    copy.__annotations__ = implied | function.__annotations__
    copy.__dict__["syntax"] = function.__dict__.get("syntax")  # A worker has it, but no source to read.
    signature = signature_of(device_function(copy))
    if set(signature.parameters.values()) != {"f64"} or signature.result != declared_type(result):
        raise FormulaError(f"Loss '{function.__name__}' must take floats, and return two floats for each score.")
    CEmitter().add_function(copy)  # Report a mistake where the loss is defined, not where it is first used.
    return copy
