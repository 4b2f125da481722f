"""Proposing features made of several others. The search keeps a proposal only if held-out rows gain by it."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from itertools import combinations, product

import numpy as np

from emberboost.data.schema import CATEGORY, DATETIME
from emberboost.features.catalogue import MOST_SMALL_LABELS, Features, View
from emberboost.features.task import Floats, Rows, total
from emberboost.model.derived import ARITHMETIC, Derived

MOST_KEY_INPUTS, MOST_KEYS, MOST_STATISTICS = 20, 6, 20
LEAST_EVIDENCE = 3.5  # Standard deviations. Hundreds of keys are tried, and chance alone should rarely pass.
_PRIOR_ROWS = 3.0
_EXTENDED_PAIRS = 4
MOST_PAIRED_CATEGORIES = 5
LEAST_OPERAND_VALUES = 5


def telling_keys(features: Features, ranked: Sequence[int], rows: Rows, residuals: Floats) -> list[View]:
    """Sets of up to three features such that rows which agree in them have alike `residuals[output, row]`."""
    codes = {}
    for feature in ranked:
        values, own = np.unique(features.values(feature)[rows], return_inverse=True)
        if 1 < len(values) < len(rows) / 3:
            codes[feature] = own, len(values)
        if len(codes) == MOST_KEY_INPUTS:
            break
    powers = [(own, own * own, own * own * own * own) for own in (x - total(x) / len(x) for x in residuals)]

    def evidence(inputs: View) -> float:
        """The sum of products over pairs of rows with one key, in units of its spread if signs were random."""
        ids, n_keys = codes[inputs[0]]
        for feature in inputs[1:]:
            ids, n_keys = ids * codes[feature][1] + codes[feature][0], n_keys * codes[feature][1]
        if n_keys > 2 * len(rows):
            ids = np.unique(ids, return_inverse=True)[1]
        weights, products, variance = 1 / (np.bincount(ids) + _PRIOR_ROWS), 0.0, 0.0
        for own in powers:
            sums, squares, fourths = (np.bincount(ids, power) for power in own)
            products += total(weights * (sums * sums - squares))
            variance += 2 * total(weights * weights * (squares * squares - fourths))
        return products / math.sqrt(variance) if variance > 0 else 0.0

    scores = {pair: evidence(pair) for pair in list[View](combinations(sorted(codes), 2))}
    for pair in sorted(scores, key=lambda inputs: -scores[inputs])[:_EXTENDED_PAIRS]:
        triples = [tuple(sorted((*pair, third))) for third in codes if third not in pair]
        scores |= {triple: evidence(triple) for triple in triples if triple not in scores}
    scores |= {(x,): evidence((x,)) for x in codes if x not in features.task.schema.categorical}
    best = _new(features, sorted(scores, key=lambda inputs: -scores[inputs]))[:MOST_KEYS]
    return [inputs for inputs in best if scores[inputs] > LEAST_EVIDENCE]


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
