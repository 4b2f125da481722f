import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from emberboost.base.errors import InputError
from emberboost.numerics import hashing
from emberboost.objectives.ranking_cpu import LONGEST_QUERY
from loss_kit import ALONE, CPU, bind, gradients_of, labels_for, on_shards, targets_of

SIZES = [1, 2, 40, 7, 150, 33, 67]
LAMBDARANK = {"objective": "lambdarank"}
XENDCG = {"objective": "rank_xendcg"}


def problem(weighted=False, positions=False):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(sum(SIZES), 2))
    label = labels_for("lambdarank", rng, x[:, 0])
    label[43:50] = 0
    weight = rng.uniform(0.2, 3, len(x)) if weighted else None
    position = 10 * np.digitize(x[:, 0] + rng.normal(size=len(x)), [-1, 0, 1]) if positions else None
    return x, targets_of(label, weight, SIZES, position)


@pytest.mark.parametrize(
    ("extra", "weighted", "positions"),
    [
        ({}, False, False),
        ({"sigmoid": 2.0, "lambdarank_norm": False}, True, False),
        ({"lambdarank_truncation_level": 3, "label_gain": [0, 1, 1.5, 9]}, False, False),
        ({"learning_rate": 0.3}, False, True),
        ({"lambdarank_position_bias_regularization": 0.02}, True, True),
    ],
)
def test_lightgbm_grows_its_own_trees_from_our_lambdas(extra, weighted, positions):
    lightgbm = pytest.importorskip("lightgbm")
    x, targets = problem(weighted, positions)
    bound = bind(CPU, {**LAMBDARANK, **extra}, targets)

    def fit(objective):
        data = lightgbm.Dataset(x, targets.label, weight=targets.weight, group=SIZES, position=targets.position)
        settings = {**extra, "objective": objective, "verbose": -1, "num_threads": 1, "num_leaves": 4}
        return lightgbm.train({**settings, "min_data_in_leaf": 5}, data, 4).predict(x)

    ours = fit(lambda scores, _: [part.copy() for part in gradients_of(CPU, bound, scores)])
    assert ours.std() > 0.05
    assert_allclose(ours, fit("lambdarank"), atol=2e-4)  # LightGBM reads its sigmoid from a table.


def test_lambdas_stay_right_far_below_the_best_score():
    bound = bind(CPU, {**LAMBDARANK, "lambdarank_norm": False}, targets_of([2, 0, 1], group=[3]))
    far, near = (gradients_of(CPU, bound, [best, 0.5, 0]) for best in (5000, 100))
    assert far[0][1] > 0.01
    assert_allclose(far, near, rtol=1e-6, atol=1e-30)


@pytest.mark.parametrize("extra", [{}, {"lambdarank_norm": False, "lambdarank_truncation_level": 4}], ids=str)
def test_the_cpus_pairs_sum_as_they_do_row_by_row(extra, monkeypatch):
    rng, sizes = np.random.default_rng(0), [*SIZES, LONGEST_QUERY, 9, LONGEST_QUERY + 1]
    targets, scores = targets_of(rng.integers(4, size=sum(sizes)), group=sizes), rng.normal(size=sum(sizes)).round(2)
    scores[3:43], scores[60] = 0, 900
    by_query = gradients_of(CPU, bind(CPU, LAMBDARANK | extra, targets), scores)
    monkeypatch.setattr("emberboost.objectives.ranking.LONGEST_QUERY", 0)
    assert_array_equal(by_query, gradients_of(CPU, bind(CPU, LAMBDARANK | extra, targets), scores))


def test_xendcg_is_three_terms_of_the_newton_series():
    x, targets = problem(True)
    bound = bind(CPU, {**XENDCG, "objective_seed": 9}, targets)
    bound.set_round(4)
    gradient, hessian = gradients_of(CPU, bound, x[:, 1]) / targets.weight
    with np.errstate(over="ignore"):
        draws = np.array([hashing.uniform(hashing.draw(9, hashing.RANKING, 4), row) for row in range(len(x))])
    assert gradient[0] == hessian[0] == 0  # A query of one row.
    for rows in np.split(np.arange(len(x)), np.cumsum(SIZES))[1:-1]:
        chance, gain = np.exp(x[rows, 1]) / np.exp(x[rows, 1]).sum(), 2.0 ** targets.label[rows] - draws[rows]
        diagonal = chance * (1 - chance)
        coupling = (np.outer(chance, chance) - np.diag(chance**2)) / diagonal
        first = chance - gain / gain.sum()
        assert_allclose(gradient[rows], first + coupling @ first + coupling @ coupling @ first, rtol=1e-5, atol=1e-7)
        assert_allclose(hessian[rows], diagonal, rtol=1e-6)


def test_xendcg_draws_anew_each_round():
    x, targets = problem()
    bound = bind(CPU, XENDCG, targets)
    first, second = (gradients_of(CPU, bound, x[:, 0]) for _ in range(2))
    bound.set_round(1)
    assert_array_equal(gradients_of(CPU, bound, x[:, 0]), second)
    assert not np.array_equal(first, second)


def three_rounds(backend, params, rows=slice(0, 300), collective=ALONE):
    x, whole = problem(True, params is LAMBDARANK)
    sizes = np.diff([start for start in whole.group_starts if rows.start <= start <= rows.stop])
    position = None if whole.position is None else whole.position[rows]
    bound = bind(backend, params, targets_of(whole.label[rows], whole.weight[rows], sizes, position), collective)
    return np.array([gradients_of(backend, bound, np.round(x[rows, 1], 1) * scale) for scale in (0, 1, 900)])


@pytest.mark.parametrize("params", [LAMBDARANK, XENDCG], ids=lambda params: params["objective"])
def test_devices_and_shards_give_the_same_bits(backend, params):
    expected = three_rounds(CPU, params)
    assert np.isfinite(expected).all()
    assert_array_equal(three_rounds(backend, params), expected)
    parts = on_shards([0, 43, 43, 300], lambda *shard: three_rounds(backend, params, *shard))
    assert_array_equal(np.concatenate(parts, axis=-1), expected)


def test_position_biases_can_be_restored(backend):
    x, targets = problem(positions=True)
    bound = bind(backend, LAMBDARANK, targets)
    first = gradients_of(backend, bound, x[:, 1])
    state = bound.state()
    second = gradients_of(backend, bound, x[:, 1])
    bound.restore(state)
    assert_array_equal(gradients_of(backend, bound, x[:, 1]), second)
    assert not np.array_equal(first, second)


@pytest.mark.parametrize("params", [LAMBDARANK, XENDCG], ids=lambda params: params["objective"])
@pytest.mark.parametrize(
    ("label", "group", "message"),
    [([0, 1], None, "query information"), ([0, 31], [2], "row 1 has 31"), ([0.5, 1], [2], "row 0 has 0.5")],
)
def test_bad_queries_are_refused(params, label, group, message):
    with pytest.raises(InputError, match=message):
        bind(CPU, params, targets_of(label, group=group))


def test_limits_are_stated():
    rows = np.arange(100_001)
    with pytest.raises(InputError, match="distinct values"):
        bind(CPU, LAMBDARANK, targets_of(rows % 2, group=[len(rows)], position=rows))
    with pytest.raises(InputError, match="pairs"):
        bind(CPU, {**LAMBDARANK, "lambdarank_truncation_level": 10**6}, targets_of(rows % 2, group=[len(rows)]))
