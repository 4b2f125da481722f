"""What is known about each row besides its features."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emberboost.base.device_arrays import import_array, is_foreign_array, library_of, to_host
from emberboost.base.errors import InputError
from emberboost.data.columns import Column, read_column
from emberboost.data.frame import Frame
from emberboost.data.labels import number_in
from emberboost.data.schema import CATEGORY, NUMBER
from emberboost.data.sources import is_cell, open_source

_TRANSPOSED_ROWS = 256  # NumPy would read all rows once for each column. These few stay in the cache.


@dataclass(frozen=True, eq=False)
class Targets:
    """Contiguous host arrays, possibly the user's own: never write to them."""

    label: NDArray[np.float32]  # [n], or [n_outputs, n] for several; its values are checked by the objective
    weight: NDArray[np.float32] | None = None  # [n]
    init_score: NDArray[np.float64] | None = None  # [n_outputs, n]
    group_starts: NDArray[np.int64] | None = None  # [n_groups + 1]
    position: NDArray[np.int32] | None = None  # [n]

    @property
    def n_rows(self) -> int:
        return int(self.label.shape[-1])

    def take(self, rows: NDArray[np.integer[Any]]) -> Targets:
        """The targets of these rows. Neighbours from one query stay one query."""
        starts = None
        if self.group_starts is not None:
            queries = np.searchsorted(self.group_starts, rows, side="right")
            starts = np.concatenate([[0], np.flatnonzero(np.diff(queries)) + 1, [len(rows)]]).astype(np.int64)
        return Targets(
            self.label.take(rows, axis=-1),
            None if self.weight is None else self.weight[rows],
            None if self.init_score is None else self.init_score.take(rows, axis=1),
            starts,
            None if self.position is None else self.position[rows],
        )


def read_targets(
    n_rows: int, label: Any, weight: Any = None, init_score: Any = None, group: Any = None, position: Any = None
) -> Targets:
    """Check and convert the per-row arguments of a Dataset. Without a label, all labels are 0, as in LightGBM."""
    if n_rows == 0:
        raise InputError("The data is empty: it has no rows.")
    return Targets(
        np.zeros(n_rows, np.float32) if label is None else read_label(label, n_rows),
        None if weight is None else read_weight(weight, n_rows),
        None if init_score is None else read_init_score(init_score, n_rows),
        None if group is None else read_group(group, n_rows),
        None if position is None else read_position(position, n_rows),
    )


def read_label(label: Any, n_rows: int) -> NDArray[np.float32]:
    values = read_numbers(label, "label")
    if values.ndim == 2 and values.shape[1] > 1 and len(values) == n_rows:
        return _to_float32(values.T, "label")
    return _to_float32(_read_vector(values, "label", n_rows), "label")


def read_weight(weight: Any, n_rows: int) -> NDArray[np.float32] | None:
    """None if every weight is 1, as in LightGBM."""
    values = _to_float32(_read_vector(weight, "weight", n_rows), "weight")
    least, most = values.min(), values.max()
    if not (least >= 0 and most < np.inf):
        row = int(np.argmin((values >= 0) & (values < np.inf)))
        raise InputError(f"Each weight must be finite and not negative, but row {row} has {values[row]:g}.")
    if most == 0:
        raise InputError("Every weight is zero, so there is nothing to learn from. Give some rows a positive weight.")
    return None if least == most == 1 else values


def read_init_score(init_score: Any, n_rows: int) -> NDArray[np.float64]:
    """Takes [n], [n, n_outputs], or one output's scores after another's in a flat array."""
    values = read_numbers(init_score, "init_score")
    if values.ndim == 2 and len(values) == n_rows and values.size > 0:
        values = values.T
    elif values.ndim == 1 and values.size > 0 and values.size % n_rows == 0:
        values = values.reshape(-1, n_rows)
    else:
        raise InputError(
            f"Initial score size doesn't match data size: init_score has shape {values.shape} for {n_rows} rows. "
            "Pass one score a row, or one a row and class."
        )
    scores = np.ascontiguousarray(values, np.float64)
    finite = np.isfinite(scores)
    if not finite.all():
        output, row = np.argwhere(~finite)[0]
        raise InputError(f"Each init_score must be finite, but row {row} has {scores[output, row]:g}.")
    return scores


def read_group(group: Any, n_rows: int) -> NDArray[np.int64]:
    """From the size of each query to its first row."""
    sizes = _read_vector(group, "group", None)
    _require_whole(sizes, "group size", 0, n_rows * 2**20)
    starts = np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])
    if starts[-1] != n_rows:
        raise InputError(
            f"Sum of query counts ({starts[-1]}) differs from the number of rows ({n_rows}). "
            "`group` holds the size of each query, in the order of the rows, not a query id for each row."
        )
    return np.unique(starts)  # Drops empty queries.


