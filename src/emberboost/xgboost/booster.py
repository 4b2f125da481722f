"""A model with its settings: in training, trained or loaded."""

from __future__ import annotations

import json
import operator
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import numpy as np

from emberboost.api.pickling import Stored
from emberboost.api.predicting import default_device, prediction_params
from emberboost.api.saving import save_forest
from emberboost.base import log
from emberboost.base.device_arrays import to_host
from emberboost.base.errors import InputError
from emberboost.base.files import FilePath, atomic_write, checked_suffix, write_text_file
from emberboost.data.table import Table
from emberboost.model import xgboost_dumps as dumps
from emberboost.model.files import read_as_stored, read_model, read_model_file
from emberboost.model.ubjson import read_ubjson
from emberboost.model.xgboost_file import write_xgboost
from emberboost.model.xgboost_model import XGBoostModel, from_forest
from emberboost.model.xgboost_objectives import OBJECTIVES
from emberboost.params import Params
from emberboost.xgboost import parameters
from emberboost.xgboost.arguments import or_by_position
from emberboost.xgboost.config import Messages
from emberboost.xgboost.configuration import read_config, write_config
from emberboost.xgboost.features import Categories, Features, read_features
from emberboost.xgboost.fitting import Fit, measure
from emberboost.xgboost.matrix import DMatrix, margin_of
from emberboost.xgboost.objective import Objective, TreeObjective
from emberboost.xgboost.predicting import RoundsPredictor, shaped, transformed

Evals = Sequence[tuple[DMatrix, str]]
Result = tuple[str, str, Any]  # The names of the data and of the metric, and its value.

OF_EARLY_STOPPING = ("best_iteration", "best_score")
_KEPT_PREDICTORS = 4
_RUNNING = ("_model", "_fit", "_predictors", "_planned_rounds")


