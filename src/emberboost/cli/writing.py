"""Tables of results, as CSV, TSV or Parquet."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from emberboost.base.files import atomic_write, checked_suffix
from emberboost.data.labels import NUMBER_PATTERN

Columns = Sequence[tuple[str, Any]]  # (name, NumPy or Arrow array)

_FORMULA_START = r"^\s*[=+\-@\x{FF1D}\x{FF0B}\x{FF0D}\x{FF20}]|^[\t\r]"


def table_suffix(path: str | None) -> str:
    """One that names a format which is not written here is refused."""
    return checked_suffix(path or "", "the results", (".csv", ".tsv", ".parquet", ".pq"))


def write_table(chunks: Iterable[Columns], path: str | None) -> None:
    """The format goes by the file's extension. None or "-" is CSV on standard output."""
    suffix = table_suffix(path)
    with _opened(path) as file:
        if suffix in (".parquet", ".pq"):
            _write_parquet(chunks, file)
            return
        delimiter = "\t" if suffix == ".tsv" else ","
        for i, columns in enumerate(chunks):
            if i == 0:
                names = _cells(pa.array([name for name, _ in columns]))
                file.write((delimiter.join(names.to_pylist()) + "\n").encode())
            write_lines([_cells(_arrow(values)) for _, values in columns], delimiter, file)


def write_lines(columns: Sequence[Any], delimiter: str, file: Any) -> None:
    """`columns` are Arrow strings."""
    lines = pc.binary_join_element_wise(*columns, delimiter)
    file.write(("\n".join(lines.to_pylist()) + "\n").encode())


@contextlib.contextmanager
def _opened(path: str | None) -> Iterator[Any]:
    if path is None or path == "-":
        sys.stdout.flush()
        yield sys.stdout.buffer
    else:
        with atomic_write(path, "the results") as file:
            yield file


def _arrow(values: Any) -> Any:
    return values if isinstance(values, pa.Array) else pa.array(values, from_pandas=True)


def _cells(values: Any) -> Any:
    """Numbers in their shortest exact form. Text that a spreadsheet would run gets an apostrophe in front."""
    text = values.cast(pa.string()).fill_null("")
    if not pa.types.is_string(values.type):
        return text
    is_number = pc.match_substring_regex(text, f"^{NUMBER_PATTERN}$")
    would_run = pc.and_not(pc.match_substring_regex(text, _FORMULA_START), is_number)
    text = pc.if_else(would_run, pc.binary_join_element_wise("'", text, ""), text)
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(text, '[",;\t\r\n]'), quoted, text)


def _write_parquet(chunks: Iterable[Columns], file: Any) -> None:
    from pyarrow import parquet

    with contextlib.ExitStack() as stack:
        writer = None
        for columns in chunks:
            table = pa.table([_arrow(values) for _, values in columns], [name for name, _ in columns])
            writer = writer or stack.enter_context(parquet.ParquetWriter(file, table.schema))
            writer.write_table(table)
