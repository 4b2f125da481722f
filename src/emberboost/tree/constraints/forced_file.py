"""Read the JSON file of splits that every tree starts with."""

from __future__ import annotations

import json
import sys
from collections import deque
from typing import Any, NoReturn

import numpy as np

from emberboost.base import log
from emberboost.base.errors import InputError
from emberboost.binning.bins import BinMapper, Bins
from emberboost.data.schema import Schema
from emberboost.tree.state import ForcedSplit

MAX_FILE_BYTES = 64 << 20  # Several times what the largest tree needs.
_SIDES = ("left", "right")


def read_forced_splits(path: str, bins: Bins, schema: Schema) -> np.ndarray:
    """Return a ForcedSplit for each node, up to the first split that no row could pass on both sides.

    They are made breadth first, and split s has its children at nodes 2s + 1 and 2s + 2.
    """
    splits: list[tuple[int, int, int]] = []
    waiting = deque([(_load(path), 0, "root")] if path else [])
    is_cut_short = False
    while waiting:
        entry, node, place = waiting.popleft()
        if entry is None or entry == {}:
            continue
        column, threshold = _read_entry(entry, schema, f"The split at {place} in forcedsplits_filename '{path}'")
        waiting += [(entry.get(side), 2 * len(splits) + 1 + k, f"{place}.{side}") for k, side in enumerate(_SIDES)]
        if is_cut_short:  # The rest is only checked.
            continue
        b = _bin_of(bins.mappers[column], threshold)
        if b is None:
            is_cut_short = True
            log.warning(
                f"The forced split at {place} and all after it are ignored: {threshold:g} does not divide the "
                f"training values of column '{schema.feature_names[column]}'"
            )
        else:
            splits.append((node, int(bins.features["column"].searchsorted(column)), b))
    by_node = np.full(splits[-1][0] + 1 if splits else 0, -1, ForcedSplit.dtype)
    for node, feature, b in splits:
        by_node[node] = feature, b
    return by_node


def _load(path: str) -> Any:
    try:
        with open(path, "rb") as file:
            text = file.read(MAX_FILE_BYTES + 1)
    except (OSError, ValueError) as error:
        raise InputError(f"forcedsplits_filename '{path}' cannot be read: {error}") from error
    if len(text) > MAX_FILE_BYTES:
        raise InputError(f"forcedsplits_filename '{path}' is larger than {MAX_FILE_BYTES >> 20} MB. Check the path.")
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"forcedsplits_filename '{path}' is not valid JSON: {error}") from error


def _read_entry(entry: Any, schema: Schema, subject: str) -> tuple[int, float]:
    def refuse(fault: str) -> NoReturn:
        raise InputError(f'{subject} {fault}. Write {{"feature": 0, "threshold": 1.5, "left": ..., "right": ...}}.')

    if not (isinstance(entry, dict) and "feature" in entry and "threshold" in entry):
        refuse("needs a feature and a threshold")
    names, feature, threshold = list(schema.feature_names), entry["feature"], entry["threshold"]
    if feature in names:
        feature = names.index(feature)
    if type(feature) not in (int, float) or feature not in range(len(names)):
        raise InputError(  # Callers of LightGBM match the first words.
            f"Forced splits file includes feature index {feature!r:.50}, but the data has columns 0 to "
            f"{len(names) - 1} and none of that name. {subject} needs correcting."
        )
    if type(threshold) not in (int, float) or not abs(threshold) <= sys.float_info.max:
        refuse(f"has the threshold {threshold!r:.50}, which is not a finite number")
    return int(feature), float(threshold)


def _bin_of(mapper: BinMapper, threshold: float) -> int | None:
    if mapper.is_categorical:
        places = np.flatnonzero(mapper.edges == np.trunc(threshold))
        return int(places[0]) + 1 if places.size else None
    b = int(mapper.edges.searchsorted(threshold))
    return b if b < len(mapper.edges) else None
