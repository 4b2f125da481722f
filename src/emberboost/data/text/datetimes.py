"""Dates, times and durations as people and spreadsheets write them."""

from __future__ import annotations

import datetime as dt
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emberboost.data.schema import DATETIME, DURATION, TIME

_MONTH_NAMES = "january february march april may june july august september october november december".split()
_MONTHS = {name[:size]: i + 1 for i, name in enumerate(_MONTH_NAMES) for size in (3, 4, 9)}
_CLOCK = (
    r"(?P<hour>\d{1,3}):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d)(?:[.,](?P<fraction>\d{1,9}))?)?"
    r"(?: ?(?P<half>[ap])\.?m\.?)?"
)
_ZONE = r"(?: ?(?:z|utc|gmt))?(?: ?(?P<east>[+-])(?P<zone_hour>[01]\d):?(?P<zone_minute>[0-5]\d)?)?"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6},? )?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_DATES = [
    re.compile(rf"{_WEEKDAY}{date}(?:(?:t|,? ){_CLOCK}{_ZONE})?", re.ASCII)
    for date in (
        r"(?P<year>\d{4})(?P<mark>[-/.])(?P<month>\d\d?)(?P=mark)(?P<day>\d\d?)",
        rf"(?P<first>\d\d?)(?P<mark>[-/])(?P<next>\d\d?)(?P=mark){_YEAR}",
        r"(?P<day>\d\d?)\. ?(?P<month>\d\d?)\. ?(?P<year>\d{4})",
        r"(?P<day>\d\d)\.(?P<month>\d\d)\.(?P<year>\d\d)",
        rf"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?[ -]?(?P<name>[a-z]{{3,9}})[.,]?[ -]?{_YEAR}",
        rf"(?P<name>[a-z]{{3,9}})\.? (?P<day>\d\d?)(?:st|nd|rd|th)?,? {_YEAR}",
    )
]
_SPAN = re.compile(rf"(?:(?P<days>-?\d{{1,6}}) days?(?:,? \+?|$))?(?:{_CLOCK})?", re.ASCII)
_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d(?::\d\d(?::\d\d(?:\.\d{1,6})?)?)?)?", re.ASCII)
_ORDERED = re.compile(r"\D*\d\d?[-/]\d")
_EPOCH_DAY = dt.date(1970, 1, 1).toordinal()


def read_moment(text: str, day_first: bool) -> tuple[str, float] | None:
    """The kind and the seconds. A time with no zone counts as UTC."""
    if not 4 <= len(text) <= 64:
        return None
    text = " ".join(text.lower().split())
    for pattern in _DATES:
        if match := pattern.fullmatch(text):
            return _date(match.groupdict(), day_first)
    if text and (match := _SPAN.fullmatch(text)):
        parts = match.groupdict()
        seconds = _add_clock(int(parts["days"] or 0) * 86400, parts)
        return None if seconds is None else (TIME if parts["days"] is None else DURATION, seconds)
    return None


def has_day_order(text: str) -> bool:
    """False if `day_first` makes no difference to it."""
    return _ORDERED.match(text) is not None


def read_iso_dates(texts: list[str]) -> NDArray[Any] | None:
    """None unless all are in ISO 8601, without a zone. Ten times as fast as `read_moment`."""
    try:
        return np.array(texts, "M8[us]") if all(map(_ISO.fullmatch, texts)) else None
    except ValueError:  # Such as 30 February.
        return None


def _date(parts: dict[str, str], day_first: bool) -> tuple[str, float] | None:
    year = int(parts["year"])
    if len(parts["year"]) == 2:
        year += 1900 if year >= 69 else 2000  # POSIX's rule
    if "first" in parts:
        day, month = int(parts["first" if day_first else "next"]), int(parts["next" if day_first else "first"])
    else:
        day, month = int(parts["day"]), _MONTHS.get(parts["name"], 0) if "name" in parts else int(parts["month"])
    try:
        start = (dt.date(year, month, day).toordinal() - _EPOCH_DAY) * 86400
    except ValueError:
        return None
    offset = int(parts["zone_hour"] or 0) * 3600 + int(parts["zone_minute"] or 0) * 60
    seconds = _add_clock(start + (offset if parts["east"] == "-" else -offset), parts)
    return None if seconds is None or int(parts["hour"] or 0) > 24 else (DATETIME, seconds)


def _add_clock(start: int, parts: dict[str, str]) -> float | None:
    hour = int(parts["hour"] or 0)
    if parts["half"]:
        if not 1 <= hour <= 12:
            return None
        hour = hour % 12 + 12 * (parts["half"] == "p")
    whole = start + hour * 3600 + int(parts["minute"] or 0) * 60 + int(parts["second"] or 0)
    return whole + int((parts["fraction"] or "").ljust(9, "0")) / 1e9
