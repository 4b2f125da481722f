import numpy as np
import pytest

from emberboost.numerics.percentiles import Percentiles, Residuals
from emberboost.runtime.cpu import CpuBackend
from loss_kit import ALONE, CPU, on_shards

UNTOUCHED = 123.0
N_LEAVES = 40


def by_sorting(values, weights, level):
    if weights is None:
        return np.quantile(values, level) if len(values) else UNTOUCHED
    order = np.argsort(values[weights > 0], kind="stable")
    values, weights = values[weights > 0][order], weights[weights > 0][order].astype(float)
    if len(values) == 0:
        return UNTOUCHED
    running = np.cumsum(weights)
    at = np.searchsorted(running, level * running[-1], side="right")
    if at in (0, len(values) - 1):
        return values[at]
    share = (level * running[-1] - running[at - 1]) / weights[at] if weights[at] >= 1 else 0
    return values[at - 1] + share * (values[at] - values[at - 1])


def problem(n, tied, weighted):
    rng = np.random.default_rng(n)
    labels = rng.integers(-3, 4, n) if tied else rng.normal(size=n) * 10.0 ** rng.integers(-3, 3, n)
    scores = rng.integers(2, size=n) * 1.0 if tied else rng.normal(size=n)
    weights = rng.choice([0, 0.25, 1, 2.5, 9], n).astype(np.float32) if weighted else None
    leaves = np.minimum(rng.geometric(0.2, n) - 2, N_LEAVES - 2)  # From no leaf, through large ones, to empty ones.
    return labels.astype(np.float32), scores, leaves.astype(np.int32), weights


def select(backend, level, data, rows=slice(None), collective=ALONE):
    labels, scores, leaves = (backend.upload(array[rows]) for array in data[:3])
    weights = labels if data[3] is None else backend.upload(data[3][rows])
    percentiles = Percentiles(backend, collective, labels.size, weights, None if data[3] is None else data[3].sum())
    values = backend.empty(N_LEAVES, np.float64)
    percentiles.select(level, labels, 0, values)  # An earlier call must leave no trace.
    backend.write(values, np.full(N_LEAVES, UNTOUCHED))
    percentiles.select(level, labels, 0, values, N_LEAVES, Residuals(scores, 0, leaves))
    return backend.download(values).tolist()


@pytest.mark.parametrize("n", [3, 300, 40_000])
@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
def test_percentiles_are_those_of_a_sort(backend, n, tied, weighted):
    data = labels, scores, leaves, weights = problem(n, tied, weighted)
    for level in (0.03, 0.5, 0.9):
        inside = [leaves == leaf for leaf in range(N_LEAVES)]
        expected = [by_sorting((labels - scores)[rows], weights[rows] if weighted else None, level) for rows in inside]
        got = select(backend, level, data)
        assert got == pytest.approx(expected, rel=1e-10, abs=1e-10)  # Interpolation rounds.
        assert got == select(CPU, level, data)


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
def test_threads_and_shards_change_nothing(tied, weighted):
    data = problem(30_000, tied, weighted)
    expected = select(CPU, 0.3, data)
    assert select(CpuBackend(3), 0.3, data) == expected
    assert on_shards([0, 9, 9, 11_000, 30_000], lambda *shard: select(CPU, 0.3, data, *shard)) == [expected] * 4
