"""The file that `Dataset.save_binary` writes."""

from __future__ import annotations

import os
from typing import Any

from emberboost.api.bins import Bins
from emberboost.api.fields import FIELDS, get_attribute
from emberboost.base.archive import Archive, under_prefix, with_prefix
from emberboost.base.errors import InputError
from emberboost.base.files import FilePath
from emberboost.data import Targets, read_targets

_ARCHIVE = Archive("binary data", version=2)
_LIGHTGBM_MAGIC = b"______LightGBM_Binary_File_Token______"


def is_dataset_file(path: FilePath) -> bool:
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return False
    with open(path, "rb") as file:
        start = file.read(len(_LIGHTGBM_MAGIC))
    if start == _LIGHTGBM_MAGIC:
        raise InputError(f"{os.fspath(path)} is in LightGBM's private binary format. Build the Dataset from raw data.")
    return start.startswith(_ARCHIVE.magic)


def save_dataset(path: FilePath, bins: Bins, targets: Targets, has_label: bool) -> None:
    facts, arrays = bins.to_stored()
    fields = {name: get_attribute(targets, name) for name in FIELDS if has_label or name != "label"}
    _ARCHIVE.write(path, facts, with_prefix("bins", arrays) | with_prefix("fields", fields))


def load_dataset(path: FilePath) -> tuple[Bins, dict[str, Any]]:
    """The bins, and the fields under the names of Dataset's arguments."""
    facts, arrays = _ARCHIVE.read(path)
    bins = Bins.from_stored(facts, under_prefix("bins", arrays))
    stored = under_prefix("fields", arrays)
    fields = {name: stored.get(name) for name in FIELDS}
    read_targets(bins.binned.n_rows, **fields)
    return bins, fields