class Booster(Stored):
    """`cache` lists matrices whose features the model takes. `model_file` is a path, bytes or another Booster."""

    _public_prefix = "xgboost."
    _planned_rounds = 100
    _predictors: dict[range, RoundsPredictor]

    def __init__(self, params: Any = None, cache: Sequence[DMatrix] | None = None, model_file: Any = None) -> None:
        self._given: parameters.Settings = {}
        self._unknown: list[str] = []  # Names that are no parameter's, until a fit reports them.
        self._adopt(XGBoostModel(n_features=0, base_score=np.full(1, 0.5, np.float32), objective="reg:squarederror"))
        if isinstance(model_file, Booster):
            self._given = dict(model_file._given)
            self._adopt(model_file._model.copy())
        elif model_file is not None:
            self.load_model(model_file)
        for data in cache or ():
            self._take_features(_matrix(data)._features)
        self.set_param(params)

    # Settings

    def set_param(self, params: Any, value: Any = None) -> None:
        """Change parameters, given as a dict, as a list of pairs, or as one name and its value."""
        given, unknown = parameters.with_changes(self._given, parameters.as_pairs(params, value))
        settings, model = parameters.completed(given), self._model
        name, base_score = settings["objective"], np.array(settings["base_score"], np.float32)
        if model.rounds and len(base_score) not in (0, 1, model.n_outputs):
            raise InputError(f"base_score needs one value or {model.n_outputs}, not {len(base_score)}.")
        if len(base_score) and not np.isfinite(OBJECTIVES[name].margins(base_score)).all():
            raise InputError(f"base_score={settings['base_score']} is out of range for objective={name}.")
        if len(base_score):
            model.base_score = np.resize(base_score, model.n_outputs if model.rounds else len(base_score))
        model.objective = name
        model.settings = {key: settings[key] for key in OBJECTIVES[name].settings}
        self._given, self._settings, self._predictors = given, settings, {}
        self._unknown += unknown

    def save_config(self) -> str:
        return write_config(self._settings, self._model)

    def load_config(self, config: str) -> None:
        pairs = read_config(config)
        self._given.pop("eval_metric", None)
        self.set_param(pairs)

    def attr(self, key: str) -> str | None:
        return self._model.attributes.get(key)

    def attributes(self) -> dict[str, str]:
        return dict(self._model.attributes)

    def set_attr(self, **kwargs: Any) -> None:
        """Store text with the model. None removes an entry."""
        merged = self._model.attributes | kwargs
        self._model.attributes = {key: str(value) for key, value in merged.items() if value is not None}

    @property
    def best_iteration(self) -> int:
        return int(self._of_early_stopping("best_iteration"))

    @best_iteration.setter
    def best_iteration(self, iteration: int) -> None:
        self.set_attr(best_iteration=iteration)

    @property
    def best_score(self) -> float:
        return float(self._of_early_stopping("best_score"))

    @best_score.setter
    def best_score(self, score: float) -> None:
        self.set_attr(best_score=score)

    @property
    def feature_names(self) -> list[str] | None:
        return self._model.feature_names and list(self._model.feature_names)

    @feature_names.setter
    def feature_names(self, names: Sequence[str] | None) -> None:
        self._model.feature_names = None if names is None else list(map(str, names))

    @property
    def feature_types(self) -> list[str] | None:
        return self._model.feature_types and list(self._model.feature_types)

    @feature_types.setter
    def feature_types(self, types: Sequence[str] | None) -> None:
        self._model.feature_types = None if types is None else list(map(str, types))

    def get_categories(self, export_to_arrow: bool = False) -> Categories:
        return Categories(self._model.labels, [name for name, _ in dumps.feature_map(self._model, "")], export_to_arrow)

    def num_boosted_rounds(self) -> int:
        return len(self._model.rounds)

    def num_features(self) -> int:
        return self._model.n_features

    # Training

    def update(self, dtrain: DMatrix, iteration: int, fobj: Any = None) -> None:
        """Add a round. `fobj(raw_scores, dtrain)` returns gradients and hessians in place of the objective's."""
        if fobj is not None:
            return self.boost(dtrain, iteration, fobj=fobj)
        with self._messages():
            self._fit_on(dtrain, is_custom=False).update(self._settings)

    @or_by_position
    def boost(self, dtrain: DMatrix, iteration: int, *, grad: Any = None, hess: Any = None, fobj: Any = None) -> None:
        """Add a round from these gradients and hessians, or from those that `fobj` returns."""
        if (fobj is None) == (grad is None or hess is None):
            raise InputError("Pass either grad and hess, or fobj.")
        with self._messages():
            fit = self._fit_on(dtrain, is_custom=True)
        if fobj is not None:
            scores = shaped(fit.margins(dtrain, to_fit=True))
            grad, hess = fobj(iteration, scores, dtrain) if isinstance(fobj, Objective) else fobj(scores, dtrain)
        if isinstance(fobj, TreeObjective) and fobj.split_grad(iteration, grad, hess) is not None:
            log.caution("Splits are chosen by the full gradients here, not by those of split_grad.")
        with self._messages():
            fit.update(self._settings, (grad, hess))

    def eval_set(self, evals: Evals, iteration: int = 0, feval: Any = None, output_margin: bool = True) -> str:
        """Measure each (data, name). `feval(predictions, data)` returns (name, value), or a list of such."""
        results = self._evaluate(evals, feval, output_margin)
        return f"[{iteration}]" + "".join(f"\t{data}-{metric}:{value:.17f}" for data, metric, value in results)

    def eval(self, data: DMatrix, name: str = "eval", iteration: int = 0) -> str:
        return self.eval_set([(data, name)], iteration)

    def reset(self) -> Self:
        """End training, and let go of the data and of the device's memory."""
        self._adopt(self._model if self._fit is None else self._fit.finished())
        return self

    # Prediction

    @or_by_position
    def predict(
        self,
        data: DMatrix,
        *,
        output_margin: bool = False,
        pred_leaf: bool = False,
        pred_contribs: bool = False,
        approx_contribs: bool = False,
        pred_interactions: bool = False,
        validate_features: bool = True,
        training: bool = False,
        iteration_range: tuple[int, int] = (0, 0),
        strict_shape: bool = False,
    ) -> Any:
        """Predict with the rounds in `iteration_range`, whose end of 0 means all.

        pred_leaf, pred_contribs, pred_interactions: give each tree's node, SHAP values or SHAP interactions instead.
        strict_shape: keep the axes that have one entry.
        """
        features = _matrix(data)._values()
        if pred_leaf and (pred_contribs or pred_interactions):
            raise InputError("Ask for leaves or for contributions, not for both at once.")
        if training and parameters.has_dropout(self._settings):
            raise InputError("predict(training=True) cannot drop trees here. Pass the objective as obj or fobj.")
        table, predictor = self._table(features, validate_features, needs_names=True), self._predictor(iteration_range)
        if pred_leaf:
            return predictor.leaves(table, self._device(), strict_shape)
        margin = margin_of(data._fields.get("base_margin"), table.n_rows, self._model.n_outputs)
        if pred_contribs or pred_interactions:
            values = predictor.contributions(table, self._device(), margin, pred_interactions, approx_contribs)
        else:
            values = to_host(predictor.values(table, self._device(), margin, output_margin))
        return shaped(values, strict_shape)

    @or_by_position
    def inplace_predict(
        self,
        data: Any,
        *,
        iteration_range: tuple[int, int] = (0, 0),
        predict_type: str = "value",
        missing: float = np.nan,
        validate_features: bool = True,
        base_margin: Any = None,
        strict_shape: bool = False,
    ) -> Any:
        """Predict for an array, a frame or a sparse matrix. Data on a device gives a result there."""
        if predict_type not in ("value", "margin"):
            raise InputError(f"predict_type must be 'value' or 'margin', not {predict_type!r}.")
        if isinstance(data, np.ndarray) and data.ndim == 1:  # One feature's values, or else one row.
            data = data[:, None] if self.num_features() == 1 else data[None, :]
        table = self._table(read_features(data, missing), validate_features, needs_names=False)
        margin = margin_of(base_margin, table.n_rows, self._model.n_outputs)
        values = self._predictor(iteration_range).values(table, self._device(), margin, predict_type == "margin")
        return shaped(values, strict_shape)

    # Saving and loading

    def save_raw(self, raw_format: str = "ubj") -> bytearray:
        if raw_format not in ("json", "ubj"):
            raise InputError(f"Unknown model format: {raw_format!r}. Choose json or ubj.")
        self._require_features()
        for name in ("feature_names", "feature_types"):
            if len(getattr(self, name) or range(self.num_features())) != self.num_features():
                raise InputError(f"{name} must have an entry for each of the {self.num_features()} features.")
        return bytearray(write_xgboost(self._model.for_storage(), as_json=raw_format == "json"))

    def save_model(self, fname: FilePath) -> None:
        """Write XGBoost's JSON for .json, ONNX for .onnx, and else UBJSON. A failure leaves an old file whole."""
        suffix = checked_suffix(fname, "the model", (".json", ".ubj", ".onnx"))
        if suffix == ".onnx":
            forest = read_model(self.save_raw())
            return save_forest(forest, fname, forest.rounds(0, -1))
        if suffix not in (".json", ".ubj"):
            log.caution("Saving model in the UBJSON format, as the name ends in neither .json nor .ubj.")
        content = self.save_raw("json" if suffix == ".json" else "ubj")
        with atomic_write(fname, "the model") as file:
            file.write(content)

    def load_model(self, fname: FilePath | bytes | bytearray) -> None:
        """Load XGBoost's JSON or UBJSON, or LightGBM's text. The content tells which."""
        if not isinstance(fname, str | os.PathLike | bytes | bytearray):
            raise TypeError(f"The model must be a path or bytes, not {type(fname).__name__}.")
        model = read_as_stored(fname if isinstance(fname, bytes | bytearray) else read_model_file(fname))
        model = model if isinstance(model, XGBoostModel) else from_forest(model, model.rounds())
        stored = model.settings | {"objective": model.objective}
        stored["num_class"] = model.n_outputs * model.objective.startswith("multi:")
        stored["num_parallel_tree"] = model.n_parallel
        self._given.pop("base_score", None)
        self._adopt(model)
        self.set_param(stored)

    def copy(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _given=dict(self._given), _unknown=list(self._unknown))
        twin._adopt(self._model.copy())
        return twin

    def __copy__(self) -> Self:
        return self.copy()

    def __deepcopy__(self, memo: Any) -> Self:
        return self.copy()

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in vars(self).items() if name not in (*_RUNNING, "_settings")}
        return self._stamp(state | {"handle": self.save_raw() if self.num_features() else None})

    def __setstate__(self, state: dict[str, Any]) -> None:
        """XGBoost's own pickles open too. Their handle holds the configuration beside the model."""
        state = self._unstamp(state)
        Booster.__init__(self, model_file=(handle := state.pop("handle")))
        if "_given" not in state and handle and "Config" in (document := read_ubjson(bytes(handle))):
            self.set_param(read_config(document["Config"]))
        vars(self).update(state)
        self.set_param(None)

    def __getitem__(self, rounds: Any) -> Self:
        """A Booster with one round or a slice of them, and the same base score."""
        if isinstance(rounds, tuple):
            raise InputError("A Booster can be sliced along one dimension only.")
        if not isinstance(rounds, slice):
            rounds = slice(None) if rounds is Ellipsis else slice(operator.index(rounds), operator.index(rounds) + 1)
        n_rounds = self.num_boosted_rounds()
        start, stop, step = rounds.start or 0, rounds.stop, 1 if rounds.step is None else rounds.step
        stop = n_rounds if stop is None else stop
        if start < 0 or step < 1:
            raise InputError(f"A slice needs a start >= 0 and a step >= 1, not {rounds}.")
        if stop <= start and n_rounds:
            raise InputError(f"{'Empty slice' if stop == start else 'Invalid slice'}: {start} to {stop}.")
        if stop > n_rounds:
            raise IndexError(f"The slice ends at {stop}, but the model has {n_rounds} rounds.")
        part = self.copy()
        part._adopt(part._model.sliced(range(start, stop, step)))
        part.set_attr(**dict.fromkeys(OF_EARLY_STOPPING))
        return part

    def __iter__(self) -> Iterator[Self]:
        return (self[number] for number in range(self.num_boosted_rounds()))

    # The trees

    def get_dump(self, fmap: FilePath = "", with_stats: bool = False, dump_format: str = "text") -> list[str]:
        """Each tree as "text", "json" or "dot". Graphviz's style may follow as JSON, after "dot:"."""
        kind, _, style = dump_format.partition(":")
        writers: dict[str, Callable[..., str]] = {"text": dumps.as_text, "json": dumps.as_json, "dot": dumps.as_dot}
        if kind not in writers:
            raise InputError(f"dump_format must be text, json or dot, not {dump_format!r}.")
        options = [json.loads(style)] if style else []
        return [writers[kind](nodes, with_stats, *options) for _, nodes in dumps.trees_of(self._model, fmap)]

    def dump_model(self, fout: Any, fmap: FilePath = "", with_stats: bool = False, dump_format: str = "text") -> None:
        """Write `get_dump` to a path or an open file. A dump cannot be loaded again."""
        trees = self.get_dump(fmap, with_stats, dump_format)
        text = "".join(f"booster[{number}]:\n{tree}" for number, tree in enumerate(trees))
        text = "[\n" + ",\n".join(trees) + "\n]" if dump_format == "json" else text
        if hasattr(fout, "write"):
            fout.write(text)
        else:
            write_text_file(fout, text, "the dump")

    def get_score(self, fmap: FilePath = "", importance_type: str = "weight") -> dict[str, float]:
        """For each feature with splits: their number ("weight"), "gain", "cover", "total_gain" or "total_cover"."""
        scores, features = self._model.importances(importance_type), dumps.feature_map(self._model, fmap)
        return {features[at][0]: float(scores[at]) for at in np.flatnonzero(self._model.importances("weight"))}

    def get_fscore(self, fmap: FilePath = "") -> dict[str, float]:
        return self.get_score(fmap)

    def trees_to_dataframe(self, fmap: FilePath = "") -> Any:
        return dumps.as_frame(self._model, fmap)

    def get_split_value_histogram(
        self, feature: str, fmap: FilePath = "", bins: int | None = None, as_pandas: bool = True
    ) -> Any:
        """The upper edge and the count of each non-empty bin of a feature's thresholds."""
        if (feature, "c") in dumps.feature_map(self._model, fmap):
            raise InputError(f"{feature!r} is categorical, so it doesn't have thresholds.")
        nodes = [node for _, own in dumps.trees_of(self._model, fmap) for node in own if node.feature == feature]
        values = [node.condition for node in nodes if node.condition is not None]
        counts, edges = np.histogram(values, max(min(len(set(values)), np.inf if bins is None else bins), 1))
        table = np.column_stack([edges[1:], counts])[counts > 0]
        if not as_pandas:
            return table
        import pandas

        return pandas.DataFrame(table, columns=["SplitValue", "Count"])

    def _adopt(self, model: XGBoostModel) -> None:
        self._model = model
        self._fit: Fit | None = None
        self._predictors = {}

    def _messages(self) -> Messages:
        return Messages(self._given.get("verbosity"))

    def _of_early_stopping(self, name: str) -> str:
        if name not in self._model.attributes:
            raise AttributeError(f"`{name}` is only defined when early stopping is used.")
        return self._model.attributes[name]

    def _require_features(self) -> None:
        if not self.num_features():
            raise InputError("This Booster has no model yet. Train it, or call load_model.")

    def _take_features(self, features: Features) -> None:
        """The first data describes the model's features, and later data must agree."""
        model = self._model
        model.n_features = model.n_features or features.table.n_features
        if features.labels and not model.labels and not model.splits_categories:
            model.labels = dict(features.labels)
        if features.table.n_features == model.n_features:
            model.feature_names = model.feature_names or features.names
            model.feature_types = model.feature_types or features.types
        self._check(features, needs_names=True)

    def _check(self, features: Features, needs_names: bool) -> None:
        expected, names = self._model.feature_names, features.names
        if expected and names != expected and (names or needs_names):
            absent, extra = (
                [x for x in expected if x not in (names or ())],
                [x for x in names or () if x not in expected],
            )
            detail = f"it lacks {absent[:10]} and has {extra[:10]}" if absent or extra else "they are in another order"
            raise InputError(f"feature_names mismatch: the data needs the columns of training, but {detail}.")

    def _table(self, features: Features, validate_features: bool, needs_names: bool) -> Table:
        self._require_features()
        if validate_features and features.table.n_rows:
            self._check(features, needs_names)
        return features.as_read_by(self._model).table

    def _device(self) -> Params:
        given = parameters.device_params(self._settings)
        return prediction_params(default_device(given) | {"num_threads": given["num_threads"]}, {})

    def _predictor(self, iteration_range: tuple[int, int] | None) -> RoundsPredictor:
        (start, stop), n_rounds = iteration_range or (0, 0), self.num_boosted_rounds()
        if not 0 <= start <= (stop or n_rounds) <= n_rounds:
            raise InputError(f"iteration_range {iteration_range} lies outside the model's {n_rounds} rounds.")
        rounds, kept = range(start, stop or n_rounds), self._predictors
        if rounds not in kept:
            kept = dict(list(kept.items())[1 - _KEPT_PREDICTORS :]) | {rounds: RoundsPredictor(self._model, rounds)}
            self._predictors = kept
        return kept[rounds]

    def _fit_on(self, dtrain: DMatrix, is_custom: bool) -> Fit:
        self._predictors = {}
        if not (self._fit and self._fit.is_current(self._settings) and self._fit.trains_on(dtrain, is_custom)):
            self.reset()._take_features(_matrix(dtrain)._features)
            parameters.report_unused(self._given, self._unknown)
            self._unknown = []
            self._fit = Fit(self._model, self._settings, dtrain, is_custom, self._planned_rounds)
        return self._fit

    def _evaluate(self, evals: Evals, feval: Any, output_margin: bool) -> list[Result]:
        results: list[Result] = []
        for data, name in evals:
            if not isinstance(name, str):
                raise TypeError(f"Each of evals needs a name, not {type(name).__name__}.")
            self._check(_matrix(data)._features, needs_names=True)
            fit = self._fit if self._fit and self._fit.is_current(self._settings) else None
            fit = fit if data.num_row() or data._collective else None
            with self._messages():
                margins: Any = self._margins(data) if fit is None else feval and fit.margins(data)
                values = measure(self._settings, data, margins) if fit is None else fit.evaluate(data)
            results += [(name, *pair) for pair in zip(parameters.metric_names(self._settings), values, strict=True)]
            if feval is not None and (data.num_row() or data._collective):
                returned = feval(shaped(margins if output_margin else transformed(self._model, margins)), data)
                pairs = returned if isinstance(returned, list) else [returned]
                results += [(name, metric, float(value)) for metric, value in pairs]
        return results

    def _margins(self, data: DMatrix) -> Any:
        table = self._table(data._values(), validate_features=False, needs_names=False)
        margin = margin_of(data._fields.get("base_margin"), table.n_rows, self._model.n_outputs)
        return to_host(self._predictor(None).values(table, self._device(), margin, raw=True))


def _matrix(data: Any) -> DMatrix:
    if not isinstance(data, DMatrix):
        raise TypeError(f"Expecting a DMatrix, not {type(data).__name__}.")
    return data
