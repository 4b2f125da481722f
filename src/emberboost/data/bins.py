"""How each column's values map to bins."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from emberboost import log
from emberboost.errors import InputError
from emberboost.formulas.binning import MAX_CATEGORY
from emberboost.formulas.records import MISSING_NAN, MISSING_NONE, MISSING_ZERO, Feature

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

    @property
    def info(self) -> str:
        """The column's entry in a model's feature_infos."""
        if self.n_bins < 2:
            return "none"
        if self.is_categorical:
            return ":".join(map(str, [-1, *self.edges.astype(np.int64).tolist()]))
        return f"[{self.lowest:.17g}:{self.highest:.17g}]"


def numeric_mappers(searches: np.ndarray, edges: np.ndarray) -> list[BinMapper]:
    """Read the results of `find_edges`."""
    fields = ("first_edge", "n_edges", "missing_type", "lowest", "highest")
    return [
        BinMapper(edges[first : first + n_edges].copy(), missing_type, False, lowest, highest)
        for first, n_edges, missing_type, lowest, highest in zip(*(searches[f].tolist() for f in fields), strict=True)
    ]


def categorical_mapper(name: str, sample: np.ndarray, max_bin: int, min_rows: int, use_missing: bool) -> BinMapper:
    """Give the commonest codes a bin each, by LightGBM's rules. Negative and rare codes count as missing."""
    if not use_missing:
        sample = np.where(np.isnan(sample), 0, sample)
    known = sample[sample > -1]
    if known.size and known.max() >= MAX_CATEGORY - 1:
        raise InputError(
            f"Categorical column '{name}' has the code {known.max():g}, but codes must be below "
            f"{MAX_CATEGORY - 1:.0f}. Number the categories from 0, or pass them as a pandas category column."
        )
    codes, counts = np.unique(known.astype(np.int64), return_counts=True)
    if codes.size and codes[-1] // 100 > codes.size:
        log.warning(
            f"Categorical column '{name}' has only {codes.size} codes, but they go up to {codes[-1]}, and each split "
            "on it stores a bit for every number up to there. Number the categories from 0, or pass them as a pandas "
            "category column."
        )
    order = np.argsort(-counts, kind="stable")
    codes, counts = codes[order], counts[order]
    places, has_missing = np.arange(codes.size), known.size < sample.size
    is_needed = np.cumsum(counts) - counts < int(np.float32(known.size) * np.float32(COVERED_SHARE) + 0.5)
    has_room = places + 1 < min(codes.size + has_missing, max_bin)
    n_kept = int(np.count_nonzero((is_needed | has_room) & ((counts >= min_rows) | (places < 2))))
    missing_type = MISSING_NAN if has_missing or n_kept < codes.size else MISSING_NONE
    return BinMapper(codes[:n_kept].astype(np.float64), missing_type, is_categorical=True)


class Bins:
    """Every column's mapper, and flat tables of the columns that can be split on."""

    def __init__(self, mappers: list[BinMapper]) -> None:
        self.mappers = mappers
        columns = [column for column, mapper in enumerate(mappers) if mapper.n_bins > 1]
        used = [mappers[column] for column in columns]
        orders = [np.argsort(mapper.edges) if mapper.is_categorical else None for mapper in used]
        parts = [m.edges if order is None else m.edges[order] for m, order in zip(used, orders, strict=True)]
        # One spare element keeps the tables from being empty.
        self.edges = np.concatenate([*parts, [0.0]])
        self.category_bins = np.zeros(self.edges.size, np.int32)  # Beside a category's code: its bin.

        features = self.features = np.zeros(len(used), Feature.dtype)
        is_categorical = np.array([mapper.is_categorical for mapper in used], bool)
        features["column"], features["gain_factor"] = columns, 1
        features["n_edges"] = [len(part) for part in parts]
        features["first_edge"] = np.cumsum(features["n_edges"]) - features["n_edges"]
        n_bins = features["n_bins"] = np.array([mapper.n_bins for mapper in used], np.int64)
        features["n_planes"] = 1 + (n_bins > 2**8) + 2 * (n_bins > 2**16)
        features["first_plane"] = np.cumsum(features["n_planes"]) - features["n_planes"]
        features["categorical_index"] = np.where(is_categorical, np.cumsum(is_categorical) - 1, -1)
        missing_type = features["missing_type"] = np.array([mapper.missing_type for mapper in used], np.int64)
        zero_bin = np.array([part.searchsorted(0.0) for part in parts], np.int64)
        nan_bin = features["nan_bin"] = np.where(missing_type == MISSING_NAN, n_bins - 1, zero_bin) * ~is_categorical
        features["missing_bin"] = np.where(
            np.isin(missing_type, (MISSING_ZERO, MISSING_NAN)) & ~is_categorical, nan_bin, -1
        )
        for first, order in zip(features["first_edge"].tolist(), orders, strict=True):
            if order is not None:
                self.category_bins[first : first + order.size] = order + 1

        self.n_planes = int(features["n_planes"].sum())
        self.n_categorical = int(is_categorical.sum())
        self.max_categorical_bins = int(n_bins[is_categorical].max(initial=0))
        self.n_bitset_words = (self.max_categorical_bins + 31) // 32

    @cached_property
    def feature_infos(self) -> list[str]:
        return [mapper.info for mapper in self.mappers]

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {
            "edges": np.concatenate([mapper.edges for mapper in self.mappers]),
            "kinds": np.array([(len(m.edges), m.missing_type, m.is_categorical) for m in self.mappers], np.int64),
            "ranges": np.array([(mapper.lowest, mapper.highest) for mapper in self.mappers], np.float64),
        }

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
        parts = np.split(edges, np.cumsum(kinds[:-1, 0]))
        mappers = [
            BinMapper(part, missing_type, bool(is_categorical), lowest, highest)
            for part, (_, missing_type, is_categorical), (lowest, highest) in zip(
                parts, kinds.tolist(), ranges.tolist(), strict=True
            )
        ]
        for column, mapper in enumerate(mappers):
            ordered = np.sort(mapper.edges) if mapper.is_categorical else mapper.edges
            is_code = (ordered >= 0) & (ordered < MAX_CATEGORY - 1) & (ordered == np.floor(ordered))
            if not (
                np.all(ordered[1:] >= ordered[:-1]) and np.all(is_code if mapper.is_categorical else ordered == ordered)
            ):
                raise InputError(f"The stored bins of column {column} are damaged. Build the Dataset again.")
        return cls(mappers)