def read_position(position: Any, n_rows: int) -> NDArray[np.int32]:
    values = _read_vector(position, "position", n_rows)
    _require_whole(values, "position", -(2**31), 2**31 - 1)
    return np.ascontiguousarray(values, np.int32)


def read_number_column(frame: Frame, position: int) -> NDArray[Any]:
    """The values of a column that must have a number in every row."""
    column = frame.column(position, NUMBER)
    if column.kind == CATEGORY and not any(isinstance(label, str) for label in column.labels):  # A partition, say.
        column = Column(NUMBER, column.lookup(map(float, column.labels)))
    named = f"{frame.path or 'The data'}: Column {frame.name(position)!r}"
    if column.kind != NUMBER:
        raise InputError(f"{named} must hold numbers, but it is a {column.kind}.")
    if (missing := column.is_missing()).any():
        raise InputError(f"{named} needs a number in every row; {frame.place(int(np.argmax(missing)))} has none.")
    return column.values


def _require_whole(values: NDArray[Any], what: str, least: int, most: int) -> None:
    exact = values.astype(np.float64)
    valid = (exact >= least) & (exact <= most) & (exact == np.floor(exact))
    if not valid.all():
        at = int(np.argmin(valid))
        sign = "not negative" if least == 0 else "within 32 bits"
        raise InputError(f"Each {what} must be a whole number and {sign}, but entry {at} is {exact[at]:g}.")


def _to_float32(values: NDArray[Any], what: str) -> NDArray[np.float32]:
    try:
        with np.errstate(over="raise"):
            if values.ndim == 1 or values.flags.c_contiguous:
                return np.require(values, np.float32, ["C", "A"])
            out = np.empty(values.shape, np.float32)
            for start in range(0, values.shape[1], _TRANSPOSED_ROWS):
                out[:, start : start + _TRANSPOSED_ROWS] = values[:, start : start + _TRANSPOSED_ROWS]
            return out
    except FloatingPointError:
        at = tuple(np.argwhere(np.isfinite(values) & (np.abs(values) > np.finfo(np.float32).max))[0])
        raise InputError(f"The {what} of row {at[-1]} is {values[at]:g}, too large for float32. Rescale it.") from None


def _read_vector(data: Any, what: str, n_rows: int | None) -> NDArray[Any]:
    values = read_numbers(data, what)
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if values.ndim != 1:
        raise InputError(f"The {what} must be one column of numbers, but its shape is {values.shape}.")
    if n_rows is not None and len(values) != n_rows:
        raise InputError(f"Length of {what} ({len(values)}) differs from the number of rows ({n_rows}).")
    return values


def read_numbers(data: Any, what: str) -> NDArray[Any]:
    if is_foreign_array(data):
        data = to_host(import_array(data))
    if type(data) is np.ndarray and data.dtype.kind in "biuf":
        return data
    if is_cell(data) or isinstance(data, dict | set):
        raise InputError(f"Wrong type({type(data).__name__}) for {what}. Pass a list, an array or a Series.")
    nested = isinstance(data, list | tuple) and len(data) > 0 and not is_cell(data[0])
    if not nested and len(getattr(data, "shape", ())) < 2:
        if library_of(data) not in ("pandas", "polars", "pyarrow", "numpy") and hasattr(data, "__array__"):
            data = np.asarray(data)
        return _column_numbers(read_column(data, what), what)
    source = open_source(data)
    if not isinstance(source, Frame):
        return to_host(source.block(0, source.n_rows))
    columns = [_column_numbers(source.column(i, None), what) for i in range(source.n_columns)]
    return np.column_stack(columns) if columns else np.empty((source.n_rows, 0))


def _column_numbers(column: Column, what: str) -> NDArray[Any]:
    if column.kind == NUMBER:
        return column.values
    if column.kind != CATEGORY:
        advice = " Divide them by a unit, such as np.timedelta64(1, 'D')." * (column.kind == "duration")
        raise InputError(f"The {what} must be numbers, but it holds {column.kind}s.{advice}")
    numbers = [number_in(label) if isinstance(label, str) else float(label) for label in column.labels]
    values = column.lookup(np.nan if number is None else number for number in numbers)
    words = np.isnan(values) & ~column.is_missing()
    if words.any():
        row = int(np.argmax(words))
        advice = " Number the classes from 0, or use LGBMClassifier, which takes any labels." * (what == "label")
        raise InputError(
            f"The {what} must be numbers, but row {row} has {column.labels[column.values[row]]!r}.{advice}"
        )
    return values
