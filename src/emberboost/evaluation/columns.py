"""The columns that have a role, such as the target or the weight, and those that are left for the model."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emberboost.api.booster import Booster
from emberboost.base import log
from emberboost.base.device_arrays import import_array, is_foreign_array, to_host
from emberboost.base.errors import InputError
from emberboost.base.text import count
from emberboost.data.columns import Column, as_labels, may_be_rounded, read_column
from emberboost.data.files.libsvm import LibsvmFile
from emberboost.data.files.roles import features_for, find_column
from emberboost.data.frame import Frame
from emberboost.data.labels import MISSING_IN_TEXT, LabelCodes, plain_label
from emberboost.data.matching import matches_by_name
from emberboost.data.schema import CATEGORY, NUMBER
from emberboost.evaluation.record import recorded

_MOST_LONG_IDS = 100  # More distinct numbers past 2^53 are taken for amounts, and divided into ranges.
_ANSWERS = dict.fromkeys(("yes", "y", "t"), 1.0) | dict.fromkeys(("no", "n", "f"), 0.0)
_LABEL_NAMES = ("label", "target", "y", "class")


class RoleColumns:
    """Each role is given as a column's name, or as a value for each row."""

    def __init__(self, source: Any) -> None:
        self._frame = source if isinstance(source, Frame) else None
        self.n_rows = (source.table if isinstance(source, LibsvmFile) else source).n_rows
        self.place = self._frame.place if self._frame else "row {}".format
        self.origin = f"{self._frame.path}: " if self._frame and self._frame.path else ""
        self.has_target = np.ones(self.n_rows, bool)  # Only these rows need their other roles.

    def column(self, given: Any, role: str, kind: str | None) -> Column:
        if isinstance(given, str):
            if self._frame is None:
                raise InputError(f"The data has no named columns, so the {role} cannot be {given!r}. Pass its values.")
            return self._frame.column(find_column(self._frame, given, f"the {role}"), kind)
        given = to_host(import_array(given)) if is_foreign_array(given) else given
        if shape := getattr(given, "shape", ())[1:]:
            if shape != (1,):
                raise InputError(f"The {role} needs one value for each row, but its shape is {given.shape}.")
            given = np.asarray(given)[:, 0]
        column = read_column(given, role)
        if len(column.values) != self.n_rows:
            raise InputError(f"The {role} has {len(column.values):,} values, but the data has {self.n_rows:,} rows.")
        return column

    def target(self, given: Any, classes: Sequence[Any] | None, unit: Any) -> NDArray[np.float64]:
        """Each row's value or the number of its class, with NaN for a gap. `unit` is the one that training saw."""
        if classes is not None:
            return self._classes(self.column(given, "target", CATEGORY), classes)
        column = self.column(given, "target", NUMBER)
        if unit and (own := column.conventions.unit) not in (None, unit):
            raise InputError(
                f"{self.origin}The target was in {unit!r} in training, but here it is in {own!r}. Convert it."
            )
        values = self._values(column, "target")
        self._refuse(np.isinf(values), values, "The target must be finite")
        return values

    def labelled_rows(self, label: NDArray[Any]) -> NDArray[np.int64]:
        """Those that have a target. From here on, the other rows may have gaps in every role."""
        self.has_target = ~np.isnan(label.reshape(self.n_rows, -1)).any(axis=1)
        if not self.has_target.any():
            raise InputError(f"{self.origin}The target is empty in every row. Use labelled rows.")
        if n_gaps := int((~self.has_target).sum()):
            first = self.place(int(self.has_target.argmin()))
            log.warning(f"{self.origin}Left out {count(n_gaps, 'row')} with no target, from {first}.")
        return np.flatnonzero(self.has_target)

    def numbers(self, given: Any, role: str) -> NDArray[np.float64]:
        values = self._values(self.column(given, role, NUMBER), role)
        self._refuse(~np.isfinite(values), values, f"The {role} needs a finite number in every row")
        return np.where(self.has_target, values, 0)

    def weights(self, given: Any) -> NDArray[np.float64]:
        weight = self.numbers(given, "weight")
        self._refuse(weight < 0, weight, "Weights are not negative")
        if not weight.any():
            raise InputError(f"{self.origin}Every labelled row has the weight 0. Give some a positive weight.")
        return weight

    def with_events(self, time: NDArray[Any], given: Any) -> NDArray[np.float64]:
        """[row, (time, event)]"""
        column, rule = self.column(given, "event", None), "An event is 1 or yes, and 0 or no if it had not happened yet"
        if column.kind == CATEGORY:
            codes = LabelCodes([0, 1])
            event = column.lookup(_ANSWERS.get(str(label).lower(), codes.find(label)) for label in column.labels)
        else:
            event = self._values(column, "event")
        self._refuse(~np.isin(event, (0, 1)), column, rule)
        self._refuse(time < 0, time, "A time must not be negative")
        return np.column_stack([time, event])

    def ids(self, given: Any, role: str) -> NDArray[Any]:
        column = self.column(given, role, CATEGORY)
        self._refuse(column.is_missing(), column, f"The {role} needs an id in every row")
        return column.values

    def segments(self, given: Any) -> Column:
        column = self.column(given, "segments' column", None)
        if column.kind == NUMBER and may_be_rounded(column):
            exact = as_labels(self.column(given, "segments' column", CATEGORY))
            return exact if len(exact.labels) <= _MOST_LONG_IDS else column
        return column

    def _values(self, column: Column, role: str) -> NDArray[np.float64]:
        if column.kind == CATEGORY and not any(isinstance(label, str) for label in column.labels):  # A partition, say.
            return column.lookup(map(float, column.labels))
        if column.kind != NUMBER:
            raise InputError(f"{self.origin}The {role} must hold numbers, but it is a {column.kind}.")
        return column.values.astype(np.float64)

    def _classes(self, column: Column, classes: Sequence[Any]) -> NDArray[np.float64]:
        label = class_numbers(column, list(map(plain_label, classes)))
        if classes == [0, 1] and not (label == 0).any():  # Training takes -1 and 1 too.
            label = np.fmin(label, class_numbers(column, [-1]))
        is_gap = column.is_missing()
        if column.kind == CATEGORY:  # Read as labels, a file's numbers keep their "NA".
            is_gap |= column.lookup(str(label).lower() in MISSING_IN_TEXT for label in column.labels) == 1
        if (unseen := np.isnan(label) & ~is_gap).any():
            row = int(unseen.argmax())
            listed = ", ".join(map(repr, classes[:12])) + (", ..." if len(classes) > 12 else "")
            raise InputError(
                f"{self.origin}The target in {self.place(row)} is {_shown(column, row)}, a class that the model does "
                f"not know ({count(int(unseen.sum()), 'row')} in all). It knows {listed}: relabel or drop such rows."
            )
        return label

    def _refuse(self, is_wrong: NDArray[Any], values: Column | NDArray[Any], rule: str) -> None:
        for row in np.flatnonzero(is_wrong & self.has_target)[:1].tolist():
            shown = _shown(values if isinstance(values, Column) else Column(NUMBER, values), row)
            raise InputError(f"{self.origin}{rule}, but {self.place(row)} has {shown}. Correct or drop such rows.")


