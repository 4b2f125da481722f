"""The transform from raw scores to predictions, and how a model file's objective line names it."""

from __future__ import annotations

import math
from dataclasses import dataclass

from emberboost.base.errors import InputError
from emberboost.objectives import link_kernels as links
from emberboost.objectives.entry import OBJECTIVES
from emberboost.objectives.link_kernels import IDENTITY, SIGNED_SQUARE, SORTED
from emberboost.params import choices
from emberboost.runtime import Backend, Buffer

# LightGBM knows neither word, so it refuses these models rather than misreads them.
MULTI_OUTPUT = "multi_output"  # Followed by the line of each output's objective.
SEVERAL_LEVELS = "multi_"  # Before the name, as in multi_quantile.


@dataclass(frozen=True)
class Link:
    """`kind` and `slope` are the arguments of `link_row`."""

    kind: int = IDENTITY
    slope: float = 1.0
    picks_class: bool = False  # Prediction gives the best class's index; evaluation still sees probabilities.

    def apply(
        self,
        backend: Backend,
        scores: Buffer,
        n_rows: int,
        n_outputs: int,
        *,
        by_row: bool = False,
        into: Buffer | None = None,
    ) -> None:
        """Transform scores[n_outputs, n_rows], or [n_rows, n_outputs] if `by_row`, in place or `into` a buffer."""
        if self.kind != IDENTITY or into is not None:
            strides = (n_outputs, 1) if by_row else (1, n_rows)
            arguments = (scores, scores if into is None else into, *strides, n_outputs)
            backend.map(links.link_rows, n_rows, *arguments, self.kind, self.slope, cost=3 * n_outputs)


def link_from_text(text: str) -> Link:
    """Read an objective line, such as "binary sigmoid:1"; an empty one is a custom objective's."""
    word, *options = text.removeprefix(MULTI_OUTPUT + " ").split() or ["custom"]
    if word == "custom":
        return Link()
    name = word.removeprefix(SEVERAL_LEVELS) if word.endswith(("quantile", "expectile")) else word
    entry = OBJECTIVES.get(choices.OBJECTIVES.main_spelling.get(name, name))
    if entry is None:
        raise InputError(f"The model's objective is unknown: {text[:60]!r}. It may come from a later release.")
    if entry.takes_sqrt and "sqrt" in options:
        return Link(SIGNED_SQUARE)
    slope = _read_slope(text, options) if name in ("binary", "multiclassova") else 1.0
    return Link(entry.link if name == word else SORTED, slope, picks_class=name == "multi:softmax")


def _read_slope(text: str, options: list[str]) -> float:
    given = [option.removeprefix("sigmoid:") for option in options if option.startswith("sigmoid:")]
    try:
        slope = float(given[-1])
    except (IndexError, ValueError):
        slope = math.nan
    if not 0 < slope < math.inf:
        raise InputError(f"The model's objective line needs a positive sigmoid, but it reads {text[:60]!r}.")
    return slope


def number_text(value: float) -> str:
    """As LightGBM writes it, with more digits where those would change it."""
    short = f"{value:g}"
    return short if float(short) == value else repr(float(value))
