"""Turns a file and the options of `train` and `cv` into a Dataset and parameters."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emberboost import Booster, Dataset
from emberboost.api.distributions import FAMILIES
from emberboost.base import log
from emberboost.base.errors import InputError
from emberboost.base.forking import cached_property
from emberboost.base.text import count
from emberboost.cli.inputs import file_options, find_listed, setting
from emberboost.cli.task_choice import Task, are_classes, choose_task
from emberboost.data import Schema
from emberboost.data.columns import Column, as_labels, may_be_rounded, text_column
from emberboost.data.files import open_file
from emberboost.data.files.libsvm import LibsvmFile
from emberboost.data.files.roles import DataFile, find_column, query_sizes, side_files, with_side_files
from emberboost.data.frame import CODES, Frame
from emberboost.data.inference import find_features
from emberboost.data.labels import exact_number
from emberboost.data.schema import CATEGORY, NUMBER
from emberboost.data.table import SparseTable
from emberboost.evaluation.columns import RoleColumns, class_numbers
from emberboost.evaluation.labelled import NO_FEATURES
from emberboost.evaluation.outcomes import SURVIVAL, TASKS
from emberboost.objectives.entry import OBJECTIVES
from emberboost.objectives.labels import first_invalid, label_error
from emberboost.params import lookup, overlay, resolve_params, without
from emberboost.params.choices import MULTICLASS_OBJECTIVES

# Parameters of LightGBM's own form of the command, and what takes their place here.
_REPLACED = {
    "label_column": "--target",
    "weight_column": "--weight",
    "group_column": "--group",
    "ignore_column": "--ignore",
    "data": "the DATA argument",
    "valid": "--valid",
    "task": "the command's name",
    "save_binary": "`emberboost task=save_binary data=FILE`",
}
_COLUMN_OPTIONS = ("weight", "group", "event", "offset", "ignore", "categorical", "time", "keep_together")


@dataclass(frozen=True)
class Problem:
    rows: DataFile
    task: Task
    target: str
    left_out: list[int]  # positions of the file's columns that are not features
    params: dict[str, Any]
    source: Frame | None  # every column of those rows
    target_unit: str | None

    @cached_property
    def dataset(self) -> Dataset:
        return Dataset(**vars(self.rows), free_raw_data=False)


def read_problem(arguments: Namespace) -> Problem:
    for name, replacement in _REPLACED.items():
        if lookup(arguments.settings, name) is not None:
            raise InputError(f"{name}= belongs to the config= form of the command. Here, use {replacement}.")
    source, name = _open(arguments.data, arguments, None), arguments.target or "label"
    target = _read_target(source, arguments)
    has_queries = arguments.group or "group" in side_files(arguments.data) or getattr(source, "query", None) is not None
    task = choose_task(target, name, _with_objective(arguments), bool(has_queries))
    label = target.values if task.classes is None else class_numbers(target, task.classes)
    rows, left_out, whole = _read_rows(source, arguments.data, label, arguments, None)
    log.info(f"{arguments.data}: {count(rows.data.n_rows, 'row')}, {count(_width(rows.data), 'feature')}.")
    log.info(task.description)

    defaults: dict[str, Any] = {"metric": "rmse"} if task.objective == "regression" else {}
    if task.classes is not None and task.objective in MULTICLASS_OBJECTIVES:
        defaults["num_class"] = len(task.classes)
    params = overlay(overlay(defaults, arguments.settings), {"objective": task.objective})
    if isinstance(rows.data, Frame):
        params = without(params, "categorical_feature")  # It is part of the frame now.
    if task.classes is None and not arguments.event:
        _check_label_range(rows, task.objective, arguments.data)
    return Problem(rows, task, name, left_out, params, whole, target.conventions.unit)


def _check_label_range(rows: DataFile, objective: str, path: str) -> None:
    """A fit checks this too, but it would count the rows of a holdout or a fold, not the file's lines."""
    if (entry := OBJECTIVES.get(objective)) is not None and entry.labels.n_columns == 1:
        with np.errstate(over="ignore"):
            values = np.atleast_2d(rows.label).astype(np.float32)
        for row, _, wrong in first_invalid(values, entry.labels):
            raise label_error(
                entry.labels, f"{path}: objective='{objective}'", RoleColumns(rows.data).place(row), wrong
            )


