"""Features together with what is known about each row."""

from __future__ import annotations

import math
import os
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from emberboost.api.fields import AHEAD_BYTES
from emberboost.base.device_arrays import to_host
from emberboost.base.errors import InputError
from emberboost.base.files import FilePath
from emberboost.data.targets import Targets, read_numbers, read_targets
from emberboost.params import Params, resolve_params
from emberboost.xgboost.arguments import or_by_position
from emberboost.xgboost.config import Messages, get_config
from emberboost.xgboost.features import Categories, Features, read_features, refuse_infinities
from emberboost.xgboost.parameters import PARAMETERS, Settings
from emberboost.xgboost.sources import DataIter, read_batches, read_uri, save_rows

if TYPE_CHECKING:
    from emberboost.binning.binned_set import BinnedSet

__all__ = ["DMatrix", "DataIter", "ExtMemQuantileDMatrix", "QuantileDMatrix"]

OF_ROWS = ("label", "weight", "base_margin", "label_lower_bound", "label_upper_bound")
_FLOAT_FIELDS = (*OF_ROWS, "feature_weights")
_TRACKED_POSITIONS = 32
_FEATURE_TYPES = ("q", "c", "i", "int", "float")


def checked_names(names: Any, n_features: int) -> list[str] | None:
    if names is None:
        return None
    names = [names] if isinstance(names, str) else list(names)
    if len(names) != n_features:
        raise InputError(f"feature_names has {len(names)} names, but there are {n_features} features.")
    if len(set(names)) < n_features:
        repeated = [name for name, count in Counter(names).items() if count > 1]
        raise InputError(f"feature_names must be unique. Duplicates found: {repeated}")
    if faulty := [name for name in names if not isinstance(name, str) or not set("[]<").isdisjoint(name)]:
        raise InputError(f"feature_names must be text without [, ] or <, but one is {faulty[0]!r}.")
    return [str(name) for name in names]


def checked_types(types: Any, n_features: int) -> list[str] | None:
    if types is None:
        return None
    types = [types] * n_features if isinstance(types, str) else list(map(str, types))
    if len(types) != n_features or not set(types) <= set(_FEATURE_TYPES):
        raise InputError(f"feature_types needs one of {_FEATURE_TYPES} for each of the {n_features} features.")
    return types


