"""How each column's values map to bins."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from emberboost.base import log
from emberboost.base.errors import InputError
from emberboost.base.forking import cached_property
from emberboost.binning.features import Feature
from emberboost.binning.kernels import MAX_CATEGORY
from emberboost.data.missing import MISSING_NAN, MISSING_NONE, MISSING_ZERO

COVERED_SHARE = float(np.float32(0.99))  # Categories get bins, past max_bin if need be, until they hold this many rows.


@dataclass(frozen=True, eq=False)
class BinMapper:
    """One column's bins. Numeric: bin b holds values up to edges[b]. Categorical: bin b + 1 holds code edges[b]."""

    edges: np.ndarray
    missing_type: int
    is_categorical: bool = False
    lowest: float = 0.0
    highest: float = 0.0

    def __eq__(self, other: object) -> bool:
        """Whether both put every value in the same bin."""
        if not isinstance(other, BinMapper):
            return NotImplemented
        is_like = (self.missing_type, self.is_categorical) == (other.missing_type, other.is_categorical)
        return is_like and np.array_equal(self.edges, other.edges)

    @property
    def n_bins(self) -> int:
        """Includes the bin for NaN: the last of a numeric column, and the first of a categorical one."""
        return len(self.edges) + 1 + (self.missing_type == MISSING_NAN and not self.is_categorical)


class Mappers(Sequence[BinMapper]):
    """Every column's mapper, kept as arrays: an object for each of a million columns would take seconds."""

    def __init__(self, edges: np.ndarray, kinds: np.ndarray, ranges: np.ndarray) -> None:
        self.edges = edges  # One column's after another's.
        self.kinds = kinds  # i64[column, (number of edges, missing type, is categorical)]
        self.ranges = ranges  # f64[column, (lowest, highest)]
        self.starts = np.concatenate([[0], np.cumsum(kinds[:, 0])])
        self.is_categorical = kinds[:, 2] != 0
        self.n_bins = kinds[:, 0] + 1 + ((kinds[:, 1] == MISSING_NAN) & ~self.is_categorical)

    @classmethod
    def found(cls, searches: np.ndarray, edges: np.ndarray, categorical: dict[int, BinMapper]) -> Mappers:
        """Read the results of `find_edges`, which skipped the categorical columns."""
        kinds, firsts = np.zeros((len(searches), 3), np.int64), searches["first_edge"].copy()
        kinds[:, 0], kinds[:, 1], end = searches["n_edges"], searches["missing_type"], len(edges)
        for column, mapper in categorical.items():
            kinds[column], firsts[column] = (len(mapper.edges), mapper.missing_type, True), end
            end += len(mapper.edges)
        if categorical:
            edges = np.concatenate([edges, *(mapper.edges for mapper in categorical.values())])
        places = np.repeat(firsts - (np.cumsum(kinds[:, 0]) - kinds[:, 0]), kinds[:, 0]) + np.arange(kinds[:, 0].sum())
        return cls(edges[places], kinds, np.column_stack([searches["lowest"], searches["highest"]]))

    def __len__(self) -> int:
        return len(self.kinds)

    def __getitem__(self, column: Any) -> Any:
        column = range(len(self))[operator.index(column)]
        _, missing_type, is_categorical = self.kinds[column].tolist()
        edges = self.edges[self.starts[column] : self.starts[column + 1]]
        return BinMapper(edges, missing_type, bool(is_categorical), *self.ranges[column].tolist())

    def __eq__(self, other: object) -> bool:
        """Whether both put every value in the same bin."""
        if not isinstance(other, Mappers):
            return NotImplemented
        return np.array_equal(self.kinds, other.kinds) and np.array_equal(self.edges, other.edges)

    def __add__(self, other: Mappers) -> Mappers:
        pairs = ((self.edges, other.edges), (self.kinds, other.kinds), (self.ranges, other.ranges))
        return Mappers(*map(np.concatenate, pairs))


def categorical_mapper(
    name: str,
    sample: np.ndarray,
    max_bin: int,
    min_rows: int,
    use_missing: bool,
    n_more_zeros: int = 0,
    is_xgboost: bool = False,
) -> BinMapper:
    """Give the commonest codes a bin each, by LightGBM's rules. Negative and rare codes count as missing.

    By XGBoost's, no code is rare, and a negative one is an error.
    The sample is sorted, NaNs last. A sparse column's holds one of its absent zeros; `n_more_zeros` counts the others.
    """
    n_numbers = int(sample.searchsorted(sample.dtype.type(np.nan)))
    is_first = np.ones(sample.size, bool)  # Of a run of equal values.
    is_first[1:n_numbers], is_first[n_numbers + 1 :] = sample[1:n_numbers] != sample[:n_numbers][:-1], False
    starts = np.flatnonzero(is_first)
    values, sizes = sample[starts], np.diff(starts, append=sample.size)
    if not use_missing:
        values = np.where(np.isnan(values), 0, values)
    if is_xgboost and (invalid := values[(values < 0) | (values >= 2**24)]).size:
        raise InputError(
            f"Categorical column '{name}' has the invalid code {invalid[0]:g}. Number the categories from 0, below "
            f"{2**24:,}, and use NaN for a missing one."
        )
    known, sizes = values[values > -1], sizes[values > -1]
    if known.size and known.max() >= MAX_CATEGORY - 1:
        raise InputError(
            f"Categorical column '{name}' has the code {known.max():g}, but codes must be below "
            f"{MAX_CATEGORY - 1:.0f}. Number the categories from 0, or pass them as a pandas category column."
        )
    codes, code_of_run = np.unique(known.astype(np.int64), return_inverse=True)
    counts = np.bincount(code_of_run, sizes).astype(np.int64)
    counts[:1] += n_more_zeros
    if codes.size and codes[-1] // 100 > codes.size:
        log.warning(
            f"Categorical column '{name}' has only {codes.size} codes, but they go up to {codes[-1]}, and each split "
            "on it stores a bit for every number up to there. Number the categories from 0, or pass them as a pandas "
            "category column."
        )
    order = np.argsort(-counts, kind="stable")
    codes, counts = codes[order], counts[order]
    places, has_missing = np.arange(codes.size), known.size < values.size
    is_needed = np.cumsum(counts) - counts < int(np.float32(counts.sum()) * np.float32(COVERED_SHARE) + 0.5)
    has_room = places + 1 < min(codes.size + (has_missing or is_xgboost), max_bin)
    n_kept = int(np.count_nonzero((is_needed | has_room) & ((counts >= min_rows) | (places < 2))))
    missing_type = MISSING_NAN if has_missing or n_kept < codes.size else MISSING_NONE
    return BinMapper(codes[:n_kept].astype(np.float64), missing_type, is_categorical=True)


