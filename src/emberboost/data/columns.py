"""One column of any library as numbers, with the kind of thing that they measure."""

from __future__ import annotations

import datetime as dt
import decimal
import math
import numbers
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emberboost.base.errors import InputError
from emberboost.data.labels import Label, plain_label, sort_key
from emberboost.data.schema import CATEGORY, DATETIME, DURATION, NO_CONVENTIONS, NUMBER, TIME, Conventions, Wanted

_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_EPOCH = dt.datetime(1970, 1, 1)


@dataclass(frozen=True)
class Column:
    kind: str
    values: NDArray[Any]  # numbers, with NaN for missing; for CATEGORY, indices into labels, with -1 for missing
    labels: tuple[Label, ...] = ()
    declared: bool = False  # The source's own type is categorical, rather than text.
    ordered: bool = False
    is_sorted: bool = False  # Its labels were sorted here, rather than put in order by the source.
    conventions: Conventions = NO_CONVENTIONS  # Of values that were read from text.

    def lookup(self, per_label: Iterable[float], dtype: Any = np.float64) -> NDArray[Any]:
        """Each row's entry of `per_label`, or NaN."""
        return np.array([*per_label, math.nan], dtype)[self.values]

    def is_missing(self) -> NDArray[np.bool_]:
        return self.values < 0 if self.kind == CATEGORY else self.values != self.values


UNREAD_NUMBERS = Column(NUMBER, np.zeros(0, np.float32))  # Stands for a column whose values stay in a SparseTable.


def read_column(values: Any, name: str, wanted: Wanted = None) -> Column:
    """Integers that are `wanted` as a CATEGORY stay exact: they become labels where they would become floats."""
    library, is_exact = type(values).__module__.partition(".")[0], wanted == CATEGORY
    if isinstance(values, Column):
        return values
    if library == "pandas":
        return _from_pandas(values, name, is_exact)
    if library == "pyarrow":
        return _from_arrow(values, name, is_exact)
    if library == "polars":
        return _from_polars(values, name, is_exact)
    if isinstance(values, np.ndarray):
        return _from_numpy(values, name, is_exact)
    return _from_objects(list(values), name, is_exact)


def read_scalar(value: Any) -> tuple[str | None, float]:
    """The kind of one value (None if it is missing) and its number (NaN if it is a category)."""
    if isinstance(value, str | bytes):
        return CATEGORY, math.nan
    if value is None or type(value).__name__ in ("NAType", "NaTType", "MaskedConstant"):
        return None, math.nan
    if isinstance(value, np.datetime64 | np.timedelta64):
        column = _from_numpy(np.array([value]), "")
        kind, number = column.kind, float(column.values[0])
    elif isinstance(value, numbers.Real | decimal.Decimal | np.bool_):
        try:
            kind, number = NUMBER, float(value)
        except OverflowError:
            kind, number = NUMBER, math.inf if value > 0 else -math.inf  # type: ignore[operator]
    elif isinstance(value, dt.datetime):
        naive = value if value.tzinfo is None else value.astimezone(dt.UTC).replace(tzinfo=None)
        kind, number = DATETIME, _span_seconds(naive - _EPOCH)
    elif isinstance(value, dt.date):
        kind, number = DATETIME, _span_seconds(value - _EPOCH.date())
    elif isinstance(value, dt.timedelta):
        kind, number = DURATION, _span_seconds(value)
    elif isinstance(value, dt.time):
        kind, number = TIME, value.hour * 3600 + value.minute * 60 + value.second + value.microsecond / 1e6
    else:
        return CATEGORY, math.nan
    return (kind if number == number else None), number


def moment_label(kind: str, seconds: float) -> Label:
    """The label of a date, time or duration, for a feature that had them as categories in training."""
    try:
        span = dt.timedelta(seconds=seconds)
        return plain_label(span if kind == DURATION else (_EPOCH + span).time() if kind == TIME else _EPOCH + span)
    except (OverflowError, ValueError):  # Missing, or outside the years that labels can have.
        return math.nan


def refuse_nested(value: Any, name: str, row: int) -> None:
    if isinstance(value, list | dict | set | np.ndarray | complex):
        raise InputError(
            f"Column {name!r} holds a {type(value).__name__} in row {row}. "
            "A cell must be one real number, label, date or time: spread it over several columns, or drop the column."
        )


def _span_seconds(span: dt.timedelta) -> float:
    # Whole seconds plus a fraction, as in _seconds, so that both round alike.
    nanoseconds = span.microseconds * 1000 + getattr(span, "nanoseconds", 0)
    return span.days * 86400 + span.seconds + nanoseconds / 1e9


def _seconds(values: NDArray[Any]) -> NDArray[np.float64]:
    """Dates or durations in seconds. The same instant gives the same float in every unit."""
    unit, step = np.datetime_data(values.dtype)
    if unit not in _TICKS_PER_SECOND or step != 1:
        unit = unit if unit in _TICKS_PER_SECOND else "ns" if unit in ("ps", "fs", "as") else "s"
        values = values.astype(f"{values.dtype.char}8[{unit}]")
    whole, ticks = np.divmod(values.astype(np.int64), _TICKS_PER_SECOND[unit])
    return np.where(np.isnat(values), np.nan, whole + ticks / _TICKS_PER_SECOND[unit])


