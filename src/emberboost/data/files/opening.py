"""From a path to bytes, and from bytes to UTF-8 text with plain line ends. Formats go by content, not by name."""

from __future__ import annotations

import bz2
import gzip
import io
import lzma
import sys
import zipfile
import zlib
from typing import Any

import pyarrow as pa

from emberboost.base.decoding import as_utf8
from emberboost.base.errors import InputError
from emberboost.base.memory import host_bytes, read_file, read_whole

_CHUNK = 1 << 24
_MAX_LAYERS = 3  # of compression, one inside the other
_WORKBOOK = "It is a spreadsheet workbook. Save the sheet as CSV."


def read_bytes(path: str) -> bytes:
    """The file's content, decompressed. "-" is standard input."""
    content = read_whole(sys.stdin.buffer) if path == "-" else read_file(path)
    for _ in range(_MAX_LAYERS + 1):
        try:
            stream = _decompressor(content)
            if stream is None:
                return content
            content = _read_bounded(stream)
        except InputError:
            raise
        except (OSError, EOFError, ValueError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
            raise InputError(f"It is compressed, but cut short or damaged ({error}).") from None
    raise InputError(f"It is compressed more than {_MAX_LAYERS} times over. Unpack it first.")


def to_utf8(content: bytes) -> bytes:
    if content.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(_WORKBOOK)
    content = as_utf8(content)
    head = content[:4096]
    if len(head.translate(None, bytes([*range(9), *range(14, 27)]))) < 0.95 * len(head):
        raise InputError("It is neither text (CSV, TSV, LibSVM) nor Parquet nor Arrow.")
    content = content.removesuffix(b"\x1a")
    return content.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in content else content


def _decompressor(content: bytes) -> Any:
    if content.startswith(b"\x1f\x8b"):
        return gzip.open(io.BytesIO(content))
    if content.startswith(b"BZh") and content[4:10] in (b"1AY&SY", b"\x17rE8P\x90"):
        return bz2.open(io.BytesIO(content))
    if content.startswith(b"\xfd7zXZ\x00"):
        return lzma.open(io.BytesIO(content))
    for magic, codec in ((b"\x28\xb5\x2f\xfd", "zstd"), (b"\x04\x22\x4d\x18", "lz4")):
        if content.startswith(magic):
            return pa.CompressedInputStream(pa.BufferReader(content), codec)
    if not content.startswith(b"PK\x03\x04"):
        return None
    archive = zipfile.ZipFile(io.BytesIO(content))
    members = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX/")]
    if "xl/workbook.xml" in members or "content.xml" in members:
        raise InputError(_WORKBOOK)
    if len(members) != 1:
        raise InputError(f"The zip archive holds {len(members)} files. Unpack it and name the one to read.")
    return archive.open(members[0])


def _read_bounded(stream: Any) -> bytes:
    limit, out = expansion_limit(), io.BytesIO()
    while chunk := stream.read(_CHUNK):
        out.write(chunk)
        if out.tell() > limit:
            raise InputError(f"It unpacks to more than {limit / 2**30:.1f} GiB, a third of this machine's memory.")
    return out.getvalue()


def expansion_limit() -> int:
    """Parsing needs room for the text, its cells and its numbers."""
    return host_bytes() // 3
