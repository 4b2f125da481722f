"""What the command line keeps in a model's attributes: the columns' roles, how it was validated, and its curves."""

from __future__ import annotations

import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emberboost.api.booster import Booster
from emberboost.data.files.libsvm import LibsvmFile
from emberboost.data.files.roles import features_for
from emberboost.data.frame import Frame
from emberboost.data.table import Table

RECORD = "command_line"


def recorded(booster: Booster) -> dict[str, Any]:
    """The model file may come from anywhere, so no entry's type can be trusted."""
    record = booster.attributes.get(RECORD)
    return record if isinstance(record, dict) else {}


def fingerprint(label: NDArray[Any]) -> int:
    """Tells the training rows again, by their labels in order."""
    return zlib.crc32(np.ascontiguousarray(label, "<f8").data)


def features_in(source: Frame | LibsvmFile, booster: Booster, label_column: str = "") -> Frame | Table:
    """A file without a header may have all the columns of the training file, or its features and a label."""
    left_out, schema = recorded(booster).get("left_out"), booster.schema
    if isinstance(source, Frame) and source.names is None and isinstance(left_out, list):
        if source.n_columns == schema.n_features + len(left_out):
            return source.without(left_out)
    return features_for(source, schema, label_column)
