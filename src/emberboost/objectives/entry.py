"""What defines an objective, and the table of all that have a name."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from emberboost.objectives.labels import FINITE, Labels
from emberboost.objectives.link_kernels import IDENTITY
from emberboost.params import Params

# A device function of floats: a row's K scores, its M labels, its weight if it takes that, and then settings.
RowFunction = Callable[..., Any]
Settings = Callable[[Params], Sequence[float]]


@dataclass(frozen=True, kw_only=True)
class Entry:
    """A loss of K scores and M labels a row. With K = M = 1, a model has a copy of it for each label column."""

    bound: Callable[..., Any]  # Its `BoundObjective`.
    gradients: RowFunction | None = None  # Returns a gradient and a hessian for each score in turn.
    value: RowFunction | None = None  # The loss itself. It becomes the metric of the same name.
    n_scores: int = 1
    labels: Labels = FINITE  # It also gives M.
    link: int = IDENTITY
    settings: Settings = lambda params: ()
    levels: Settings = lambda params: ()  # A copy of the loss for each, which comes first among its settings.
    line: Callable[[Params], str] = lambda params: params.objective  # The model file's objective line.
    start: Callable[[Any], Sequence[float]] = lambda rows: [rows.mean]  # From `LabelledRows`.
    refines_start: bool = False  # Newton steps lead from `start` to the best constants.
    check: Callable[[Any], None] = lambda rows: None  # Refuses `LabelledRows` that have no best constant.
    takes_weight: bool = False  # Otherwise the row's weight multiplies the results.
    takes_columns: bool = True  # False keeps even a loss with K = M = 1 to one label column.
    takes_sqrt: bool = False
    unit_hessian: bool = False
    cost: int = 1  # Of one row, in the units of `Backend.map`.

    @property
    def is_per_column(self) -> bool:
        return self.takes_columns and self.n_scores == self.labels.n_columns == 1


OBJECTIVES: dict[str, Entry] = {}
