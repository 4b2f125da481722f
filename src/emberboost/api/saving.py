"""Writing a model in the format that its file's name asks for."""

from __future__ import annotations

from collections.abc import Callable

from emberboost.base import log
from emberboost.base.files import FilePath, atomic_write, checked_suffix
from emberboost.model import Forest, write_text
from emberboost.model.xgboost_file import write_xgboost
from emberboost.model.xgboost_model import from_forest

# From a forest, the rounds to keep and the importance type to the file's content.
Writer = Callable[[Forest, range, str], bytes]


def _lightgbm_text(forest: Forest, rounds: range, importance_type: str) -> bytes:
    return write_text(forest, rounds.start, len(rounds), importance_type).encode()


def _onnx(forest: Forest, rounds: range, importance_type: str) -> bytes:
    from emberboost.export import write_onnx

    return write_onnx(forest, rounds.start, len(rounds))


def _xgboost(as_json: bool) -> Writer:
    def write(forest: Forest, rounds: range, importance_type: str) -> bytes:
        model, schema = from_forest(forest, rounds), forest.schema
        if unused := [name for name, own in zip(schema.feature_names, schema.labels, strict=False) if own == ()]:
            log.caution(f"No tree uses {unused}, so the file lacks their labels. Give XGBoost NaN in those columns.")
        if schema.offset is not None:
            log.caution(f"XGBoost reads no offset from a column. Pass it {schema.offset!r} as base_margin.")
        return write_xgboost(model, as_json)

    return write


WRITERS: dict[str, Writer] = {
    ".txt": _lightgbm_text,
    ".onnx": _onnx,
    ".json": _xgboost(as_json=True),
    ".ubj": _xgboost(as_json=False),
}


def writer_for(path: FilePath) -> Writer:
    """A suffix that names no format gets LightGBM's text, and one whose format we do not write is refused."""
    return WRITERS.get(checked_suffix(path, "the model", WRITERS), _lightgbm_text)


def save_forest(forest: Forest, path: FilePath, rounds: range, importance_type: str = "split") -> None:
    content = writer_for(path)(forest.for_storage(rounds), rounds, importance_type)
    with atomic_write(path, "the model") as file:
        file.write(content)
