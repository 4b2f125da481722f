"""Bytes as text, for data, configuration and model files alike."""

import codecs
import re

from emberboost.base import log
from emberboost.base.errors import InputError

_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
# charset_normalizer scores how garbled a reading looks. Another alphabet read as Windows-1252 scores about 1, and
# UTF-16 read as UTF-8 about 4. Real UTF-8 with many symbols can pass the library's default of 0.2.
_MOST_CHAOS_IN_UTF8, _MOST_CHAOS = 3.0, 0.5
_JUDGED_BYTES = 4096  # From the start, so that rows of digits do not dilute a garbled header.
# What no text in Windows-1252 has: a letter or sign in UTF-8, or a word in another alphabet.
_FOREIGN = re.compile(rb"[\xc0-\xff](?:(?<=[\xc2\xc3\xd0\xd1])[\x80-\xbf]|(?<=\xe2)[\x80\x82]|[\xc0-\xff]{3})")


def as_utf8(content: bytes | bytearray) -> bytes:
    """Without a byte order mark."""
    from charset_normalizer import from_bytes

    readings = from_bytes(content, 1, _JUDGED_BYTES, _MOST_CHAOS_IN_UTF8, _ENCODINGS, preemptive_behaviour=False)
    # The library's own favourite is sometimes Windows-1252 for valid UTF-8, and UTF-16 for a short text.
    best = min(readings, key=lambda x: (x.encoding != "utf_8", x.encoding != "cp1252", x), default=None)
    if best is None or (best.encoding == "cp1252" and best.chaos > _MOST_CHAOS):
        raise InputError(
            "It is neither text in UTF-8, UTF-16, UTF-32 nor Windows-1252. If it is text, save it as UTF-8."
        )
    if best.encoding == "utf_8":
        return bytes(content).removeprefix(codecs.BOM_UTF8)
    if best.encoding == "cp1252":
        if foreign := _FOREIGN.search(content):
            line = content.count(b"\n", 0, foreign.start()) + 1
            raise InputError(f"It is not all UTF-8, and line {line} is not Windows-1252. Save all of it as UTF-8.")
        if first := re.search(rb"[\x80-\xff]", content):  # Central European text reads as well: only the user can tell.
            shown = str(best)[max(first.start() - 8, 0) : first.end() + 8]
            log.warning(f"The file is read as Windows-1252, as in {shown!r}. If that is garbled, save it as UTF-8.")
    return str(best).encode()
