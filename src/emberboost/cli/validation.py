"""Chooses the rows that `train` and `cv` measure on, so that they differ from the others as new rows will."""

from __future__ import annotations

import re
from argparse import Namespace
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from emberboost.api.folds import Fold, balance_groups, make_folds
from emberboost.api.held_out import group_numbers
from emberboost.base import log
from emberboost.base.errors import InputError
from emberboost.base.text import count
from emberboost.cli.problem import Problem, query_of_each_row
from emberboost.data.columns import Column
from emberboost.data.files.roles import find_column
from emberboost.data.frame import Frame
from emberboost.data.schema import CATEGORY, DATETIME, NUMBER, Schema
from emberboost.evaluation.segments import describe

Vector = NDArray[Any]

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_PART = rf"(?:[qwmh]?(?P<part>[0-9]{{1,2}})|(?P<month>{'|'.join(_MONTHS)})[a-z]*)"
_PERIODS = (rf"(?P<year>[0-9]{{4}})[-/ ]?{_PART}", rf"{_PART}[-/ ](?P<year>[0-9]{{4}})")  # 2024-03, Q1 2024


class Named(NamedTuple):
    name: str
    column: Column


@dataclass(frozen=True)
class Validation:
    n_rows: int
    classes: Vector | None  # Each row's class, if there are classes.
    units: Vector | None  # Each row's group or query, numbered from 0 without gaps. A unit is never divided.
    group_name: str | None
    time: Named | None

    @classmethod
    def of(cls, problem: Problem, arguments: Namespace) -> Validation:
        source, rows = problem.source, problem.rows
        units, time = query_of_each_row(rows), None
        if source is not None and arguments.keep_together:
            position = find_column(source, arguments.keep_together, "--keep-together")
            groups = group_numbers(source.column(position, CATEGORY))
            if units is not None and (np.diff(groups)[np.diff(units) == 0] != 0).any():
                raise InputError(
                    f"The rows of a query must all have one {arguments.keep_together!r}, to keep together."
                )
            units = groups
        if source is not None and arguments.time:
            time = _read_time(source, find_column(source, arguments.time, "--time"))
        classes = None if problem.task.classes is None else rows.label
        return cls(rows.data.n_rows, classes, units, arguments.keep_together, time)

    def describe(self) -> str:
        """Which rows are measured on."""
        whole = f", in whole groups of {self.group_name!r}" if self.group_name else ""
        return ("chosen at random" if self.time is None else f"the latest by {self.time.name!r}") + whole

    def holdout(self, share: float, seed: int) -> Fold:
        if self.time is not None:
            return self._checked(self._by_time([1 - share])[0])
        random = np.random.RandomState(seed % 2**32)  # Its stream never changes, so a checkpoint resumes on these rows.
        sizes = self._unit_sizes()
        order, is_held = random.permutation(len(sizes)), np.zeros(len(sizes), bool)
        if self.group_name is not None:
            is_held[order[: np.abs(sizes[order].cumsum()[:-1] - share * self.n_rows).argmin() + 1]] = True
        else:
            strata = np.zeros(len(sizes)) if self.classes is None or self.units is not None else self.classes
            order = order[np.argsort(strata[order], kind="stable")]
            for members in np.split(order, np.flatnonzero(np.diff(strata[order])) + 1):
                is_held[members[: min(round(share * len(members)), len(members) - 1)]] = True
        if not is_held.any():
            raise InputError(f"There are too few rows to hold out {share:.0%} of them. Leave --holdout out.")
        is_held = is_held if self.units is None else is_held[self.units]
        return self._checked((np.flatnonzero(~is_held), np.flatnonzero(is_held)))

    def _checked(self, fold: Fold) -> Fold:
        """A cut by time or by group may leave a class on one side."""
        if self.classes is not None:
            learnt = np.unique(self.classes[fold[0]])
            if n_new := int((~np.isin(self.classes[fold[1]], learnt)).sum()):
                if len(learnt) < 2:
                    raise InputError(f"Only one class is left to train on, after holding out rows {self.describe()}.")
                log.warning(f"The model cannot predict {count(n_new, 'held-out row')}: no other row has their class.")
        return fold

    def folds(self, n_folds: int, seed: int = 0) -> list[Fold]:
        """By time, each fold is measured on the period after those that it trains on."""
        most = len(self._unit_sizes()) if self.time is None else self.n_rows - 1
        if not 2 <= n_folds <= most:
            raise InputError(f"--folds must be from 2 to {most:,} for these rows, not {n_folds}.")
        if self.time is not None:
            return self._by_time((np.arange(n_folds) + 1) / (n_folds + 1))
        if self.units is None:
            rows = SimpleNamespace(num_data=lambda: self.n_rows, get_label=lambda: self.classes, get_group=lambda: None)
            return make_folds(rows, "multiclass", n_folds, self.classes is not None, True, seed % 2**32)
        fold_of = balance_groups(self._unit_sizes(), n_folds)[self.units]
        return [(np.flatnonzero(fold_of != fold), np.flatnonzero(fold_of == fold)) for fold in range(n_folds)]

    def by_date(self, problem: Problem, schema: Schema) -> Validation | None:
        """If the rows are dated but not divided by time, say so, and return the division that would be."""
        if self.time is not None or problem.source is None:
            return None
        dates = [
            date
            for date in _dates(problem, problem.source, schema)
            if np.nanmin(date.column.values) < np.nanmax(date.column.values)
        ]
        if not dates:
            return None
        date = max(dates, key=lambda date: float(np.nanmedian(date.column.values)))  # The sale's, not the birth's.
        log.info(f"The rows are dated by {date.name!r}. To predict later rows, measure with --time {date.name!r}.")
        # Groups that last all year would leave few rows on either side of a cut.
        return replace(self, time=date, units=query_of_each_row(problem.rows), group_name=None)

    def _unit_sizes(self) -> Vector:
        sizes = np.ones(self.n_rows, np.int64) if self.units is None else np.bincount(self.units)
        if self.group_name is not None and len(sizes) < 2:
            raise InputError(f"Every row has the same {self.group_name!r}, so no whole group can be held out.")
        return sizes

    def _by_time(self, shares: Any) -> list[Fold]:
        """Cut after about these shares of the rows. Rows of one time stay together, and a unit goes by its start."""
        assert self.time is not None
        name, column = self.time
        start = time = column.values.astype(np.float64)
        if self.units is not None:
            np.fmin.at(earliest := np.full(self.units.max() + 1, np.nan), self.units, time)
            start = earliest[self.units]
        moments, sizes = np.unique(start[~np.isnan(start)], return_counts=True)
        earlier = sizes.cumsum()[:-1]
        cuts = np.unique(
            [moments[1 + np.abs(earlier - share * sizes.sum()).argmin()] for share in shares if len(earlier)]
        )
        if len(cuts) < len(shares):
            what = "values" if self.units is None else "times at which a group begins"
            raise InputError(f"{name!r} has too few different {what} to make {count(len(shares), 'cut')} in time.")
        ends = [*cuts[1:], np.nan]
        folds = [
            (np.flatnonzero(~(start >= cut) & ~(time >= cut)), np.flatnonzero((start >= cut) & ~(start >= end)))
            for cut, end in zip(cuts, ends, strict=True)
        ]
        log.info(f"By {name!r}, measuring begins at {describe(column.kind, column.labels, cuts[0].item())}.")
        if n_idle := self.n_rows - sum(map(len, folds[-1])):
            log.info(f"Not used: {count(n_idle, 'later row')} of groups that began before the last cut.")
        return folds


