"""emberboost train"""

from __future__ import annotations

import os
from argparse import Namespace
from collections.abc import Mapping
from dataclasses import replace
from importlib import import_module
from typing import Any

import numpy as np

import emberboost as lgb
from emberboost import Booster, Dataset
from emberboost.api.folds import Fold
from emberboost.api.saving import writer_for
from emberboost.auto.summary import RECORD as AUTO_RECORD
from emberboost.auto.summary import summarise
from emberboost.base import log
from emberboost.base.errors import InputError
from emberboost.base.text import count, printable
from emberboost.cli.fitting import History, fit, fit_and_save, progress_callbacks
from emberboost.cli.inputs import device_settings, setting
from emberboost.cli.judging import out_of_fold_rows, predict_rows, print_scores
from emberboost.cli.outputs import check_training_outputs
from emberboost.cli.problem import Problem, check_params, read_problem, read_validation_rows, select_rows
from emberboost.cli.recipes import fit_by_recipe, recipe_of
from emberboost.cli.suspects import warn_of_suspects
from emberboost.cli.terminal import bar, print_table
from emberboost.cli.validation import Validation
from emberboost.data import read_training_table
from emberboost.data.files.roles import DataFile
from emberboost.evaluation import Evaluation
from emberboost.evaluation.explanations import sample
from emberboost.evaluation.labelled import Labelled
from emberboost.evaluation.record import RECORD, fingerprint
from emberboost.params import lookup, overlay, without

_WITH_HOLDOUT = {"num_iterations": 1000, "early_stopping_round": 50}
_USUAL_HOLDOUT = 0.2
_CHECKPOINT_PERIOD = 10
_TOP_FEATURES = 10
_MOST_TRAINING_ROWS = 500_000


def run(arguments: Namespace) -> None:
    path = arguments.model or lookup(arguments.settings, "output_model") or "model.txt"
    _check_outputs(arguments, path)
    recipe, problem = recipe_of(arguments), read_problem(arguments)
    validation = Validation.of(problem, arguments)
    if not arguments.auto:  # It reads its own settings, and names suspect columns itself.
        check_params(problem)
        warn_of_suspects(problem)
    share = _holdout_share(arguments, validation, recipe)
    fold = None if share is None else validation.holdout(share, setting(problem.params, "seed") or 0)
    origin = f"{count(validation.n_rows, 'row')}."
    if fold is not None:
        log.info(f"Holding out {count(len(fold[1]), 'row')} to measure the model on.")
        origin = f"{count(len(fold[0]), 'row')}, and {len(fold[1]):,} held out: {validation.describe()}."
    schema = read_training_table(problem.rows.data)[1] if arguments.valid else None
    others = [read_validation_rows(valid, arguments, problem, schema) for valid in arguments.valid if schema]
    record = {"target": problem.target, "group": arguments.group, "event": arguments.event, "training": origin}
    record |= {"left_out": problem.left_out, "fingerprint": fingerprint(problem.rows.label)}
    record |= {"target_unit": problem.target_unit} if problem.target_unit else {}

    if recipe is None:
        booster, out_of_fold = _fit_plainly(problem, fold, others, arguments, path, record), None
        _print_watched(booster)
    else:
        booster, out_of_fold = fit_by_recipe(problem, validation, fold and fold[0], arguments)
        booster.attributes[RECORD] = record
        booster.save_model(path)
        log.info(f"Saved {count(booster.num_trees(), 'tree')} to {path}.")
    if arguments.auto:
        print("\n".join(map(printable, summarise(booster._forest).split("\n"))))

    shown = [] if fold is None else [("the holdout", _score_holdout(booster, problem, validation, fold))]
    for name, other in zip(arguments.valid, others, strict=True):
        shown.append((os.path.basename(name), predict_rows(booster, other, None, problem.params)))
        print_scores(shown[-1][1].outcomes, f"rows of {name}")
    if not shown and out_of_fold is not None:
        labelled = out_of_fold_rows(booster, problem.rows, out_of_fold, validation.units, problem.params)
        print_scores(labelled.outcomes, f"out-of-fold rows, {validation.describe()}")
        shown.append(("the training data, each predicted by trees that did not see it", labelled))
        share = _USUAL_HOLDOUT
    if not shown:
        shown.append(("the training data", _score_training_rows(booster, problem)))
    caveat = ""
    if not others and (by_date := validation.by_date(problem, booster.schema)) is not None and share is not None:
        if not (arguments.auto and (arguments.time_limit or booster.attributes[AUTO_RECORD]["ended_by"])):
            caveat = _score_by_date(problem, by_date, share, arguments)
    _print_top_features(booster)
    if arguments.report:
        from emberboost.report import Rows, save_page

        name, labelled = shown[0]
        rows, device = Rows(name, labelled.table), device_settings(problem.params)
        save_page(arguments.report, booster, rows, labelled, None, None, device, caveat)
        log.info(f"Saved the report to {arguments.report}.")


