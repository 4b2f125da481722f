"""Which labels an objective or a metric takes, and the pass that checks and sums them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from emberboost.base.errors import InputError
from emberboost.numerics.exact_sums import ExactSums
from emberboost.objectives.label_kernels import N_HITS, N_INVALID, N_SUMS, VALUE, WEIGHTED_VALUES, WEIGHTS, total_labels
from emberboost.objectives.targets import BoundTargets
from emberboost.runtime import Backend, Collective

LARGEST = float(np.finfo(np.float32).max)


class LabelError(InputError):
    """Some label is not one that the objective or metric takes."""


@dataclass(frozen=True)
class Labels:
    wanted: str
    advice: str
    least: float = -LARGEST
    most: float = LARGEST
    whole: bool = False
    not_zero: bool = False
    n_columns: int = 1
    test: Callable[..., np.ndarray] | None = None  # Which rows are valid, from their columns; it replaces the limits.


FINITE = Labels("finite labels", "Correct or drop such rows.")
NOT_NEGATIVE = Labels(
    "labels >= 0", "Correct the labels, or use objective='regression' if negative values are expected.", least=0
)
POSITIVE = Labels("labels > 0", "Correct the labels, or use 'tweedie', which allows zeros.", least=0, not_zero=True)
PROBABILITIES = Labels("labels in [0, 1]", "Rescale the labels, or use objective='regression'.", least=0, most=1)
ZERO_OR_ONE = Labels(
    "labels of 0 or 1",
    "Use objective='multiclass' for more classes, or 'cross_entropy' for probabilities.",
    least=0,
    most=1,
    whole=True,
)
SIGNS = Labels("labels of -1 or 1", "", least=-1, most=1, whole=True, not_zero=True)


def classes(n_classes: int) -> Labels:
    advice = f"Label must be in [0, {n_classes}): number the classes from 0, and set num_class to their count."
    return Labels(f"whole labels from 0 to {n_classes - 1}", advice, least=0, most=n_classes - 1, whole=True)


def grades(n_gains: int) -> Labels:
    advice = "A label is a grade of relevance and an index into label_gain: regrade the labels, or lengthen label_gain."
    return Labels(f"whole labels from 0 to {n_gains - 1}", advice, least=0, most=n_gains - 1, whole=True)


@dataclass(frozen=True)
class LabelSums:
    """Totals over all workers; the lists have an entry for each label column or class."""

    n_rows: int
    weight: float
    weighted_values: list[float]
    n_hits: list[int]  # Rows with a positive label, or of the class; meaningless when values are summed.

    @property
    def means(self) -> list[float]:
        return [total / self.weight for total in self.weighted_values]


def sum_labels(
    backend: Backend,
    targets: BoundTargets,
    collective: Collective,
    labels: Labels,
    user: str,
    summed: int = VALUE,
    n_classes: int = 0,
) -> LabelSums:
    """Check the labels for `user`, such as "objective='binary'", and sum them: one launch and one wait."""
    known: dict[object, LabelSums] = targets.sums if collective.n_workers == 1 else {}
    if (key := (labels, summed, n_classes)) in known:
        return known[key]
    if n_classes:
        targets.require_labels(1, user)
    n_columns = n_classes or targets.n_labels
    sums = ExactSums(backend, collective, targets.n_rows, n_columns * N_SUMS, n_columns)
    limits = (labels.least, labels.most, labels.whole, labels.not_zero)
    sums.add(total_labels, targets.label, targets.weights, targets.n_rows, summed, *limits)
    totals = sums.take()
    if labels.test or any(totals[N_INVALID::N_SUMS]):
        _refuse_invalid_row(targets, collective, labels, user)
    if not totals[WEIGHTS] > 0:
        raise InputError(f"{user} needs some weight, but the sum of weights is zero. Give some rows a positive weight.")
    n_hits = [int(count) for count in totals[N_HITS::N_SUMS]]
    n_rows = collective.total_rows(targets.n_rows)
    known[key] = LabelSums(n_rows, totals[WEIGHTS], totals[WEIGHTED_VALUES::N_SUMS], n_hits)
    return known[key]


def first_invalid(values: np.ndarray, labels: Labels) -> list[tuple[int, int, list[float]]]:
    """Of f32[column, row]: the row, column and values of the first fault, or nothing."""
    if labels.test:
        return [(row, 0, values[:, row].tolist()) for row in np.flatnonzero(~labels.test(*values))[:1]]
    exact = values.T.astype(np.float64)
    valid = (exact >= labels.least) & (exact <= labels.most)
    valid &= ((exact == np.floor(exact)) | (not labels.whole)) & ((exact != 0) | (not labels.not_zero))
    return [(row, column, [exact[row, column]]) for row, column in np.argwhere(~valid)[:1]]


def label_error(labels: Labels, user: str, place: str, wrong: list[float]) -> LabelError:
    shown = " and ".join("NaN" if np.isnan(x) else str(np.float32(x)).removesuffix(".0") for x in wrong)
    advice = "Drop the rows whose label is missing." if np.isnan(wrong).any() else labels.advice
    return LabelError(f"{user} needs {labels.wanted}, but {place} has {shown}. {advice}")


def _refuse_invalid_row(targets: BoundTargets, collective: Collective, labels: Labels, user: str) -> None:
    own = first_invalid(np.atleast_2d(targets.host.label), labels)
    found = [(collective.row_ids(np.array([row]))[0], column, wrong) for row, column, wrong in own]
    for row, column, wrong in sorted(fault for faults in collective.gather(found) for fault in faults):
        place = f"row {row}" + (f" of label column {column}" if targets.n_labels > labels.n_columns else "")
        raise label_error(labels, user, place, wrong)


def require_exposures(targets: BoundTargets, collective: Collective, user: str) -> None:
    """Refuse a weight of zero, for the loss that reads weights as exposures."""
    weight = targets.host.weight
    zeros = [] if weight is None else collective.row_ids(np.flatnonzero(weight == 0)[:1]).tolist()
    if rows := [row for found in collective.gather(zeros) for row in found]:
        raise InputError(f"{user} reads a weight as an exposure, but row {min(rows)} has 0. Drop such rows.")
