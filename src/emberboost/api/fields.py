"""A Dataset's per-row fields, between LightGBM's public shapes and `Targets`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from queue import SimpleQueue
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emberboost.base.errors import InputError
from emberboost.data import Targets, read_targets

AHEAD_BYTES = 4 << 20
FIELDS = ("label", "weight", "init_score", "group", "position")


def check_field_name(name: str) -> str:
    name = "group" if name.strip() == "query" else name.strip()
    if name not in FIELDS:
        raise InputError(f"Unknown field name: {name}. The fields are {', '.join(FIELDS)}.")
    return name


def get_field(targets: Targets, name: str) -> NDArray[Any] | None:
    """The field as `Dataset.get_field` gives it: `group` holds each query's first row, and then the row count."""
    if name == "group":
        return None if targets.group_starts is None else targets.group_starts.astype(np.int32)
    values: NDArray[Any] | None = getattr(targets, name)
    if values is None or name == "weight":
        return values
    if name == "position":  # Numbered in order of first appearance.
        _, first_rows, codes = np.unique(values, return_index=True, return_inverse=True)
        return np.argsort(np.argsort(first_rows)).astype(np.int32)[codes]
    if values.ndim == 2:
        return values[0] if len(values) == 1 else values.T
    return values


def get_attribute(targets: Targets, name: str) -> NDArray[Any] | None:
    """The field as the Dataset's attribute holds it: `group` holds each query's size."""
    values = get_field(targets, name)
    return np.diff(values) if name == "group" and values is not None else values


def read_only(values: NDArray[Any] | None) -> NDArray[Any] | None:
    if values is not None:
        values = values.view()
        values.flags.writeable = False
    return values


def read_label_ahead(label: Any) -> Callable[[], NDArray[Any] | None]:
    """Begin to copy a large array on another thread. The function gives that copy, or None if there is none."""
    if not (type(label) is np.ndarray and label.dtype.kind in "biuf" and label.nbytes >= AHEAD_BYTES):
        return lambda: None
    from emberboost.runtime.threads import start_on_thread

    copies: list[Any] = []
    ended: SimpleQueue[BaseException | None] = SimpleQueue()  # A fault shows again when the label is read in turn.
    start_on_thread(lambda: copies.append(read_own_targets(len(label), {"label": label}).label.T), ended.put)
    return lambda: None if ended.get() else copies.pop()


def read_own_targets(n_rows: int, values: Mapping[str, Any], own_label: NDArray[Any] | None = None) -> Targets:
    """The caller may reuse its arrays, so the targets share no memory with them. `own_label` was read ahead."""
    read = vars(read_targets(n_rows, **(values if own_label is None else {**values, "label": own_label})))
    return Targets(**{name: _unshared(array, values.get(name)) for name, array in read.items()})


def _unshared(array: NDArray[Any] | None, given: Any) -> Any:
    if array is None or (type(given) is np.ndarray and not np.may_share_memory(array, given)):
        return array
    return array.copy()


def with_field(targets: Targets, name: str, values: Any) -> Targets:
    read = read_own_targets(targets.n_rows, {"label": None, name: values})
    stored = "group_starts" if name == "group" else name
    return replace(targets, **{stored: getattr(read, stored)})
