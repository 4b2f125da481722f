"""emberboost train"""

from __future__ import annotations

from argparse import Namespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

import emberboost as lgb
from emberboost import Booster
from emberboost.base import log
from emberboost.base.errors import InputError
from emberboost.cli.fitting import History, fit_and_save, progress_callbacks
from emberboost.cli.inputs import RECORD, setting
from emberboost.cli.outputs import check_training_outputs
from emberboost.cli.problem import Problem, check_params, read_problem, read_validation_rows, select_rows
from emberboost.cli.terminal import bar, count, print_table
from emberboost.data import read_table, read_training_table
from emberboost.params import lookup, overlay, table, without

_WITH_HOLDOUT = {"num_iterations": 1000, "early_stopping_round": 50}
_USUAL_HOLDOUT = 0.2
_CHECKPOINT_PERIOD = 10
_TOP_FEATURES = 10


def run(arguments: Namespace) -> None:
    path = arguments.model or lookup(arguments.settings, "output_model") or "model.txt"
    check_training_outputs(
        arguments, path, [arguments.data, *arguments.valid], [arguments.report, arguments.checkpoint]
    )
    problem = read_problem(arguments)
    check_params(problem)
    params, share = dict(problem.params), arguments.holdout
    if share is None and not arguments.valid and setting(params, "early_stopping_round") > 0:
        share = _USUAL_HOLDOUT

    train_set = whole = problem.dataset()
    measured = {"training": train_set}
    checked: tuple[str, Any, Any] | None = None  # the first set of other rows: its name, features and labels
    if share is not None:
        held = _choose_holdout(problem, share, setting(params, "seed") or 0)
        log.info(f"Holding out {count(int(held.sum()), 'row')} to measure the model on.")
        params = overlay(_WITH_HOLDOUT if setting(params, "boosting") == "gbdt" else {}, params)
        train_set, rows = whole.subset(np.flatnonzero(~held)), np.flatnonzero(held)
        measured = {"training": train_set, "holdout": whole.subset(rows)}
        checked = "holdout", select_rows(problem.rows.data, rows), problem.rows.label[rows]
    if arguments.valid:
        schema = read_training_table(problem.rows.data)[1]
        for i, valid in enumerate(arguments.valid):
            other = read_validation_rows(valid, arguments, problem, schema)
            name = "valid" if len(arguments.valid) == 1 else f"valid_{i + 1}"
            measured[name] = problem.dataset(other, reference=whole)
            checked = checked or (name, other.data, other.label)

    callbacks = progress_callbacks(params)
    if arguments.checkpoint:
        period = setting(params, "snapshot_freq")
        callbacks.append(lgb.checkpoint(arguments.checkpoint, period if period > 0 else _CHECKPOINT_PERIOD))
        params = without(params, "snapshot_freq")
    if lookup(params, "metric_freq") is not None:
        callbacks.append(lgb.log_evaluation(setting(params, "metric_freq")))

    def annotate(booster: Booster, history: History) -> None:
        booster.class_labels = problem.task.classes
        curves = {name: {metric: _stored(curve) for metric, curve in sets.items()} for name, sets in history.items()}
        booster.attributes[RECORD] = {"target": problem.target, "left_out": problem.left_out, "curves": curves}

    booster, _ = fit_and_save(params, train_set, measured, path, callbacks, annotate)
    device = {name: value for name in table.names_in(table.device) if (value := lookup(params, name)) is not None}
    _print_scores(booster, problem, checked, device)
    _print_top_features(booster)
    if arguments.report:
        from emberboost.cli.report import write_report

        rows_shown = read_table(checked[1] if checked else problem.rows.data, booster.schema)
        write_report(booster, rows_shown, arguments.data, arguments.report, device)


def _stored(curve: list[float]) -> list[float | None]:
    return [float(f"{value:.6g}") if np.isfinite(value) else None for value in curve]


def _choose_holdout(problem: Problem, share: float, seed: int) -> NDArray[np.bool_]:
    """Whole queries if there are any; otherwise rows, with the same share of each class."""
    rows = problem.rows
    random = np.random.RandomState(seed % 2**32)  # Its stream never changes, so a checkpoint resumes on the same rows.
    n_units = len(rows.label if rows.group is None else rows.group)
    strata = rows.label if problem.task.classes is not None and rows.group is None else np.zeros(n_units)
    order = random.permutation(n_units)
    order = order[np.argsort(strata[order], kind="stable")]
    held = np.zeros(n_units, bool)
    for members in np.split(order, np.flatnonzero(np.diff(strata[order])) + 1):
        held[members[: min(round(share * len(members)), len(members) - 1)]] = True
    if not held.any():
        raise InputError(f"There are too few rows to hold out {share:.0%} of them. Leave --holdout out.")
    return held if rows.group is None else np.repeat(held, rows.group.astype(np.int64))


def _print_scores(booster: Booster, problem: Problem, checked: Any, device: dict[str, Any]) -> None:
    scores = [[name, metric, f"{x:.6g}"] for name, found in booster.best_score.items() for metric, x in found.items()]
    if checked is not None and problem.rows.weight is None and problem.rows.init_score is None:
        name, data, label = checked
        if problem.task.classes is not None:
            raw = booster.predict(data, raw_score=True, **device)
            accuracy = np.mean((raw > 0 if raw.ndim == 1 else raw.argmax(axis=1)) == label)
            scores.append([name, "accuracy", f"{accuracy:.2%}"])
        elif problem.task.objective == "regression" and label.var() > 0 and "r2" not in booster.best_score[name]:
            error = np.mean((booster.predict(data, **device) - label) ** 2)
            scores.append([name, "r2", f"{1 - error / label.var():.4f}"])
    if scores:
        print(f"Scores after {count(booster.current_iteration(), 'round')}:")
        print_table(scores)
    if checked is None:
        log.info("Scores on the training rows flatter a model. For honest ones, add --holdout 0.2.")


def _print_top_features(booster: Booster) -> None:
    gains, names = booster.feature_importance("gain"), booster.feature_name()
    if not gains.any():
        log.warning("No tree found a split, so every prediction is the same. With few rows, lower min_data_in_leaf.")
        return
    print("Top features, by share of the gain:")
    top = [i for i in np.argsort(-gains, kind="stable")[:_TOP_FEATURES] if gains[i] > 0]
    print_table([[names[i], f"{gains[i] / gains.sum():6.1%}", bar(gains[i] / gains.max())] for i in top])
