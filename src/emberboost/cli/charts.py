"""Small charts as inline SVG, so that a report needs no scripts, fonts or plotting library."""

from __future__ import annotations

import html
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emberboost.cli.terminal import printable

_WIDTH = 480
_ROW = 22  # pixels between bars
_NAME_SPACE = 150
_SERIES_COLOURS = ("#2b6cb0", "#d9530f", "#2f855a", "#805ad5", "#b7791f")
_LOW, _HIGH, _NO_ORDER = np.array([43, 108, 176]), np.array([229, 62, 62]), "#8a8f98"


def escape(text: object) -> str:
    return html.escape(printable(text))


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    start: float  # pixels at `low`
    end: float

    @classmethod
    def over(cls, values: Any, start: float, end: float) -> Axis:
        finite = np.asarray(values, np.float64)
        finite = np.clip(finite[np.isfinite(finite)], -1e300, 1e300)
        low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
        margin = max((high - low) * 0.04, abs(high) * 1e-9, 1e-200) if high > low else max(abs(high) * 0.1, 0.5)
        return cls(low - margin, high + margin, start, end)

    def at(self, value: float) -> float:
        share = (min(max(float(value), self.low), self.high) - self.low) / (self.high - self.low)
        return round(self.start + share * (self.end - self.start), 1)

    def ticks(self, most: int = 6) -> list[float]:
        power = 10.0 ** math.floor(math.log10((self.high - self.low) / most))
        step = next(power * factor for factor in (1, 2, 5, 10, 20) if (self.high - self.low) / (power * factor) <= most)
        return [i * step for i in range(math.ceil(self.low / step), math.floor(self.high / step) + 1)]