def _read_time(source: Frame, position: int) -> Named:
    name, column = source.name(position), source.column(position, None)
    if column.kind == CATEGORY and None not in (periods := [_period(str(label)) for label in column.labels]):
        order = sorted(range(len(periods)), key=periods.__getitem__)  # type: ignore[arg-type]
        ranks = np.append(np.argsort(order), -1)[column.values]
        column = Column(CATEGORY, ranks, tuple(column.labels[i] for i in order))
    elif column.kind not in (DATETIME, NUMBER):
        raise InputError(
            f"--time needs dates or numbers, but {name!r} is a {column.kind}. Write dates like 2024-12-31."
        )
    if n_gaps := int(column.is_missing().sum()):
        log.warning(f"{name!r} is empty in {count(n_gaps, 'row')}, which count as the earliest.")
    return Named(name, column)


def _period(label: str) -> tuple[int, int] | None:
    """The year, and the month, week or quarter in it."""
    for match in filter(None, (re.fullmatch(pattern, label.lower()) for pattern in _PERIODS)):
        return int(match["year"]), int(match["part"] or _MONTHS.index(match["month"]) + 1)
    return None


def _dates(problem: Problem, source: Frame, schema: Schema) -> Iterator[Named]:
    """The columns of dates, whether they are features or were left out."""
    features = [position for position in range(source.n_columns) if position not in problem.left_out]
    dated = [position for position, kind in zip(features, schema.kinds, strict=False) if kind == DATETIME]
    for position in sorted([*dated, *problem.left_out]):
        with suppress(InputError):  # A column may have been left out because it cannot be read.
            if source.outline().column(position, None).kind == DATETIME:
                if not (column := source.column(position, None)).is_missing().all():
                    yield Named(source.name(position), column)
