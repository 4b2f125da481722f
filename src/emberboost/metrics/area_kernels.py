"""Areas under ROC and precision curves.

Each segment of the sort sets two sides against each other. An entry is a row in one segment. Its integer weight is
positive on the side that should score high, and negative on the other.
"""

from __future__ import annotations

from emberboost.formulas.language import Array, device_function, f32, f64, i32, i64, kernel, u64
from emberboost.formulas.maths import log1p
from emberboost.numerics.accumulator import Accumulators, add_term, chunk_of, close_sum, deposit, open_sum
from emberboost.numerics.weights import Weights, whole_weight

# Segments count by their pairs, equally, or by their hits. The precision is in steps, or follows its curve.
ROC, MEAN_ROC, WEIGHTED_ROC, PRECISION, PRECISION_CURVE = range(5)
AREA, FULL_AREA, N_SUMS = 0, 1, 2


@kernel
def enter_rows(entry: i64, n_rows: i64, labels: Array[f32], weights: Weights, sides: Array[i64]) -> None:
    """Each label column is a segment."""
    weight = whole_weight(weights, entry % n_rows)
    sides[entry] = weight if f64(labels[entry]) > 0.0 else -weight


@kernel
def enter_classes(
    entry: i64,
    starts: Array[i64],
    segment_of: Array[i32],
    pairs: Array[i32],
    class_starts: Array[i64],
    rows_by_class: Array[i32],
    weights: Weights,
    rows: Array[i32],
    sides: Array[i64],
) -> None:
    """Segment c holds the rows of class pairs[c, 0], which should score high, and then those of class pairs[c, 1]."""
    segment = i64(segment_of[entry])
    high, low = i64(pairs[2 * segment]), i64(pairs[2 * segment + 1])
    beyond_high = entry - starts[segment] - (class_starts[high + 1] - class_starts[high])
    row = i64(rows_by_class[(class_starts[high + 1] if beyond_high < 0 else class_starts[low]) + beyond_high])
    weight = whole_weight(weights, row)
    rows[entry] = row
    sides[entry] = weight if beyond_high < 0 else -weight


@kernel
def score_entries(
    entry: i64,
    segment_of: Array[i32],
    pairs: Array[i32],
    rows: Array[i32],
    scores: Array[f64],
    n_rows: i64,
    n_classes: i64,
    costs: Array[f64],
    has_costs: bool,
    margins: Array[f64],
) -> None:
    """How far a row lies on the first class's side of the boundary between two (Kleiman and Page, 2019)."""
    segment, row = i64(segment_of[entry]), i64(rows[entry])
    high, low = i64(pairs[2 * segment]), i64(pairs[2 * segment + 1])
    margin = scores[high * n_rows + row] - scores[low * n_rows + row]
    if has_costs:
        margin = 0.0
        for k in range(n_classes):
            margin += (costs[low * n_classes + k] - costs[high * n_classes + k]) * scores[k * n_rows + row]
        margin *= costs[low * n_classes + high] + costs[high * n_classes + low]
    margins[entry] = margin


@kernel
def split_sides(place: i64, n: i64, order: Array[i32], sides: Array[i64], weights: Array[i64]) -> None:
    """Lay out the sorted positive weights, then the negative ones, then a zero, for one pass of running totals."""
    side = sides[order[place]]
    weights[place] = max(side, 0)
    weights[n + place] = max(-side, 0)
    if place == 0:
        weights[2 * n] = 0


@device_function
def first_tied(keys: Array[u64], start: i64, place: i64) -> i64:
    low, high = start, place
    if place == start or keys[place - 1] != keys[place]:
        return place
    while low < high:
        middle = (low + high) >> 1
        if keys[middle] < keys[place]:
            low = middle + 1
        else:
            high = middle
    return low


@device_function
def precision_strip(hits: f64, misses: f64, hits_so_far: f64, misses_so_far: f64) -> f64:
    """The precision's integral over the hits of a run, among which its misses lie evenly (Davis and Goadrich, 2006)."""
    size, earlier_hits, earlier_misses = hits + misses, hits_so_far - hits, misses_so_far - misses
    if hits == 0.0:
        return 0.0
    lead = (earlier_misses * hits - earlier_hits * misses) / size
    return hits / size * (hits if lead == 0.0 else hits - lead * log1p(size / (earlier_hits + earlier_misses)))


@device_function
def _strip(
    kind: i64, hits: i64, misses: i64, hits_so_far: i64, misses_so_far: i64, all_hits: i64, all_misses: i64
) -> tuple[f64, f64]:
    """Return the area of a run of equal scores, and its segment's full area. Under ROC, a tie counts half."""
    full = f64(all_hits)
    if kind == PRECISION:
        height = f64(hits_so_far) / f64(max(hits_so_far + misses_so_far, 1))
    else:
        height = f64(all_misses - misses_so_far) + 0.5 * f64(misses)
        full *= f64(all_misses)
    strip = f64(hits) * height
    if kind == PRECISION_CURVE:
        strip, full = precision_strip(f64(hits), f64(misses), f64(hits_so_far), f64(misses_so_far)), f64(all_hits)
    if (kind == MEAN_ROC or kind == PRECISION_CURVE) and full > 0.0:
        strip, full = strip / full, 1.0
    if kind == WEIGHTED_ROC and full > 0.0:
        strip, full = strip / f64(all_misses), f64(all_hits)
    return strip, full


@kernel
def sum_areas(
    chunk: i64,
    sums: Accumulators,
    n: i64,
    starts: Array[i64],
    segment_of: Array[i32],
    keys: Array[u64],
    before: Array[i64],
    kind: i64,
) -> None:
    """The last of each run of equal scores adds the run's strip."""
    at = open_sum(sums, chunk, AREA)
    high, low = 0.0, 0.0
    first, last, step = chunk_of(sums, chunk, n)
    for place in range(first, last, step):
        start, stop, after = starts[segment_of[place]], starts[segment_of[place] + 1], place + 1
        if after < stop and keys[after] == keys[place]:
            continue
        tied = first_tied(keys, start, place)
        strip, full = _strip(
            kind,
            before[after] - before[tied],
            before[n + after] - before[n + tied],
            before[after] - before[start],
            before[n + after] - before[n + start],
            before[stop] - before[start],
            before[n + stop] - before[n + start],
        )
        high, low = add_term(sums, at, high, low, strip)
        if after == stop:
            deposit(sums.words, open_sum(sums, chunk, FULL_AREA), full)
    close_sum(sums, at, high, low)


@kernel
def sum_listed_areas(chunk: i64, sums: Accumulators, n: i64, runs: Array[i64], kind: i64) -> None:
    """As `sum_areas`, where runs[6, n] holds what `_strip` takes, for runs that have some weight."""
    at = open_sum(sums, chunk, AREA)
    high, low = 0.0, 0.0
    first, last, step = chunk_of(sums, chunk, n)
    for run in range(first, last, step):
        hits, misses, all_hits, all_misses = runs[2 * n + run], runs[3 * n + run], runs[4 * n + run], runs[5 * n + run]
        strip, full = _strip(kind, runs[run], runs[n + run], hits, misses, all_hits, all_misses)
        high, low = add_term(sums, at, high, low, strip)
        if hits == all_hits and misses == all_misses:
            deposit(sums.words, open_sum(sums, chunk, FULL_AREA), full)
    close_sum(sums, at, high, low)
