"""emberboost cv"""

from __future__ import annotations

from argparse import Namespace
from dataclasses import replace

import numpy as np

import emberboost as lgb
from emberboost import Booster
from emberboost.api.folds import Fold
from emberboost.base import log
from emberboost.base.errors import InputError
from emberboost.base.text import count
from emberboost.cli.fitting import progress_callbacks
from emberboost.cli.inputs import setting
from emberboost.cli.judging import predict_rows, print_scores
from emberboost.cli.problem import Problem, check_params, query_of_each_row, read_problem, select_rows
from emberboost.cli.recipes import fit_by_recipe, recipe_of
from emberboost.cli.suspects import warn_of_suspects
from emberboost.cli.terminal import print_table
from emberboost.cli.validation import Validation
from emberboost.evaluation.outcomes import Outcomes


def run(arguments: Namespace) -> None:
    recipe, problem = recipe_of(arguments), read_problem(arguments)
    validation = Validation.of(problem, arguments)
    if not arguments.auto:  # It reads its own settings, and names suspect columns itself.
        check_params(problem)
        warn_of_suspects(problem)

    def score(validation: Validation) -> Booster:
        folds = validation.folds(arguments.folds, setting(problem.params, "seed") or 0)
        if recipe is None:
            boosters = _cross_validate(problem, folds)
        else:
            boosters = [fit_by_recipe(problem, validation, kept, arguments).booster for kept, _ in folds]
        _print_pooled(problem, validation, folds, boosters)
        return boosters[0]

    if (by_date := validation.by_date(problem, score(validation).schema)) is not None:
        try:
            score(by_date)
        except InputError as error:
            log.info(f"There are no scores by time. {error}")


def _cross_validate(problem: Problem, folds: list[Fold]) -> list[Booster]:
    params = problem.params
    curves = lgb.cv(
        params,
        problem.dataset,
        folds=folds,
        init_model=setting(params, "input_model") or None,
        callbacks=progress_callbacks(params),
        return_cvbooster=True,
    )
    metrics = [key.removeprefix("valid ").removesuffix("-mean") for key in curves if key.endswith("-mean")]
    if not metrics:
        raise InputError("Cross-validation needs a metric. Leave metric=none out.")
    rounds = len(curves[f"valid {metrics[0]}-mean"])
    print(f"Mean and standard deviation over {len(folds)} folds, after {count(rounds, 'round')}:")
    print_table(
        [[m, f"{curves[f'valid {m}-mean'][-1]:.6g}", f"+- {curves[f'valid {m}-stdv'][-1]:.3g}"] for m in metrics]
    )
    return list(curves["cvbooster"].boosters)


def _print_pooled(problem: Problem, validation: Validation, folds: list[Fold], boosters: list[Booster]) -> None:
    parts = []
    for booster, (_, rows) in zip(boosters, folds, strict=True):
        booster.class_labels = problem.task.classes
        parts.append(predict_rows(booster, select_rows(problem.rows, rows), None, problem.params).outcomes)
    units = validation.units if problem.rows.group is None else query_of_each_row(problem.rows)
    clusters = None if units is None else units[np.concatenate([rows for _, rows in folds])]
    pooled = replace(Outcomes.joined(parts), clusters=clusters)
    print_scores(pooled, f"held-out rows of {len(folds)} folds, {validation.describe()}")
