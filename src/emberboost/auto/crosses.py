"""Proposing features made of several others. The search keeps a proposal only if held-out rows gain by it."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from itertools import combinations, product

import numpy as np

from emberboost.data.missing import ZERO_BAND
from emberboost.data.schema import CATEGORY, DATETIME
from emberboost.features.catalogue import MOST_SMALL_LABELS, Features, View
from emberboost.features.task import Floats, Rows, total
from emberboost.model.derived import ARITHMETIC, CELL, Derived

MOST_KEY_INPUTS, MOST_KEYS, MOST_STATISTICS = 20, 6, 20
LEAST_EVIDENCE = 3.5  # Standard deviations. Hundreds of keys are tried, and chance alone should rarely pass.
_PRIOR_ROWS = 3.0
_EXTENDED_PAIRS = 4
MOST_CELL_INPUTS, LEAST_CELL_VALUES, LEAST_CELL_EVIDENCE = 5, 100, 4.5
CELL_COUNTS = (6, 20, 60, 180)
MOST_PAIRED_CATEGORIES = 5
LEAST_OPERAND_VALUES = 5


def cells(features: Features, ranked: Sequence[int], rows: Rows) -> list[Derived]:
    """The chief measurements in coarse and fine steps, so that rows which are near each other share keys."""
    found = list[Derived]()
    for feature in (x for x in ranked if x not in features.task.schema.categorical):
        values = np.sort(features.values(feature)[rows])
        values = values[np.isfinite(values)]
        if len(found) < MOST_CELL_INPUTS * len(CELL_COUNTS) and len(np.unique(values)) >= LEAST_CELL_VALUES:
            span = float(values[-1 - len(values) // 100]) - float(values[len(values) // 100])
            found += [Derived(CELL, (feature,), width=span / n) for n in CELL_COUNTS if ZERO_BAND < span < math.inf]
    return found


def telling_keys(features: Features, ranked: Sequence[int], cells: View, rows: Rows, residuals: Floats) -> list[View]:
    """Sets of up to three features such that rows which agree in them have alike `residuals[output, row]`.

    If there are cells, each set has some.
    """
    codes = {}
    for feature in (*cells, *ranked):
        values, own = np.unique(features.values(feature)[rows], return_inverse=True)
        if 1 < len(values) < len(rows) / 3:
            codes[feature] = own, len(values)
        if len(codes) == MOST_KEY_INPUTS + len(cells) // 2:
            break
    powers = [(own, own * own, own * own * own * own) for own in (x - total(x) / len(x) for x in residuals)]
    sources = {x: features.derived[x - features.n_columns].inputs[0] if x in cells else x for x in codes}
    scores, sizes = dict[View, float](), dict[View, int]()

    def measure(inputs: View) -> None:
        """The sum of products over pairs of rows with one key, in units of its spread if signs were random."""
        if inputs in scores or len({sources[x] for x in inputs}) < len(inputs):
            return
        ids, n_keys = codes[inputs[0]]
        for feature in inputs[1:]:
            ids, n_keys = ids * codes[feature][1] + codes[feature][0], n_keys * codes[feature][1]
        if n_keys > 2 * len(rows):
            ids = np.unique(ids, return_inverse=True)[1]
        counts = np.bincount(ids)
        weights, products, variance = 1 / (counts + _PRIOR_ROWS), 0.0, 0.0
        for own in powers:
            sums, squares, fourths = (np.bincount(ids, power) for power in own)
            products += total(weights * (sums * sums - squares))
            variance += 2 * total(weights * weights * (squares * squares - fourths))
        scores[inputs] = products / math.sqrt(variance) if variance > 0 else 0.0
        sizes[inputs] = int(np.count_nonzero(counts))

    def best_first() -> list[View]:
        return sorted(scores, key=lambda inputs: -scores[inputs])

    for first, second in combinations(sorted(codes), 2):
        measure((first, second))
    for pair, third in product(best_first()[:_EXTENDED_PAIRS], codes):
        measure(tuple(sorted((*pair, third))))
    for feature in codes:
        if feature not in features.task.schema.categorical and feature not in cells:
            measure((feature,))
    least = LEAST_CELL_EVIDENCE if cells else LEAST_EVIDENCE
    telling = [x for x in best_first() if scores[x] > least and not (cells and set(cells).isdisjoint(x))]
    # A further input that hardly divides the keys adds nothing.
    pairs = [(x, part) for x in telling if len(x) > 2 for part in combinations(x, 2) if part in telling]
    repeated = {triple for triple, pair in pairs if sizes[triple] < 1.1 * sizes[pair]}
    return _new(features, [inputs for inputs in telling if inputs not in repeated])[:MOST_KEYS]


def category_keys(features: Features, ranked: Sequence[int]) -> list[View]:
    """Pairs of the chief categories and all of them together, if two are too large for trees to combine."""
    task = features.task
    columns = [x for x in ranked if x in task.schema.categorical and 2 * len(features.keys((x,)).table) < task.n_rows]
    columns = columns[:MOST_PAIRED_CATEGORIES]
    if sum(len(features.keys((column,)).table) > MOST_SMALL_LABELS for column in columns) < 2:
        return []
    keys: list[View] = [tuple(columns)] * (len(columns) > 2)
    return _new(features, [tuple(sorted(inputs)) for inputs in [*keys, *combinations(columns, 2)]])


def arithmetic(
    features: Features, ranked: Sequence[int], rows: Rows, n_operands: int, extended: Sequence[int]
) -> list[Derived]:
    """Every operation on every pair of the chief numbers, or on each of `extended` and one of those."""
    kinds, operands = features.task.schema.kinds, list[int]()
    for feature in ranked:
        is_label = feature < features.n_columns and kinds[feature] == CATEGORY
        if len(operands) < n_operands and not is_label and feature not in features.task.schema.categorical:
            if len(np.unique(features.values(feature)[rows])) >= LEAST_OPERAND_VALUES:
                operands.append(feature)
    pairs = [*combinations(extended, 2), *product(extended, operands)] if extended else combinations(operands, 2)
    known = {(own.op, own.inputs) for own in features.derived}
    dates = {column for column, kind in enumerate(kinds) if kind == DATETIME}

    def operations(pair: View) -> Iterable[str]:
        """Dates are only subtracted from each other."""
        return ARITHMETIC if dates.isdisjoint(pair) else ["subtract"] * dates.issuperset(pair)

    return [Derived(op, pair) for pair in pairs for op in operations(pair) if (op, pair) not in known]


def _new(features: Features, keys: Sequence[View]) -> list[View]:
    """The first of those that have not been tried."""
    tried = {statistic.inputs for statistic in features.statistics.values()}
    return [inputs for inputs in keys if inputs not in tried][: max(MOST_STATISTICS // len(features.task.outputs), 1)]
