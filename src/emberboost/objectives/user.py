"""A user's loss, written as a scalar formula and compiled for whichever device trains."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import update_wrapper
from types import CellType, FunctionType
from typing import overload

from emberboost.base.errors import InputError
from emberboost.compiler.emit_c import Unit
from emberboost.compiler.signatures import FormulaError, signature_of
from emberboost.formulas.language import device_function, f64
from emberboost.objectives.links import MULTI_OUTPUT
from emberboost.objectives.pointwise import Pointwise, Traits
from emberboost.params import Params

Derivatives = Callable[[float, float], tuple[float, float]]


class Loss:
    """What `loss` returns: a value for the `objective` parameter."""

    is_objective_formula = True
    __qualname__: str

    def __init__(self, function: Derivatives, start_score: float) -> None:
        if not math.isfinite(start_score):
            raise InputError(f"start_score must be finite, not {start_score}.")
        derivatives = _as_formula(function)

        @device_function
        def weighted_gradients(score: f64, label: f64, weight: f64, unused: f64) -> tuple[f64, f64]:
            gradient, hessian = derivatives(score, label)
            return gradient * weight, hessian * weight

        update_wrapper(self, function, updated=())
        self.derivatives, self.start_score = derivatives, start_score
        self.traits = Traits(weighted_gradients, start=lambda mean: start_score)

    def __call__(self, score: float, label: float) -> tuple[float, float]:
        return self.derivatives(score, label)

    def __reduce__(self) -> str:
        return self.__qualname__  # Pickled by name and never copied, as functions are.


@overload
def loss(function: Derivatives, *, start_score: float = 0.0) -> Loss: ...
@overload
def loss(*, start_score: float = 0.0) -> Callable[[Derivatives], Loss]: ...
def loss(function: Derivatives | None = None, *, start_score: float = 0.0) -> Loss | Callable[[Derivatives], Loss]:
    """Turn `function(score, label) -> (gradient, hessian)` into an objective that runs as a built-in does.

    The function is a formula: arithmetic, branches, loops and the functions of `emberboost.formulas.maths`. Numbers
    that it takes from outside are read now. Row weights multiply both results, and predictions are raw scores.
    """
    if function is None:
        return lambda function: Loss(function, start_score)
    return Loss(function, start_score)


def _as_formula(function: Derivatives) -> Derivatives:
    """Return a checked copy, cut off from later changes to the names around it."""
    if not isinstance(function, FunctionType) or function.__code__.co_argcount != 2:
        raise FormulaError("A loss is a function of two numbers, score and label, that returns gradient and hessian.")
    cells = tuple(CellType(cell.cell_contents) for cell in function.__closure__ or ())
    copy = FunctionType(function.__code__, dict(function.__globals__), function.__name__, None, cells)
    implied = {**dict.fromkeys(function.__code__.co_varnames[:2], float), "return": tuple[float, float]}
    copy.__annotations__ = implied | function.__annotations__
    copy.__dict__["syntax"] = function.__dict__.get("syntax")  # A worker has it, but no source to read.
    signature = signature_of(device_function(copy))
    if (*signature.parameters.values(), signature.result) != ("f64", "f64", ("f64", "f64")):
        raise FormulaError(f"Loss '{function.__name__}' must take two floats and return tuple[float, float].")
    Unit().add_formula(copy)  # What no device could run is refused on the CPU too.
    return copy


class FormulaObjective(Pointwise):
    def __init__(self, params: Params, n_labels: int, user_loss: Loss) -> None:
        if params.num_class > 1:
            raise InputError(
                "A loss formula has one score for each label. Remove num_class, or pass an array function."
            )
        super().__init__(params, n_labels, user_loss.traits)
        self.text = "" if n_labels == 1 else f"{MULTI_OUTPUT} custom"
