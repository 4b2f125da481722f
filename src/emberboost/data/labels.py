"""Category labels of any type, reduced to values that JSON keeps, and the codes that they stand for."""

from __future__ import annotations

import datetime as dt
import decimal
import math
import re
import threading
import unicodedata
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

Label = str | int | float | bool

# In lower case. "None", "-" and "?" are left out: among labels they are often real answers.
MISSING_IN_TEXT = frozenset({"", "na", "n/a", "nan", "null", "#n/a", "<na>", "nat", "\\n"})
NUMBER_PATTERN = r"[+-]?(?:(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?|(?i:inf|infinity))"
_INTEGER = re.compile(r" *[+-]?[0-9]{1,40} *")
_NUMBER = re.compile(NUMBER_PATTERN, re.ASCII)


def number_in(text: str) -> float | None:
    """The number that `text` spells, if it does. Stricter than float(), which takes "1_000" and "nan"."""
    return float(text) if _NUMBER.fullmatch(text.strip(" \t\r\n")) else None


def plain_label(value: Any) -> Label:
    """Equal labels give equal results, whichever library's type holds them."""
    if type(value) in (str, int, bool):
        return value  # type: ignore[no-any-return]
    if isinstance(value, np.datetime64 | np.timedelta64):
        value = value.astype(f"{value.dtype.char}8[us]").item()
    elif isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, decimal.Decimal) and math.isfinite(value) and value == value.to_integral_value():
        return int(value)
    if isinstance(value, float | decimal.Decimal):
        return float(value) if math.isfinite(value) else str(float(value))
    if isinstance(value, bool):
        return value
    if isinstance(value, int):
        return int(value)
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, bytes):
        return value.decode("utf-8", "backslashreplace")
    if isinstance(value, dt.datetime):
        if value.tzinfo is not None:
            value = value.astimezone(dt.UTC).replace(tzinfo=None)
        return str(value.isoformat()).removesuffix("T00:00:00")
    if isinstance(value, dt.timedelta):
        return f"{value.total_seconds()}s"
    return str(value)


def tidy_label(text: str) -> str:
    """Removes differences that cannot be seen: padding, no-break spaces and the way accents are stored."""
    return text.strip() if text.isascii() else unicodedata.normalize("NFC", text).replace("\xa0", " ").strip()


def fold_label(text: str) -> str:
    """The same for labels that were probably meant to be the same."""
    return unicodedata.normalize("NFKC", text).casefold().rstrip(".") or text


def sort_key(label: Label) -> tuple[bool, Label]:
    return isinstance(label, str), label


class LabelCodes:
    """Finds a label's code. A number and its spelling match, as files and frames type the same column differently."""

    def __init__(self, labels: Sequence[Label]) -> None:
        self.by_label: dict[Label, float] = {}
        for code, label in enumerate(labels):
            self.by_label.setdefault(label, float(code))
        self._by_number: dict[float, float] = {}
        self._by_tidy_text: dict[str, float] = {}
        for code, label in enumerate(labels):
            if isinstance(label, str):
                self._by_tidy_text.setdefault(tidy_label(label), float(code))
                if (number := _number_or_truth(label)) is not None:
                    self._by_number.setdefault(number, float(code))
        self._has_numbers = not all(isinstance(label, str) for label in labels)
        self.takes_numbers = self._has_numbers or bool(self._by_number) or not labels

    @cached_property
    def by_folded_text(self) -> dict[str, Label]:
        return {fold_label(str(label)): label for label in self.by_label}

    def find(self, label: Label) -> float:
        """NaN for a label that training did not see."""
        code = self.by_label.get(label)
        if code is not None:
            return code
        if not isinstance(label, str):
            return self._by_number.get(label, math.nan)
        number = _number_or_truth(label) if self._has_numbers else None
        if number is not None and number in self.by_label:
            return self.by_label[number]
        return self._by_tidy_text.get(tidy_label(label), math.nan)


class OpenCodes(LabelCodes):
    """Gives a label that training did not see the next free code, for derived features that can tell it from a gap."""

    def __init__(self, known: LabelCodes, n_labels: int) -> None:
        vars(self).update(vars(known))
        self.unseen: list[Label] = []  # By code, from `n_labels` on.
        self._first_code, self._unseen_codes, self._lock = n_labels, dict[Label, float](), threading.Lock()

    def find(self, label: Label) -> float:
        code = super().find(label)
        if code == code or label != label or str(label).lower() in MISSING_IN_TEXT:
            return code
        with self._lock:
            if label not in self._unseen_codes:
                self._unseen_codes[label] = float(self._first_code + len(self.unseen))
                self.unseen.append(label)
            return self._unseen_codes[label]


def exact_number(text: str) -> float | None:
    """As `number_in`, but an int where the text is one, for ids past 2^53."""
    return int(text) if _INTEGER.fullmatch(text) else number_in(text)


def _number_or_truth(text: str) -> float | None:
    return {"true": True, "false": False}.get(text.lower(), exact_number(text))
