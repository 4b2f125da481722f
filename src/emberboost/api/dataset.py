"""Training data, binned once and then shared by any number of fits."""

from __future__ import annotations

import operator
import os
from collections.abc import Iterable, Mapping
from copy import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from emberboost.api import fields
from emberboost.api.bins import Bins
from emberboost.api.dataset_file import is_dataset_file, load_dataset, save_dataset
from emberboost.api.dataset_params import DATASET_PARAMS, changed_setting, only, resolve_for_binning
from emberboost.api.pickling import Stored
from emberboost.api.raw_data import distinct_names, join_columns, take_rows
from emberboost.api.raw_source import (
    OpenedStream,
    holds_bins,
    open_path,
    open_table,
    warn_of_unused_columns,
    warn_of_unused_label,
)
from emberboost.base import log
from emberboost.base.errors import InputError, LightGBMError
from emberboost.base.files import FilePath, checked_suffix
from emberboost.base.forking import Lock
from emberboost.data import Schema, Targets, read_training_table
from emberboost.data.inference import check_feature_names, find_features, is_auto
from emberboost.data.sources import is_path, is_stream
from emberboost.params import by_main_name, lookup, overlay

_KEEP_RAW = "after freed raw data. Pass free_raw_data=False to Dataset to keep it."


def _categorical_in(params: Mapping[str, Any]) -> Any:
    return by_main_name(params).get("categorical_feature", "auto")