def text_column(indices: NDArray[Any], values: Iterable[Any]) -> Column:
    """Sorts the labels, so that codes depend neither on the order of rows nor on the library."""
    labels = [plain_label(value) for value in values]
    ordered = sorted(set(labels), key=sort_key)
    position = {label: i for i, label in enumerate(ordered)}
    return Column(
        CATEGORY, np.array([*map(position.get, labels), -1], np.int32)[indices], tuple(ordered), is_sorted=True
    )


def may_be_rounded(column: Column) -> bool:
    """Whether it has numbers so large that floats skip integers there."""
    return bool((np.abs(column.values.astype(np.float64)) >= 2.0**53).any())


def as_labels(column: Column) -> Column:
    """Each distinct number, date or time becomes a label."""
    if column.kind == CATEGORY:
        return column
    labelled = _distinct(column.values, column.is_missing())
    if column.kind != NUMBER:
        return replace(labelled, labels=tuple(moment_label(column.kind, float(x)) for x in labelled.labels))
    return labelled


def _distinct(values: NDArray[Any], missing: NDArray[np.bool_]) -> Column:
    numbers, found = np.unique(values[~missing], return_inverse=True)
    indices = np.full(len(values), -1, np.int32)
    indices[~missing] = found
    labels = (int(x) if type(x) is float and x.is_integer() else plain_label(x) for x in numbers.tolist())
    return Column(CATEGORY, indices, tuple(labels), is_sorted=True)


def missing_numbers(n_rows: int) -> Column:
    return Column(NUMBER, np.broadcast_to(np.float32(np.nan), n_rows))


def blank_column(n_rows: int) -> Column:
    """Missing in every row, and not split as a category."""
    return Column(CATEGORY, np.full(n_rows, -1, np.int8), declared=True, ordered=True)


def join_columns(pieces: Sequence[Column]) -> Column:
    """Consecutive rows of one column, as if they had been read together."""
    first = pieces[0]
    if len(pieces) == 1:
        return first
    if all(piece.labels == first.labels for piece in pieces):
        return replace(first, values=np.concatenate([piece.values for piece in pieces]))
    labels = dict.fromkeys(label for piece in pieces for label in piece.labels)
    codes = {label: code for code, label in enumerate(sorted(labels, key=sort_key) if first.is_sorted else labels)}
    values = [np.array([*map(codes.get, piece.labels), -1], np.int32)[piece.values] for piece in pieces]
    return replace(first, values=np.concatenate(values), labels=tuple(codes))


def _from_numpy(values: NDArray[Any], name: str, is_exact: bool = False) -> Column:
    if values.ndim != 1:
        raise InputError(f"Column {name!r} must be 1-dimensional, but its shape is {values.shape}.")
    if type(values).__name__ == "MaskedArray":
        return _from_objects(values.tolist(), name, is_exact)
    if values.dtype.kind in "biuf":
        return Column(NUMBER, values)
    if values.dtype.kind in "mM":
        return Column(DATETIME if values.dtype.kind == "M" else DURATION, _seconds(values))
    return _from_objects(values.tolist(), name, is_exact)


def _from_objects(values: Sequence[Any], name: str, is_exact: bool) -> Column:
    types = set(map(type, values))
    if not is_exact and any(kind.__name__ == "Period" for kind in types):  # As a column of pandas' periods is read.
        values = [getattr(value, "start_time", value) for value in values]
    if types <= {int, bool}:
        try:
            return Column(NUMBER, np.array(values, np.int64))
        except OverflowError:
            pass
    elif types <= {float, bool, type(None)}:
        return Column(NUMBER, np.array(values, np.float64))
    scalars = [read_scalar(value) for value in values]
    kinds = {kind for kind, _ in scalars if kind is not None}
    if CATEGORY not in kinds and not (is_exact and kinds == {NUMBER}):
        if len(kinds) > 1:
            first = next(kind for kind, _ in scalars if kind is not None)
            row = next(row for row, (kind, _) in enumerate(scalars) if kind not in (None, first))
            raise InputError(f"Column {name!r} starts with a {first}, but row {row} has {values[row]!r}.")
        return Column(kinds.pop() if kinds else NUMBER, np.array([number for _, number in scalars], np.float64))
    seen: dict[Label, int] = {}
    indices = np.full(len(values), -1, np.int32)
    for row, (value, (kind, _)) in enumerate(zip(values, scalars, strict=True)):
        if kind is not None:
            refuse_nested(value, name, row)
            indices[row] = seen.setdefault(plain_label(value), len(seen))
    return text_column(indices, seen)