class Bins:
    """Every column's mapper, and flat tables of the columns that can be split on."""

    def __init__(self, mappers: Mappers, gaps_are_missing: bool = False) -> None:
        self.mappers = mappers
        columns = np.flatnonzero(mappers.n_bins > 1)
        # One spare element keeps the tables from being empty.
        self.edges = np.append(mappers.edges, 0.0)
        self.category_bins = np.zeros(self.edges.size, np.int32)  # Beside a category's code: its bin.

        features = self.features = np.zeros(len(columns), Feature.dtype)
        is_categorical, firsts, ends = (
            mappers.is_categorical[columns],
            mappers.starts[columns],
            mappers.starts[1:][columns],
        )
        features["column"], features["gain_factor"] = columns, 1
        features["first_edge"], features["n_edges"] = firsts, ends - firsts
        n_bins = features["n_bins"] = mappers.n_bins[columns]
        features["n_planes"] = 1 + (n_bins > 2**8) + 2 * (n_bins > 2**16)
        features["first_plane"] = np.cumsum(features["n_planes"]) - features["n_planes"]
        features["categorical_index"] = np.where(is_categorical, np.cumsum(is_categorical) - 1, -1)
        missing_type = features["missing_type"] = mappers.kinds[columns, 1]
        negative = np.flatnonzero(mappers.edges < 0)
        zero_bin = negative.searchsorted(ends) - negative.searchsorted(firsts)
        nan_bin = features["nan_bin"] = np.where(missing_type == MISSING_NAN, n_bins - 1, zero_bin) * ~is_categorical
        features["missing_bin"] = np.where(
            np.isin(missing_type, (MISSING_ZERO, MISSING_NAN)) & ~is_categorical, nan_bin, -1
        )
        for f in np.flatnonzero(is_categorical).tolist():
            own = slice(firsts[f], ends[f])
            order = np.argsort(self.edges[own])
            self.edges[own], self.category_bins[own] = self.edges[own][order], order + 1
            zero_bin[f] = order[0] + 1 if self.edges[own.start] == 0 else 0
        # [feature]: where a sparse table's absent cells fall.
        self.zero_bins = (nan_bin if gaps_are_missing else zero_bin).astype(np.int32)

        self.n_planes = int(features["n_planes"].sum())
        self.n_categorical = int(is_categorical.sum())
        self.max_categorical_bins = int(n_bins[is_categorical].max(initial=0))
        self.n_bitset_words = (self.max_categorical_bins + 31) // 32

    @cached_property
    def feature_infos(self) -> list[str]:
        """Each column's entry in a model's feature_infos."""
        mappers, columns = self.mappers, self.features["column"]
        infos = np.full(len(mappers), "none", object)
        infos[columns] = list(map("[{:.17g}:{:.17g}]".format, *mappers.ranges[columns].T.tolist()))
        for column in columns[self.features["categorical_index"] >= 0].tolist():
            infos[column] = ":".join(map(str, [-1, *mappers[column].edges.astype(np.int64).tolist()]))
        return list(infos)

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {"edges": self.mappers.edges, "kinds": self.mappers.kinds, "ranges": self.mappers.ranges}

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> Bins:
        """Rebuild what `to_arrays` gave, trusting none of it."""
        edges, kinds, ranges = arrays["edges"], arrays["kinds"], arrays["ranges"]
        is_shaped = edges.ndim == 1 and kinds.shape[1:] == (3,) and ranges.shape == (len(kinds), 2)
        is_typed = edges.dtype == ranges.dtype == np.float64 and kinds.dtype == np.int64
        if not (is_shaped and is_typed and len(kinds) and kinds.min() >= 0 and kinds[:, 0].max() <= edges.size):
            raise InputError("The stored bins are damaged: their tables have the wrong shape. Build the Dataset again.")
        if kinds[:, 0].sum() != edges.size or kinds[:, 1].max() > MISSING_NAN:
            raise InputError("The stored bins are damaged: their counts do not add up. Build the Dataset again.")
        mappers = Mappers(np.array(edges), np.array(kinds), np.array(ranges))
        columns = np.repeat(np.arange(len(kinds)), kinds[:, 0])
        is_code = (edges >= 0) & (edges < MAX_CATEGORY - 1) & (edges == np.floor(edges))
        is_in_order = edges == edges
        is_in_order[1:] &= (edges[1:] >= edges[:-1]) | (columns[1:] != columns[:-1])
        if (faulty := columns[~np.where(mappers.is_categorical[columns], is_code, is_in_order)]).size:
            raise InputError(f"The stored bins of column {faulty[0]} are damaged. Build the Dataset again.")
        return cls(mappers)