def _with_objective(arguments: Namespace) -> dict[str, Any]:
    """The settings, with the objective that an option implies."""
    settings = arguments.settings
    given = setting(settings, "objective") if lookup(settings, "objective") else None
    if TASKS.get(str(given)) == SURVIVAL and not arguments.event:
        raise InputError("Survival needs --event COLUMN, 1 for an event and 0 if censored, and objective=cox or aft.")
    if arguments.distribution:
        return overlay(settings, {"objective": FAMILIES[arguments.distribution].objective})
    return overlay({"objective": "cox"} if arguments.event else {}, settings)


def read_validation_rows(path: str, arguments: Namespace, problem: Problem, schema: Schema) -> DataFile:
    source = _open(path, arguments, schema)
    target = source.label if isinstance(source, LibsvmFile) else arguments.target
    label = RoleColumns(source).target(target, problem.task.classes, problem.target_unit)
    return _read_rows(source, path, label, arguments, schema)[0]


def check_params(problem: Problem) -> None:
    """Refuse a bad parameter before the data is binned."""
    data = problem.rows.data
    params = resolve_params(problem.params, data.names if isinstance(data, Frame) else None, warn=False)
    known = Booster(model_file=params.input_model).class_labels if params.input_model else None
    if known is not None and known != problem.task.classes:
        raise InputError(
            f"{params.input_model} has the classes {known}, but this target has {problem.task.classes}. "
            "To train it further, use rows of the same classes."
        )


def query_of_each_row(rows: DataFile) -> NDArray[np.int64] | None:
    return None if rows.group is None else np.repeat(np.arange(len(rows.group)), rows.group.astype(np.int64))


def select_rows(rows: DataFile, kept: NDArray[np.int64]) -> DataFile:
    """`kept` ascend."""
    data, queries = rows.data, query_of_each_row(rows)
    per_row = {name: getattr(rows, name) for name in ("label", "weight", "init_score", "position")}
    return DataFile(
        data.select(kept) if isinstance(data, SparseTable) else data.take(kept),
        group=None if queries is None else query_sizes(queries[kept]),
        **{name: None if values is None else values[kept] for name, values in per_row.items()},
    )


def _width(data: Any) -> int:
    return data.n_columns if isinstance(data, Frame) else data.n_features


def _open(path: str, arguments: Namespace, schema: Schema | None) -> Frame | LibsvmFile:
    header, conventions = file_options(arguments)
    source = open_file(path, header, list(filter(None, (arguments.target, arguments.weight))), conventions, schema)
    if isinstance(source, LibsvmFile):
        if any(getattr(arguments, option) for option in _COLUMN_OPTIONS):
            raise InputError(f"{path} is LibSVM, which has no columns to name. Use side files and name=value instead.")
        if source.label is None or arguments.target not in (None, "0", "label"):
            raise InputError(f"{path} is LibSVM, so each line must start with its label. Leave --target out.")
    elif arguments.target is None:
        choices = "its number, from 0" if source.names is None else f"one of {', '.join(map(repr, source.names[:20]))}"
        raise InputError(f"Say which column to predict: add --target and {choices}.")
    return source