def line_chart(curves: Mapping[str, Sequence[float]], marked_round: int) -> str:
    """Values by round, with a dashed line at `marked_round` if later rounds were dropped."""
    longest = max(map(len, curves.values()))
    x = Axis.over([1, longest], 60, _WIDTH - 10)
    y = Axis.over(np.concatenate([np.asarray(curve) for curve in curves.values()]), 230, 28)
    parts = [*_y_grid(y, x), *_x_grid(x, y.end, y.start, whole=True), _text((x.start + x.end) / 2, 264, "round")]
    if 0 < marked_round < longest:
        parts.append(_line(x.at(marked_round), y.start, x.at(marked_round), y.end, "mark"))
    for i, (name, curve) in enumerate(curves.items()):
        colour = _SERIES_COLOURS[i % len(_SERIES_COLOURS)]
        rounds = np.unique(np.linspace(0, len(curve) - 1, 500).astype(int))
        points = " ".join(f"{x.at(r + 1)},{y.at(curve[r])}" for r in rounds if math.isfinite(curve[r]))
        parts.append(f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2"/>')
        parts.append(f'<rect x="{60 + 100 * i}" y="8" width="14" height="4" fill="{colour}"/>')
        parts.append(_text(79 + 100 * i, 14, name, "start", 12))
    return _svg(parts, 270)


def bar_chart(names: Sequence[str], values: Sequence[float], describe: Callable[[float], str]) -> str:
    parts, most = [], max(values, default=0) or 1
    for i, (name, value) in enumerate(zip(names, values, strict=True)):
        width = round((_WIDTH - _NAME_SPACE - 70) * value / most, 1)
        parts.append(_text(_NAME_SPACE - 8, i * _ROW + 15, name, "end", 22))
        parts.append(f'<rect class="bar" x="{_NAME_SPACE}" y="{i * _ROW + 3}" width="{width}" height="{_ROW - 6}"/>')
        parts.append(_text(_NAME_SPACE + width + 6, i * _ROW + 15, describe(value), "start"))
    return _svg(parts, len(names) * _ROW + 4)


def swarm_chart(names: Sequence[str], values: Sequence[NDArray[Any]], shades: Sequence[NDArray[Any]]) -> str:
    """A strip of dots for each name. A shade runs from 0 (blue) to 1 (red); NaN is grey."""
    pitch, height = _ROW + 4, len(names) * (_ROW + 4)
    x = Axis.over(np.concatenate([[0.0], *values]), _NAME_SPACE, _WIDTH - 10)
    parts = [*_x_grid(x, 0, height), _line(x.at(0), 0, x.at(0), height, "mark")]
    for i, (name, row, shade) in enumerate(zip(names, values, shades, strict=True)):
        parts.append(_text(_NAME_SPACE - 8, i * pitch + 17, name, "end", 22))
        columns = np.array([x.at(value) // 4 for value in row], np.int64)
        crowding = np.sqrt(np.bincount(columns)[columns] / np.bincount(columns).max())
        offsets = np.random.default_rng(i).uniform(-1, 1, len(row)) * crowding * (pitch / 2 - 3)
        for value, offset, level in zip(row, offsets, shade, strict=True):
            parts.append(_dot(x.at(value), round((i + 0.5) * pitch + offset, 1), _colour(level)))
    return _svg([*parts, _text((x.start + x.end) / 2, height + 34, "SHAP value")], height + 40)


def scatter_chart(xs: NDArray[Any], ys: NDArray[Any], describe: Callable[[float], str] | None) -> str:
    """Rows whose x is missing stand in a strip of their own. `describe` writes x values that are not plain numbers."""
    has_missing = bool(np.isnan(xs).any())
    x, y = Axis.over(xs, 60, _WIDTH - (75 if has_missing else 20)), Axis.over([0.0, *ys], 210, 8)
    parts = [*_y_grid(y, x), *_x_grid(x, y.end, y.start, describe), _line(x.start, y.at(0), x.end, y.at(0), "mark")]
    if has_missing:
        parts.append(_text(_WIDTH - 26, y.start + 16, "missing"))
    for i, (across, up) in enumerate(zip(xs, ys, strict=True)):
        spot = (_WIDTH - 36 + i % 21, _NO_ORDER) if math.isnan(across) else (x.at(across), _SERIES_COLOURS[0])
        parts.append(_dot(spot[0], y.at(up), spot[1]))
    return _svg(parts, 234)


def _x_grid(
    x: Axis, top: float, bottom: float, describe: Callable[[float], str] | None = None, whole: bool = False
) -> list[str]:
    parts = []
    for tick in x.ticks(4 if describe else 7):
        if not whole or tick == round(tick):
            parts.append(_line(x.at(tick), top, x.at(tick), bottom, "grid"))
            parts.append(_text(x.at(tick), bottom + 16, describe(tick) if describe else f"{tick:.8g}"))
    return parts


def _y_grid(y: Axis, x: Axis) -> list[str]:
    lines = [_line(x.start, y.at(tick), x.end, y.at(tick), "grid") for tick in y.ticks()]
    return lines + [_text(x.start - 6, y.at(tick) + 4, f"{tick:.6g}", "end") for tick in y.ticks()]


def _colour(level: float) -> str:
    if math.isnan(level):
        return _NO_ORDER
    return "#" + bytes(np.round(_LOW + level * (_HIGH - _LOW)).astype(np.uint8)).hex()


def _svg(parts: list[str], height: int) -> str:
    return f'<svg viewBox="0 0 {_WIDTH} {height}" role="img">{"".join(parts)}</svg>'


def _line(x1: float, y1: float, x2: float, y2: float, style: str) -> str:
    return f'<line class="{style}" x1="{x1}" y1="{y1}" x2="{x2}" y2="{y2}"/>'


def _dot(x: float, y: float, colour: str) -> str:
    return f'<circle cx="{x}" cy="{y}" r="2" fill="{colour}"/>'


def _text(x: float, y: float, text: str, anchor: str = "middle", longest: int = 24) -> str:
    shown = escape(text) if len(text) <= longest else f"{escape(text[: longest - 1])}…<title>{escape(text)}</title>"
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{shown}</text>'
