"""emberboost train"""

from __future__ import annotations

import os
from argparse import Namespace
from dataclasses import replace
from importlib import import_module
from typing import Any

import numpy as np

import emberboost as lgb
from emberboost import Booster, Dataset
from emberboost.api.saving import writer_for
from emberboost.base import log
from emberboost.base.errors import InputError
from emberboost.base.text import count
from emberboost.cli.fitting import History, fit, fit_and_save, progress_callbacks
from emberboost.cli.inputs import setting
from emberboost.cli.judging import device_settings, predict_rows, print_scores
from emberboost.cli.outputs import check_training_outputs
from emberboost.cli.problem import Problem, check_params, read_problem, read_validation_rows, select_rows
from emberboost.cli.terminal import bar, print_table
from emberboost.cli.validation import Validation
from emberboost.data import read_training_table
from emberboost.evaluation.labelled import Labelled
from emberboost.evaluation.record import RECORD, fingerprint
from emberboost.params import lookup, overlay, without

_WITH_HOLDOUT = {"num_iterations": 1000, "early_stopping_round": 50}
_USUAL_HOLDOUT = 0.2
_CHECKPOINT_PERIOD = 10
_TOP_FEATURES = 10


def run(arguments: Namespace) -> None:
    path = arguments.model or lookup(arguments.settings, "output_model") or "model.txt"
    _check_outputs(arguments, path)
    problem = read_problem(arguments)
    check_params(problem)
    booster, shown = _train(problem, Validation.of(problem, arguments), arguments, path)
    _print_top_features(booster)
    if arguments.report:
        from emberboost.report import Rows, save_page

        name, labelled = shown
        rows, device = Rows(name, labelled.table), device_settings(problem.params)
        save_page(arguments.report, booster, rows, labelled, None, None, device)
        log.info(f"Saved the report to {arguments.report}.")


def _check_outputs(arguments: Namespace, path: str) -> None:
    """Before the fit, which a missing extra or a wrong name would waste."""
    others = [arguments.report, arguments.checkpoint]
    check_training_outputs(arguments, path, [arguments.data, *arguments.valid], others)
    writer_for(path)
    if path.lower().endswith(".onnx"):
        import_module("emberboost.export")
    if arguments.report:
        import_module("emberboost.report").check_report_path(arguments.report)


def _train(
    problem: Problem, validation: Validation, arguments: Namespace, path: str
) -> tuple[Booster, tuple[str, Labelled]]:
    """Fit, save and print the scores. Return the model, and the first rows that it was scored on with their name."""
    params, share, seed = dict(problem.params), arguments.holdout, setting(problem.params, "seed") or 0
    needs_rows = not arguments.valid and setting(params, "early_stopping_round") > 0
    if share is None and (needs_rows or validation.is_chosen):
        share = _USUAL_HOLDOUT

    train_set = whole = problem.dataset()
    measured, origin = {"training": train_set}, f"{count(validation.n_rows, 'row')}."
    if share is not None:
        kept, held = validation.holdout(share, seed)
        log.info(f"Holding out {count(len(held), 'row')} to measure the model on.")
        origin = f"{count(len(kept), 'row')}, and {len(held):,} held out: {validation.describe()}."
        params = overlay(_WITH_HOLDOUT if setting(params, "boosting") == "gbdt" else {}, params)
        measured = {"training": (train_set := whole.subset(kept)), "holdout": whole.subset(held)}
    schema = read_training_table(problem.rows.data)[1] if arguments.valid else None
    others = [read_validation_rows(valid, arguments, problem, schema) for valid in arguments.valid if schema]
    for i, other in enumerate(others, 1):
        measured["valid" if len(others) == 1 else f"valid_{i}"] = problem.dataset(other, reference=whole)

    callbacks = progress_callbacks(params)
    if arguments.checkpoint:
        period = setting(params, "snapshot_freq")
        callbacks.append(lgb.checkpoint(arguments.checkpoint, period if period > 0 else _CHECKPOINT_PERIOD))
        params = without(params, "snapshot_freq")
    if lookup(params, "metric_freq") is not None:
        callbacks.append(lgb.log_evaluation(setting(params, "metric_freq")))

    def annotate(booster: Booster, history: History) -> None:
        curves = {name: {metric: _stored(curve) for metric, curve in sets.items()} for name, sets in history.items()}
        _record(booster, problem, arguments, training=origin, curves=curves)

    booster, _ = fit_and_save(params, train_set, measured, path, callbacks, annotate)
    _print_watched(booster)
    shown = []
    if share is not None:
        shown.append(("the holdout", _score_holdout(booster, problem, validation, held)))
    for name, other in zip(arguments.valid, others, strict=True):
        shown.append((os.path.basename(name), predict_rows(booster, other, None, params)))
        print_scores(shown[-1][1].outcomes, f"rows of {name}")
    if not shown:
        shown.append(
            ("the training data", replace(predict_rows(booster, problem.rows, None, params), is_training=True))
        )
        print_scores(shown[-1][1].outcomes, "training rows")
        log.info("Scores on the training rows flatter a model. For honest ones, add --holdout 0.2.")
    if not others and (by_date := validation.by_date(problem, booster.schema)) is not None and share is not None:
        _score_by_date(problem, by_date, whole, params, share)
    return booster, shown[0]


def _record(booster: Booster, problem: Problem, arguments: Namespace, **more: Any) -> None:
    booster.class_labels = problem.task.classes
    roles = {"target": problem.target, "group": arguments.group, "event": arguments.event}
    booster.attributes[RECORD] = (
        roles | {"left_out": problem.left_out, "fingerprint": fingerprint(problem.rows.label)} | more
    )


def _score_holdout(booster: Booster, problem: Problem, validation: Validation, held: Any) -> Labelled:
    units = None if validation.units is None else validation.units[held]
    labelled = predict_rows(booster, select_rows(problem.rows, held), units, problem.params)
    print_scores(labelled.outcomes, f"held-out rows, {validation.describe()}")
    return labelled


def _score_by_date(problem: Problem, by_date: Validation, whole: Dataset, params: dict[str, Any], share: float) -> None:
    """A random holdout flatters a model of dated rows. A second model, which is not saved, shows by how much."""
    try:
        kept, held = by_date.holdout(share, 0)
        log.info("Training a second model on the earlier rows, to score it on the latest.")
        booster = fit(params, whole.subset(kept), {"holdout": whole.subset(held)}, progress_callbacks(params))
    except InputError as error:
        log.info(f"There are no scores by time. {error}")
    else:
        booster.class_labels = problem.task.classes
        _score_holdout(booster, problem, by_date, held)


def _stored(curve: list[float]) -> list[float | None]:
    return [float(f"{value:.6g}") if np.isfinite(value) else None for value in curve]


def _print_watched(booster: Booster) -> None:
    scores = [[name, metric, f"{x:.6g}"] for name, found in booster.best_score.items() for metric, x in found.items()]
    if scores:
        print(f"Watched in training, after {count(booster.current_iteration(), 'round')}:")
        print_table(scores)


def _print_top_features(booster: Booster) -> None:
    gains, names = booster.feature_importance("gain"), booster.feature_name()
    if not gains.any():
        log.warning("No tree found a split, so every prediction is the same. With few rows, lower min_data_in_leaf.")
        return
    print("Top features, by share of the gain:")
    top = [i for i in np.argsort(-gains, kind="stable")[:_TOP_FEATURES] if gains[i] > 0]
    print_table([[names[i], f"{gains[i] / gains.sum():6.1%}", bar(gains[i] / gains.max())] for i in top])
