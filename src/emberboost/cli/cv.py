"""emberboost cv"""

from __future__ import annotations

from argparse import Namespace

import emberboost as lgb
from emberboost.base.errors import InputError
from emberboost.cli.fitting import progress_callbacks
from emberboost.cli.inputs import setting
from emberboost.cli.problem import check_params, read_problem
from emberboost.cli.terminal import count, print_table


def run(arguments: Namespace) -> None:
    problem = read_problem(arguments)
    check_params(problem)
    params = problem.params
    curves = lgb.cv(
        params,
        problem.dataset(),
        nfold=arguments.folds,
        stratified=problem.task.classes is not None,
        init_model=setting(params, "input_model") or None,
        seed=(setting(params, "seed") or 0) % 2**32,
        callbacks=progress_callbacks(params),
    )
    metrics = [key.removeprefix("valid ").removesuffix("-mean") for key in curves if key.endswith("-mean")]
    if not metrics:
        raise InputError("Cross-validation needs a metric. Leave metric=none out.")
    rounds = len(curves[f"valid {metrics[0]}-mean"])
    print(f"Mean and standard deviation over {arguments.folds} folds, after {count(rounds, 'round')}:")
    print_table(
        [[m, f"{curves[f'valid {m}-mean'][-1]:.6g}", f"+- {curves[f'valid {m}-stdv'][-1]:.3g}"] for m in metrics]
    )
