"""Training on from an earlier model: one schema for old and new trees, and the old trees' scores."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emberboost.api.dataset import Dataset
from emberboost.base.errors import InputError
from emberboost.data import Schema, read_table
from emberboost.data.matching import match_columns, place_labels
from emberboost.data.schema import CATEGORY, Labels
from emberboost.model import Forest
from emberboost.params import Params


def raw_rows(dataset: Dataset, schema: Schema, purpose: str) -> tuple[Any, NDArray[np.int64] | None]:
    """A Dataset's raw data, and which of its rows are meant (None for all)."""
    owner, rows = dataset._source()
    if owner is None:
        raise InputError(f"Cannot {purpose} after freed raw data. Pass free_raw_data=False to Dataset to keep it.")
    return owner._open({}, schema)[0], rows


def initial_scores(forest: Forest, dataset: Dataset, params: Params) -> NDArray[np.float64]:
    """The forest's raw predictions, [n_outputs, n]."""
    from emberboost.predict import Predictor

    data, rows = raw_rows(dataset, forest.schema, "set predictor (init_model)")
    scores = Predictor(forest).raw_scores(read_table(data, forest.input_schema), params)
    return scores if rows is None else np.ascontiguousarray(scores[:, rows])


def continued_schema(forest: Forest, new: Schema) -> Schema:
    """`new` if the old trees can read its values; else the old columns, kinds and codes, with new labels after the old.

    Either way it keeps the decimal marks, day orders and units that the new data does not show.
    """
    old = forest.input_schema
    if old.n_features != new.n_features:
        raise InputError(f"init_model has {old.n_features} features, but the training data has {new.n_features}.")
    order = match_columns(new.column_names, new.n_features, old)
    old = place_labels(old, tuple(feature for feature, at in enumerate(order) if new.labels[at] is not None))
    kinds, labels, categorical = [], list[Labels | None](), []
    for feature, at in enumerate(order):
        known = old.labels[feature]
        kinds.append(kind := new.kinds[at] if feature in old.unused and not known else old.kinds[feature])
        labels.append(tuple(dict.fromkeys((*(known or ()), *(new.labels[at] or ())))) if kind == CATEGORY else None)
        if feature in old.categorical or (at in new.categorical and kind == new.kinds[at]):
            categorical.append(feature)
    conventions = tuple(new.conventions[at].over(known) for known, at in zip(old.conventions, order, strict=True))
    reading = order, tuple(kinds), tuple(labels), old.gaps_are_missing
    if reading == (tuple(range(new.n_features)), new.kinds, new.labels, new.gaps_are_missing):
        return replace(new, conventions=conventions)
    return replace(
        old,
        labels=tuple(labels),
        kinds=tuple(kinds),
        categorical=tuple(categorical),
        unplaced_labels=(),
        conventions=conventions,
        offset=new.offset,
        unused=frozenset(feature for feature, at in enumerate(order) if at in new.unused),
    )
