"""A Table over a frame that is read in passes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emberboost.data.columns import Column, join_columns
from emberboost.data.conversion import code_type, convert_column
from emberboost.data.frame import Frame, Rows
from emberboost.data.schema import CATEGORY, Schema, Wanted
from emberboost.data.table import FLOAT64, Table, exact_float_type


class StreamedTable:
    """The frame's columns at `positions`, read as the schema says. Consecutive blocks cost one pass together."""

    on_device = False
    is_streamed = True

    def __init__(self, frame: Frame, positions: Sequence[int], schema: Schema) -> None:
        assert frame.passes is not None
        self._passes, self._positions, self._schema = frame.passes, positions, schema
        self._features = range(len(positions))  # Of the schema; a band has some of them.
        self.n_rows, self.n_features = frame.n_rows, len(positions)
        self.dtype = exact_float_type(map(partial(self._type_of, frame.outline()), self._features))

    def block(self, start: int, stop: int) -> Any:
        stop, step = min(stop, self.n_rows), self._passes.batch_rows(self.n_features)
        out = np.empty((self.n_features, max(stop - start, 0)), self.dtype)
        for first in range(start, stop, step):
            last = min(first + step, stop)
            self._fill(out, slice(first - start, last - start), slice(first, last))
        if start < stop == self.n_rows:
            self._passes.release()
        return out.T

    def take(self, rows: NDArray[np.integer[Any]]) -> Any:
        out = np.empty((self.n_features, len(rows)), self.dtype)
        order, step = np.argsort(rows, kind="stable"), self._passes.batch_rows(self.n_features)
        for first in range(0, len(rows), step):
            places = order[first : first + step]
            self._fill(out, places, rows[places].astype(np.int64))
        self._passes.release()
        return out.T

    def bands(self) -> list[tuple[int, StreamedTable]]:
        """The table as narrower ones, each after the number of its first column. Together they take less memory."""
        bands = []
        for first in range(0, self.n_features, self._passes.band_columns):
            band, chosen = copy(self), slice(first, first + self._passes.band_columns)
            band._features, band._positions = self._features[chosen], self._positions[chosen]
            band.n_features = len(band._features)
            bands.append((first, band))
        return bands

    def _fill(self, out: NDArray[Any], places: Rows, rows: Rows) -> None:
        piece = self._passes.load(self._positions, rows)
        for values, feature, position in zip(out, self._features, self._positions, strict=True):
            column = piece.column(position, self._schema.wanted(feature))
            values[places] = convert_column(column, self._schema, feature, piece.place)

    def _type_of(self, outline: Frame, feature: int) -> np.dtype[Any]:
        if (labels := self._schema.labels[feature]) is not None:
            return code_type(len(labels))
        column = outline.column(self._positions[feature], self._schema.wanted(feature))
        return FLOAT64 if column.kind == CATEGORY else column.values.dtype


def bands_of(table: Table) -> Sequence[tuple[int, Table]]:
    return table.bands() if isinstance(table, StreamedTable) else [(0, table)]


def with_all_labels(frame: Frame, outlines: Mapping[int, Column], wanted: Wanted = None) -> dict[int, Column]:
    """These columns of the frame's outline, by position, with the labels that one pass finds. They have no rows."""
    assert frame.passes is not None
    seen = {position: [column] for position, column in outlines.items() if column.kind == CATEGORY}
    step = frame.passes.batch_rows(len(seen))
    for start in range(0, frame.n_rows if seen else 0, step):
        piece = frame.passes.load(list(seen), slice(start, start + step))
        for position, found in seen.items():
            found.append(replace(piece.column(position, wanted), values=outlines[position].values))
            # Joining only when the new labels outnumber the old keeps the work in proportion to them.
            if sum(len(column.labels) for column in found[1:]) >= len(found[0].labels):
                found[:] = [join_columns(found)]
    frame.passes.release()
    return {position: join_columns(seen.get(position, [column])) for position, column in outlines.items()}