class DMatrix:
    """A copy of the data as float32, which is binned when a fit first needs it.

    data: an array, a frame, a sparse matrix (whose gaps are missing), a `DataIter` or a path.
    weight: one for each row, or for each query in ranking.
    base_margin: raw scores to start from in place of the base score, in training and in prediction.
    group, qid: the size of each query, or each row's query in rising order.
    feature_types: "c" for a feature whose values are category codes; or what `get_categories` returned.
    """

    _copies_data = True
    _collective: Any = None  # On Dask, the workers that hold the other rows.

    @or_by_position
    def __init__(
        self,
        data: Any,
        label: Any = None,
        *,
        weight: Any = None,
        base_margin: Any = None,
        missing: float | None = None,
        silent: bool = False,
        feature_names: Sequence[str] | None = None,
        feature_types: Any = None,
        nthread: int | None = None,
        group: Any = None,
        qid: Any = None,
        label_lower_bound: Any = None,
        label_upper_bound: Any = None,
        feature_weights: Any = None,
        enable_categorical: bool = True,
        data_split_mode: int = 0,
    ) -> None:
        arguments = locals()
        given = {name: arguments[name] for name in (*_FLOAT_FIELDS, "group", "qid", "feature_names", "feature_types")}
        given = {name: value for name, value in given.items() if value is not None}
        if data_split_mode:
            raise InputError("Column-wise data split has been removed from XGBoost. Leave out data_split_mode.")
        self.missing, self.silent = np.nan if missing is None else missing, silent
        self.nthread = get_config()["nthread"] if nthread is None else nthread
        found: dict[str, Any] = {}
        if isinstance(data, DataIter):
            if given:
                raise InputError(f"With an iterator, {', '.join(given)} must be specified as batch arguments.")
            self._features, found = read_batches(data, missing, enable_categorical)
        elif isinstance(data, str | os.PathLike):
            self._features, found = read_uri(data, missing, enable_categorical)
        else:
            self._features = read_features(data, missing, enable_categorical, self._copies_data)
        self._fields: dict[str, NDArray[Any]] = {}
        self._version = 0  # Counts changes, so that a fit in progress notices them.
        self._binned: tuple[object, BinnedSet] | None = None  # The latest, with what it was made for.
        self.set_info(**{"feature_names": self._features.names} | found | given)

    @or_by_position
    def set_info(
        self,
        *,
        label: Any = None,
        weight: Any = None,
        base_margin: Any = None,
        group: Any = None,
        qid: Any = None,
        label_lower_bound: Any = None,
        label_upper_bound: Any = None,
        feature_names: Sequence[str] | None = None,
        feature_types: Any = None,
        feature_weights: Any = None,
    ) -> None:
        """Replace the fields that are given."""
        if group is not None and qid is not None:
            raise InputError("Give either group or qid, not both.")
        for name, value in list(locals().items()):
            if value is not None and name != "self":
                if name in ("feature_names", "feature_types"):
                    setattr(self, name, value)
                else:
                    (self.set_float_info if name in _FLOAT_FIELDS else self.set_uint_info)(name, value)

    def set_float_info(self, field: str, data: Any) -> None:
        data = np.asarray(data) if hasattr(data, "__array__") and not hasattr(data, "__len__") else data
        with np.errstate(over="ignore"):
            values = np.array(read_numbers(data, _known(field, _FLOAT_FIELDS)), np.float32, order="C")
        if field == "label" and not np.isfinite(values).all():
            row = np.argwhere(~np.isfinite(values))[0, 0]
            raise InputError(f"Label contains NaN, infinity or a value too large, first in row {row}.")
        if field == "feature_weights" and not (values >= 0).all():
            raise InputError("Each of feature_weights must be 0 or more.")
        if field == "base_margin" and values.ndim > 2:
            raise InputError(f"base_margin must have one or two dimensions, but its shape is {values.shape}.")
        self._store(field, values.ravel() if values.ndim == 2 and values.shape[1] == 1 else values)

    set_float_info_npy2d = set_float_info

    def set_uint_info(self, field: str, data: Any) -> None:
        values = np.ravel(read_numbers(data, _known(field, ("group", "qid"))))
        if field == "qid":
            if (drops := np.flatnonzero(~(values[1:] >= values[:-1]))).size:
                raise InputError(f"qid must be sorted in non-decreasing order, but it falls in row {drops[0] + 1}.")
            values = np.unique(values, return_counts=True)[1]
        if not ((values >= 0) & (values == np.floor(values))).all():
            raise InputError("Each size in group must be a whole number, and not negative.")
        self._store("group", values.astype(np.uint32))

    def get_float_info(self, field: str) -> NDArray[np.float32]:
        return np.array(self._fields.get(_known(field, _FLOAT_FIELDS), ()), np.float32)

    def get_uint_info(self, field: str) -> NDArray[np.uint32]:
        _known(field, ("group_ptr",))
        return np.cumsum([0, *self._fields["group"]] if "group" in self._fields else [], dtype=np.uint32)

    def set_label(self, label: Any) -> None:
        self.set_float_info("label", label)

    def set_weight(self, weight: Any) -> None:
        self.set_float_info("weight", weight)

    def set_base_margin(self, margin: Any) -> None:
        self.set_float_info("base_margin", margin)

    def set_group(self, group: Any) -> None:
        self.set_uint_info("group", group)

    def get_label(self) -> NDArray[np.float32]:
        return self.get_float_info("label")

    def get_weight(self) -> NDArray[np.float32]:
        return self.get_float_info("weight")

    def get_base_margin(self) -> NDArray[np.float32]:
        return self.get_float_info("base_margin")

    def get_group(self) -> NDArray[np.uint32]:
        return np.diff(self.get_uint_info("group_ptr"))

    def get_data(self) -> Any:
        """The values that are not missing, as a CSR matrix."""
        import scipy.sparse

        table = self._values().compressed()
        shape = table.n_rows, table.n_features
        return scipy.sparse.csr_matrix((table.values, table.features, table.starts), shape, copy=True)

    def get_quantile_cut(self) -> tuple[NDArray[np.uint64], NDArray[np.float32]]:
        """Where each feature's cuts start, and the cuts: its bins' edges with both infinities, or its codes."""
        if self._binned is None:
            raise InputError("The matrix has no bins yet. Train on it first, or use a QuantileDMatrix.")
        mappers = self._binned[1].mappers
        cuts = [np.sort(own.edges) if own.is_categorical else [-np.inf, *own.edges, np.inf] for own in mappers]
        return np.cumsum([0, *map(len, cuts)], dtype=np.uint64), np.concatenate(cuts, dtype=np.float32)

    def get_categories(self, export_to_arrow: bool = False) -> Categories:
        features = self._features
        return Categories(features.labels, list(map(features.name, range(self.num_col()))), export_to_arrow)

    def num_row(self) -> int:
        return self._features.table.n_rows

    def num_col(self) -> int:
        return self._features.table.n_features

    def num_nonmissing(self) -> int:
        return len(self._features.compressed().values)

    @property
    def feature_names(self) -> list[str] | None:
        return self._features.names and list(self._features.names)

    @feature_names.setter
    def feature_names(self, names: Any) -> None:
        self._features = replace(self._features, names=checked_names(names, self.num_col()))

    @property
    def feature_types(self) -> list[str] | None:
        return self._features.types and list(self._features.types)

    @feature_types.setter
    def feature_types(self, types: Any) -> None:
        if isinstance(types, Categories):
            self._features = self._features.recoded(types._labels)
        else:
            self._features = replace(self._features, types=checked_types(types, self.num_col()))
        self._version += 1

    def slice(self, rindex: Any, allow_groups: bool = False) -> DMatrix:
        """A matrix of these rows. It has no queries, so a matrix with some needs `allow_groups`."""
        rows, n_rows = np.asarray(rindex, np.int64), self.num_row()
        if "group" in self._fields and not allow_groups:
            raise InputError("A slice does not keep the queries. Pass allow_groups=True, and then call set_group.")
        if rows.ndim != 1 or not ((rows >= 0) & (rows < n_rows)).all():
            raise InputError(f"rindex must be a list of row numbers from 0 to {n_rows - 1}.")
        part = DMatrix(self._values().take(rows), missing=self.missing, nthread=self.nthread)
        for name in self._fields.keys() - {"group", "weight" if self._has_query_weights() else ""}:
            part.set_float_info(name, self._by_row(name)[rows] if name in OF_ROWS else self._fields[name])
        return part

    def save_binary(self, fname: FilePath, silent: bool = True) -> None:
        """Save the values and fields, for `DMatrix(fname)` to load. The format is Emberboost's own."""
        save_rows(fname, self._values(), self._fields)

    def _store(self, field: str, values: NDArray[Any]) -> None:
        self._fields = {name: own for name, own in (self._fields | {field: values}).items() if own.size}
        self._version += 1

    def _has_query_weights(self) -> bool:
        return "group" in self._fields and len(self._fields.get("weight", ())) == len(self._fields["group"])

    def _by_row(self, field: str) -> NDArray[Any]:
        """[row] or [row, column]. Only a base_margin may hold several columns in a flat array."""
        values, n_rows = self._fields[field], self.num_row()
        if field == "base_margin":
            return margin_of(values, n_rows, max(values.size // max(n_rows, 1), 1))
        if len(values) != n_rows:
            what = "sample weight" if field == "weight" else field
            raise InputError(f"The {what} has shape {values.shape}, but the data has {n_rows} rows.")
        return values

    def _values(self) -> Features:
        """For a use that reads the values, and not their bins."""
        return self._features

    def _classes(self) -> NDArray[Any]:
        return np.unique(self.get_label())

    def _max_bin(self, settings: Settings) -> int:
        return settings["max_bin"]

    def _targets(self, settings: Settings, needs_label: bool) -> Targets:
        return read_targets(self.num_row(), **engine_fields(self.num_row(), self._fields, settings, needs_label))

    def _bins(self, features: Features, params: Params, reference: BinnedSet | None = None) -> BinnedSet:
        """This matrix's `features`, perhaps recoded, in bins: with the edges of `reference` if there is one."""
        from emberboost.binning.binned_set import BinnedSet

        purpose = (features.table, features.categorical, params.max_bin)
        if self._binned is not None and self._binned[0] == purpose:
            if reference is None or self._binned[1].mappers == reference.mappers:
                return self._binned[1]
        self._values()
        binned = BinnedSet.build(
            features.table, features.schema, params, reference, None if reference else self._collective
        )
        if reference is None:
            refuse_infinities(binned.mappers.ranges)
            self._binned = purpose, binned
        return binned


class BorrowingMatrix(DMatrix):
    """Refers to a float32 array instead of copying it."""

    _copies_data = False


class QuantileDMatrix(BorrowingMatrix):
    """A matrix that is binned at once. It refers to a float32 array, which must not change while it is in use.

    ref: the matrix whose bin edges and category codes this one shares, as a validation set must.
    """

    def __init__(
        self,
        data: Any,
        label: Any = None,
        *fields: Any,
        max_bin: int | None = None,
        ref: DMatrix | None = None,
        max_quantile_batches: int | None = None,
        **arguments: Any,
    ) -> None:
        is_large = type(label) is np.ndarray and label.nbytes >= AHEAD_BYTES and not isinstance(data, DataIter)
        super().__init__(data, None if is_large else label, *fields, **arguments)
        self.max_bin: int = max_bin or getattr(ref, "max_bin", 0) or PARAMETERS["max_bin"].default
        self.ref = ref
        if ref is not None:
            if ref.num_col() != self.num_col():
                raise InputError(f"The data has {self.num_col()} columns, but ref has {ref.num_col()} features.")
            self._features = self._features.recoded(ref._features.labels)
        self._sampled = self._sample()
        with ThreadPoolExecutor(1) as pool:  # Many labels are copied while the device bins.
            copied = pool.submit(self.set_label, label) if is_large else None
            self._bin_like(ref)
        if copied:
            copied.result()

    def _bin_like(self, ref: DMatrix | None) -> None:
        if self.num_row() and self.num_col():
            like = self._features if ref is None else ref._features
            params = resolve_params(like.binning(self.max_bin) | {"num_threads": max(self.nthread, 0)}, warn=False)
            with Messages():
                binned = self._bins(self._features, params, None if ref is None else ref._bins(like, params))
            self._binned = (self._features.table, self._features.categorical, params.max_bin), binned

    def _sample(self) -> bytes:
        n_rows, table = self.num_row(), self._features.table
        return to_host(table.take(np.arange(0, n_rows, max(n_rows * table.n_features >> 12, 1)))).tobytes()

    def _values(self) -> Features:
        if self._sample() != self._sampled:
            raise InputError(
                "The array that this QuantileDMatrix was made from has changed since. Make it from a copy, or use a "
                "DMatrix."
            )
        return self._features

    def _max_bin(self, settings: Settings) -> int:
        if settings["max_bin"] not in (self.max_bin, PARAMETERS["max_bin"].default):
            raise InputError(
                f"Inconsistent `max_bin`: the matrix has {self.max_bin}, but the fit {settings['max_bin']}."
            )
        return self.max_bin


class ExtMemQuantileDMatrix(QuantileDMatrix):
    """The bins of a `DataIter`'s batches. The values themselves wait in a file beside its `cache_prefix`."""

    def __init__(self, data: DataIter, *, cache_host_ratio: float | None = None, **arguments: Any) -> None:
        if not isinstance(data, DataIter):
            raise TypeError(f"ExtMemQuantileDMatrix takes a DataIter, not {type(data).__name__}.")
        super().__init__(data, **arguments)


def margin_of(base_margin: Any, n_rows: int, n_outputs: int) -> Any:
    """[row, output] or None. A flat array holds one row after another."""
    if base_margin is None:
        return None
    values = np.asarray(read_numbers(base_margin, "base_margin"), np.float32).astype(np.float64)
    if values.size != n_rows * n_outputs or not (values.size in values.shape or values.shape == (n_rows, n_outputs)):
        raise InputError(f"base_margin needs the shape {n_rows, n_outputs}, rows by outputs, not {values.shape}.")
    return values.reshape(n_rows, n_outputs)


def engine_fields(
    n_rows: int, fields: dict[str, Any], settings: Settings, needs_label: bool, mean_weight: float | None = None
) -> dict[str, Any]:
    """The arguments of `read_targets`. `mean_weight` is that of all queries, if these are only some."""
    label, weight, margin = map(fields.get, ("label", "weight", "base_margin"))
    sizes: Any = fields.get("group")
    if settings["objective"] == "survival:aft":
        if not {"label_lower_bound", "label_upper_bound"} <= fields.keys():
            raise InputError("survival:aft needs label_lower_bound and label_upper_bound.")
        lower = fields["label_lower_bound"]
        label = np.column_stack([np.where(lower == -np.inf, 0, lower), fields["label_upper_bound"]])
    if label is None and needs_label and n_rows:
        raise InputError("The data has no label, which the objective and the metrics need. Pass label=.")
    is_ranking = settings["objective"].startswith("rank:")
    sizes = np.array([n_rows]) if sizes is None and is_ranking else sizes
    if weight is not None and sizes is not None and len(weight) == len(sizes):
        weight = np.repeat(weight.astype(np.float32) / (mean_weight or mean_of(weight)), sizes)
    elif weight is not None and is_ranking:
        raise InputError(
            f"The number of weights ({len(weight)}) must be equal to the number of query groups ({len(sizes)})."
        )
    if settings["objective"] == "rank:ndcg" and settings["ndcg_exp_gain"] and label is not None and (label > 31).any():
        raise InputError("A label above 31 is too large for a gain of 2^label - 1. Set `ndcg_exp_gain` to false.")
    if weight is not None and len(weight) != n_rows:
        raise InputError(f"The sample weight has {len(weight)} values, but the data has {n_rows} rows.")
    position = None
    if is_ranking and settings["lambdarank_unbiased"]:  # A query's rows come in the order that they were shown in.
        position = np.minimum(np.concatenate([np.arange(size) for size in sizes]), _TRACKED_POSITIONS)
    margin = None if margin is None else margin_of(margin, n_rows, max(margin.size // max(n_rows, 1), 1))
    return {"label": label, "weight": weight, "init_score": margin, "group": sizes, "position": position}


def mean_of(weights: NDArray[Any]) -> np.float64:
    """The same in any order. Weights of 0 stay so, to be refused."""
    return np.float64(math.fsum(weights.astype(np.float32).tolist()) / len(weights) or 1)


def _known(field: str, fields: Sequence[str]) -> str:
    if field not in fields:
        raise InputError(f"Unknown field {field!r}. These exist: {', '.join(fields)}.")
    return field
