"""Place a numeric column's bin edges by LightGBM's rules, from its sorted sample.

A *run* is a stretch of equal values, or of doubles that follow each other without a gap. Runs are found by
galloping, so a column costs a few thousand reads however large its sample is.
"""

from __future__ import annotations

import math
import sys

from emberboost.data.missing import MISSING_NAN, MISSING_NONE, MISSING_ZERO, ZERO_BAND
from emberboost.formulas.language import (
    Array,
    Real,
    Record,
    bits_of,
    device_function,
    f64,
    float_from_bits,
    floor,
    i64,
    kernel,
    larger,
    u64,
)

INFINITY = math.inf
LARGEST = sys.float_info.max


class EdgeSearch(Record):
    """One column's request and, from `n_edges` on, its result."""

    first_value: i64
    n_values: i64
    first_edge: i64
    room: i64  # For edges, with as much again as scratch if some are forced. 0 skips the column.
    max_bin: i64
    first_forced: i64
    n_forced: i64
    n_edges: i64  # Finite upper bounds: the last bin has none.
    missing_type: i64
    lowest: f64
    highest: f64


@device_function
def snapped(value: f64) -> f64:
    return 0.0 if abs(value) <= ZERO_BAND else value


@device_function
def next_up(value: f64) -> f64:
    if value == INFINITY:
        return value
    return float_from_bits(bits_of(value + 0.0) + u64(1) if value >= 0 else bits_of(value) - u64(1))


@device_function
def first_above(values: Array[Real], start: i64, stop: i64, limit: f64) -> i64:
    """Return the first place from `start` whose value is above `limit`, or NaN."""
    reach = 1
    while start + reach <= stop and snapped(f64(values[start + reach - 1])) <= limit:
        start, reach = start + reach, 2 * reach
    stop = min(stop, start + reach - 1)
    while start < stop:
        middle = (start + stop) >> 1
        if snapped(f64(values[middle])) <= limit:
            start = middle + 1
        else:
            stop = middle
    return start


@device_function
def run_end(values: Array[Real], at: i64, stop: i64) -> i64:
    end = at + 1
    while end < stop and snapped(f64(values[end])) <= next_up(snapped(f64(values[end - 1]))):
        end = first_above(values, end, stop, snapped(f64(values[end])))
    return end


@device_function
def count_runs(values: Array[Real], at: i64, stop: i64, most: i64) -> i64:
    """Stop counting past `most`."""
    n_runs = 0
    while at < stop and n_runs <= most:
        at, n_runs = run_end(values, at, stop), n_runs + 1
    return n_runs


@device_function
def next_big_run(values: Array[Real], start: i64, stop: i64, size: i64) -> tuple[i64, i64]:
    """Return the first run from `start` with at least `size` values, or (stop, stop)."""
    while start + size <= stop:
        probe = start + size - 1
        end, begin = run_end(values, probe, stop), probe
        while begin > start and snapped(f64(values[begin])) <= next_up(snapped(f64(values[begin - 1]))):
            value = snapped(f64(values[begin - 1]))
            begin = start if value == -INFINITY else first_above(values, start, begin, -next_up(-value))
        if end - begin >= size:
            return begin, end
        start = end
    return stop, stop


@device_function
def add_edge(values: Array[Real], cut: i64, stop: i64, edges: Array[f64], first: i64, end: i64) -> i64:
    """Append an edge just before the run at `cut`, unless it repeats the last one. Return the new end."""
    below, above = snapped(f64(values[cut - 1])), snapped(f64(values[run_end(values, cut, stop) - 1]))
    middle = (below + above) / 2
    if abs(middle) == INFINITY:
        middle = below / 2 + above / 2
    edge = LARGEST if above == INFINITY else next_up(middle)  # Infinity is a value of its own.
    if end > first and edge <= next_up(edges[end - 1]):
        return end
    edges[end] = edge
    return end + 1


@device_function
def rows_to_reach(size: f64, n_rows: i64) -> i64:
    """Return the least count of at least `size` and 1, or more than `n_rows` when there is none."""
    return max(-i64(floor(-larger(0.0, size))), 1) if size <= f64(n_rows) else n_rows + 1


