"""A model: in training, trained or loaded."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from emberboost import model
from emberboost.api import inspection
from emberboost.api.config import read_config, write_config
from emberboost.api.dataset import Dataset
from emberboost.api.functions import Function, Metrics
from emberboost.api.pickling import Stored
from emberboost.api.predicting import (
    BY_NAME,
    default_device,
    holds_codes,
    prediction_input,
    prediction_params,
    prediction_table,
    suits_one_row,
)
from emberboost.api.saving import save_forest
from emberboost.api.session import Session
from emberboost.base import log
from emberboost.base.device_arrays import to_host
from emberboost.base.errors import InputError, LightGBMError
from emberboost.base.files import FilePath
from emberboost.boosting.evaluation import EvalResult, with_distinct_names
from emberboost.data import Schema, read_targets
from emberboost.data.inference import find_features
from emberboost.data.sources import is_stream, open_source
from emberboost.data.table import SparseTable
from emberboost.model import Forest, Tree
from emberboost.params import (
    Params,
    by_main_name,
    from_saved,
    lookup,
    overlay,
    resolve_params,
    table,
    to_saved,
    without,
)
from emberboost.params.saved import as_lists

if TYPE_CHECKING:
    from emberboost.boosting.together import Together
    from emberboost.predict import Predictor

# What a model file says about these concerned the run that wrote it.
_OF_THE_FIRST_RUN = table.names_in(table.command, table.network, table.file) | {"num_gpu", "gpu_device_id_list"}
_NOT_PICKLED = ("_session", "_finished", "_predictor", "train_set", "valid_sets")


class Booster(Stored):
    """Give `train_set` and `params` to train round by round, or `model_file` or `model_str` to load a model.

    Models of Emberboost and LightGBM (text) and of XGBoost (JSON, UBJSON) load.
    """

    is_mock = True  # Tells onnxmltools to read `dump_model()` instead of calling LightGBM's C library.

    params: dict[str, Any]
    name_valid_sets: list[str]
    _session: Session | None  # While training.
    _finished: Forest  # Otherwise.
    _best_when_interrupted = 0  # The rounds that early stopping had found best when Ctrl-C ended `train`.
    _device: dict[str, Any]  # Default device parameters for prediction.

    def __init__(
        self,
        params: Mapping[str, Any] | None = None,
        train_set: Dataset | None = None,
        model_file: FilePath | None = None,
        model_str: str | None = None,
    ) -> None:
        self._clear()
        if train_set is not None:
            self._start(params or {}, train_set, None)
        elif model_file is not None or model_str is not None:
            self._load(model.read_model(model_str or "") if model_file is None else model.load_model(model_file))
            if params:
                source = "string" if model_file is None else "file"
                log.caution(f"Ignoring params argument, using parameters from model {source}.")
        else:
            raise TypeError(
                "Need at least one training dataset or model file or model string to create Booster instance"
            )

    # Training

    def update(self, train_set: Dataset | None = None, fobj: Function | None = None) -> bool:
        """Run one round, and return True if no split was worth making.

        `fobj(raw_scores, train_set)` returns gradients and hessians in place of the objective's.
        """
        session = self._session or self._training()
        if train_set is not None and train_set is not session.datasets[0]:
            session.replace_set(0, _dataset(train_set, "Training"))
            self.train_set = train_set
        if fobj is not None and session.has_own_gradients:
            self.reset_parameter({"objective": "none"})
        return session.update(fobj)

    def rollback_one_iter(self) -> Self:
        """Undo the last round."""
        if self._session is None:
            del self._forest.trees[-self._forest.n_outputs :]
        else:
            self._session.trainer.rollback()
        return self

    def reset_parameter(self, params: Mapping[str, Any]) -> Self:
        """Change parameters for the rounds to come."""
        if self._session is not None:
            self._session.reset(params)
        else:
            self._resolve(overlay(self.params, params))
        self.params = overlay(self.params, params)
        self._device = overlay(self._device, default_device(params))
        return self

    def add_valid(self, data: Dataset, name: str) -> Self:
        self._training().add_validation(_dataset(data, "Validation"))
        self.valid_sets.append(data)
        self.name_valid_sets.append(name)
        return self

    def set_train_data_name(self, name: str) -> Self:
        self._train_data_name = name
        return self

    def eval(self, data: Dataset, name: str, feval: Metrics = None) -> list[EvalResult]:
        """Measure a Dataset, which becomes a validation set if it is new.

        `feval(predictions, data)` returns (name, value, higher_is_better), or a list of such; it may be a list too.
        """
        if not isinstance(data, Dataset):
            raise TypeError("Can only eval for Dataset instance")
        session = self._training()
        if data not in session.datasets:
            self.add_valid(data, name)
        return with_distinct_names(session.evaluate(session.datasets.index(data), name, feval))

    def eval_train(self, feval: Metrics = None) -> list[EvalResult]:
        return with_distinct_names(self._training().evaluate(0, self._train_data_name, feval))

    def eval_valid(self, feval: Metrics = None) -> list[EvalResult]:
        results = []
        for index, name in enumerate(self.name_valid_sets, 1):
            results += with_distinct_names(self._training().evaluate(index, name, feval))
        return results

    def free_dataset(self) -> Self:
        """End training, and let go of the data and of the device's memory."""
        self._finished, self._session = self._forest, None
        self.name_valid_sets = []
        for name in ("train_set", "valid_sets"):
            vars(self).pop(name, None)
        return self

    def refit(
        self,
        data: Any,
        label: Any,
        decay_rate: float = 0.9,
        reference: Dataset | None = None,
        weight: Any = None,
        group: Any = None,
        init_score: Any = None,
        feature_name: Any = "auto",
        categorical_feature: Any = "auto",
        dataset_params: Mapping[str, Any] | None = None,
        free_raw_data: bool = True,
        validate_features: bool = BY_NAME,
        **kwargs: Any,
    ) -> Booster:
        """A new Booster with these splits, whose leaves are `decay_rate * old + (1 - decay_rate) * fitted to data`."""
        from emberboost.boosting.refitting import refit

        forest, schema = self._forest, self.schema
        forest.require_plain("refit")
        if not forest.objective:
            raise InputError("Cannot refit due to null objective function: the model was trained with a custom one.")
        if not isinstance(categorical_feature, str) or categorical_feature != "auto":
            if find_features(categorical_feature, schema.feature_names) != schema.categorical:
                raise InputError("Using refit() to change which columns are treated as categorical is not supported.")
        given = overlay(without(self.params, *_OF_THE_FIRST_RUN), dataset_params or {})
        given = overlay(given, {"categorical_column": list(schema.categorical), "refit_decay_rate": decay_rate})
        params = self._resolve(overlay(without(given, "device_type"), overlay(self._device, kwargs)))
        init_score = schema.offset if init_score is None else init_score
        fields = {"label": label, "weight": weight, "group": group, "init_score": init_score}
        if any(isinstance(value, str) for value in fields.values()):
            data, found = Dataset(data, **fields)._open({}, schema)
            label, weight, group, init_score = (found[name] if isinstance(x, str) else x for name, x in fields.items())
        data = open_source(data) if is_stream(data) else data  # The refitted Booster's Dataset may read it again.
        rows = prediction_table(data, schema, params, False, validate_features)
        targets = read_targets(rows.n_rows, label, weight, init_score, group)
        leaves = to_host(self._get_predictor().predict(rows, params, pred_leaf=True))

        refitted = Booster._around(refit(forest, leaves, targets, params, rows), given)
        refitted._device, refitted.best_iteration = self._device, self.best_iteration
        refitted.train_set = Dataset(
            data, label, reference, weight, group, init_score, feature_name, categorical_feature, given, free_raw_data
        )
        return refitted

    def set_network(
        self, machines: Any, local_listen_port: int = 12400, listen_time_out: int = 120, num_machines: int = 1
    ) -> Self:
        """Refuses more than one machine: Emberboost opens no sockets of its own."""
        resolve_params({"num_machines": num_machines})
        return self

    def free_network(self) -> Self:
        return self

    # Prediction

    def predict(
        self,
        data: Any,
        start_iteration: int = 0,
        num_iteration: int | None = None,
        raw_score: bool = False,
        pred_leaf: bool = False,
        pred_contrib: bool = False,
        data_has_header: bool = False,
        validate_features: bool = BY_NAME,
        *,
        pred_interactions: bool = False,
        init_score: Any = None,
        **kwargs: Any,
    ) -> Any:
        """Predict for anything that a Dataset takes, or for one row as a flat array, a list or a dict.

        num_iteration: how many rounds to use. None means up to the best iteration, if there is one; 0 or less, all.
        raw_score, pred_leaf, pred_contrib, pred_interactions: give scores before the objective's transform, leaf
            numbers, SHAP values (the expected value last) or SHAP interaction values instead.
        validate_features: True insists that a frame has exactly the training columns, in their order. False lets a
            renamed column stand in by its position. By default, columns match by name.
        init_score: added to the raw scores, and to the expected value among SHAP values: what a Dataset takes, or one
            number. By default it is the column that training named as its init_score, if there was one.
        kwargs: prediction and device parameters, such as `device_type`, `num_threads` and `pred_early_stop`.
        """
        if self._session is not None or (predictor := self._predictor) is None:
            predictor = self._get_predictor()
        if (
            type(data) is np.ndarray
            and data.shape == self._row_shape
            and not (pred_leaf or pred_contrib or pred_interactions)
            and init_score is None
            and data.dtype.kind == "f"
            and (not kwargs or suits_one_row(kwargs))
        ):
            return predictor.predict_row(data, start_iteration, self._count(start_iteration, num_iteration), raw_score)

        params = prediction_params(self._device, kwargs)
        raw_score, pred_leaf = raw_score or params.predict_raw_score, pred_leaf or params.predict_leaf_index
        forest = predictor.forest
        schema = forest.input_schema.for_one_reading() if forest.derived and not holds_codes(data) else None
        rows, offsets = prediction_input(
            data, forest, params, data_has_header, validate_features, 0 if pred_leaf else init_score, schema
        )
        if forest.derived:
            rows = predictor.with_derived(rows, params, schema)
        start = start_iteration or params.start_iteration_predict
        if num_iteration is None and params.num_iteration_predict > 0:
            num_iteration = params.num_iteration_predict
        count, is_strict = self._count(start, num_iteration), lookup(kwargs, "device_type") is not None
        pred_contrib = pred_contrib or params.predict_contrib
        if (
            pred_contrib
            and not (pred_leaf or pred_interactions)
            and isinstance(rows, SparseTable)
            and hasattr(data, "tocsr")
        ):
            matrices = predictor.sparse_contributions(rows, params, start, count, is_strict, raw_score, offsets)
            if getattr(data, "format", None) == "csc":
                matrices = [matrix.tocsc() for matrix in matrices]
            return matrices if len(matrices) > 1 else matrices[0]
        kinds = raw_score, pred_leaf, pred_contrib, pred_interactions
        return predictor.predict(rows, params, start, count, *kinds, strict_device=is_strict, offsets=offsets)

    # Saving and loading

    def save_model(
        self,
        filename: FilePath,
        num_iteration: int | None = None,
        start_iteration: int = 0,
        importance_type: str = "split",
    ) -> Self:
        """Write the model, by default up to the best iteration. A failure leaves an old file whole.

        The format is LightGBM's text, unless the name's suffix stands for another: that is written, or refused.
        """
        forest = replace(self._forest, best_iteration=max(self.best_iteration, 0))
        save_forest(forest, filename, forest.rounds(start_iteration, self._count(0, num_iteration)), importance_type)
        return self

    def model_to_string(
        self, num_iteration: int | None = None, start_iteration: int = 0, importance_type: str = "split"
    ) -> str:
        forest = replace(self._forest, best_iteration=max(self.best_iteration, 0))
        return model.write_text(forest, start_iteration, self._count(0, num_iteration), importance_type)

    def model_from_string(self, model_str: str) -> Self:
        """Replace the model with the one in this text."""
        forest, device = model.read_model(model_str), self._device
        self.free_dataset()._load(forest)
        self._device = device
        return self

    def dump_model(
        self,
        num_iteration: int | None = None,
        start_iteration: int = 0,
        importance_type: str = "split",
        object_hook: Callable[[dict[str, Any]], Any] | None = None,
    ) -> dict[str, Any]:
        """The model as nested dicts, each passed through `object_hook` as `json.loads` would."""
        dumped = model.dump(self._forest, start_iteration, self._count(0, num_iteration), importance_type)
        if object_hook is None:
            return dumped
        import json

        return json.loads(json.dumps(dumped), object_hook=object_hook)

    def save_config(self) -> str:
        """Every parameter's value, as JSON."""
        return write_config(self._session.params if self._session else self._resolve(self.params))

    def load_config(self, config: str | bytes) -> Self:
        """Take the parameters from what `save_config` returned, for the rounds to come. The trees stay as they are."""
        wanted = self._resolve(read_config(config))
        current = self._session.params if self._session else self._resolve(self.params)
        if wanted.num_class != current.num_class and self.num_trees() > 0:
            raise InputError(f"The configuration has num_class={wanted.num_class}; the model has {current.num_class}.")
        changes = {name: as_lists(value) for name, value in vars(wanted).items() if name in table.SPECS}
        if self._session is not None and self.num_trees() == 0:  # Nothing is fixed before the first round.
            datasets, names = self._session.datasets, self.name_valid_sets
            self._start(changes, datasets[0], None)
            for dataset, name in zip(datasets[1:], names, strict=True):
                self.add_valid(dataset, name)
            return self
        emptied: dict[str, Any] = {name: [] for name in by_main_name(self.params) if name not in changes}
        self.reset_parameter(changes | emptied)
        self._forest.parameters = to_saved(wanted)
        return self

    # The trees

    def current_iteration(self) -> int:
        return self._forest.n_rounds

    def num_trees(self) -> int:
        return len(self._forest.trees)

    def num_model_per_iteration(self) -> int:
        return self._forest.n_outputs

    def num_feature(self) -> int:
        return self._forest.n_features

    def feature_name(self) -> list[str]:
        return list(self.schema.feature_names)

    def lower_bound(self) -> float:
        return self._forest.lower_bound()

    def upper_bound(self) -> float:
        return self._forest.upper_bound()

    def feature_importance(self, importance_type: str = "split", iteration: int | None = None) -> NDArray[Any]:
        """For each feature, its number of splits ("split") or their total gain ("gain")."""
        return self._forest.feature_importance(importance_type, self._count(0, iteration))

    def get_split_value_histogram(self, feature: int | str, bins: Any = None, xgboost_style: bool = False) -> Any:
        """The thresholds used for a feature, as `numpy.histogram` gives them or as a table of non-empty bins."""
        return inspection.split_value_histogram(self._forest, self.best_iteration, feature, bins, xgboost_style)

    def trees_to_dataframe(self) -> Any:
        """A pandas frame with a row for each node."""
        return inspection.nodes_frame(self.dump_model())

    def get_leaf_output(self, tree_id: int, leaf_id: int) -> float:
        return float(self._tree_with_leaf(tree_id, leaf_id).leaves["value"][leaf_id])

    def set_leaf_output(self, tree_id: int, leaf_id: int, value: float) -> Self:
        """Change a leaf's value. In mid-training the scores follow it."""
        tree = self._tree_with_leaf(tree_id, leaf_id)
        if not math.isfinite(value):
            raise InputError(f"A leaf's value must be finite, not {value}.")
        if self._session is None:
            self._forest.trees[tree_id] = tree.with_leaf_value(leaf_id, value)
        else:
            self._session.set_leaf_output(tree_id, leaf_id, float(value))
        return self

    def shuffle_models(self, start_iteration: int = 0, end_iteration: int = -1) -> Self:
        """Put the rounds in this range into another order, the same on every call. It ends training."""
        forest = self.free_dataset()._forest
        start, width = max(start_iteration, 0), forest.n_outputs
        stop = forest.n_rounds if end_iteration <= 0 else min(end_iteration, forest.n_rounds)
        order = start + np.random.RandomState(0).permutation(max(stop - start, 0))
        shuffled = [forest.trees[first + output] for first in order * width for output in range(width)]
        forest.trees[start * width : start * width + len(shuffled)] = shuffled
        return self

    @property
    def schema(self) -> Schema:
        """The names and kinds of the training columns, and the labels of their categories."""
        return self._forest.input_schema

    @property
    def pandas_categorical(self) -> list[list[Any]] | None:
        return self.schema.pandas_categorical

    @pandas_categorical.setter
    def pandas_categorical(self, labels: list[list[Any]] | None) -> None:
        if labels != self.pandas_categorical:
            self._forest.schema = Schema.from_lightgbm(self.schema.feature_names, self.schema.categorical, labels)

    @property
    def class_labels(self) -> list[Any] | None:
        """What classes 0, 1, ... stand for, if known. Saved with the model."""
        return self._forest.class_labels

    @class_labels.setter
    def class_labels(self, labels: list[Any] | None) -> None:
        self._forest.class_labels = labels

    @property
    def attributes(self) -> dict[str, Any]:
        """Any JSON values put here are saved with the model."""
        return self._forest.attributes

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in vars(self).items() if name not in _NOT_PICKLED}
        # A function may not be picklable, and the trees do not need it.
        state["params"] = {key: "none" if callable(value) else value for key, value in self.params.items()}
        return self._stamp(state | {"name_valid_sets": [], "_handle": self.model_to_string(num_iteration=-1)})

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = self._unstamp(state)
        self._clear()
        self._load(model.read_model(state.pop("_handle")))  # LightGBM's pickles keep the text under this key too.
        vars(self).update(state, name_valid_sets=[])

    def __copy__(self) -> Self:
        return self.__deepcopy__({})

    def __deepcopy__(self, memo: dict[int, Any] | None) -> Self:
        from copy import deepcopy

        twin = object.__new__(type(self))
        state = deepcopy({name: value for name, value in vars(self).items() if name not in _NOT_PICKLED}, memo)
        vars(twin).update(state, name_valid_sets=[], _session=None, _predictor=None, _finished=self._forest.copy())
        return twin

    @classmethod
    def _continuing(
        cls, params: Mapping[str, Any], train_set: Dataset, init_forest: Forest | None, together: Together | None = None
    ) -> Self:
        booster = object.__new__(cls)
        booster._clear()
        booster._start(params, train_set, init_forest, together)
        return booster

    @classmethod
    def _around(cls, forest: Forest, params: dict[str, Any]) -> Self:
        booster = object.__new__(cls)
        booster._clear()
        booster._finished, booster.params = forest, params
        return booster

    @property
    def _forest(self) -> Forest:
        return self._finished if self._session is None else self._session.trainer.forest

    def _clear(self) -> None:
        self.best_iteration = -1
        self.best_score: dict[str, dict[str, float]] = {}
        self.name_valid_sets = []
        self._train_data_name = "training"
        self._session = None
        self._predictor: Predictor | None = None
        self._row_shape: tuple[int, int] | None = None
        self._device = {}

    def _start(
        self,
        params: Mapping[str, Any],
        train_set: Dataset,
        init_forest: Forest | None,
        together: Together | None = None,
    ) -> None:
        self._session = Session(params, _dataset(train_set, "Training"), init_forest, together)
        self.params = overlay(self._session.given, {"objective": "none"} if self._session.objective else {})
        self.train_set = train_set
        self.valid_sets: list[Dataset] = []
        self.name_valid_sets = []
        self._device, self._predictor = default_device(params), None

    def _load(self, forest: Forest) -> None:
        self._finished, self._predictor = forest, None
        self.best_iteration = forest.best_iteration or -1
        self.params = without(from_saved(forest.parameters), "device_type")
        if "categorical_feature" in self.params:
            self.params["categorical_feature"] = list(forest.schema.categorical)

    def _training(self) -> Session:
        if self._session is None:
            if not hasattr(self, "train_set"):
                raise LightGBMError(
                    "This Booster holds no training data. Pass keep_training_booster=True to train(), "
                    "or go on with train(..., init_model=booster)."
                )
            self._start(self.params, self.train_set, self._finished)  # A refitted Booster starts training on demand.
        assert self._session is not None
        return self._session

    def _resolve(self, mapping: Mapping[str, Any]) -> Params:
        return resolve_params(without(mapping, *_OF_THE_FIRST_RUN), self.schema.feature_names, warn=False)

    def _get_predictor(self) -> Predictor:
        forest = self._forest
        if self._predictor is None:
            from emberboost.predict import Predictor

            is_bare = forest.schema.offset is None and not forest.schema.id_features  # A row needs no reading.
            self._row_shape, self._predictor = (1, forest.n_features) if is_bare else None, Predictor(forest)
        return self._predictor

    def _count(self, start_iteration: int, num_iteration: int | None) -> int:
        if num_iteration is not None:
            return num_iteration
        return self.best_iteration if start_iteration <= 0 else -1

    def _tree_with_leaf(self, tree_id: int, leaf_id: int) -> Tree:
        trees = self._forest.trees
        if not 0 <= operator.index(tree_id) < len(trees):
            raise InputError(f"tree_id is {tree_id}, but the model has {len(trees)} trees.")
        if not 0 <= operator.index(leaf_id) < trees[tree_id].n_leaves:
            raise InputError(f"leaf_id is {leaf_id}, but tree {tree_id} has {trees[tree_id].n_leaves} leaves.")
        return trees[tree_id]


def _dataset(data: Any, role: str) -> Dataset:
    if not isinstance(data, Dataset):
        raise TypeError(f"{role} data should be Dataset instance, met {type(data).__name__}")
    return data