def _read_rows(
    source: Frame | LibsvmFile, path: str, label: NDArray[Any], arguments: Namespace, schema: Schema | None
) -> tuple[DataFile, list[int], Frame | None]:
    """The rows that have a label, the positions of the columns that are not features, and all columns of those rows."""
    columns = RoleColumns(source)
    kept = columns.labelled_rows(label)
    if isinstance(source, LibsvmFile):
        table = source.table if schema is None else source.table.resized(schema.n_features)
        rows, left_out = DataFile(table, label, group=None if source.query is None else query_sizes(source.query)), []
    else:
        left_out = _not_features(source, arguments, schema)
        source = source if schema else _with_label_columns(source, _categorical(source, left_out, arguments))
        offset = arguments.offset and source.names and source.name(find_column(source, arguments.offset, "--offset"))
        rows = DataFile(
            replace(source.without(left_out), offset=offset or None),
            columns.with_events(label, arguments.event) if arguments.event else label,
            columns.weights(arguments.weight) if arguments.weight else None,
            query_sizes(columns.column(arguments.group, "group", CATEGORY).values) if arguments.group else None,
            columns.numbers(arguments.offset, "offset") if arguments.offset else None,
        )
    rows, whole = with_side_files(rows, path), source if isinstance(source, Frame) else None
    if len(kept) == len(label):
        return rows, left_out, whole
    return select_rows(rows, kept), left_out, whole and whole.take(kept)


def _not_features(source: Frame, arguments: Namespace, schema: Schema | None) -> list[int]:
    named = {f"--{role}": name for role in NO_FEATURES if (name := getattr(arguments, role))}
    left_out = source.unnamed() | {find_column(source, name, option) for option, name in named.items()}
    if schema is None or source.names is None:  # Otherwise columns go by name, and surplus ones do no harm.
        left_out.update(find_listed(source, arguments.ignore, "--ignore"))
        if arguments.keep_together:  # The groups to predict for are new, so their ids say nothing.
            left_out.add(find_column(source, arguments.keep_together, "--keep-together"))
    return sorted(left_out)


def _categorical(source: Frame, left_out: list[int], arguments: Namespace) -> set[int]:
    positions = set(find_listed(source, arguments.categorical, "--categorical"))
    if wanted := setting(arguments.settings, "categorical_feature"):
        kept = [position for position in range(source.n_columns) if position not in left_out]
        positions.update(kept[i] for i in find_features(wanted, [source.name(position) for position in kept]))
    return positions


def _read_target(frame: Frame | LibsvmFile, arguments: Namespace) -> Column:
    if isinstance(frame, LibsvmFile):
        assert frame.label is not None
        return Column(NUMBER, frame.label)
    position = find_column(frame, arguments.target, "--target")
    if position in find_listed(frame, arguments.categorical, "--categorical"):
        frame = _with_label_columns(frame, [position])
    column = frame.column(position, None)
    if column.kind == NUMBER and may_be_rounded(column):
        exact = as_labels(frame.column(position, CATEGORY))
        numbers = [exact_number(label) if isinstance(label, str) else label for label in exact.labels]
        if not any(isinstance(x, float) for x in numbers) and are_classes(len(numbers), arguments.settings):
            is_gap = np.array([x is None for x in numbers] + [True])  # Such as "NA".
            codes = np.where(is_gap[exact.values], -1, np.cumsum(~is_gap)[exact.values] - 1)
            return text_column(codes, (x for x in numbers if x is not None))
    if column.kind == NUMBER and np.isin(column.values[:100], (0, 1)).any():
        words = frame.column(position, CATEGORY)  # A text file's true and false are classes with names.
        if words.kind == CATEGORY and {"true", "false"} <= {str(label).lower() for label in words.labels}:
            return Column(CATEGORY, np.nan_to_num(column.values, nan=-1).astype(np.int8), (False, True))
    return column


def _with_label_columns(frame: Frame, positions: Collection[int]) -> Frame:
    def column(rows: Frame, position: int) -> Column:
        read = rows.column(position, CODES)
        if read.kind == NUMBER:
            read = as_labels(rows.column(position, CATEGORY) if may_be_rounded(read) else read)
        if read.kind != CATEGORY:
            raise InputError(f"Column {frame.name(position)!r} is a {read.kind}, which cannot be categorical.")
        return replace(read, declared=True, ordered=False)

    return frame.with_columns(positions, column)
