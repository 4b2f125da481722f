"""Saving a fit as it runs, and resuming it to the very trees of an unbroken run."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable, Iterable
from itertools import chain
from typing import Any

import numpy as np

from emberboost.api.booster import Booster
from emberboost.api.callbacks import CallbackEnv
from emberboost.api.evaluation import EvalResult
from emberboost.api.session import Session
from emberboost.base import log
from emberboost.base.archive import Archive, under_prefix, with_prefix
from emberboost.base.errors import InputError
from emberboost.base.files import FilePath
from emberboost.base.memory import host_bytes
from emberboost.model import read_model
from emberboost.params import INTERNAL_PARAMS, SPECS, table
from emberboost.params.saved import format_value

# These may differ between the first run and the one that resumes it.
_FREE_TO_CHANGE = (
    table.names_in(table.device, table.command, table.prediction)
    | INTERNAL_PARAMS
    | {"num_iterations", "verbosity", "early_stopping_round", "early_stopping_min_delta", "first_metric_only"}
)


class Checkpoint:
    order = 28  # Before early stopping, which may end the round.
    before_iteration = False
    archive = Archive("checkpoint", version=2)

    def __init__(self, path: FilePath, period: int) -> None:
        if period < 1:
            raise InputError(f"A checkpoint's period must be at least 1, not {period}.")
        self.path = path
        self.period = period
        self._identity: dict[str, Any] = {}
        self._history: list[list[EvalResult]] = []
        self.sizes: list[int] = []  # The model's rounds after each iteration; one that finds no split adds none.

    def __call__(self, env: CallbackEnv) -> None:
        self._history.append(list(env.evaluation_result_list or ()))
        self.sizes.append(env.model.current_iteration())
        if len(self._history) % self.period == 0 or env.iteration + 1 == env.end_iteration:
            self._save(env.model)

    def open(self, booster: Any, n_rounds: int) -> tuple[list[list[EvalResult]], Any]:
        """The results of the rounds already run, and a function that moves the booster past them."""
        if not isinstance(booster, Booster):
            raise InputError("checkpoint() works with train() and the estimators, not with cv().")
        session = booster._training()
        self._identity, self._history, self.sizes = _identify(session) | {"data": self.digest_data(session)}, [], []
        if not os.path.exists(self.path):
            return [], lambda: None
        facts, arrays = self.archive.read(self.path)
        try:
            differing = [name for name, value in facts["identity"].items() if self._identity.get(name) != value]
            if differing == ["data"] and "sizes" not in facts and _fits_version_1(session, facts["identity"]["data"]):
                differing = []
            self._history = _read_history(facts["history"])
            forest = read_model(arrays["model"].tobytes())
            self.sizes = _read_sizes(facts, self._history, booster.current_iteration(), forest.n_rounds)
        except (KeyError, TypeError, AttributeError):
            raise InputError(f"The checkpoint {os.fspath(self.path)} is damaged.") from None
        if differing or len(self._history) > n_rounds:
            reason = f"its {', '.join(differing)} differed" if differing else f"it ran {len(self._history)} rounds"
            raise InputError(
                f"The checkpoint {os.fspath(self.path)} is from another fit: {reason}. Delete it to start afresh."
            )
        log.info(f"Resuming from {os.fspath(self.path)} after round {len(self._history)}.")
        return list(self._history), lambda: session.trainer.restore(forest.trees, under_prefix("trainer", arrays))

    def digest_data(self, session: Session) -> str:
        return _digest(session, lambda binned: binned.to_arrays().values())

    def _save(self, booster: Booster) -> None:
        history = [[(str(r[0]), str(r[1]), float(r[2]), bool(r[3])) for r in results] for results in self._history]
        arrays = with_prefix("trainer", booster._training().trainer.snapshot())
        arrays["model"] = np.frombuffer(booster.model_to_string(num_iteration=-1).encode(), np.uint8)
        self.archive.write(self.path, {"identity": self._identity, "history": history, "sizes": self.sizes}, arrays)


def _digest(session: Session, arrays_of: Callable[[Any], Iterable[np.ndarray]]) -> str:
    digest = hashlib.sha256()
    for dataset in session.datasets:
        bins, targets = dataset._built("the bins")
        for array in chain(arrays_of(bins.binned), vars(targets).values()):
            digest.update(b"" if array is None else np.ascontiguousarray(array).data)
    return digest.hexdigest()


def _fits_version_1(session: Session, digest: str) -> bool:
    """Version 1 knew only dense bins. It cannot have held a table far beyond memory, which would take long to hash."""
    sets = [dataset._built("the bins")[0].binned for dataset in session.datasets]
    is_possible = all(binned.n_rows * binned.bins.n_planes <= 4 * host_bytes() for binned in sets)
    return is_possible and _digest(session, lambda binned: binned.dense_pieces()) == digest


def _read_history(stored: Any) -> list[list[EvalResult]]:
    """Raise TypeError unless every result is typed as `_save` writes it, and every round has as many."""
    history = [[EvalResult(*result) for result in results] for results in stored]
    for results in history:
        if len(results) != len(history[0]) or any(list(map(type, r)) != [str, str, float, bool] for r in results):
            raise TypeError
    return history


def _read_sizes(facts: dict[str, Any], history: list[list[EvalResult]], first: int, last: int) -> list[int]:
    """`first` and `last` are the model's rounds before the fit and at the checkpoint."""
    if "sizes" in facts:
        if len(facts["sizes"]) != len(history) or any(type(size) is not int or size < 0 for size in facts["sizes"]):
            raise TypeError
        return list(facts["sizes"])
    # Version 1 does not say which iterations added no round. They changed no result: take the last that did not.
    steps = [*(i for i in reversed(range(1, len(history))) if history[i] == history[i - 1]), 0]
    idle = steps[: max(len(history) - (last - first), 0)]
    return (first + np.cumsum(~np.isin(np.arange(len(history)), idle))).tolist()


def _identify(session: Session) -> dict[str, Any]:
    """What must be the same for a resumed fit to continue this one, besides the data."""
    # Not only those that the model text records: others shape the trees too.
    params = {name: format_value(getattr(session.params, name)) for name in SPECS if name not in _FREE_TO_CHANGE}
    return params | {"init_model": len(session.trainer.forest.trees)}


def checkpoint(path: FilePath, period: int = 10) -> Checkpoint:
    """Save the fit to `path` every `period` rounds and after the last. If the file exists, the fit resumes from it.

    Run the same call again after a crash, on any device. A checkpoint of other data or parameters is refused.
    """
    return Checkpoint(path, period)
