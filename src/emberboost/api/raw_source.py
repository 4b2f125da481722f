"""Opening a Dataset's raw data, as often as its fits need, and taking the fields that are columns of it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from emberboost.api.dataset_file import is_dataset_file
from emberboost.api.fields import FIELDS
from emberboost.base import log
from emberboost.base.errors import InputError
from emberboost.data import Schema, Table
from emberboost.data.frame import Frame
from emberboost.data.sources import is_path, open_source
from emberboost.params import Params, lookup


class OpenedStream:
    """A stream's rows, which a second fit could not get from the stream itself."""

    def __init__(self, stream: Any) -> None:
        self.stream = stream
        self._rows: Frame | Table | None = None
        self._was_tried = False

    def rows(self) -> Frame | Table:
        if self._rows is None:
            if self._was_tried and (hasattr(self.stream, "__next__") or hasattr(self.stream, "read_next_batch")):
                raise InputError("An earlier attempt read part of this stream and failed. Pass a fresh one.")
            self._was_tried = True
            self._rows = open_source(self.stream)
        return self._rows


def holds_bins(data: Any) -> bool:
    return not isinstance(data, list | tuple) and is_path(data) and is_dataset_file(data)


def open_path(
    path: Any, params: Params, schema: Schema | None, named: Mapping[str, str], inherited: Mapping[str, str]
) -> tuple[Any, dict[str, Any]]:
    """The features, and the fields that came with them."""
    from emberboost.data.files import read_data_file

    if holds_bins(path):
        raise InputError(f"Unknown format of training data: {path} holds bins, but raw values are needed.")
    return _parts(read_data_file(path, params, schema, named, inherited))


def open_table(
    data: Any, params: Params | None, named: Mapping[str, str], inherited: Mapping[str, str]
) -> tuple[Any, dict[str, Any]]:
    if params is None and not named and not inherited:
        return data, {}
    from emberboost.data.files.roles import split_roles

    source = open_source(data)
    if isinstance(source, Frame):
        return _parts(split_roles(source, params, named, inherited))
    if named:
        raise InputError(
            f"Wrong type(str) for {next(iter(named))}: the data has no column names. Pass a list, an array or a Series."
        )
    return source, {}


def warn_of_unused_label(path: Any) -> None:
    log.warning(
        f"The first column of {path} is its label, so it is no feature, although label= takes its place. If all "
        "columns are features, pass a frame, or pyarrow.dataset.dataset(path) for Parquet."
    )


def warn_of_unused_columns(params: Mapping[str, Any]) -> None:
    for name in ("label_column", "weight_column", "group_column", "ignore_column"):
        if lookup(params, name) not in (None, ""):
            log.caution(
                f"{name} does not apply to a stream whose labels are passed as values. Pass the label's column name "
                "instead, or leave the column out of the stream."
            )


def _parts(file: Any) -> tuple[Any, dict[str, Any]]:
    return file.data, {name: getattr(file, name) for name in FIELDS}
