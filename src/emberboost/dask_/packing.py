"""Integers in as few bytes as each needs. A histogram's int64 sums take about two fifths of their size this way.

The layout: half a byte for each value's length, the values' low bytes, then the count in 8 bytes. Every value is moved
as 8 bytes whatever its length, which needs no branch; the count keeps the last such move inside the buffer.
"""

from __future__ import annotations

from typing import Any

from emberboost.compiler.jit import inline, jit
from emberboost.formulas.language import i64


def packed_room(n_values: int) -> int:
    return (n_values + 1) // 2 + 8 * n_values + 8


@jit
def pack(values: Any, out: Any) -> int:
    """Write i64 `values` into u8[packed_room] `out`, and return the number of bytes."""
    count = len(values)
    for pair in range(count >> 1):
        out[pair] = _length(values[2 * pair]) | (_length(values[2 * pair + 1]) << 4)
    if count & 1:
        out[count >> 1] = _length(values[count - 1])
    place = (count + 1) >> 1
    for index in range(count):
        _store(out, place, values[index])
        place += _length_at(out, index)
    _store(out, place, count)
    return place + 8


@jit
def unpack(data: Any, values: Any, adds: bool) -> bool:
    """Put what `pack` wrote into `values`, or add it to them. False if it holds another number of values."""
    count, last = len(values), len(data) - 8
    place = (count + 1) >> 1
    if last < place or _load(data, last) != count:
        return False
    kept = -1 if adds else 0
    for index in range(count):
        length = _length_at(data, index)
        spare_bits = (64 - 8 * length) & 63
        value = (_load(data, min(place, last)) << spare_bits) >> spare_bits
        values[index] = (values[index] & kept) + (value & -i64(length > 0))
        place += length
    return place == last


@inline
def _length(value: int) -> int:
    """Bytes, with the sign bit. Zero takes none."""
    magnitude, length = value ^ (value >> 63), i64(value != 0)
    for byte in range(1, 8):
        length += i64((magnitude >> (8 * byte - 1)) != 0)
    return length


@inline
def _length_at(data: Any, index: int) -> int:
    return (i64(data[index >> 1]) >> (4 * (index & 1))) & 15


@inline
def _store(out: Any, place: int, value: int) -> None:
    for byte in range(8):  # The compiler makes one move of these.
        out[place + byte] = value >> (8 * byte)


@inline
def _load(data: Any, place: int) -> int:
    value = 0
    for byte in range(8):
        value |= i64(data[place + byte]) << (8 * byte)
    return value
