"""emberboost cv"""

from __future__ import annotations

from argparse import Namespace
from dataclasses import replace

import numpy as np

import emberboost as lgb
from emberboost import Booster, Dataset
from emberboost.api.folds import Fold, make_folds
from emberboost.base import log
from emberboost.base.errors import InputError
from emberboost.base.text import count, printable
from emberboost.cli.fitting import progress_callbacks
from emberboost.cli.inputs import setting
from emberboost.cli.judging import predict_rows, print_scores
from emberboost.cli.problem import Problem, check_params, query_of_each_row, read_problem, select_rows
from emberboost.cli.terminal import print_table
from emberboost.cli.validation import Validation
from emberboost.evaluation.outcomes import Outcomes


def run(arguments: Namespace) -> None:
    problem = read_problem(arguments)
    check_params(problem)
    validation, data, params = Validation.of(problem, arguments), problem.dataset(), problem.params
    schema = data._build(params)[0].schema
    if validation.is_chosen:
        folds = validation.folds(arguments.folds)
    else:
        seed, is_stratified = (setting(params, "seed") or 0) % 2**32, problem.task.classes is not None
        folds = make_folds(data, problem.task.objective, arguments.folds, is_stratified, True, seed)
    _cross_validate(problem, data, validation, folds)
    if (by_date := validation.by_date(problem, schema)) is not None:
        try:
            _cross_validate(problem, data, by_date, by_date.folds(arguments.folds))
        except InputError as error:
            log.info(f"There are no scores by time. {error}")


def _cross_validate(problem: Problem, data: Dataset, validation: Validation, folds: list[Fold]) -> None:
    params = problem.params
    curves = lgb.cv(
        params,
        data,
        folds=folds,
        init_model=setting(params, "input_model") or None,
        callbacks=progress_callbacks(params),
        return_cvbooster=True,
    )
    metrics = [key.removeprefix("valid ").removesuffix("-mean") for key in curves if key.endswith("-mean")]
    if not metrics:
        raise InputError("Cross-validation needs a metric. Leave metric=none out.")
    rounds, how = len(curves[f"valid {metrics[0]}-mean"]), validation.describe()
    print(printable(f"Mean and standard deviation over {len(folds)} folds, {how}, after {count(rounds, 'round')}:"))
    print_table(
        [[m, f"{curves[f'valid {m}-mean'][-1]:.6g}", f"+- {curves[f'valid {m}-stdv'][-1]:.3g}"] for m in metrics]
    )
    boosters: list[Booster] = curves["cvbooster"].boosters
    parts = []
    for booster, (_, rows) in zip(boosters, folds, strict=True):
        booster.class_labels = problem.task.classes
        parts.append(predict_rows(booster, select_rows(problem.rows, rows), None, params).outcomes)
    units = validation.units if problem.rows.group is None else query_of_each_row(problem.rows)
    clusters = None if units is None else units[np.concatenate([rows for _, rows in folds])]
    print_scores(
        replace(Outcomes.joined(parts), clusters=clusters), "rows, each predicted by the fold that held it out"
    )
