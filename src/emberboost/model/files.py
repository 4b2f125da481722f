"""Telling the model formats apart."""

from __future__ import annotations

import os
import re

from emberboost.base.decoding import as_utf8
from emberboost.base.errors import InputError
from emberboost.base.memory import read_file
from emberboost.model.checks import read_json, refuse
from emberboost.model.forest import Forest
from emberboost.model.text import read_text
from emberboost.model.ubjson import read_ubjson
from emberboost.model.xgboost_file import read_xgboost
from emberboost.model.xgboost_model import XGBoostModel, to_forest

_UBJSON_START = re.compile(rb"\{[iUIlL#]")
# Most such files have no signature: 136 bytes of sizes, then the objective's and the booster's names, each counted.
_XGBOOST_BINARY = re.compile(rb"binf|.{137}\0{7}[\w:]{1,64}.\0{7}(?:gbtree|gblinear|dart)", re.DOTALL)
_JSON_START = re.compile(r"\ufeff?\s*[{\[]")


def read_model(content: str | bytes | bytearray) -> Forest:
    """Read LightGBM's model text, or XGBoost's JSON or UBJSON. Anything damaged raises InputError."""
    model = read_as_stored(content)
    return to_forest(model) if isinstance(model, XGBoostModel) else model


def read_as_stored(content: str | bytes | bytearray) -> Forest | XGBoostModel:
    if not isinstance(content, str):
        if _UBJSON_START.match(content):
            return read_xgboost(read_ubjson(bytes(content)))
        if _XGBOOST_BINARY.match(content):
            refuse(
                "it is in XGBoost's old binary format. Load it in XGBoost 3.0 or older, and save it as .json or .ubj"
            )
        content = _decode(content)
    if _JSON_START.match(content):
        return read_xgboost(read_json(content.removeprefix("\ufeff"), "its JSON"))
    return read_text(content)


def load_model(path: str | os.PathLike[str]) -> Forest:
    return read_model(read_model_file(path))


def read_model_file(path: str | os.PathLike[str]) -> bytes | bytearray:
    try:
        return read_file(path)
    except OSError as error:
        raise InputError(f"Could not open the model file {os.fspath(path)}: {error.strerror}.") from error


def _decode(content: bytes | bytearray) -> str:
    if content.startswith(b"\x80"):
        refuse("it looks like a pickle. If you trust it, open it with pickle.load")
    try:
        return as_utf8(content).decode()
    except InputError:
        refuse("it is not text in UTF-8, nor XGBoost's UBJSON")