def _check_outputs(arguments: Namespace, path: str) -> None:
    """Before the fit, which a missing extra or a wrong name would waste."""
    others = [arguments.report, arguments.checkpoint]
    check_training_outputs(arguments, path, [arguments.data, *arguments.valid], others)
    writer_for(path)
    if (arguments.auto or arguments.distribution) and path.lower().endswith((".json", ".ubj")):
        raise InputError("XGBoost's format holds neither derived features nor distributions. End --model in .txt.")
    if path.lower().endswith(".onnx"):
        import_module("emberboost.export")
    if arguments.report:
        import_module("emberboost.report").check_report_path(arguments.report)


def _holdout_share(arguments: Namespace, validation: Validation, recipe: str | None) -> float | None:
    stops_early = recipe is None and not arguments.valid and setting(arguments.settings, "early_stopping_round") > 0
    n_divisions = (validation.time is not None) + (validation.group_name is not None)
    # A search's own folds follow a time or groups, but not both.
    return arguments.holdout or (_USUAL_HOLDOUT if stops_early or n_divisions > arguments.auto else None)


def _with_holdout(params: Mapping[str, Any]) -> dict[str, Any]:
    return overlay(_WITH_HOLDOUT if setting(params, "boosting") == "gbdt" else {}, params)


def _fit_plainly(
    problem: Problem, fold: Fold | None, others: list[DataFile], arguments: Namespace, path: str, record: dict[str, Any]
) -> Booster:
    params, measured = problem.params, {"training": problem.dataset}
    if fold is not None:
        params, measured = (
            _with_holdout(params),
            dict(zip(("training", "holdout"), map(problem.dataset.subset, fold), strict=True)),
        )
    for i, other in enumerate(others, 1):
        name = "valid" if len(others) == 1 else f"valid_{i}"
        measured[name] = Dataset(**vars(other), reference=problem.dataset, free_raw_data=False)

    callbacks = progress_callbacks(params)
    if arguments.checkpoint:
        period = setting(params, "snapshot_freq")
        callbacks.append(lgb.checkpoint(arguments.checkpoint, period if period > 0 else _CHECKPOINT_PERIOD))
        params = without(params, "snapshot_freq")
    if lookup(params, "metric_freq") is not None:
        callbacks.append(lgb.log_evaluation(setting(params, "metric_freq")))

    def annotate(booster: Booster, history: History) -> None:
        curves = {name: {metric: _stored(curve) for metric, curve in sets.items()} for name, sets in history.items()}
        booster.class_labels, booster.attributes[RECORD] = problem.task.classes, record | {"curves": curves}

    return fit_and_save(params, measured["training"], measured, path, callbacks, annotate)[0]


def _score_holdout(booster: Booster, problem: Problem, validation: Validation, fold: Fold) -> Labelled:
    units = None if validation.units is None else validation.units[fold[1]]
    labelled = predict_rows(booster, select_rows(problem.rows, fold[1]), units, problem.params)
    print_scores(labelled.outcomes, f"held-out rows, {validation.describe()}")
    return labelled


def _score_training_rows(booster: Booster, problem: Problem) -> Labelled:
    rows, name = problem.rows, "training rows"
    if rows.group is None and len(rows.label) > _MOST_TRAINING_ROWS:  # Scoring all could take longer than the fit.
        rows, name = select_rows(rows, sample(len(rows.label), 1, _MOST_TRAINING_ROWS)), "sampled training rows"
    labelled = predict_rows(booster, rows, None, problem.params)
    print_scores(labelled.outcomes, name, has_verdict=False)
    log.info("Scores on the training rows flatter a model. For honest ones, add --holdout 0.2.")
    return replace(labelled, is_training=True)


def _score_by_date(problem: Problem, by_date: Validation, share: float, arguments: Namespace) -> str:
    """A random holdout flatters a model of dated rows. A second model, which is not saved, shows by how much.

    Return that finding, for the report.
    """
    try:
        fold, params = by_date.holdout(share, 0), _with_holdout(problem.params)
        effort = " with --effort fast," * arguments.auto
        log.info(f"Training a second model on the earlier rows,{effort} to score it on the latest.")
        if recipe_of(arguments) is None:
            train_set, holdout = map(problem.dataset.subset, fold)
            booster = fit(params, train_set, {"holdout": holdout}, progress_callbacks(params))
            booster.class_labels = problem.task.classes
        else:
            quick = Namespace(**vars(arguments) | {"effort": "fast" if arguments.auto else None})
            booster = fit_by_recipe(problem, by_date, fold[0], quick).booster
    except InputError as error:
        log.info(f"There are no scores by time. {error}")
        return ""
    sentence = Evaluation.of(_score_holdout(booster, problem, by_date, fold).outcomes).sentence()
    return f"The rows are dated, so a second model was measured on {by_date.describe()}. {sentence}"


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
