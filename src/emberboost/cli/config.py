"""Parameters as `name=value` words and as LightGBM's configuration files."""

from __future__ import annotations

import re
from collections.abc import Iterable

from emberboost.base.errors import InputError
from emberboost.params import lookup, overlay, without

_SETTING = re.compile(r"([A-Za-z_][A-Za-z0-9_]*)\s*=(.*)", re.DOTALL)


def is_setting(word: str) -> bool:
    return _SETTING.fullmatch(word) is not None


def read_words(words: Iterable[str]) -> dict[str, str]:
    """The last of a name counts."""
    given: dict[str, str] = {}
    for word in words:
        match = _SETTING.fullmatch(word)
        if match is None:
            raise InputError(f"Cannot use the argument {word!r}. Parameters are written name=value, without spaces.")
        given = overlay(given, {match[1]: _unquoted(match[2])})
    return given


def read_settings(words: Iterable[str]) -> dict[str, str]:
    """The words' settings over those of the file that `config=` names."""
    given = read_words(words)
    path = lookup(given, "config")
    if not path:
        return without(given, "config")
    from emberboost.data.files.opening import read_bytes, to_utf8
    from emberboost.data.files.reading import reading

    with reading(path):
        stored = parse_config(to_utf8(read_bytes(path)).decode())
    return without(overlay(stored, given), "config")


def parse_config(text: str) -> dict[str, str]:
    """`#` starts a comment. As in LightGBM, the first line that sets a name counts."""
    settings: dict[str, str] = {}
    for number, line in enumerate(text.split("\n"), 1):
        content = line.partition("#")[0].strip()
        if content:
            match = _SETTING.fullmatch(content)
            if match is None:
                raise InputError(f"Line {number} has {content[:80]!r} rather than name = value.")
            settings.setdefault(match[1], _unquoted(match[2]))
    return settings


def _unquoted(value: str) -> str:
    value = value.strip()
    return value[1:-1] if len(value) > 1 and value[0] == value[-1] and value[0] in "'\"" else value
