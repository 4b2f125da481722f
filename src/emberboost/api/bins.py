"""Binned features together with how their columns were read."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from emberboost.base.archive import Arrays
from emberboost.base.errors import InputError
from emberboost.data import Schema, Table, read_table
from emberboost.data.matching import WidthError
from emberboost.params import Params, resolve_params
from emberboost.params.saved import as_lists

if TYPE_CHECKING:
    from emberboost.binning.binned_set import BinnedSet


@dataclass(frozen=True, eq=False)
class Bins:
    binned: BinnedSet
    schema: Schema
    settings: dict[str, Any]  # The values of the parameters that decide bin edges.

    @classmethod
    def build(cls, table: Table, schema: Schema, params: Params, collective: Any = None) -> Bins:
        from emberboost.binning.binned_set import BinnedSet

        return cls(BinnedSet.build(table, schema, params, collective=collective), schema, _settings(params))

    def apply_to(self, data: Any, params: Params) -> Bins:
        """Other rows, read and binned as these were."""
        try:
            table = read_table(data, self.schema)
        except WidthError as error:
            raise InputError(f"{error.mismatch} A validation set needs the columns of the training data.") from None
        if table.n_rows == 0:
            raise InputError("The data is empty: it has no rows.")
        params = _with(params, self.settings)
        return replace(self, binned=type(self.binned).build(table, self.schema, params, reference=self.binned))

    def matches(self, other: Bins) -> bool:
        """Whether a bin means the same values in both."""
        ours, theirs = self.schema, other.schema
        if ours.column_names and theirs.column_names and ours.column_names != theirs.column_names:
            return False
        is_read_alike = (ours.labels, ours.gaps_are_missing) == (theirs.labels, theirs.gaps_are_missing)
        return is_read_alike and self.binned.mappers == other.binned.mappers

    def to_stored(self) -> tuple[dict[str, Any], Arrays]:
        settings = {name: as_lists(value) for name, value in self.settings.items()}
        return {"schema": self.schema.to_json(), "settings": settings}, self.binned.to_arrays()

    @classmethod
    def from_stored(cls, facts: dict[str, Any], arrays: Arrays) -> Bins:
        from emberboost.binning.binned_set import BinnedSet

        if not isinstance(facts.get("schema"), str) or not isinstance(facts.get("settings"), dict):
            raise InputError("The stored Dataset is damaged: its schema or its settings are missing.")
        schema, binned = Schema.from_json(facts["schema"]), BinnedSet.from_arrays(arrays)
        if binned.n_features != schema.n_features:
            raise InputError("The stored Dataset is damaged: its bins and its schema differ in width.")
        return cls(binned, schema, _settings(resolve_params(facts["settings"], warn=False)))


def _settings(params: Params) -> dict[str, Any]:
    from emberboost.binning.binned_set import BINNING_PARAMS

    return {name: getattr(params, name) for name in sorted(BINNING_PARAMS)}


def _with(params: Params, settings: dict[str, Any]) -> Params:
    unchanged = all(getattr(params, name) == value for name, value in settings.items())
    return params if unchanged else replace(params, **settings)
