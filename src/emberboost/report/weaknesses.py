"""Where the model does worst, and how the rows differ from earlier ones."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emberboost.base.text import count
from emberboost.data.columns import Column
from emberboost.data.schema import NUMBER, Schema
from emberboost.evaluation.metrics import first_loss
from emberboost.evaluation.outcomes import Outcomes
from emberboost.evaluation.scores import Evaluation, figure
from emberboost.evaluation.segments import divide, feature_column
from emberboost.report.drawing import short
from emberboost.report.page import Markup, section, table

_SHOWN_SEGMENTS, _SHOWN_DRIFTS = 8, 15
_LEAST_ROWS, _LEAST_SHARE = 30, 0.01
_MOST_VALUES, _RANGES, _DRIFT_RANGES = 12, 5, 10
_MODERATE, _LARGE = 0.1, 0.25  # The customary limits for the population stability index.


def worst_segments(schema: Schema, features: Sequence[int], rows: NDArray[Any], outcomes: Outcomes) -> Markup:
    least, found = max(_LEAST_ROWS, round(_LEAST_SHARE * len(rows))), []
    overall = first_loss(outcomes)
    for feature in features:
        segments = divide(feature_column(schema, feature, rows[:, feature]), _MOST_VALUES, _RANGES)
        own = [
            (loss, feature, name, members)
            for name, members in zip(segments.names, segments.members(), strict=True)
            if least <= len(members) < len(rows) and (loss := first_loss(outcomes.take(members))) > overall
        ]
        found += sorted(own, key=lambda entry: -entry[0])[:1]
    if not found:
        return section(
            "Worst segments", f"No value of a feature marks {least} or more rows that do worse than the rest."
        )
    metric, whole = next(iter(Evaluation.of(outcomes).items()))
    lines = [["feature", "value", "rows", metric, "baseline"]]
    for _, feature, name, members in sorted(found, key=lambda entry: -entry[0])[:_SHOWN_SEGMENTS]:
        score, names = Evaluation.of(outcomes.take(members))[metric], (schema.feature_names[feature], name)
        figures = figure(score.value, 4), figure(score.baseline, 4)
        lines.append([*(short(x, 40) for x in names), f"{len(members):,}", *figures])
    note = (
        f"Each feature's worst segment among {count(len(rows), 'row')}, on which {metric} is {figure(whole.value, 4)}. "
        "The baseline is the segment's own best constant. The worst of many segments tend to do better on new rows."
    )
    return section("Worst segments", note, table(lines))


def drift(
    schema: Schema,
    features: Sequence[int],
    blocks: Sequence[NDArray[Any]],
    predictions: Sequence[NDArray[Any]],
    name: str,
) -> Markup:
    """`blocks` and `predictions` are those of the reference, and then of the rows at hand."""
    rows, n_earlier = np.concatenate(blocks), len(blocks[0])
    shifts = [(schema.feature_names[i], *_shift(feature_column(schema, i, rows[:, i]), n_earlier)) for i in features]
    shifts.sort(key=lambda entry: -entry[1])
    of_prediction = ("(the prediction)", *_shift(Column(NUMBER, np.concatenate(predictions)), n_earlier))
    lines = [["feature", "PSI", "drift", "largest change"]]
    for what, index, change in [of_prediction, *shifts[:_SHOWN_DRIFTS]]:
        size = "large" if index >= _LARGE else "moderate" if index >= _MODERATE else "small"
        lines.append([short(what, 40), f"{index:.3f}", size, change])
    n_moved = sum(index >= _MODERATE for _, index, _ in shifts)
    note = (
        f"{n_moved or 'None'} of {count(len(shifts), 'feature')} drifted from {name}. Drift begins at a population "
        f"stability index (PSI) of {_MODERATE}."
    )
    if min(map(len, blocks)) < 300:
        note += " With so few rows, chance alone can give such a PSI."
    return section("Drift", note, table(lines))


def _shift(column: Column, n_earlier: int) -> tuple[float, str]:
    """The population stability index between the first rows and the rest, and the segment that changed most."""
    segments = divide(column, _MOST_VALUES, _DRIFT_RANGES)
    counts = np.array([np.bincount(x, minlength=len(segments.names)) for x in np.split(segments.of_row, [n_earlier])])
    shares = counts / counts.sum(axis=1, keepdims=True)
    most = int(np.abs(shares[1] - shares[0]).argmax())
    common, rare = np.split(np.argsort(-shares.sum(axis=0), kind="stable"), [_MOST_VALUES + 1])
    pooled = np.column_stack([counts[:, common], counts[:, rare].sum(axis=1)])
    pooled = pooled[:, pooled.any(axis=0)] + 0.5  # An empty segment would make the index infinite.
    before, after = pooled / pooled.sum(axis=1, keepdims=True)
    change = f"{short(segments.names[most], 45)}: from {shares[0, most]:.1%} to {shares[1, most]:.1%} of the rows"
    return float(((after - before) * np.log(after / before)).sum()), change
