"""A fit that shows its progress and keeps its rounds when it is interrupted."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import emberboost as lgb
from emberboost import Booster, Dataset
from emberboost.base import log
from emberboost.base.text import count
from emberboost.callback import CallbackEnv, progress
from emberboost.cli.inputs import setting
from emberboost.cli.outputs import snapshot_path
from emberboost.cli.terminal import tell
from emberboost.params import without

History = dict[str, dict[str, list[float]]]  # data set -> metric -> value after each round


class _Keeper:
    """Follows a fit, so that its finished rounds can be saved at any time."""

    order = 29  # After the scores are recorded, before early stopping.

    def __init__(self, save: Callable[[Booster, str, int], None], path: str, snapshot_period: int) -> None:
        self.save, self.path, self.snapshot_period = save, path, snapshot_period
        self.finished: tuple[Booster, int] | None = None

    def __call__(self, env: CallbackEnv) -> None:
        rounds = env.iteration + 1
        self.finished = env.model, env.model.current_iteration()
        if self.snapshot_period > 0 and rounds % self.snapshot_period == 0:
            self.save(env.model, snapshot_path(self.path, rounds), rounds)


def progress_callbacks(params: Mapping[str, Any]) -> list[Any]:
    """A bar from the first round on a terminal. Elsewhere the library logs a line now and then."""
    return [progress()] if sys.stderr.isatty() and setting(params, "verbosity") > 0 else []


def fit(
    params: Mapping[str, Any], train_set: Dataset, measured: Mapping[str, Dataset], callbacks: list[Any]
) -> Booster:
    return lgb.train(
        without(params, "task", "snapshot_freq", "save_binary"),
        train_set,
        valid_sets=list(measured.values()),
        valid_names=list(measured),
        init_model=setting(params, "input_model") or None,
        callbacks=callbacks,
    )


def fit_and_save(
    params: Mapping[str, Any],
    train_set: Dataset,
    measured: Mapping[str, Dataset],
    path: str,
    callbacks: Sequence[Any],
    annotate: Callable[[Booster, History], None] | None = None,
) -> tuple[Booster, History]:
    history: History = {}
    importance_type = "gain" if setting(params, "saved_feature_importance_type") else "split"

    def save(booster: Booster, to: str, rounds: int | None) -> None:
        if annotate is not None:
            annotate(booster, history)
        booster.save_model(to, rounds, importance_type=importance_type)

    keeper = _Keeper(save, path, setting(params, "snapshot_freq"))
    try:
        booster = fit(params, train_set, measured, [lgb.record_evaluation(history), keeper, *callbacks])
    except KeyboardInterrupt:
        if keeper.finished is not None:
            booster, n_rounds = keeper.finished
            best = booster._best_when_interrupted
            save(booster, path, best or n_rounds)
            tell(f"Saved the {count(best or n_rounds, 'round')} {'up to the best ' * bool(best)}so far to {path}.")
        raise
    save(booster, path, None)
    log.info(f"Saved {count(booster.current_iteration(), 'round')} to {path}.")
    return booster, history
