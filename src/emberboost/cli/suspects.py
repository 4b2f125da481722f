"""Names the columns that make a model look better than it is: ids, and those that give the target away."""

from __future__ import annotations

import numpy as np

from emberboost.auto.screening import MOST_LEAK_ROWS, id_columns, leaking_columns
from emberboost.base import log
from emberboost.cli.problem import Problem
from emberboost.data import read_training_table
from emberboost.data.frame import Frame
from emberboost.evaluation.explanations import sample


def warn_of_suspects(problem: Problem) -> None:
    frame = problem.rows.data
    if not isinstance(frame, Frame) or log.verbosity() < 0:
        return
    rows = sample(frame.n_rows, max(frame.n_columns, 1), MOST_LEAK_ROWS)
    with log.captured():  # The fit says how it reads the columns, from all their rows.
        table, schema = read_training_table(frame.take(rows))
    matrix, label = (
        np.asarray(table.block(0, len(rows)), np.float64),
        problem.rows.label.reshape(frame.n_rows, -1)[rows],
    )
    names = schema.column_names or schema.feature_names
    ids = id_columns(matrix, schema, frame.n_rows)
    for column in ids:
        log.warning(f"Column {names[column]!r} looks like an id, which says nothing of new rows. Add it to --ignore.")
    leaks = leaking_columns(matrix, schema, label[:, 0], len(problem.task.classes or ()))
    if label.shape[1] == 2:  # An event, which the date of leaving gives away by its presence alone.
        leaks += leaking_columns(matrix, schema, label[:, 1], 2)
    for column in sorted(set(leaks)):
        if column not in ids:
            log.warning(
                f"Column {names[column]!r} alone gives the target away, which is likely a leak. If it is not known "
                "before the target is, add it to --ignore: the scores will not hold on new rows."
            )
