"""The features that a model derives from its columns, as `predict.deriving` computes them."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from emberboost.export.graph import DOUBLE, INT64, Graph, Value
from emberboost.model.derived import LARGEST_KEY, MISSING_KEY, Derived
from emberboost.predict.deriving import DAY_SECONDS, DAYS_TO_1970, ERA_DAYS, ERAS_BEFORE, MOST_SECONDS

_OPERATORS = {"add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div"}
_NOT_IN_A_WORD = r"[^a-zA-Z0-9\x{80}-\x{10FFFF}]"
# The days from 1 March to a leap day.
_DAYS = np.datetime64("2003-03-01") + np.arange(366)


def arithmetic(graph: Graph, op: str, a: Value, b: Value) -> Value:
    result = graph(_OPERATORS[op], a, b)
    return graph("Where", graph("Less", graph("Abs", result), math.inf), result, math.nan)


def date_part(graph: Graph, op: str, seconds: Value) -> Value:
    is_date = graph("Less", graph("Abs", seconds), MOST_SECONDS)
    seconds = graph("Where", is_date, seconds, 0.0)
    days = graph("Floor", graph("Div", seconds, DAY_SECONDS))
    if op in ("time_of_day", "hour"):
        clock = graph("Sub", seconds, graph("Mul", days, DAY_SECONDS))
        part = graph("Floor", graph("Div", clock, 3600.0)) if op == "hour" else clock
    else:
        part = graph("Cast", _calendar(graph, op, graph("Add", graph("Cast", days, to=INT64), DAYS_TO_1970)), to=DOUBLE)
    return graph("Where", is_date, part, math.nan)


def _calendar(graph: Graph, op: str, days: Value) -> Value:
    """`days` are positive and count from 1 March, so that a leap day is the last of its year."""

    def corrected(total: Value, x: Value, *periods: int) -> Value:
        """Add the number of whole periods in x, or subtract it for a negative period."""
        for period in periods:
            total = graph("Add" if period > 0 else "Sub", total, graph("Div", x, abs(period)))
        return total

    if op == "weekday":
        return graph("Mod", graph("Add", days, 2), 7)
    in_era = graph("Mod", days, ERA_DAYS)
    year = graph("Div", corrected(in_era, in_era, -1460, 36_524, -(ERA_DAYS - 1)), 365)
    day = graph("Sub", in_era, corrected(graph("Mul", year, 365), year, 4, -100))
    if op == "month":
        return graph("Gather", _DAYS.astype("M8[M]").astype(np.int64) % 12 + 1, day)
    if op == "day":
        return graph("Gather", (_DAYS - _DAYS.astype("M8[M]")).astype(np.int64) + 1, day)
    is_next_year = graph("Gather", (_DAYS >= np.datetime64("2004")).astype(np.int64), day)
    if op == "year":
        era = graph("Sub", graph("Div", days, ERA_DAYS), ERAS_BEFORE)
        return graph("Add", graph("Add", year, is_next_year), graph("Mul", era, 400))
    years = np.arange(400)
    leap_day = graph("Gather", ((years % 4 == 0) & ((years % 100 != 0) | (years == 0))).astype(np.int64), year)
    in_common_year = graph("Gather", (_DAYS - _DAYS.astype("M8[Y]")).astype(np.int64) + 1, day)
    return graph("Add", in_common_year, graph("Mul", leap_day, graph("Sub", 1, is_next_year)))


def look_up(graph: Graph, feature: Derived, inputs: Sequence[Value]) -> Value:
    """Narrows down the entries input by input. Place -1, the last of the values, is the default."""
    if len(feature.values) == 0:
        return graph("Expand", feature.default, graph("Shape", inputs[0]))
    place, places = None, np.zeros(len(feature.keys), np.int64)
    for value, keys in zip(inputs, feature.keys.T, strict=True):
        key = graph("Where", graph("IsNaN", value), MISSING_KEY, graph("Clip", value, -LARGEST_KEY, LARGEST_KEY))
        distinct, own = np.unique(keys, return_inverse=True)
        found = graph.look_up(key, distinct, range(len(distinct)), -1)
        if place is None:
            place, places = found, own
        else:  # With a stride of one more, -1 on either side gives a number that no entry has.
            stride = len(distinct) + 1
            pairs, places = np.unique(places * stride + own, return_inverse=True)
            place = graph.look_up(graph("Add", graph("Mul", place, stride), found), pairs, range(len(pairs)), -1)
    values = np.full(places.max() + 2, feature.default)
    values[places] = feature.values
    return graph("Gather", values, place)


def has_word(graph: Graph, word: str, text: Value, code: Value) -> Value:
    letters = "".join(f"[{x}{x.upper()}]" if "a" <= x <= "z" else f"\\x{{{ord(x):x}}}" for x in word)
    found = graph("RegexFullMatch", text, pattern=f"(?s)(?:.*{_NOT_IN_A_WORD})?{letters}(?:{_NOT_IN_A_WORD}.*)?")
    return graph("Where", graph("IsNaN", code), math.nan, graph("Cast", found, to=DOUBLE))
