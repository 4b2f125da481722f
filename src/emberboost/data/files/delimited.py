"""CSV and its relatives. Arrow splits the cells; each column gets its kind when it is first asked for."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from emberboost.base import log
from emberboost.base.errors import InputError
from emberboost.data.columns import Column
from emberboost.data.files.cells import TextColumn, find_cells
from emberboost.data.files.layout import Layout, Record, find_layout, is_filler, scan
from emberboost.data.frame import Frame
from emberboost.data.labels import tidy_label
from emberboost.data.matching import fold_name
from emberboost.data.schema import CATEGORY, NO_CONVENTIONS, Conventions, Schema, Wanted
from emberboost.data.text.surroundings import Surroundings
from emberboost.data.text.values import ValueReader, is_value

MAX_COLUMNS = 2**20
_MAX_TOTAL_COLUMN = 100
_TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt|totaal|totale):?", re.IGNORECASE)


def read_delimited(
    text: bytes,
    header: bool | None,
    known_names: Collection[str],
    conventions: Conventions,
    trained: Schema | None = None,
    keeps_rows: bool = False,
) -> Frame:
    """With `keeps_rows`, as for prediction, empty rows and a row of totals stay."""

    def is_label(cell: str) -> bool:
        return trained is not None and any(codes and cell in codes.by_label for codes in trained.codes)

    layout = find_layout(text, header, known_names, is_label)
    if layout.width == 1 and layout.rows and _is_spaced(layout.rows[-1].cells[0]):
        text = re.sub(rb"(?m)^ +| +$", b"", text)
        text = re.sub(rb" +", b"\t", text)
        layout = find_layout(text, header, known_names, is_label)

    def records() -> Iterator[Record]:
        return scan(text, layout.delimiter, layout.start, keeps_rows)

    if next(records(), None) is None:
        raise InputError("It is empty: it has a header but no rows.")
    if layout.width > MAX_COLUMNS:
        raise InputError(f"It has {layout.width:,} columns; the limit for a text file is {MAX_COLUMNS:,}.")
    if layout.n_title_lines:
        log.info(f"The table starts on line {(layout.header or layout.rows[0]).line}; what is above it is left out.")

    def place(row: int) -> str:
        record = next(itertools.islice(records(), row, None), None)
        return f"row {row}" if record is None else f"line {record.line}"

    columns = _drop_fillers(_split(text, layout, keeps_rows), keeps_rows)
    if not keeps_rows and (at := _find_total(columns)) is not None:
        log.warning(f"The last row says {columns[at][-1].as_py()!r}, so it is taken for a row of totals and left out.")
        columns = [column[:-1] for column in columns]
    names, stored = _name_columns(columns, layout, known_names)
    columns = _without_total_word(stored) if keeps_rows else stored
    surroundings = Surroundings(functools.partial(find_cells, columns), conventions, layout.delimiter.decode())
    usual = NO_CONVENTIONS if trained is None else trained.usual_conventions

    @functools.cache
    def column(position: int, wanted: Wanted) -> Column:
        cells = (stored if wanted == CATEGORY else columns)[position]
        return TextColumn(cells, ValueReader(frame.name(position), place, surroundings, wanted, usual)).read()

    def as_written(position: int) -> Any:
        return pc.if_else(pc.equal(stored[position], ""), None, stored[position])

    frame = Frame(names, len(columns[0]), len(columns), column, place=place, stored=as_written)
    return frame


def _is_spaced(line: str) -> bool:
    cells = line.split()
    return len(cells) > 1 and not is_value(line) and all(map(is_value, cells[:100]))


def _split(text: bytes, layout: Layout, keeps_gaps: bool) -> list[Any]:
    """Columns of trimmed strings."""
    body, delimiter = text[layout.start :], layout.delimiter
    has_quotes = b'"' in body
    if has_quotes and delimiter + b' "' in body:  # Arrow sees a quote only at the very start of a cell.
        body = re.sub(rb'(?m)(^|%s) *+("(?:[^"]++|"")*+")' % re.escape(delimiter), rb"\1\2", body)
    names = [str(i) for i in range(layout.width)]
    longest = max((row.end - row.start for row in layout.rows), default=0)
    if keeps_gaps:
        body = _with_whole_gaps(body, layout)
        has_quotes = has_quotes or layout.width == 1

    def on_ragged(row: Any) -> str:
        return "skip" if is_filler([cell.strip(' "\t\xa0') for cell in row.text.split(delimiter.decode())]) else "error"

    def parse(block_size: int) -> Any:
        return csv.read_csv(
            pa.BufferReader(body if body.endswith(b"\n") else body + b"\n"),
            # Arrow's threads would call `on_ragged`, and can then deadlock or abort when Python exits.
            csv.ReadOptions(column_names=names, block_size=min(block_size, 2**31 - 1), use_threads=False),
            csv.ParseOptions(
                delimiter=delimiter.decode(), newlines_in_values=has_quotes, invalid_row_handler=on_ragged
            ),
            csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
        )

    try:
        table = parse(max(1 << 22, 1000 * longest))
    except pa.ArrowInvalid:
        _check_records(text, layout)
        table = parse(len(body) + 1)  # Nothing is wrong with it, so a row was longer than a block.
    if has_quotes and any(pc.any(pc.match_substring(column, "\n")).as_py() for column in table.columns):
        _check_records(text, layout)  # A stray quote would swallow rows without a word.
    return list(map(_trimmed, table.columns))


def _trimmed(column: Any) -> Any:
    """Most columns hold nothing but visible ASCII, which is far quicker to see than to trim."""
    is_bare = all(np.frombuffer(chunk.buffers()[2], np.int8).min(initial=127) > ord(" ") for chunk in column.chunks)
    return column if is_bare else pc.utf8_trim_whitespace(column)


def _with_whole_gaps(body: bytes, layout: Layout) -> bytes:
    """Arrow can only skip an empty row of another width, and in a single column it takes a blank line for a row."""
    whole = layout.delimiter * (layout.width - 1) or b'""'
    gaps = re.finditer(rb'\n([ \t"%s]+)(?=\n|\Z)' % re.escape(layout.delimiter), b"\n" + body)
    if all(gap[1] == whole for gap in gaps):
        return body
    records = scan(body, layout.delimiter, keeps_gaps=True)
    return b"".join(body[x.start : x.end] if any(x.cells) else whole + b"\n" for x in records)


def _check_records(text: bytes, layout: Layout) -> None:
    for record in scan(text, layout.delimiter, layout.start):
        if record.misquoted:
            raise InputError(f"A quote on line {record.line} is never closed. Close it, or double it if it is text.")
        if len(record.cells) != layout.width:
            raise InputError(
                f"Line {record.line} has {len(record.cells)} cells, but the table has {layout.width} columns "
                f"separated by {layout.delimiter.decode()!r}. Complete or remove the line, and put cells that hold "
                "the separator in double quotes."
            )


def _drop_fillers(columns: list[Any], keeps_gaps: bool) -> list[Any]:
    filler = pc.starts_with(columns[0], "```")
    filler = filler if keeps_gaps else pc.or_(filler, pc.equal(columns[0], ""))
    for column in columns[1:]:
        if not pc.any(filler).as_py():
            return columns
        filler = pc.and_(filler, pc.equal(column, ""))
    count = pc.sum(filler).as_py()
    if not count:
        return columns
    if count == len(filler):
        raise InputError("It is empty: its rows hold no values.")
    log.info(f"{count} empty row{'s are' if count > 1 else ' is'} left out.")
    return [column.filter(pc.invert(filler)) for column in columns]


def _find_total(columns: list[Any]) -> int | None:
    """Where the last row starts with "Total", if it does and that column has the word nowhere else."""
    for position, column in enumerate(columns[:_MAX_TOTAL_COLUMN] if len(columns[0]) >= 3 else ()):
        last = column[-1].as_py()
        if _TOTAL.fullmatch(last) and pc.sum(pc.equal(column, last)).as_py() == 1:
            return position
        if last and not is_value(last):
            break
    return None


def _without_total_word(columns: list[Any]) -> list[Any]:
    """So that it is a gap rather than a stray word, where it stands below numbers or dates."""
    at = _find_total(columns)
    return [pa.chunked_array([*x[:-1].chunks, [""]]) if i == at else x for i, x in enumerate(columns)]


def _name_columns(
    columns: list[Any], layout: Layout, known_names: Collection[str]
) -> tuple[tuple[str, ...] | None, list[Any]]:
    if layout.header is None:
        return None, columns
    if layout.header.misquoted:
        raise InputError(f"A quote on line {layout.header.line} is never closed. Close it, or double it if it is text.")
    names, kept = list[str](), []
    # Names that an earlier reader made up for a nameless column, if a model or an option asks for one among real ones.
    asked = (
        {fold_name(name) for name in known_names} if any(not x.startswith("Column_") for x in known_names) else set()
    )
    for position, (name, column) in enumerate(itertools.zip_longest(layout.header.cells, columns)):
        if not name and (column is None or pc.all(pc.equal(column, "")).as_py()):
            continue
        if name is None or column is None:
            raise InputError(
                f"The header on line {layout.header.line} has {len(layout.header.cells)} names, but line "
                f"{layout.rows[0].line} has {layout.width} cells. Give each column one name."
            )
        name = name or next((x for x in (f"Column_{position}", f"Unnamed: {position}") if fold_name(x) in asked), "")
        if not name and not names and position < len(columns) - 1:
            log.info(f"Column {position + 1} has no name, so it is taken for an index and left out.")
            continue
        names.append(tidy_label(name) or f"Column_{position}")
        kept.append(column)
    if not kept:
        raise InputError("It is empty: its columns hold no values.")
    return tuple(names), kept
