"""One Arrow type for a column that was written with several."""

from __future__ import annotations

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from emberboost.base.errors import InputError
from emberboost.data.columns import is_text_type

_types = pa.types


def common_type(first: Any, later: Any) -> Any:
    """A type that holds the values of both, or None. Between text and anything else, the first decides."""
    if first == later or _types.is_null(later):
        return first
    if _types.is_null(first):
        return later
    if _types.is_dictionary(later) and not _types.is_dictionary(first):
        return common_type(first, later.value_type)
    if _types.is_dictionary(first):
        values = common_type(first.value_type, later.value_type if _types.is_dictionary(later) else later)
        return None if values is None else pa.dictionary(pa.int32(), values, first.ordered)
    if is_text_type(first) != is_text_type(later):
        return first
    if _types.is_timestamp(first) and _types.is_timestamp(later):
        later = pa.timestamp(later.unit, first.tz)  # Values are kept in UTC, whatever the zone.
    elif {_types.is_timestamp(kind) for kind in (first, later) if _types.is_temporal(kind)} == {True, False}:
        stamp, other = (first, later) if _types.is_timestamp(first) else (later, first)
        return stamp if _types.is_date(other) else None
    pair = [pa.uint8() if _types.is_boolean(kind) else kind for kind in (first, later)]
    try:
        return pa.unify_schemas([pa.schema([("", kind)]) for kind in pair], promote_options="permissive").types[0]
    except pa.ArrowException:
        return first if is_text_type(first) or _types.is_nested(first) else None


def is_blank(array: Any) -> bool:
    return bool(pc.all(array.is_null(nan_is_null=True), min_count=0).as_py())


def cast_column(array: Any, kind: Any, name: str, part: str) -> Any:
    if array.type == kind:
        return array
    if not _types.is_dictionary(array.type) and is_blank(array):
        return pa.nulls(len(array), kind)
    try:
        if _types.is_dictionary(kind) and not _types.is_dictionary(array.type):
            array = array.cast(kind.value_type).dictionary_encode()
        return array.cast(kind, safe=not _types.is_floating(kind))  # Integers past 2^53 round, as they do anyway.
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError) as error:
        raise InputError(
            f"Column {name!r} has the type {array.type} in {part}, which cannot be read as {kind} ({error}). "
            "Write it with one type."
        ) from None
