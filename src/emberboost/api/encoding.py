"""`target_statistics`: large categories give way to the mean target and the count of each of their labels."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from emberboost.api.bins import Bins
from emberboost.api.continuing import raw_rows
from emberboost.api.dataset import Dataset
from emberboost.base.device_arrays import to_host
from emberboost.base.errors import InputError
from emberboost.base.memory import require_room
from emberboost.data import Schema, Targets, read_table
from emberboost.data.table import ArrayTable
from emberboost.features.catalogue import MOST_SMALL_LABELS, Features
from emberboost.features.task import Floats, Fold, Task
from emberboost.model import Forest
from emberboost.params import Params
from emberboost.params.choices import MULTICLASS_OBJECTIVES
from emberboost.predict.deriving import Stage

_FOR_EACH_FEATURE = ("monotone_constraints", "feature_contri", "feature_weights", "max_bin_by_feature")
_FOR_EACH_FEATURE += ("cegb_penalty_feature_lazy", "cegb_penalty_feature_coupled")  # type: ignore[assignment]


class Encoding:
    """The statistics come after the columns, and those that they stand for are left empty."""

    def __init__(self, train_set: Dataset, own: Bins, targets: Targets, params: Params) -> None:
        if train_set._collective is not None:
            raise InputError("target_statistics needs all rows on one machine. Leave it out on Dask.")
        if targets.label.ndim != 1 or not train_set._has_label:
            raise InputError("target_statistics needs one label for each row.")
        self._own, n_classes = own, params.num_class * (params.objective in MULTICLASS_OBJECTIVES)
        weight = None if targets.weight is None else targets.weight.astype(np.float64)
        task = Task(self._read(train_set), own.schema, targets.label.astype(np.float64), n_classes, weight)
        features, rows = Features(replace(task, seed=params.data_random_seed)), np.arange(task.n_rows)
        self._replaced = [x for x in own.schema.categorical if len(features.keys((x,)).table) > MOST_SMALL_LABELS]
        added = tuple(feature for column in self._replaced for feature in features.add_statistics((column,)))
        self.derived = features.fitted(added)
        schema = own.schema.joined(Schema(features.names()[features.n_columns :]))
        matrix = np.hstack([task.matrix, features.table(added, [Fold(rows, rows[:0], 0)]).matrix[:, : len(added)]])
        self.bins = Bins.build(self._table(matrix), schema, self.widened(params))

    def widened(self, params: Params) -> Params:
        """What is said of a column holds for its statistics."""
        sources = dict(enumerate((own.inputs[0] for own in self.derived), self._own.schema.n_features))
        lists = {name: getattr(params, name) for name in _FOR_EACH_FEATURE}
        changes: dict[str, Any] = {
            name: (*own, *(own[column] for column in sources.values()))
            for name, own in lists.items()
            if len(own) == self._own.schema.n_features
        }
        groups = tuple((*own, *(x for x in sources if sources[x] in own)) for own in params.interaction_constraints)
        return replace(params, interaction_constraints=groups, **changes)

    def adopt(self, forest: Forest) -> None:
        """Make the trainer's forest read the user's columns."""
        forest.schema, forest.derived = self._own.schema, self.derived
        forest.feature_infos = list(self._own.binned.feature_infos)

    def bin_alike(self, dataset: Dataset, params: Params) -> Any:
        """Bin other rows, whose statistics come from all training rows."""
        schema, ours = self._own.schema, self.bins.binned
        table = self._table(Stage(self.derived, schema.n_features).apply(self._read(dataset), schema))
        params = replace(self.widened(params), **self.bins.settings)
        return type(ours).build(table, self.bins.schema, params, reference=ours)

    def _table(self, matrix: Floats) -> ArrayTable:
        matrix[:, self._replaced] = np.nan
        return ArrayTable(matrix, False)

    def _read(self, dataset: Dataset) -> Floats:
        # As in prediction, a new label gets a code of its own, and is not taken for a missing one.
        schema = replace(self._own.schema, open=frozenset(self._own.schema.categorical)).for_one_reading()
        data, rows = raw_rows(dataset, self._own.schema, "use target_statistics")
        table = read_table(data, schema)
        work = f"target_statistics holds all {table.n_rows:,} rows of {table.n_features:,} columns in memory, which"
        require_room(2 * 8 * table.n_rows * table.n_features, work, "Use fewer rows, or leave it out.")
        return np.asarray(to_host(table.block(0, table.n_rows) if rows is None else table.take(rows)), np.float64)
