"""Integers in as few bytes as each needs. A histogram's int64 sums take about two fifths of their size this way.

The layout: half a byte for each value's length, the values' low bytes, then the count in 8 bytes. Every value is moved
as 8 bytes whatever its length, which needs no branch; the count keeps the last such move inside the buffer.

The CPU's histograms are running sums of pairs of words. Where that is shorter, each value is therefore written less
the one two places before it, and the count is written with its bits flipped.
"""

from __future__ import annotations

from typing import Any

from emberboost.compiler.jit import inline, jit
from emberboost.formulas.language import i64

PROBE_STEP = 15  # Odd, so that both words of a pair are probed.


def packed_room(n_values: int) -> int:
    return (n_values + 1) // 2 + 8 * n_values + 8


@jit
def pack(values: Any, out: Any) -> int:
    """Write i64 `values` into u8[packed_room] `out`, and return the number of bytes."""
    count, saved = len(values), 0
    for index in range(0, count, PROBE_STEP):
        saved += _length(values[index]) - _length(_written(values, index, -1))
    mask = -i64(saved > 0)
    for pair in range(count >> 1):
        out[pair] = _length(_written(values, 2 * pair, mask)) | (_length(_written(values, 2 * pair + 1, mask)) << 4)
    if count & 1:
        out[count >> 1] = _length(_written(values, count - 1, mask))
    place = (count + 1) >> 1
    for index in range(count):
        _store(out, place, _written(values, index, mask))
        place += _length_at(out, index)
    _store(out, place, count ^ mask)
    return place + 8


@jit
def unpack(data: Any, values: Any, adds: bool) -> bool:
    """Put what `pack` wrote into `values`, or add it to them. False if it holds another number of values."""
    count, last = len(values), len(data) - 8
    place = (count + 1) >> 1
    mask = _load(data, last) ^ count if last >= place else 1
    if mask != 0 and mask != -1:
        return False
    kept, previous, before_that = -i64(adds), 0, 0
    for index in range(count):
        length = _length_at(data, index)
        spare_bits = (64 - 8 * length) & 63
        value = (_load(data, min(place, last)) << spare_bits) >> spare_bits
        previous, before_that = (value & -i64(length > 0)) + (before_that & mask), previous
        values[index] = (values[index] & kept) + previous
        place += length
    return place == last


@inline
def _written(values: Any, index: int, mask: int) -> int:
    return values[index] - (values[index - 2] & mask if index >= 2 else 0)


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
