"""Universal Binary JSON, the default format of XGBoost's model files."""

from __future__ import annotations

from typing import Any

import numpy as np

from emberboost.model.checks import MAX_NESTING, refuse

_NUMBERS = {
    marker: np.dtype(code)
    for marker, code in {
        b"i": "i1",
        b"U": "u1",
        b"I": ">i2",
        b"l": ">i4",
        b"L": ">i8",
        b"d": ">f4",
        b"D": ">f8",
    }.items()
}
_MARKERS = {dtype: marker for marker, dtype in _NUMBERS.items()}
_CONSTANTS = {b"Z": None, b"T": True, b"F": False}


def read_ubjson(data: bytes) -> Any:
    """The document as Python values, but with typed arrays as NumPy arrays."""
    reader = _Reader(data)
    return reader.value(reader.take(1), depth=0)


def write_ubjson(value: Any) -> bytes:
    """Dicts, lists, text, integers and typed NumPy arrays, in the forms that XGBoost writes and its tools expect."""
    if isinstance(value, dict):
        return b"{" + b"".join(_counted(key.encode()) + write_ubjson(item) for key, item in value.items()) + b"}"
    if isinstance(value, np.ndarray):
        dtype = value.dtype.newbyteorder(">")
        return b"[$" + _MARKERS[dtype] + b"#" + _integer(len(value)) + value.astype(dtype).tobytes()
    if isinstance(value, list):
        return b"[#" + _integer(len(value)) + b"".join(map(write_ubjson, value))
    return b"S" + _counted(value.encode()) if isinstance(value, str) else _integer(value)


def _integer(value: int) -> bytes:
    return b"L" + value.to_bytes(8, "big", signed=True)


def _counted(text: bytes) -> bytes:
    return _integer(len(text)) + text


class _Reader:
    def __init__(self, data: bytes) -> None:
        self.data, self.position = data, 0

    def take(self, size: int) -> bytes:
        if size > len(self.data) - self.position:
            refuse(f"its UBJSON is cut short at byte {len(self.data):,}")
        self.position += size
        return self.data[self.position - size : self.position]

    def skip(self, marker: bytes) -> bool:
        found = self.data.startswith(marker, self.position)
        self.position += found
        return found

    def value(self, marker: bytes, depth: int) -> Any:
        if marker in _NUMBERS:
            return np.frombuffer(self.take(_NUMBERS[marker].itemsize), _NUMBERS[marker]).item()
        if marker in _CONSTANTS:
            return _CONSTANTS[marker]
        if marker in (b"S", b"C"):
            return self.text(self.length() if marker == b"S" else 1)
        if marker not in (b"[", b"{"):
            refuse(f"its UBJSON has the unknown marker {marker!r} at byte {self.position - 1:,}")
        if depth >= MAX_NESTING:
            refuse(f"its UBJSON is nested more than {MAX_NESTING} levels deep")
        return self.array(depth + 1) if marker == b"[" else self.mapping(depth + 1)

    def length(self) -> int:
        dtype = _NUMBERS.get(self.take(1))
        if dtype is None or dtype.kind == "f":
            refuse(f"its UBJSON has no length at byte {self.position - 1:,}")
        size = int.from_bytes(self.take(dtype.itemsize), "big", signed=dtype.kind == "i")
        if not 0 <= size <= len(self.data) - self.position:
            refuse(f"its UBJSON is damaged or cut short: byte {self.position:,} starts {size:,} items")
        return size

    def text(self, size: int) -> str:
        return self.take(size).decode("utf-8", "replace")

    def array(self, depth: int) -> Any:
        if self.skip(b"$"):
            dtype = _NUMBERS.get(self.take(1))
            if dtype is None or not self.skip(b"#"):
                refuse(f"its UBJSON has a typed array that is not of counted numbers at byte {self.position:,}")
            return np.frombuffer(self.take(self.length() * dtype.itemsize), dtype)
        if self.skip(b"#"):
            return [self.value(self.take(1), depth) for _ in range(self.length())]
        items = []
        while not self.skip(b"]"):
            items.append(self.value(self.take(1), depth))
        return items

    def mapping(self, depth: int) -> dict[str, Any]:
        remaining = self.length() if self.skip(b"#") else -1
        items = {}
        while remaining > 0 or (remaining < 0 and not self.skip(b"}")):
            key = self.text(self.length())
            items[key] = self.value(self.take(1), depth)
            remaining -= 1
        return items