class Dataset(Stored):
    """Rows to train or validate on. Nothing is read until `construct` or a fit needs it.

    data: an array (NumPy, CuPy, torch), a frame (pandas, polars, Arrow), a sparse matrix, Sequences or a file's path.
        Parquet (a file, a folder or a list of files), Arrow datasets and batch readers are read in passes.
    label, weight, init_score, position: one value a row; `init_score` may have a column for each class.
    group: the size of each query, in the order of the rows.
        Each of these five may instead name a column of the data; for `group`, one of query ids.
    reference: the Dataset whose bin edges and category codes this one shares.
    feature_name, categorical_feature: lists, or "auto" to take them from a frame.
    params: binning and file parameters. Those given to `train` take precedence.
    free_raw_data: drop the reference to `data` once it is binned.
    """

    _collective: Any = None  # Set where these rows are one worker's share.
    _named: Mapping[str, str] = {}  # The column of each field that was given by name.
    _earlier_kinds: Mapping[str, str] = {}  # Of the columns, if a fit resumes an earlier release's checkpoint.
    _was_sorted = False  # Whether this is a subset whose rows were not given in ascending order.
    _stream: OpenedStream | None = None
    _stream_has_fields = False  # Whether `label_column` and the like apply to a stream, as it came without labels.

    _pickle_version = 2

    def __init__(
        self,
        data: Any,
        label: Any = None,
        reference: Dataset | None = None,
        weight: Any = None,
        group: Any = None,
        init_score: Any = None,
        feature_name: Any = "auto",
        categorical_feature: Any = "auto",
        params: Mapping[str, Any] | None = None,
        free_raw_data: bool = True,
        position: Any = None,
    ) -> None:
        self.data = data
        self.label = label
        self.reference = reference
        self.weight = weight
        self.group = group
        self.init_score = init_score
        self.position = position
        self.feature_name = feature_name
        self.categorical_feature = categorical_feature
        self.params = None if params is None else dict(params)
        self.free_raw_data = free_raw_data
        self.used_indices = None
        self.version = 0  # Counts changes to the fields, so that a fit in progress notices them.
        self._bins: Bins | None = None
        self._targets: Targets | None = None
        self._has_label = False
        self._lock = Lock("this Dataset")  # Tuning threads share a Dataset that the first of them constructs.

    @property
    def used_indices(self) -> Any:
        """A subset's rows, as a list."""
        stored = vars(self)["used_indices"]  # An array until it is asked for, as a list takes five times the memory.
        if isinstance(stored, np.ndarray):
            stored = vars(self)["used_indices"] = stored.tolist()
        return stored

    @used_indices.setter
    def used_indices(self, rows: Any) -> None:
        vars(self)["used_indices"] = rows

    @property
    def _is_subset(self) -> bool:
        return vars(self)["used_indices"] is not None

    def construct(self) -> Self:
        """Read and bin the data now."""
        self._build({})
        self._free_raw_data()
        return self

    def create_valid(
        self,
        data: Any,
        label: Any = None,
        weight: Any = None,
        group: Any = None,
        init_score: Any = None,
        params: Mapping[str, Any] | None = None,
        position: Any = None,
    ) -> Dataset:
        """A Dataset of other rows, binned like this one."""
        return Dataset(
            data, label, self, weight, group, init_score, "auto", "auto", params, self.free_raw_data, position
        )

    def subset(self, used_indices: Iterable[int], params: Mapping[str, Any] | None = None) -> Dataset:
        """A Dataset of these rows, in ascending order. It reuses this one's bins."""
        part = Dataset(
            None,
            reference=self,
            feature_name=self.feature_name,
            categorical_feature=self.categorical_feature,
            params=self.params if params is None else params,
            free_raw_data=self.free_raw_data,
        )
        indices = np.asarray(used_indices if hasattr(used_indices, "__array__") else list(used_indices))
        part.used_indices = np.sort(indices) if indices.dtype.kind in "iu" else np.sort(indices).tolist()
        part._was_sorted = not np.array_equal(vars(part)["used_indices"], indices)
        return part

    def save_binary(self, filename: FilePath) -> Self:
        """Save the bins and fields, for `Dataset(filename)` to load."""
        checked_suffix(filename, "the Dataset", [".bin"])
        if isinstance(self.data, str | os.PathLike) and os.path.exists(filename) and not is_dataset_file(filename):
            if os.path.exists(self.data) and os.path.samefile(self.data, filename):
                raise InputError(f"Writing to {filename} would destroy the Dataset's own data. Choose another name.")
        save_dataset(filename, *self.construct()._built("the bins"), self._has_label)
        return self

    def add_features_from(self, other: Dataset) -> Self:
        """Append the columns of another Dataset of the same rows."""
        if self._bins is None or other._bins is None:
            raise InputError("Both source and target Datasets must be constructed before adding features")
        if self.num_data() != other.num_data():
            raise InputError("Cannot add features from other Dataset with a different number of rows")
        ours, theirs = self._bins.schema, other._bins.schema
        schema = replace(ours.joined(theirs), feature_names=distinct_names(ours.feature_names, theirs.feature_names))
        self._bins = replace(self._bins, binned=self._bins.binned.joined(other._bins.binned), schema=schema)
        had_raw_data, self.data = self.data is not None, join_columns(self.data, other.data)
        if had_raw_data and self.data is None:
            log.caution(f"Cannot add features from {type(other.data).__name__} type of raw data, so it is freed.")
        self.reference = self.used_indices = None
        self.feature_name, self.categorical_feature = list(schema.feature_names), list(schema.categorical) or "auto"
        return self

    def get_params(self) -> dict[str, Any]:
        """The parameters that concern the Dataset, as they were spelt."""
        params = only(self.params or {}, DATASET_PARAMS)
        if self._bins is not None and self._bins.schema.categorical:
            params = overlay(params, {"categorical_column": list(self._bins.schema.categorical)})
        return params

    def get_field(self, field_name: str) -> NDArray[Any] | None:
        """A copy of label, weight, init_score, position or group; the last as the boundaries between queries."""
        return copy(fields.get_field(self._built(field_name)[1], fields.check_field_name(field_name)))

    def set_field(self, field_name: str, data: Any) -> Self:
        """Replace a field of a constructed Dataset. None removes it."""
        if self._targets is None:
            raise LightGBMError(f"Cannot set {field_name} before construct dataset")
        name = fields.check_field_name(field_name)
        self._require_known_order(name, data)
        previous, self._targets = self._targets, fields.with_field(self._targets, name, data)
        self._keep_offset_if(previous.init_score)
        setattr(self, name, fields.read_only(fields.get_attribute(self._targets, name)))
        if name == "label":
            self._has_label = data is not None
        self.version += 1
        return self

    def set_label(self, label: Any) -> Self:
        return self._set("label", label)

    def set_weight(self, weight: Any) -> Self:
        return self._set("weight", weight)

    def set_init_score(self, init_score: Any) -> Self:
        return self._set("init_score", init_score)

    def set_group(self, group: Any) -> Self:
        return self._set("group", group)

    def set_position(self, position: Any) -> Self:
        return self._set("position", position)

    def get_label(self) -> Any:
        return self._get("label")

    def get_weight(self) -> Any:
        return self._get("weight")

    def get_init_score(self) -> Any:
        return self._get("init_score")

    def get_group(self) -> Any:
        return self._get("group")

    def get_position(self) -> Any:
        return self._get("position")

    def get_data(self) -> Any:
        """The raw data, if it was kept."""
        self._built("data")
        if self.data is None and self.reference is not None and self._is_subset:
            self.data = take_rows(self.reference.get_data(), self._rows())
        if self.data is None:
            raise LightGBMError(f"Cannot call `get_data` {_KEEP_RAW}")
        return self.data

    def get_feature_name(self) -> list[str]:
        return list(self._built("feature_name")[0].schema.feature_names)

    def set_feature_name(self, feature_name: Any) -> Self:
        if is_auto(feature_name):
            return self
        if self._bins is not None:
            names = check_feature_names(feature_name, self.num_feature())
            self._bins = replace(self._bins, schema=replace(self._bins.schema, feature_names=names))
        self.feature_name = feature_name
        return self

    def set_categorical_feature(self, categorical_feature: Any) -> Self:
        """Choose the categorical columns, by number or name. A constructed Dataset is binned again."""
        if is_auto(categorical_feature):
            return self
        if self._bins is not None and not self._has_categorical(categorical_feature):
            self._discard_bins("set categorical feature")
        self.categorical_feature = categorical_feature
        return self

    def set_reference(self, reference: Dataset) -> Self:
        """Share the bin edges of `reference`. A constructed Dataset is binned again."""
        if not isinstance(reference, Dataset):
            raise TypeError("Reference dataset should be None or dataset instance")
        if self.get_ref_chain().isdisjoint(reference.get_ref_chain()):
            if self._is_subset:
                raise InputError("A subset shares its parent's bins. Set the reference of the parent instead.")
            self._discard_bins("set reference")
            self.reference = reference
        return self

    def get_ref_chain(self, ref_limit: int = 100) -> set[Dataset]:
        """This Dataset, its reference, that one's reference, and so on."""
        chain: set[Dataset] = set()
        link: Dataset | None = self
        while isinstance(link, Dataset) and link not in chain and len(chain) < ref_limit:
            chain.add(link)
            link = link.reference
        return chain

    def num_data(self) -> int:
        return self._built("num_data")[1].n_rows

    def num_feature(self) -> int:
        return self._built("num_feature")[0].schema.n_features

    def feature_num_bin(self, feature: int | str) -> int:
        """How many bins a feature has; 0 if it is constant."""
        bins = self._built("feature_num_bin")[0]
        names = bins.schema.feature_names
        index = find_features([feature], names)[0] if isinstance(feature, str) else operator.index(feature)
        if not 0 <= index < len(names):
            raise InputError(
                f"Tried to retrieve number of bins for feature index {index}, "
                f"but the valid feature indices are [0, {len(names) - 1}]."
            )
        return 0 if bins.binned.feature_infos[index] == "none" else int(bins.binned.mappers[index].n_bins)

    @property
    def pandas_categorical(self) -> list[list[Any]] | None:
        """The labels of each category column."""
        return None if self._bins is None else self._bins.schema.pandas_categorical

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in vars(self).items() if name not in ("_lock", "_targets", "_stream")}
        return self._stamp(state | {"_bins": self._bins and self._bins.to_stored()})

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(self._unstamp(state), _lock=Lock("this Dataset"), _bins=None, _targets=None)
        if state["_bins"] is not None:
            self._adopt(Bins.from_stored(*state["_bins"]), {})
            self._has_label = state["_has_label"]

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _lock=Lock("this Dataset"))
        return twin

    def _built(self, wanted: str) -> tuple[Bins, Targets]:
        if self._bins is None and self._is_subset and self.reference is not None and self.reference._bins is not None:
            self._build({})  # Nothing is left to decide about its bins.
        if self._bins is None or self._targets is None:
            raise LightGBMError(f"Cannot get {wanted} before construct Dataset")
        return self._bins, self._targets

    def _get(self, name: str) -> Any:
        if self._targets is None and (value := getattr(self, name)) is not None:
            return value
        return copy(fields.get_attribute(self._built(name)[1], name))

    def _require_known_order(self, name: str, value: Any) -> None:
        if self._was_sorted and value is not None:
            raise InputError(
                f"This subset holds its rows in ascending order, but was given them in another, so it is unclear "
                f"which of the two the {name} follows. Pass sorted rows to subset(), and the {name} in that order."
            )

    def _set(self, name: str, value: Any) -> Self:
        if self._targets is not None:
            return self.set_field(name, value)
        self._require_known_order(name, value)
        setattr(self, name, value)
        return self

    def _build(self, fit_params: Mapping[str, Any]) -> tuple[Bins, Targets]:
        """Bin the data for a fit with these parameters, unless it is binned so already. Keeps the raw data."""
        with self._lock:
            if self._bins is not None and (name := self._outdated_by(fit_params)):
                self._discard_bins(f"change {name}")
            if self._bins is None:
                params = overlay(self.params or {}, fit_params)
                label = fields.read_label_ahead(self.label)
                self._adopt(*self._read(params), label())
                own = overlay(self.params or {}, only(fit_params, DATASET_PARAMS))
                self.params = overlay(own, self._reference_params())
            if fit_params and not self._has_categorical(_categorical_in(fit_params)):
                log.caution("categorical_feature in params is overridden by the Dataset's.")
            return self._built("the bins")

    def _outdated_by(self, fit_params: Mapping[str, Any]) -> str | None:
        if is_auto(self.categorical_feature) and not self._has_categorical(_categorical_in(fit_params)):
            return "categorical_feature"
        return changed_setting(self._built("the bins")[0].settings, fit_params)

    def _has_categorical(self, wanted: Any) -> bool:
        schema = self._built("the bins")[0].schema
        return is_auto(wanted) or find_features(wanted, schema.feature_names, schema.column_names) == schema.categorical

    def _discard_bins(self, action: str) -> None:
        if self._bins is not None and self._source()[0] is None:
            raise InputError(f"Cannot {action} {_KEEP_RAW}")
        if not self._has_label and self._bins is not None:
            self.label = None
        self._bins = self._targets = None

    def _read(self, params: dict[str, Any]) -> tuple[Bins, dict[str, Any]]:
        """The bins, and the fields that came with the data."""
        if self.reference is not None and not isinstance(self.reference, Dataset):
            raise TypeError("Reference dataset should be None or dataset instance")
        if self.reference is not None and self._is_subset:
            bins, targets = self.reference._build(params)
            rows = self._rows()
            targets = targets.take(rows)
            names = [name for name in fields.FIELDS if name != "label" or self.reference._has_label]
            return replace(bins, binned=bins.binned.subset(rows)), {n: fields.get_attribute(targets, n) for n in names}
        if self.data is None:
            raise InputError("The Dataset has no data.")
        if holds_bins(self.data):
            bins, found = load_dataset(self.data)
            if name := changed_setting(bins.settings, params):
                raise InputError(f"Cannot change {name}: {self.data} was binned with {name}={bins.settings[name]}.")
            return bins, found
        if self.reference is not None:
            model = self.reference._bins or self.reference._build(params)[0]
            if self.reference._outdated_by(params):
                log.caution("Overriding the parameters from Reference Dataset.")
            data, found = self._open(params, model.schema)
            return model.apply_to(data, resolve_for_binning(params)), found
        data, found = self._open(params, None)
        categorical = _categorical_in(params) if is_auto(self.categorical_feature) else self.categorical_feature
        table, schema = read_training_table(data, self.feature_name, categorical, self._earlier_kinds)
        return Bins.build(table, schema, resolve_for_binning(params, schema.feature_names)), found

    def _open(self, params: Mapping[str, Any], schema: Schema | None) -> tuple[Any, dict[str, Any]]:
        """The raw features, and the fields that came with them."""
        given = {field: name for field in fields.FIELDS if isinstance(name := getattr(self, field), str)}
        named = {**self._named, **given}
        inherited = {} if self.reference is None else self.reference._field_columns()
        params = overlay(self.params or {}, params)
        if not isinstance(self.data, str | os.PathLike):  # A file by itself may be laid out otherwise.
            params = overlay(self._reference_params(), params)
        brings_labels = self.label is not None and "label" not in named and not self._has_label
        if is_path(self.data):
            opened = open_path(self.data, resolve_for_binning(params), schema, named, inherited)
            if brings_labels and schema is None and lookup(params, "label_column") is None:
                warn_of_unused_label(self.data)
        elif is_stream(self.data):
            if self._stream is None or self._stream.stream is not self.data:
                self._stream = OpenedStream(self.data)
            self._stream_has_fields |= self.label is None or "label" in named
            file_params = resolve_for_binning(params) if self._stream_has_fields else None
            if file_params is None and schema is None:
                warn_of_unused_columns(params)
            opened = open_table(self._stream.rows(), file_params, named, inherited)
        else:
            opened = open_table(self.data, None, named, inherited)
        if given:
            vars(self).update(dict.fromkeys(given), _named=named)
        return opened

    def _field_columns(self) -> dict[str, str]:
        """The columns from which a validation set takes its fields. Only the offset's outlasts `save_binary`."""
        columns = self.reference._field_columns() if self.reference is not None and self._is_subset else {}
        offset = self._bins and self._bins.schema.offset
        return columns | dict(self._named) | ({"init_score": offset} if offset else {})

    def _reference_params(self) -> dict[str, Any]:
        return {} if self.reference is None else only(self.reference.params or {}, DATASET_PARAMS)

    def _adopt(self, bins: Bins, found: Mapping[str, Any], own_label: NDArray[Any] | None = None) -> None:
        given = {name: getattr(self, name) for name in fields.FIELDS}
        values = {name: found.get(name) if value is None else value for name, value in given.items()}
        targets = fields.read_own_targets(bins.binned.n_rows, values, own_label)
        self._bins, self._targets, self._has_label = bins, targets, values["label"] is not None
        if bins.schema.offset and found.get("init_score") is not None:
            self._keep_offset_if(fields.with_field(targets, "init_score", found["init_score"]).init_score)
        for name in fields.FIELDS:
            setattr(self, name, fields.read_only(fields.get_attribute(targets, name)))
        if not is_auto(self.feature_name) and tuple(self.feature_name) != bins.schema.feature_names:
            self.set_feature_name(self.feature_name)
        self.feature_name = self.get_feature_name()

    def _keep_offset_if(self, column: Any) -> None:
        """A model adds the named offset column at prediction only if its values are the ones that it was trained on."""
        bins, targets = self._built("the bins")
        if bins.schema.offset and not np.array_equal(column, targets.init_score):  # type: ignore[arg-type]
            self._bins = replace(bins, schema=replace(bins.schema, offset=None))

    def _rows(self) -> NDArray[np.int64]:
        assert self.reference is not None
        rows, count = np.asarray(vars(self)["used_indices"]), self.reference.num_data()
        if rows.ndim != 1 or rows.size == 0 or rows.dtype.kind not in "iu":
            raise InputError("used_indices must be a list of row numbers, and not empty.")
        if rows.min() < 0 or rows.max() >= count:
            raise InputError(f"used_indices run from {rows.min()} to {rows.max()}, but the Dataset has {count} rows.")
        return rows.astype(np.int64, copy=False)

    def _source(self) -> tuple[Dataset | None, NDArray[np.int64] | None]:
        """The Dataset that still holds these rows' raw data, and which of its rows they are (None for all)."""
        if self.reference is None or not self._is_subset:
            return (None if self.data is None else self), None
        owner, rows = self.reference._source()
        return owner, self._rows() if rows is None else rows[self._rows()]

    def _free_raw_data(self) -> None:
        for dataset in self.get_ref_chain():
            if dataset.free_raw_data and dataset._bins is not None:
                dataset.data = dataset._stream = None
