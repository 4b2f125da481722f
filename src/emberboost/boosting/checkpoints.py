"""Saving a fit as it runs, and resuming it to the very trees of an unbroken run."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from emberboost.base import log
from emberboost.base.archive import Archive, Arrays, under_prefix, with_prefix
from emberboost.base.errors import InputError
from emberboost.base.files import FilePath, checked_suffix
from emberboost.boosting import migrations
from emberboost.boosting.digests import LabelledBins, digest_data, digest_trees
from emberboost.boosting.evaluation import EvalResult
from emberboost.model import read_model, write_text
from emberboost.params import INTERNAL_PARAMS, SPECS, Params, table
from emberboost.params.saved import as_lists, format_value

# These may differ between the first run and the one that resumes it.
_FREE_TO_CHANGE = (
    table.names_in(table.device, table.command, table.prediction)
    | INTERNAL_PARAMS
    | {"num_iterations", "verbosity", "early_stopping_round", "early_stopping_min_delta", "first_metric_only"}
)
# A callback whose code names none of these only watches.
_STEERING = frozenset(
    "reset_parameter reset_params load_config rollback_one_iter rollback set_leaf_output "
    "set_field set_label set_weight set_init_score set_group set_position".split()
)


@dataclass
class Subject:
    """The fit that a checkpoint is of."""

    trainer: Any  # With a `forest`, `snapshot` and `restore`.
    params: Callable[[], Params]  # As they are now.
    sets: Callable[[], list[LabelledBins]]  # Likewise.
    reset: Callable[[dict[str, Any]], object] | None = None  # Changes parameters.
    functions: Mapping[str, Sequence[Any]] = field(default_factory=dict)  # The user's, by their role.
    set_names: Sequence[str] = ()


class Checkpoint:
    order = 28  # Before early stopping, which may end the round.
    before_iteration = False
    archive = Archive("checkpoint", version=3)

    def __init__(self, path: FilePath, period: int) -> None:
        if period < 1:
            raise InputError(f"A checkpoint's period must be at least 1, not {period}.")
        self.path = path
        self.period = period
        self._fit: _Watched | None = None

    def __call__(self, env: Any) -> None:
        if (fit := self._fit) is None:
            raise InputError("checkpoint() must be among a fit's callbacks itself, not called by another one.")
        fit.follow_params(len(fit.history))
        fit.history.append(list(env.evaluation_result_list or ()))
        fit.sizes.append(fit.subject.trainer.forest.n_rounds)
        if len(fit.history) % self.period == 0 or env.iteration + 1 == env.end_iteration:
            arrays = with_prefix("trainer", fit.subject.trainer.snapshot())
            arrays["model"] = np.frombuffer(write_text(fit.subject.trainer.forest).encode(), np.uint8)
            self.archive.write(self.path, fit.facts(), arrays)

    def close(self) -> None:
        """Let go of the fit and its memory."""
        self._fit = None

    def column_kinds(self) -> dict[str, str]:
        """Return those that the data must be read with, for the saved trees to fit it."""
        if not self._is_saved():
            return {}
        with self._reading() as (facts, arrays):
            return migrations.column_kinds(facts, arrays)

    def digest_data(self, subject: Subject) -> str:
        return digest_data(subject.sets(), lambda binned: binned.to_arrays().values())

    def resume(
        self, subject: Subject, n_rounds: int, callbacks: Sequence[Any], replay_schedule: Callable[[int], None]
    ) -> tuple[list[list[EvalResult]], list[int]]:
        """Move the fit past the saved rounds. Return their results, and the model's size after each."""
        self._fit = fit = _Watched(subject, callbacks, self.digest_data(subject))
        if not self._is_saved():
            checked_suffix(self.path, "the checkpoint", [".checkpoint"])
            return [], []
        with self._reading() as (facts, arrays):
            fit.kinds = migrations.column_kinds(facts, arrays)
            forest, history = read_model(arrays["model"].tobytes()), _read_history(facts["history"])
            migrations.update_checkpoint(facts, arrays, fit.identity, subject.trainer.forest, forest, subject.sets)
            differing, sizes, changed = fit.differences(facts), list(facts["sizes"]), dict(facts["changed"])
            if len(sizes) != len(history) or any(type(size) is not int or size < 0 for size in sizes):
                raise TypeError
        if differing:
            self._refuse(f"its {', '.join(differing)} differed")
        if len(history) > n_rounds:
            self._refuse(f"it ran {len(history)} rounds")
        if facts.get("fields_changed"):
            self._refuse("a callback changed its labels, weights or other fields")
        subject.trainer.restore(forest.trees, under_prefix("trainer", arrays))
        for step in range(len(history)):
            replay_schedule(step)
            fit.follow_params(step)
        if fit.functions["callbacks"] and changed and subject.reset:  # These are not replayed.
            subject.reset(changed)
        elif not fit.functions["callbacks"] and facts.get("schedule", fit.schedule) != fit.schedule:
            self._refuse("its schedule of parameters differed")
        log.info(f"Resuming from {os.fspath(self.path)} after round {len(history)}.")
        fit.history, fit.sizes = list(history), list(sizes)
        return history, sizes

    def _is_saved(self) -> bool:
        """An empty file, such as a temporary one, is there to be filled."""
        return os.path.exists(self.path) and not (os.path.isfile(self.path) and os.path.getsize(self.path) == 0)

    @contextmanager
    def _reading(self) -> Iterator[tuple[dict[str, Any], Arrays]]:
        try:
            yield self.archive.read(self.path)
        except InputError:
            raise
        except (KeyError, TypeError, AttributeError, ValueError):
            raise InputError(f"The checkpoint {os.fspath(self.path)} is damaged.") from None

    def _refuse(self, reason: str) -> NoReturn:
        raise InputError(
            f"The checkpoint {os.fspath(self.path)} is from another fit: {reason}. Delete it to start afresh."
        )


