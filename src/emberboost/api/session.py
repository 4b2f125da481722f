"""A fit in progress: the trainer, and the Datasets that it was given."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from emberboost.api.bins import Bins
from emberboost.api.continuing import continued_schema, initial_scores, raw_rows
from emberboost.api.dataset import Dataset
from emberboost.api.dataset_params import DATASET_PARAMS, changed_setting, only
from emberboost.api.functions import DeviceFields, Function, Metrics, OnDevice, as_list, read_gradients, read_results
from emberboost.base.errors import InputError
from emberboost.boosting.evaluation import EvalResult
from emberboost.data import Targets, read_table
from emberboost.data.table import ArrayTable
from emberboost.model import Forest
from emberboost.params import MAIN_NAME, Params, by_main_name, lookup, overlay, resolve_params, to_saved, without
from emberboost.params.names import warn_unread
from emberboost.params.resolve import apply_verbosity, is_loss_formula

if TYPE_CHECKING:
    from emberboost.api.encoding import Encoding
    from emberboost.boosting.together import Together

_FIXED_DURING_TRAINING = ("num_class", "boosting", "metric", "device_type", "gpu_device_id", "target_statistics")


def _host_function(objective: Any) -> Function | None:
    return objective if callable(objective) and not is_loss_formula(objective) else None


def _require_offset(forest: Forest, targets: Targets, data: str) -> None:
    if (offset := forest.schema.offset) is not None and targets.init_score is None:
        raise InputError(
            f"The model adds the column {offset!r} to its scores, but {data} has no init_score. "
            f"Pass init_score={offset!r}, or zeros to go on without it."
        )


class Session:
    def __init__(
        self, given: Mapping[str, Any], train_set: Dataset, init_forest: Forest | None, together: Together | None = None
    ) -> None:
        from emberboost.boosting.gbdt import GBDT

        apply_verbosity(given)
        self.bins, targets = train_set._build(given)
        # The Dataset's parameters are the fit's too. Its other entries pass on only if misspelt, to be reported.
        misspelt = {key: value for key, value in (train_set.params or {}).items() if key not in MAIN_NAME}
        self.given = overlay(overlay(misspelt, given), train_set.get_params())
        self.params = resolve_params(self.given, self.bins.schema.feature_names)
        self.objective = _host_function(lookup(given, "objective"))
        self._check_label(train_set)

        self.init_forest = init_forest
        if init_forest is not None:
            init_forest.require_plain("add rounds to")
            _require_offset(init_forest, targets, "the training data")
            self._align_with(init_forest, train_set)
        self._encoding = self._encode(train_set, targets)
        # Subsets and later fits need the raw values, for an earlier model's scores or for statistics.
        self._frees_raw_data = not (init_forest or self._encoding or (together and together.has_statistics))
        self.datasets = [train_set]
        self._versions = [train_set.version]  # Of each Dataset's fields, when the trainer got them.
        self._device_fields: dict[int, DeviceFields] = {}
        start = None if init_forest is None else replace(init_forest.copy(), best_iteration=0)
        earlier = start, self._scores(train_set)
        place = train_set._collective, together.backend_for(self.params) if together and not self.objective else None
        bins, params = (self._encoding or self).bins, self._for_trainer(self.params)
        self.trainer = GBDT(params, bins.binned, targets, bins.schema, *earlier, *place)
        if self._encoding:
            self._encoding.adopt(self.trainer.forest)
        self.trainer.forest.parameters = to_saved(self.params)
        self._release(train_set)

    @property
    def has_own_gradients(self) -> bool:
        """Whether the trainer works them out, rather than a Python function."""
        return self.params.objective != "custom" or self.params.objective_formula is not None

    def add_validation(self, dataset: Dataset) -> None:
        self.replace_set(len(self.datasets), dataset)

    def replace_set(self, index: int, dataset: Dataset) -> None:
        """Set 0 is the training set. The number after the last adds a set."""
        binned, targets = self._bin_alike(dataset, is_training=index == 0)
        if index == 0:
            self.trainer.replace_training_set(binned, targets, self._scores(dataset))
            if dataset._built("the bins")[0].schema.offset is None:
                self.trainer.forest.schema = replace(self.trainer.forest.schema, offset=None)
        else:
            _require_offset(self.trainer.forest, targets, "a validation set")
            self.trainer.add_validation(binned, targets, self._scores(dataset), dataset._collective, index)
        self._device_fields.pop(index, None)
        self.datasets[index : index + 1], self._versions[index : index + 1] = [dataset], [dataset.version]
        self._release(dataset)

    def _follow_fields(self, index: int) -> None:
        """Take up labels, weights and the like that were set since the trainer got this Dataset."""
        if self._versions[index] != self.datasets[index].version:
            self.replace_set(index, self.datasets[index])

    def update(self, objective: Function | None) -> bool:
        """Run one round. True if it found no split."""
        self._follow_fields(0)
        objective = objective or self.objective
        if objective is None:
            if not self.has_own_gradients:
                raise InputError("Cannot update due to null objective function. Pass fobj, or set an objective.")
            return self.trainer.update()
        returned = objective(*self._arguments(objective, 0, raw=True))
        shape = self.datasets[0].num_data(), self.trainer.forest.n_outputs
        return self.trainer.update(read_gradients(returned, *shape, keep_on_device=self._uses_cupy()))

    @staticmethod
    def update_all(sessions: list[Session], together: Together) -> None:
        """Run one round of each. Those with a Python objective take turns, on this thread."""
        trainers = []
        for session in sessions:
            if session.objective is None and session.has_own_gradients:
                session._follow_fields(0)
                trainers.append(session.trainer)
            else:
                session.update(None)
        together.update(trainers)

    def evaluate(self, index: int, name: str, feval: Metrics) -> list[EvalResult]:
        self._follow_fields(index)
        results = [EvalResult(name, *result) for result in self.trainer.evaluate(index)]
        if feval:
            for function in as_list(feval):
                results += read_results(function(*self._arguments(function, index, raw=False)), name)
        return results

    def set_leaf_output(self, tree: int, leaf: int, value: float) -> None:
        forest, n_inherited = self.trainer.forest, len(self.init_forest.trees) if self.init_forest else 0
        if tree >= n_inherited:
            self.trainer.set_leaf_output(tree, leaf, value)
            return
        # An inherited tree may not split on our bins, so each set is scored afresh from its raw values when next used.
        forest.trees[tree] = forest.trees[tree].with_leaf_value(leaf, value)
        self.init_forest = replace(forest.copy(), trees=forest.trees[:n_inherited])
        self._versions = [-1] * len(self.datasets)

    def reset(self, changes: Mapping[str, Any]) -> None:
        changed = by_main_name(changes, warn=True)
        given = overlay(self.given, changes)
        # The metric does not follow a change of objective.
        params = resolve_params(
            overlay({"metric": self.params.metric}, given), self.bins.schema.feature_names, warn=False
        )
        warn_unread(params, changed)
        fixed = [name for name in _FIXED_DURING_TRAINING if getattr(params, name) != getattr(self.params, name)]
        if name := next(iter(fixed), None) or changed_setting(self.bins.settings, only(changes, DATASET_PARAMS)):
            raise InputError(f"Cannot change {name} during training")
        self.trainer.reset_params(self._for_trainer(params))
        self.trainer.forest.parameters = to_saved(params)
        self.given, self.params = given, params
        if (objective := lookup(changes, "objective")) is not None:
            self.objective = _host_function(objective)

    def _arguments(self, function: Function, index: int, raw: bool) -> tuple[Any, Any]:
        """The scores and the data that a Python objective or metric is called with."""
        data: Any = self.datasets[index]
        if isinstance(function, OnDevice) and self._uses_cupy():
            scores = self.trainer.scores(index, raw, to_fit=raw, on_device=True)
            if index not in self._device_fields:
                import cupy

                with scores.device:
                    fields = (data.get_label(), data.get_weight(), data.get_group())
                    self._device_fields[index] = DeviceFields(*(x if x is None else cupy.asarray(x) for x in fields))
            data = self._device_fields[index]
        else:
            scores = self.trainer.scores(index, raw, to_fit=raw)
        return (scores[0] if len(scores) == 1 else scores.T), data

    def _uses_cupy(self) -> bool:
        from emberboost.boosting.gpu import uses_cupy

        return uses_cupy(self.trainer.backend)

    def _check_label(self, dataset: Dataset) -> None:
        if not dataset._has_label and self.has_own_gradients:
            raise InputError(f"The Dataset has no label, which objective={self.params.objective} needs. Pass label=.")

    def _bin_alike(self, dataset: Dataset, is_training: bool) -> tuple[Any, Targets]:
        """A further Dataset's rows in this fit's bins."""
        if dataset._bins is None and dataset.reference is None and dataset is not self.datasets[0]:
            dataset.reference = self.datasets[0]
        bins, targets = dataset._build({} if dataset._bins else without(self.given, *self.bins.settings))
        self._check_label(dataset)
        if self._encoding and dataset is self.datasets[0]:
            return self._encoding.bins.binned, targets
        if self._encoding and is_training:
            raise InputError("Cannot change the training set under target_statistics, which were fitted on the first.")
        if self._encoding:
            return self._encoding.bin_alike(dataset, self.params), targets
        if bins.matches(self.bins):
            return bins.binned, targets
        data, rows = raw_rows(dataset, self.bins.schema, "set reference (the Dataset was binned apart from train_set)")
        binned = self.bins.apply_to(data, self.params).binned
        return (binned if rows is None else binned.subset(rows)), targets

    def _encode(self, train_set: Dataset, targets: Targets) -> Encoding | None:
        if not self.params.target_statistics:
            return None
        if self.init_forest is not None:
            raise InputError("target_statistics cannot continue a model. Leave out either it or init_model.")
        from emberboost.api.encoding import Encoding

        return Encoding(train_set, self.bins, targets, self.params) if self.bins.schema.categorical else None

    def _for_trainer(self, params: Params) -> Params:
        return self._encoding.widened(params) if self._encoding else params

    def _align_with(self, forest: Forest, train_set: Dataset) -> None:
        """Bin the rows again, for this fit only, if their columns or category codes differ from the old model's."""
        schema = continued_schema(forest, self.bins.schema)
        if replace(schema, conventions=self.bins.schema.conventions) == self.bins.schema:
            self.bins = replace(self.bins, schema=schema)
        else:
            self.params = resolve_params(self.given, schema.feature_names, warn=False)  # They may name columns.
            data, rows = raw_rows(train_set, schema, "set predictor (init_model)")
            table = read_table(data, schema)
            table = table if rows is None else ArrayTable(table.take(rows), table.on_device)
            self.bins = Bins.build(table, schema, self.params)

    def _scores(self, dataset: Dataset) -> Any:
        return None if self.init_forest is None else initial_scores(self.init_forest, dataset, self.params)

    def _release(self, dataset: Dataset) -> None:
        if self._frees_raw_data:
            dataset._free_raw_data()
