"""Sum a child's listed entries on the CPU. Each thread takes a range of cells, so none needs a copy or a lock."""

from __future__ import annotations

from typing import Any

import numpy as np

from emberboost.backends.cpu.backend import CpuBackend
from emberboost.backends.cpu.intrinsics import add_pair, prefetch
from emberboost.backends.cpu.jit import jit
from emberboost.backends.cpu.spans import span
from emberboost.backends.sparse.bundles import RowCells
from emberboost.formulas.language import i64
from emberboost.formulas.sparse_routing import first_entry_from
from emberboost.formulas.sparse_sums import CELL_WORDS

ROWS_AHEAD = 8
LINE_CELLS = 16
MIN_RANGE_ENTRIES = 1 << 14
ROWS_AT_ONCE = 1 << 20  # Ctrl-C waits for them.


def sum_rows(
    host: CpuBackend, by_rows: RowCells, cuts: np.ndarray, rows: np.ndarray, pairs: np.ndarray, histogram: np.ndarray
) -> None:
    """`cuts` divide the cells into many ranges with equally many entries."""
    row_entries = len(by_rows.cells) / max(len(by_rows.starts) - 1, 1)
    # Every thread visits every row, which pays only while it finds some of its cells there.
    n_ranges = max(int(min(host.n_threads, row_entries / 2, len(rows) * row_entries / MIN_RANGE_ENTRIES)), 1)
    for first in range(0, len(rows), ROWS_AT_ONCE):
        source = (rows[first : first + ROWS_AT_ONCE], pairs, by_rows.starts, by_rows.cells, histogram)

        def run(start: int, stop: int, source: Any = source) -> None:
            low, high = (int(cuts[(len(cuts) - 1) * end // n_ranges]) for end in (start, stop))
            _sum_range(low, high, *source)

        host.run_ranges(n_ranges, int(len(source[0]) * (8 + row_entries / n_ranges)), run)


@jit
def _sum_range(low: int, high: int, all_rows: Any, all_pairs: Any, all_starts: Any, all_cells: Any, words: Any) -> None:
    rows, pairs, starts, cells = span(all_rows), span(all_pairs), span(all_starts), span(all_cells)
    histogram, last = span(words), len(rows) - 1
    for place in range(len(rows)):
        later, next_row = i64(rows[min(place + 2 * ROWS_AHEAD, last)]), rows[min(place + ROWS_AHEAD, last)]
        prefetch(starts, later)
        prefetch(pairs, 2 * later)
        for at in range(starts[next_row], starts[next_row + 1] + LINE_CELLS - 1, LINE_CELLS):
            prefetch(cells, at)
        row = i64(rows[place])
        pair, end = (i64(pairs[2 * row]), i64(pairs[2 * row + 1]) >> 1), starts[row + 1]
        at = first_entry_from(cells, starts[row], end, low) if low else starts[row]
        while at < end and cells[at] < high:
            word = CELL_WORDS * i64(cells[at])
            add_pair(histogram, word, pair)
            histogram[word + 2] += 1
            at += 1
