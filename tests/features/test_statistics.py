from dataclasses import replace

import numpy as np
import pytest

from emberboost.data import Schema
from emberboost.features.statistics import Keys, fit_statistics, fold_statistics
from emberboost.features.task import Task


def task_of(**roles):
    rng = np.random.default_rng(0)
    key = rng.integers(0, 12, 120).astype(float)
    return Task(key[:, None], Schema(("key",), (0,)), key % 3 + rng.normal(size=120), **roles)


@pytest.mark.parametrize("roles", [{}, {"groups": np.arange(120) // 4}, {"time": np.arange(120.0) // 4}])
def test_a_label_reaches_no_row_that_must_not_see_it(roles):
    task = task_of(**roles)
    keys, fold = Keys.of(task.matrix.T), task.folds(np.arange(120), 5, 1)[0]
    rows = np.concatenate([fold.train, fold.valid])

    def values(own):
        return fold_statistics(own, keys, fold, own.blocks(fold.train, 0))

    for row in rows[::7]:
        changed = values(replace(task, label=np.where(np.arange(120) == row, 1e3, task.label)))
        reached = rows[~np.isclose(changed, values(task), rtol=0, atol=0, equal_nan=True).all(axis=0)]
        assert row not in reached and (len(reached) > 0) == (row in fold.train)
        assert task.groups is None or task.groups[row] not in task.groups[reached]
        assert task.time is None or (task.time[reached] > task.time[row]).all()


def test_means_are_drawn_to_the_overall_mean_by_one_number_of_rows():
    task = task_of(weight=np.tile([0.5, 1.5], 60))
    means, counts = fit_statistics(task, Keys.of(task.matrix.T), np.arange(120))
    overall, priors = np.average(task.label, weights=task.weight), []
    for key in range(12):
        own = task.matrix[:, 0] == key
        kept = (means[key] - overall) / (np.average(task.label[own], weights=task.weight[own]) - overall)
        priors.append(task.weight[own].sum() * (1 / kept - 1))
        assert counts[key] == own.sum()
    assert priors == pytest.approx([priors[0]] * 12) and 0.5 < priors[0] < 4  # The truth is 1.5.
    assert means[-1] == pytest.approx(overall)