class _Watched:
    """What must be the same for one fit to continue another, and what has happened in this one so far."""

    def __init__(self, subject: Subject, callbacks: Sequence[Any], data: str) -> None:
        from emberboost.boosting.fingerprints import names_used

        self.subject, self._params = subject, subject.params()
        self._targets = [targets for _, targets in subject.sets()]
        self._first = self._values = _shaping_values(self._params)
        trees, forced = subject.trainer.forest.trees, self._params.forcedsplits_filename
        self.identity = {name: format_value(value) for name, value in self._first.items()} | {
            "data": data,
            "init_model": len(trees),
            "init_model's trees": digest_trees(trees),
            "forced splits": hashlib.sha256(Path(forced).read_bytes()).hexdigest() if os.path.isfile(forced) else "",
            "names of sets": list(subject.set_names),
        }
        steering = [c for c in callbacks if not isinstance(c, Checkpoint) and names_used(c) & _STEERING]
        if all(getattr(callback, "is_replayed", False) for callback in steering):
            steering = []  # These go by the schedule that they give.
        self.functions = {**subject.functions, "callbacks": steering}
        self._fingerprints = self._take_fingerprints()
        self.schedule = ""  # A digest of when each parameter changed, and to what.
        self.history: list[list[EvalResult]] = []
        self.sizes: list[int] = []
        self.kinds: dict[str, str] = {}

    def follow_params(self, step: int) -> None:
        if (params := self.subject.params()) is not self._params:
            before, self._values, self._params = self._values, _shaping_values(params), params
            if changes := {name: format_value(value) for name, value in self._values.items() if value != before[name]}:
                self.schedule = hashlib.sha256(
                    ascii((self.schedule, step, sorted(changes.items()))).encode()
                ).hexdigest()

    def facts(self) -> dict[str, Any]:
        # What changes while the fit runs, such as a count of calls, is a function's state and not its identity.
        for role, fingerprints in self._take_fingerprints().items():
            pairs = zip(self._fingerprints[role], fingerprints, strict=True)
            self._fingerprints[role] = [dict(sorted(first.items() & now.items())) for first, now in pairs]
        return {
            "identity": self.identity,
            "functions": self._fingerprints,
            "schedule": self.schedule,
            "changed": {name: as_lists(value) for name, value in self._values.items() if value != self._first[name]},
            "fields_changed": [targets for _, targets in self.subject.sets()] != self._targets,
            "history": [[(str(r[0]), str(r[1]), float(r[2]), bool(r[3])) for r in own] for own in self.history],
            "sizes": self.sizes,
            "kinds": self.kinds,
        }

    def differences(self, facts: dict[str, Any]) -> list[str]:
        differing = [name for name, value in facts["identity"].items() if self.identity.get(name) != value]
        for role, stored in facts["functions"].items():
            own = self._fingerprints.get(role, [])
            pairs = zip(stored, own, strict=False)
            if len(stored) != len(own) or any(old[at] != new[at] for old, new in pairs for at in old.keys() & new):
                differing.append(role)
        return differing

    def _take_fingerprints(self) -> dict[str, list[dict[str, int]]]:
        from emberboost.boosting.fingerprints import fingerprint

        return {role: list(map(fingerprint, functions)) for role, functions in self.functions.items()}


def _shaping_values(params: Params) -> dict[str, Any]:
    """Not only the parameters that the model text records: others shape the trees too."""
    return {name: getattr(params, name) for name in SPECS if name not in _FREE_TO_CHANGE}


def _read_history(stored: Any) -> list[list[EvalResult]]:
    """Raise TypeError unless every result is typed as it is written, and every round has as many."""
    history = [[EvalResult(*result) for result in results] for results in stored]
    for results in history:
        if len(results) != len(history[0]) or any(list(map(type, r)) != [str, str, float, bool] for r in results):
            raise TypeError
    return history


def checkpoint(path: FilePath, period: int = 10) -> Checkpoint:
    """Save the fit to `path` every `period` rounds and after the last. If the file exists, the fit resumes from it.

    Run the same call again after a crash, on any device. A checkpoint of another fit is refused.
    """
    return Checkpoint(path, period)
