"""matplotlib's figures as SVG for the page, whatever the user's own settings are."""

from __future__ import annotations

import io
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emberboost.base.text import printable
from emberboost.report.page import Markup

try:
    from matplotlib import style
    from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
    from matplotlib.figure import Figure
except ImportError as error:
    raise ImportError("The report needs the extra [report]: pip install matplotlib.") from error

MAIN, OTHER, GREY = "#d9530f", "#2a6fb0", "#888888"
GUIDE: dict[str, Any] = {"color": GREY, "linestyle": "--", "linewidth": 1}
DOTS: dict[str, Any] = {"marker": ".", "markersize": 5, "markeredgewidth": 0, "linestyle": "", "alpha": 0.45}

_STYLE = {
    "svg.fonttype": "none",  # The browser sets the text, in any script.
    "svg.hashsalt": "emberboost",
    "text.parse_math": False,
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Arial"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": f"cycler(color={[MAIN, OTHER, '#2e8b47', '#8e5bb5', '#8c564b', '#c79500']})",
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
    "legend.fontsize": 8,
}
_LONGEST_LABEL = 25


@contextmanager
def styled() -> Iterator[None]:
    """Draw inside this."""
    with style.context(["default", _STYLE]), warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.filterwarnings("ignore", "Glyph .* missing|constrained_layout not applied")
        yield


def new_axes(x_label: str = "", y_label: str = "", height: float = 2.8) -> Any:
    axes = Figure(figsize=(3.8, height), layout="constrained").add_subplot(xlabel=x_label, ylabel=y_label)
    axes.locator_params(nbins=5)
    return axes


def date_ticks(axes: Any) -> None:
    axes.xaxis.set_major_locator(locator := AutoDateLocator(minticks=2, maxticks=6))
    axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))


def row_axes(names: Sequence[object], x_label: str = "") -> Any:
    """Axes with a named row at y = 0, 1, ..., from the top."""
    axes = new_axes(x_label, height=0.8 + 0.2 * max(len(names), 3))
    axes.set_yticks(range(len(names)), [short(name) for name in names])
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.locator_params("x", nbins=3)  # The names take half the width.
    return axes


def bars(names: Sequence[object], values: NDArray[Any], describe: Callable[[float], str]) -> Markup:
    axes = row_axes(names)
    axes.bar_label(axes.barh(range(len(names)), values), list(map(describe, values)), padding=3, fontsize=8)
    axes.set(xticks=[], xlim=(0, 1.3 * values.max(initial=0) or 1))
    axes.spines["bottom"].set_visible(False)
    return svg(axes)


def short(name: object, longest: int = _LONGEST_LABEL) -> str:
    text = printable(name)
    kept = (longest - 1) // 2  # Names often differ only at one end.
    return text if len(text) <= longest else f"{text[:kept]}…{text[-kept:]}"


def svg(axes: Any) -> Markup:
    if len(lines := [line for line in axes.lines if line.get_gid()]) > 0:
        axes.legend(lines, [short(line.get_gid()) for line in lines])
        for line in lines:
            line.set_gid(None)
    out = io.StringIO()
    axes.figure.savefig(out, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    text = out.getvalue()
    # Groups are numbered alike in every figure, and inside HTML an svg element needs no namespaces.
    body = re.sub(r'<g id="[^"]*"', "<g", text[text.index(">", text.index("<svg")) + 1 :])
    width, height = axes.figure.get_size_inches() * 72
    return Markup(f'<svg role="img" viewBox="0 0 {width:g} {height:g}">{body}')


def line(axes: Any, name: str, *points: Any, **looks: Any) -> Any:
    """A line that the legend names. As a label, a name with a leading underscore would be left out."""
    return axes.plot(*points, gid=name, **looks)[0]
