"""Turn a value as given, in Python or as text, into the type that its table entry declares."""

import math
import operator
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from emberboost.base.errors import InputError
from emberboost.params.names import did_you_mean
from emberboost.params.spec import Choice, Range, Spec

_TRUTH = {"true": True, "+": True, "1": True, "false": False, "-": False, "0": False}
_INT32 = range(-(2**31), 2**31)
# Per-feature lists that may be given as a dict, with the value of a column that the dict leaves out.
_NEUTRAL = {
    "monotone_constraints": 0,
    "feature_contri": 1.0,
    "feature_weights": 1.0,
    "cegb_penalty_feature_lazy": 0.0,
    "cegb_penalty_feature_coupled": 0.0,
}


def _to_int(value: Any) -> int:
    if isinstance(value, str):
        return int(value)
    if isinstance(value, float) and value.is_integer():  # Tuning libraries hand out 31.0.
        return int(value)
    return operator.index(value)


def _to_float(value: Any) -> float:
    number = float(value)
    if math.isnan(number):
        raise ValueError
    return number


def _to_bool(value: Any) -> bool:
    return _TRUTH[str(value).strip().lower()]


def _to_str(value: Any) -> str:
    if isinstance(value, str | os.PathLike | int):
        return str(value)
    return ",".join(map(str, value))


def _items(value: Any) -> Iterable[Any]:
    if isinstance(value, str):
        return [item.strip() for item in value.strip().strip("[]()").split(",") if item.strip()]
    if isinstance(value, set | frozenset):
        return sorted(value)
    if hasattr(value, "tolist"):
        value = value.tolist()
    if not isinstance(value, Iterable):
        return [value]
    return [item for part in value for item in _items(part)]


def _tuple_of(convert: Callable[[Any], Any]) -> Callable[[Any], tuple[Any, ...]]:
    return lambda value: tuple(map(convert, _items(value)))


def _to_float_or_floats(value: Any) -> float | tuple[float, ...]:
    first, *others = map(_to_float, _items(value))
    return (first, *others) if others else first


def _groups(value: Any) -> list[list[Any]]:
    if isinstance(value, str):
        if re.sub(r"\[[^\[\]]*\]", "", value).strip("[], "):
            raise ValueError
        value = re.findall(r"\[([^\[\]]*)\]", value)
        return [list(_items(group)) for group in value]
    return [list(_items(group)) if isinstance(group, str) else list(group) for group in value]


def _to_groups(value: Any) -> tuple[tuple[int, ...], ...]:
    return tuple(tuple(map(_to_int, group)) for group in _groups(value))


# For each declared type: its name in messages and in the reference, and its converter.
TYPES: dict[Any, tuple[str, Callable[[Any], Any]]] = {
    int: ("int", _to_int),
    float: ("double", _to_float),
    bool: ("bool", _to_bool),
    str: ("string", _to_str),
    tuple[int, ...]: ("list of int", _tuple_of(_to_int)),
    tuple[float, ...]: ("list of double", _tuple_of(_to_float)),
    tuple[str, ...]: ("list of string", _tuple_of(_to_str)),
    float | tuple[float, ...]: ("double", _to_float_or_floats),
    tuple[tuple[int, ...], ...]: ("list of lists of int", _to_groups),
}


def convert(spec: Spec, value: Any) -> Any:
    """The value in its declared type, not yet checked against its range."""
    type_name, converter = TYPES[spec.type]
    try:
        if isinstance(value, Mapping):
            raise TypeError
        return converter(value)
    except (ValueError, TypeError, KeyError, OverflowError):
        raise InputError(f'Parameter {spec.name} should be of type {type_name}, got "{value}"') from None


def read_value(spec: Spec, value: Any, feature_names: Sequence[str] | None = None) -> Any:
    """The value converted and checked, with choices in their main spelling and columns by number."""
    if feature_names is not None:
        value = _number_columns(spec, value, feature_names)
    if spec.type is not type(value) or spec.type is float:
        value = convert(spec, value)
    if spec.type is int and value not in _INT32:
        if not spec.name.endswith("seed"):
            raise InputError(f"Parameter {spec.name} must fit in 32 bits, but is {value}.")
        value = (value - _INT32.start) % len(_INT32) + _INT32.start
    if isinstance(spec.valid, Range):
        for number in _items(value) if isinstance(value, tuple) else (value,):
            if number not in spec.valid:
                raise InputError(f"Parameter {spec.name} must be {spec.valid}, but got {number}.")
    elif isinstance(spec.valid, Choice):
        if isinstance(value, tuple):
            return tuple(dict.fromkeys(_choose(spec.name, spec.valid, word) for word in value))
        return _choose(spec.name, spec.valid, value)
    return value


def _choose(name: str, choice: Choice, word: str) -> str:
    word = word.strip().lower()
    if choice.closed and word not in choice.main_spelling:
        raise InputError(f"Unknown {name}: {word}.{did_you_mean(word, choice.main_spelling)} Choose from: {choice}.")
    return choice.main_spelling.get(word, word)


def _number_columns(spec: Spec, value: Any, feature_names: Sequence[str]) -> Any:
    def number(column: Any) -> int:
        if isinstance(column, str) and column in feature_names:
            return feature_names.index(column)
        if str(column).isdecimal() and int(column) < len(feature_names):
            return int(column)
        hint = did_you_mean(str(column), feature_names)
        raise InputError(f"{spec.name} names column {column!r}, which is not among the data's columns.{hint}")

    if spec.name in _NEUTRAL and isinstance(value, Mapping):
        by_number = {number(column): item for column, item in value.items()}
        return [by_number.get(feature, _NEUTRAL[spec.name]) for feature in range(len(feature_names))]
    if spec.name == "interaction_constraints":
        try:
            groups = _groups(value)
        except (ValueError, TypeError):
            return value  # `convert` reports it.
        return [[number(column) for column in group] for group in groups]
    return value
