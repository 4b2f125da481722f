"""Draw the output of race.py or race_real.py: a panel for each cell, a bar for each entrant.

    python chart.py race.log race.svg --title "100 rounds on one H100"

Each panel has its own scale, from zero. The picture's suffix chooses its format.
"""

import argparse
import json
from collections import defaultdict
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

Cell = tuple[str, str, int]  # Shape, regime and rounds.

OURS = "emberboost"
OUR_COLOUR, PEER_COLOUR, INK = "#d9480f", "#adb5bd", "#343a40"
STYLE: dict[Any, Any] = {
    "font.size": 9,
    "font.family": "sans-serif",
    "text.color": INK,
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": OURS,  # The same log gives the same file.
}


def read_cells(log: Path) -> dict[Cell, dict[str, float]]:
    """Return each cell's seconds by entrant. A later line replaces an earlier one."""
    cells: dict[Cell, dict[str, float]] = defaultdict(dict)
    for line in log.read_text(encoding="utf-8").splitlines():
        if line.startswith("{") and "total" in (row := json.loads(line)):
            cells[row["shape"], row["regime"], row["rounds"]][row["entrant"]] = row["total"]
    return cells


def draw_panel(axes: Any, title: str, entrants: list[str], seconds: dict[str, float]) -> None:
    peers = [time for entrant, time in seconds.items() if not entrant.startswith(OURS)]
    for place, entrant in enumerate(entrants):
        time, is_ours = seconds.get(entrant, 0.0), entrant.startswith(OURS)
        label = f"{time:.3g} s" if entrant in seconds else "no result"
        if is_ours and peers and time:
            label += f"  ({min(peers) / time:.1f}\N{MULTIPLICATION SIGN})"
        bar = axes.barh(place, time, height=0.72, color=OUR_COLOUR if is_ours else PEER_COLOUR)
        axes.bar_label(bar, [label], padding=3, fontweight="bold" if is_ours else "normal")
    axes.set_title(title, loc="left", fontsize=10, pad=3)
    axes.set(xlim=(0, 1.35 * max(seconds.values())), ylim=(len(entrants) - 0.4, -0.6), xticks=[])
    axes.set_yticks(range(len(entrants)), entrants)
    axes.tick_params(length=0, labelcolor=INK)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
    axes.spines["left"].set_color(PEER_COLOUR)


def draw(cells: dict[Cell, dict[str, float]], title: str) -> Figure:
    lines = list(dict.fromkeys((shape, rounds) for shape, _, rounds in cells))
    regimes = list(dict.fromkeys(regime for _, regime, _ in cells))
    names = {entrant for seconds in cells.values() for entrant in seconds}
    entrants = sorted(names, key=lambda name: (not name.startswith(OURS), name))
    rounds_differ = len({rounds for _, rounds in lines}) > 1
    size = max(1 + 2.7 * len(regimes), 6.5), 0.7 + len(lines) * (0.4 + 0.2 * len(entrants))
    figure = Figure(figsize=size, layout="constrained")
    for (shape, rounds), panels in zip(lines, figure.subplots(len(lines), len(regimes), squeeze=False), strict=True):
        is_first = True
        for regime, axes in zip(regimes, panels, strict=True):
            if (shape, regime, rounds) not in cells:
                axes.set_axis_off()
                continue
            name = f"{shape}, {regime}" + (f", {rounds} rounds" if rounds_differ else "")
            draw_panel(axes, name, entrants, cells[shape, regime, rounds])
            axes.tick_params(labelleft=is_first)
            is_first = False
    figure.suptitle(title, x=0.01, ha="left", fontsize=12, fontweight="bold")
    note = "Shorter is faster; each panel has its own scale. In brackets: the fastest peer's time over ours."
    figure.supxlabel(note, x=0.01, ha="left", fontsize=8)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("log", type=Path)
    parser.add_argument("picture", type=Path, help="an .svg or .png file to write")
    parser.add_argument("--title", default="Seconds from a host array to the first prediction")
    args = parser.parse_args()
    if not (cells := read_cells(args.log)):
        parser.error(f"{args.log} holds no results")
    with matplotlib.rc_context(STYLE):
        draw(cells, args.title).savefig(args.picture, dpi=130, metadata={"Date": None})


if __name__ == "__main__":
    main()
