"""Numbers as people and spreadsheets write them."""

from __future__ import annotations

import re
import unicodedata

from emberboost.data.labels import MISSING_IN_TEXT, number_in

# Among numbers and dates, in lower case.
MISSING = MISSING_IN_TEXT | {
    *("none", "nil", "missing", "n.a.", "n.a", "-nan", "?", ".", "..", "-", "--", "\u2013", "\u2014"),
    *("#na", "#null!", "#div/0!", "#value!", "#ref!", "#name?", "#num!"),
}

_MINUS_SIGNS = str.maketrans({"\u2212": "-", "\u2013": "-", "\u2019": "'"})
_CURRENCY = "$€£¥₹"
_PARTS = re.compile(
    rf"(?P<sign>[+-]?) ?[{_CURRENCY}]? ?(?P<inner>[+-]?)(?P<digits>[0-9.,](?:[0-9.,' ]*[0-9.,])?)"
    rf"(?P<exponent>[eE][+-]?[0-9]{{1,4}})?(?P<trailing>-?) ?(?P<suffix>[%{_CURRENCY}]?)"
)
_DIGITS = {
    mark: re.compile(
        rf"(?:[0-9]*|[1-9][0-9]{{0,2}}([{group} '])(?:[0-9]{{2,3}}\1)*[0-9]{{3}})(?:{re.escape(mark)}[0-9]*)?"
    )
    for mark, group in ((".", ","), (",", "."))
}
_WITH_UNIT = re.compile(r"(.*[0-9)]) ([^\W\d][^\s]{0,11}|°[CF])")
_UNIT_SIGN = re.compile(f"[%{_CURRENCY}]")
_BLANK = re.compile("[\xa0\u202f]")
_LONGEST = 400  # characters; the largest float takes 309


def read_numeral(text: str, decimal_mark: str) -> float | None:
    """Takes thousands marks, currency signs, percentages and the accountant's ways to write a negative."""
    if len(text) > _LONGEST:
        return None
    if (decimal_mark == "." or "." not in text) and (plain := number_in(text)) is not None:
        return plain
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).translate(_MINUS_SIGNS)
    bracketed = text.startswith("(") and text.endswith(")")
    parts = _PARTS.fullmatch(text[1:-1] if bracketed else text)
    if parts is None or not _DIGITS[decimal_mark].fullmatch(parts["digits"]):
        return None
    signs = parts["sign"] + parts["inner"] + parts["trailing"] + "-" * bracketed
    whole, _, fraction = parts["digits"].partition(decimal_mark)
    whole = re.sub("[^0-9]", "", whole)
    if len(signs) > 1 or not (whole or fraction):
        return None
    exponent = int((parts["exponent"] or "e0")[1:]) - 2 * (parts["suffix"] == "%")
    return float(f"{signs}{whole}.{fraction}0e{exponent}")


def sign_of(numeral: str) -> str:
    """Its currency or percent sign, if it has one."""
    sign = _UNIT_SIGN.search(numeral if numeral.isascii() else unicodedata.normalize("NFKC", numeral))
    return sign[0] if sign else ""


def split_unit(texts: list[str], may_differ: bool) -> tuple[list[str], list[str] | None]:
    """The texts without their units, and each one's unit. Unless they `may_differ`, all must end in the same one."""
    numerals, units = [], list[str]()
    for text in texts:
        spaced = text if text.isascii() else _BLANK.sub(" ", text)
        match = _WITH_UNIT.fullmatch(spaced) if " " in spaced and len(text) <= _LONGEST else None
        if not may_differ and (match is None or units[:1] not in ([], [match[2]])):
            return texts, None
        numerals.append(match[1] if match else text)
        units.append(match[2] if match else "")
    return numerals, units