def _shown(column: Column, row: int) -> str:
    if column.is_missing()[row]:
        return "none"
    return repr(column.labels[column.values[row]]) if column.kind == CATEGORY else f"{column.values[row]:.15g}"


def class_numbers(target: Column, classes: Sequence[Any]) -> NDArray[np.float64]:
    """NaN where the target is missing or none of these classes."""
    codes = LabelCodes(classes)
    if target.kind == CATEGORY:
        return target.lookup(map(codes.find, target.labels))
    values, indices = np.unique(target.values, return_inverse=True)
    return np.array([codes.find(value) for value in values.tolist()])[indices]


def usual_label(source: Any) -> list[str]:
    """Where a file to predict would still hold its label: first as in LightGBM, or with a header under such a name."""
    return ["0"] if isinstance(source, Frame) and source.names is None else list(_LABEL_NAMES)


def features_in(source: Any, booster: Booster, others: Iterable[str], *perhaps: Iterable[str]) -> Any:
    """The columns for the model. Where they go by their order, a wrong guess would shift them all.

    `others` name columns that are no features. Of `perhaps`, the first that then leaves the right number goes too.
    """
    schema, left_out = booster.schema, recorded(booster).get("left_out")
    if isinstance(source, LibsvmFile):
        return features_for(source, schema)
    if not isinstance(source, Frame) or matches_by_name(source.names, schema):
        return source
    sure = _positions(source, others)
    as_in_training = {at for at in range(source.n_columns) if at in left_out} if isinstance(left_out, list) else set()
    for more in (set[int](), as_in_training, *(_positions(source, names) for names in perhaps)):
        for gone in (sure | more, sure | more | source.unnamed()):
            if source.n_columns - len(gone) == schema.n_features:
                return source.without(gone)
    return source.without(sure)


def _positions(frame: Frame, names: Iterable[str]) -> set[int]:
    found = set()
    for name in names:
        with suppress(InputError):
            found.add(find_column(frame, name, ""))
    return found