@device_function
def spread_edges(
    values: Array[Real], start: i64, stop: i64, max_bin: i64, min_rows: i64, edges: Array[f64], first: i64
) -> i64:
    """Cut values[start:stop] into at most max_bin bins of like size. Write the edges from `first`; return their end."""
    end, n_rows, has_few_runs = first, stop - start, count_runs(values, start, stop, max_bin) <= max_bin
    bins_left, rows_left, big_size = 1, n_rows, n_rows + 1
    if not has_few_runs:
        max_bin = max(min(max_bin, n_rows // max(min_rows, 1)), 1)
        bins_left, big_size = max_bin, rows_to_reach(f64(n_rows) / f64(max_bin), n_rows)
    # A run that would fill a bin gets one to itself; the other rows share the other bins.
    big_start, big_end, at = stop, stop, start
    while at < stop:
        begin, at = next_big_run(values, at, stop, big_size)
        if begin < big_start:
            big_start, big_end = begin, at
        bins_left, rows_left = bins_left - i64(begin < stop), rows_left - (at - begin)
    size = f64(min_rows) if has_few_runs else f64(rows_left) / f64(bins_left)
    for _ in range(max_bin - 1):
        filled = start + rows_to_reach(size, n_rows)
        cut = big_end
        if filled <= big_start:
            cut = run_end(values, filled - 1, stop)
        elif f64(big_start - start) >= larger(1.0, size / 2):
            cut = big_start
        if cut >= stop:
            break
        end = add_edge(values, cut, stop, edges, first, end)
        rows_left -= min(cut, big_start) - start
        start = cut
        if cut == big_end:
            big_start, big_end = next_big_run(values, cut, stop, big_size)
        elif not has_few_runs:
            bins_left -= 1
            size = f64(rows_left) / f64(bins_left)
    return end


@device_function
def insert_edge(edges: Array[f64], first: i64, end: i64, edge: f64) -> i64:
    at = end
    while at > first and edges[at - 1] > edge:
        edges[at] = edges[at - 1]
        at -= 1
    edges[at] = edge
    return end + 1


@device_function
def fix_edges(search: EdgeSearch, max_bin: i64, below: bool, above: bool, forced: Array[f64], edges: Array[f64]) -> i64:
    """Write the edges around zero and the forced ones into the scratch half, in order. Return their number."""
    first = search.first_edge + search.room
    end = first
    if below and max_bin >= 2:
        end = insert_edge(edges, first, end, -ZERO_BAND)
    if (above and max_bin >= 3) or (not below and max_bin == 2):
        end = insert_edge(edges, first, end, ZERO_BAND)
    for i in range(search.first_forced, search.first_forced + search.n_forced):
        if end - first < max_bin - 1 and abs(forced[i]) > ZERO_BAND:
            end = insert_edge(edges, first, end, forced[i])
    return end - first


@kernel
def find_edges(
    column: i64,
    searches: Array[EdgeSearch],
    values: Array[Real],
    forced: Array[f64],
    min_rows: i64,
    missing_rule: i64,
    keeps_values: bool,
    edges: Array[f64],
) -> None:
    """NaNs come last in the sample. `missing_rule` is the missing type of a column that has some.

    `keeps_values` is XGBoost's rule: up to max_bin values get a bin each, besides those of zero and of NaN.
    """
    search = searches[column]
    if search.room == 0:
        return
    start, first = search.first_value, search.first_edge
    stop = first_above(values, start, start + search.n_values, INFINITY)
    has_nan = stop < start + search.n_values
    missing_type = MISSING_NONE if missing_rule == MISSING_NAN and not has_nan else missing_rule
    max_bin = search.max_bin - i64(missing_type == MISSING_NAN)
    has_few_runs = keeps_values and count_runs(values, start, stop, search.max_bin) <= search.max_bin
    max_bin = search.max_bin + 1 if has_few_runs else max_bin
    zeros_start = first_above(values, start, stop, -ZERO_BAND)
    zeros_end = first_above(values, zeros_start, stop, ZERO_BAND)
    n_below, n_above = zeros_start - start, stop - zeros_end
    n_hidden_zeros = 0 if missing_type == MISSING_NAN else start + search.n_values - stop  # NaNs that count as zeros.
    lowest = snapped(f64(values[start])) if stop > start else 0.0
    highest = snapped(f64(values[stop - 1])) if stop > start else 0.0
    search.lowest = 0.0 if n_hidden_zeros > 0 and lowest > 0 else lowest
    search.highest = 0.0 if n_hidden_zeros > 0 and highest < 0 else highest

    # Zero has a bin of its own, so each side of it is a stretch to cut. Forced edges make more stretches.
    n_fixed = fix_edges(search, max_bin, n_below > 0, n_above > 0, forced, edges) if search.n_forced > 0 else 0
    n_rows, end = stop - start + n_hidden_zeros, first
    for stretch in range(n_fixed + 1 if search.n_forced > 0 else 2):
        begin, finish, n_bins, closing_edge = start, zeros_start, 0, -ZERO_BAND
        if search.n_forced > 0:
            closing_edge = edges[first + search.room + stretch] if stretch < n_fixed else INFINITY
            finish = first_above(values, start, stop, -next_up(-closing_edge)) if stretch < n_fixed else stop
            n_spare = max_bin - 1 - n_fixed - (end - first - stretch)
            share = i64(f64(finish - start) * f64(max_bin - 1 - n_fixed) / f64(max(n_rows, 1)) + 0.5)
            n_bins, start = (min(share, n_spare) if stretch < n_fixed else n_spare) + 1, finish
        elif stretch == 0 and n_below > 0 and max_bin > 1:
            n_bins = max(i64(f64(n_below) / f64(n_below + n_above) * f64(max_bin - 1)), 1)
            n_bins = count_runs(values, start, zeros_start, max_bin) if has_few_runs else n_bins
        elif stretch == 1 and n_above > 0 and end - first < max_bin - 1:
            begin, finish, n_bins, closing_edge = zeros_end, stop, max_bin - 1 - (end - first), INFINITY
            end = insert_edge(edges, first, end, ZERO_BAND)
        if n_bins > 0:
            end = spread_edges(values, begin, finish, n_bins, min_rows, edges, end)
            if closing_edge < INFINITY:
                end = insert_edge(edges, first, end, closing_edge)
    search.n_edges = end - first
    search.missing_type = MISSING_NONE if missing_type == MISSING_ZERO and end - first == 1 else missing_type