def _from_pandas(series: Any, name: str, is_exact: bool) -> Column:
    import pandas as pd

    dtype, array = series.dtype, getattr(series, "array", series)
    if isinstance(dtype, pd.CategoricalDtype):
        labels = tuple(map(plain_label, dtype.categories.tolist()))
        return Column(CATEGORY, np.asarray(array.codes), labels, declared=True, ordered=bool(dtype.ordered))
    if isinstance(dtype, pd.ArrowDtype):
        return _from_arrow(array.__arrow_array__(), name, is_exact)
    if isinstance(dtype, pd.DatetimeTZDtype):
        return _from_numpy(np.asarray(array.tz_convert(None)), name)
    if isinstance(dtype, pd.PeriodDtype):
        return _from_numpy(np.asarray(array.to_timestamp()), name)
    if isinstance(dtype, pd.StringDtype) or (dtype.kind == "O" and pd.api.types.infer_dtype(array) == "string"):
        return text_column(*pd.factorize(array))
    if dtype.kind in "biuf" and hasattr(dtype, "numpy_dtype"):  # nullable
        if is_exact and dtype.kind in "iu":
            return _distinct(array.to_numpy(dtype.numpy_dtype, na_value=0), array.isna())
        if array.isna().any():
            return Column(NUMBER, array.to_numpy(np.result_type(dtype.numpy_dtype, np.float32), na_value=np.nan))
        return Column(NUMBER, array.to_numpy(dtype.numpy_dtype))
    return _from_numpy(np.asarray(array), name, is_exact)


def _from_polars(series: Any, name: str, is_exact: bool) -> Column:
    if is_wide_integer(series.dtype):
        return _from_objects(series.to_list(), name, is_exact)
    if type(series.dtype).__name__ != "Categorical":
        return _from_arrow(series.to_arrow(), name, is_exact)
    # Its physical codes depend on what else the process has seen.
    text = _from_arrow(series.cast(str).to_arrow(), name)
    return Column(CATEGORY, text.values, text.labels, declared=True)


def is_wide_integer(polars_type: Any) -> bool:
    """Arrow has no such type."""
    return type(polars_type).__name__ in ("Int128", "UInt128")


def _from_arrow(array: Any, name: str, is_exact: bool = False) -> Column:
    import pyarrow as pa

    types, kind = pa.types, array.type
    if is_exact and types.is_integer(kind):
        missing = array.is_null().to_numpy(zero_copy_only=False)
        return _distinct(array.fill_null(0).to_numpy(zero_copy_only=False), missing)
    if is_exact and types.is_decimal(kind):
        text = _from_arrow_labels(array.cast(pa.string()))
        return text_column(text.values, (decimal.Decimal(label) for label in text.labels))
    if types.is_floating(kind) or types.is_integer(kind):
        return Column(NUMBER, array.to_numpy(zero_copy_only=False))
    if isinstance(kind, pa.BaseExtensionType):
        return _from_arrow(array.cast(kind.storage_type), name, is_exact)
    if types.is_dictionary(kind) or is_text_type(kind) or _is_bytes(kind):
        return _from_arrow_labels(array)
    if types.is_null(kind):
        return Column(NUMBER, np.full(len(array), np.nan, np.float32))
    if types.is_boolean(kind):
        array = array.cast(pa.float32())
    elif types.is_decimal(kind):  # Through text, which rounds correctly; the direct cast does not.
        array = array.cast(pa.string()).cast(pa.float64())
    elif types.is_time(kind):
        ticks = array.cast(pa.time64("ns")).cast(pa.int64()).cast(pa.duration("ns"))
        return Column(TIME, _seconds(ticks.to_numpy(zero_copy_only=False)))
    elif types.is_nested(kind):
        raise InputError(f"Column {name!r} has the nested type {kind}. Spread it over several columns, or drop it.")
    return _from_numpy(array.to_numpy(zero_copy_only=False), name)


def is_text_type(kind: Any) -> bool:
    from pyarrow import types

    return bool(types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind))


def _is_bytes(kind: Any) -> bool:
    from pyarrow import types

    checks = (types.is_binary, types.is_large_binary, types.is_binary_view, types.is_fixed_size_binary)
    return any(check(kind) for check in checks)


def _from_arrow_labels(array: Any) -> Column:
    import pyarrow as pa

    declared = pa.types.is_dictionary(array.type)
    if declared:  # Wide indices, as the chunks' dictionaries together may outgrow narrow ones.
        array = array.cast(pa.dictionary(pa.int32(), array.type.value_type, array.type.ordered))
    else:
        array = array.cast(pa.large_string() if is_text_type(array.type) else pa.large_binary()).dictionary_encode()
    if isinstance(array, pa.ChunkedArray):
        array = array.combine_chunks()
    indices, values = array.indices.fill_null(-1).to_numpy(), array.dictionary.to_pylist()
    if not declared:
        return text_column(indices, values)
    position: dict[Label, int] = {}  # An Arrow dictionary may hold nulls and repeats.
    codes = [-1 if x is None or x != x else position.setdefault(plain_label(x), len(position)) for x in values]
    return Column(CATEGORY, np.array([*codes, -1], np.int32)[indices], tuple(position), True, array.type.ordered)
