"""Writing a model in the format that its file's name asks for."""

from __future__ import annotations

from collections.abc import Callable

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
    return lambda forest, rounds, _: write_xgboost(from_forest(forest, rounds), as_json)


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
    writer = writer_for(path)
    # XGBoost refuses a frame with a label that it does not know, even in a column that no tree uses.
    needs_labels = writer in (WRITERS[".json"], WRITERS[".ubj"])
    content = writer(forest if needs_labels else forest.for_storage(rounds), rounds, importance_type)
    with atomic_write(path, "the model") as file:
        file.write(content)
