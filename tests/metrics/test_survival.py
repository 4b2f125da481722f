import numpy as np
import pytest

from loss_kit import CPU, evaluate, labels_for, targets_of


def every_pair(lower, upper, risk, weight):
    """An event at the time when another row was last seen waiting comes first."""
    is_first = (upper[:, None] < lower) | ((upper[:, None] == lower) & (lower < upper))
    pairs = is_first * np.outer(weight, weight)
    return (pairs * (1 + np.sign(risk[:, None] - risk)) / 2).sum() / pairs.sum()


@pytest.mark.parametrize("objective", ["cox", "aft"])
@pytest.mark.parametrize(("n", "weighted"), [(9, False), (40, True), (700, False), (700, True)])
def test_concordance_counts_every_pair(backend, objective, n, weighted):
    rng = np.random.default_rng(n)
    signal = np.round(rng.normal(size=n), 1)  # With ties.
    targets = targets_of(np.ceil(labels_for(objective, rng, signal).T), rng.uniform(0, 3, n) if weighted else None)
    first, second = targets.label
    bounds = (first, np.where(second, first, np.inf), signal) if objective == "cox" else (first, second, -signal)
    expected = every_pair(*bounds, targets.weight.astype(float) if weighted else np.ones(n))
    params = {"objective": objective, "metric": ["concordance", objective]}
    got = evaluate(backend, params, targets, signal)
    assert got[0] == ("concordance", pytest.approx(expected, rel=1e-12), True)
    assert got == evaluate(CPU, params, targets, signal)


def test_rows_without_an_event_are_measured_as_chance(backend):
    params = {"objective": "cox", "metric": ["concordance", "cox"]}
    assert [value for _, value, _ in evaluate(backend, params, targets_of([[1, 2], [0, 0]]), [1, 2])] == [0.5, 0]


def test_interval_accuracy_is_the_share_of_predictions_within_their_bounds():
    targets = targets_of([[0, 2, 2, 9], [5, np.inf, 3, np.inf]], [1, 1, 1, 5])
    got = evaluate(CPU, {"objective": "aft", "metric": "interval_accuracy"}, targets, np.log([4] * 4))
    assert got == [("interval_accuracy", 0.25, True)]
