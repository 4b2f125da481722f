"""Finds the table in a delimited text file: its separator, its header and where its rows start."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from emberboost.base.errors import InputError
from emberboost.data.inference import are_positions
from emberboost.data.matching import fold_name
from emberboost.data.text.numbers import MISSING
from emberboost.data.text.values import is_value

_DELIMITERS = (b"\t", b";", b"|", b",")  # In order of preference: a comma may also be a decimal mark.
_SAMPLE_RECORDS = 200
_SAMPLE_BYTES = 1 << 18
_MAX_TITLE_RECORDS = 50
_PROBED_COLUMNS = 100


class Record(NamedTuple):
    line: int  # from 1
    start: int  # byte offsets
    end: int
    cells: list[str]  # trimmed
    misquoted: bool  # A quoted cell runs over a line end and is not closed properly.


@dataclass(frozen=True)
class Layout:
    delimiter: bytes
    width: int
    header: Record | None
    rows: list[Record]  # a sample
    start: int  # byte offset of the first row
    n_title_lines: int


def is_filler(cells: list[str]) -> bool:
    """A blank line, a row of bare separators or a Markdown fence."""
    return not any(cells) or (cells[0].startswith("```") and not any(cells[1:]))


def scan(text: bytes, delimiter: bytes, start: int = 0, keeps_gaps: bool = False) -> Iterator[Record]:
    """Splits records as Arrow does, for sampling and for naming lines.

    Leaves out fillers; with `keeps_gaps`, not the empty rows that have a separator or a quote.
    """
    mark = re.escape(delimiter)
    cell = re.compile(rb'(?: *+"((?:[^"]++|"")*+)("?))?([^%s\n]*+)' % mark)
    line = text.count(b"\n", 0, start) + 1
    while start < len(text):
        end = text.find(b"\n", start)
        end = len(text) if end < 0 else end
        raw, misquoted = text[start:end].split(delimiter), False
        if text.find(b'"', start, end) >= 0:
            raw, end = [], start - 1
            while end < start or text[end : end + 1] == delimiter:
                match = cell.match(text, end + 1)
                assert match is not None  # Every part is optional.
                quoted, closing, rest = match.groups(b"")
                raw.append(quoted.replace(b'""', b'"') + rest)
                misquoted |= b"\n" in quoted and (not closing or bool(rest.strip()))
                end = match.end()
        cells = [value.decode(errors="replace").strip() for value in raw]
        if not is_filler(cells) or (keeps_gaps and not any(cells) and (len(cells) > 1 or b'"' in text[start:end])):
            yield Record(line, start, end + 1, cells, misquoted)
        line += text.count(b"\n", start, end + 1)
        start = end + 1


def find_layout(
    text: bytes, header: bool | None, known_names: Collection[str], is_label: Callable[[str], bool] = lambda _: False
) -> Layout:
    """With `header` None, a first row of words is a header. With False, only one that stands above numbers is.

    `is_label` knows the words that a model has seen in rows.
    """
    known = {fold_name(name) for name in known_names if not is_value(name)}
    declared = re.match(rb'"?sep=([\t;,|:])"?[\t;,|]*\n', text)
    start = declared.end() if declared else 0
    samples = {mark: _sample(text, mark, start) for mark in ([declared[1]] if declared else _DELIMITERS)}
    delimiter = max(samples, key=lambda mark: _regularity(samples[mark], known))
    if delimiter == b"," and not declared and _is_one_column(samples[b"\t"], samples[b","]):
        delimiter = b"\t"
    records = samples[delimiter]
    if not records:
        raise InputError("It is empty.")
    width = _usual_width(records)
    if header is None and not _hits(records[0], known) and any(map(is_label, records[0].cells[:_PROBED_COLUMNS])):
        header = False
    at = 0 if _has_numeric_names(records[0], known_names) else _find_header(records, width, header, known)
    if at is None:  # Only lines of another shape and without numbers are titles: others may be sparse rows.
        first = next(i for i, x in enumerate(records) if len(x.cells) == width or any(map(is_value, x.cells)))
        return Layout(delimiter, width, None, records[first:], records[first - 1].end if first else start, first)
    rows = records[at + 1 :]
    # The header's width stands if the rows disagree among themselves; they may all have a separator more or less.
    widths = {len(row.cells) for row in rows}
    width = len(records[at].cells) if len(records[at].cells) in widths or not rows else _usual_width(rows)
    return Layout(delimiter, width, records[at], rows, records[at].end, at)


def _sample(text: bytes, delimiter: bytes, start: int) -> list[Record]:
    records: list[Record] = []
    for record in itertools.islice(scan(text, delimiter, start), _SAMPLE_RECORDS):
        records.append(record)
        if record.end > _SAMPLE_BYTES and len(records) >= 8:
            break
    return records


def _is_one_column(lines: list[Record], by_comma: list[Record]) -> bool:
    """One name above numbers with decimal commas."""
    if len(lines) < 2 or len(by_comma[0].cells) > 1 or is_value(lines[0].cells[0]):
        return False
    return all(len(x.cells) == 1 and (is_value(x.cells[0]) or x.cells[0].lower() in MISSING) for x in lines[1:])


def _usual_width(records: list[Record]) -> int:
    counts = Counter(len(record.cells) for record in records)
    return max(counts, key=lambda width: (counts[width], width))


def _hits(record: Record, known: set[str]) -> int:
    return len(known.intersection(map(fold_name, record.cells))) if known else 0


def _regularity(records: list[Record], known: set[str]) -> tuple[int, float]:
    if not records:
        return 0, 0.0
    width = _usual_width(records)
    hits = max(_hits(record, known) for record in records[:_MAX_TITLE_RECORDS])
    return hits, sum(len(record.cells) == width for record in records) / len(records) if width > 1 else 0.0


def _find_header(records: list[Record], width: int, header: bool | None, known: set[str]) -> int | None:
    used = sum(any(column) for column in itertools.zip_longest(*(x.cells[:width] for x in records[-20:])))
    filled = [len(set(record.cells) - {""}) for record in records[:_MAX_TITLE_RECORDS]]
    wide = [
        i
        for i, count in enumerate(filled)
        if abs(len(records[i].cells) - width) <= 1 and (2 * count > used or all(records[i].cells[-count:]))
    ]  # The second kind has names for all but the leading columns of an index.
    if known and wide:
        best = max(wide, key=lambda i: (_hits(records[i], known), -i))
        if _hits(records[best], known) and not any(_is_row(records[i], width) for i in wide if i < best):
            return best
    later = [record.cells for record in records[max(len(records) // 2, 1) :][:20] if len(record.cells) == width]
    numeric = [i for i in range(min(width, _PROBED_COLUMNS)) if _mostly_values([cells[i] for cells in later])]

    def words_above_numbers(record: Record) -> bool:
        above = [record.cells[i] for i in numeric if i < len(record.cells) and record.cells[i].lower() not in MISSING]
        return 2 * sum(not is_value(cell) for cell in above) > len(above)

    for i in wide:
        cells = records[i].cells
        if any(_is_row(record, width) for record in records[:i]):
            break
        # A header may lack the names of a leading index, but a gap above later numbers is a missing value.
        has_gap = any(at < len(cells) and cells[at].lower() in MISSING and any(cells[:at]) for at in numeric)
        if words_above_numbers(records[i]) or (
            header is None and not has_gap and _are_new_words(cells, records[i + 1 :])
        ):
            is_caption = filled[i] < used and i + 1 in wide and filled[i + 1] > filled[i]
            if not (is_caption and words_above_numbers(records[i + 1])):
                return i
        elif header or (header is None and width > 2 and are_positions(cells)):
            return i
        else:
            return None
    return next(i for i, record in enumerate(records) if len(record.cells) == width) if header else None


def _has_numeric_names(record: Record, known_names: Collection[str]) -> bool:
    """Years or wavelengths make a header look like data. A lone small number is a position, not a name."""
    names = set(known_names)
    is_position = all(name.isdecimal() and len(name) < 9 and int(name) < len(record.cells) for name in names)
    return any(map(is_value, names)) and names <= set(record.cells) and not (is_position and len(names) == 1)


def _are_new_words(cells: list[str], below: list[Record]) -> bool:
    """Names do not come again in their own columns, as labels do."""
    cells = cells[:_PROBED_COLUMNS]
    repeated = sum(any(record.cells[i : i + 1] == [cell] for record in below) for i, cell in enumerate(cells) if cell)
    return 2 * repeated < len(cells) and not any(map(is_value, cells))


def _is_row(record: Record, width: int) -> bool:
    """Whether it is too much like data to be passed over as a title."""
    cells = [cell for cell in record.cells[:_PROBED_COLUMNS] if cell]
    return len(record.cells) == width and 2 * sum(map(is_value, cells)) > len(cells) > 1


def _mostly_values(cells: list[str]) -> bool:
    present = [cell for cell in cells if cell.lower() not in MISSING]
    return 2 * sum(map(is_value, present)) > len(present)
