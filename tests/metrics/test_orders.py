"""The metrics that sort: areas under curves, and those of queries."""

import numpy as np
import pytest

from emberboost.base.errors import InputError
from loss_kit import CPU, evaluate, labels_for, on_shards, targets_of

SIZES = [1, 2, 40, 7, 1150, 33, 67]
COSTS = [0, 1, 2, 3, 2, 0, 1, 1, 4, 0.5, 0, 1, 1, 2, 8, 0]
CASES = [
    {"objective": "binary", "metric": ["auc", "average_precision"]},
    {"objective": "multiclass", "num_class": 4, "metric": "auc_mu"},
    {"objective": "multiclassova", "num_class": 4, "metric": "auc_mu", "auc_mu_weights": COSTS},
    {"objective": "lambdarank", "metric": ["ndcg", "map"]},
    {"objective": "lambdarank", "metric": ["ndcg", "map"], "eval_at": [2000, 10], "label_gain": [0, 1, 1.5, 9]},
]
every_case = pytest.mark.parametrize("params", CASES, ids=lambda params: params["objective"])


def problem(params, weighted, tied):
    rng = np.random.default_rng(0)
    signal = rng.normal(size=sum(SIZES))
    label = labels_for(params["objective"], rng, signal)
    label[np.cumsum(SIZES) - 1] = 1
    scores = signal + rng.normal(size=(params.get("num_class", 1), len(signal)))
    return targets_of(label, rng.uniform(0.1, 3, len(label)) if weighted else None, SIZES), (
        np.round(scores) if tied else scores
    )


@every_case
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("tied", [False, True])
def test_metrics_are_lightgbms_on_every_device(backend, params, weighted, tied):
    lightgbm = pytest.importorskip("lightgbm")
    targets, scores = problem(params, weighted, tied)
    data = lightgbm.Dataset(scores.T, targets.label, weight=targets.weight, group=SIZES, init_score=scores.ravel())
    expected = lightgbm.Booster({**params, "verbose": -1, "num_threads": 1}, data).eval_train()
    got = evaluate(backend, params, targets, scores)
    # LightGBM averages a query's weights in float32.
    tolerance = 1e-6 if weighted and params["objective"] == "lambdarank" else 1e-12
    assert got == [(name, pytest.approx(value, rel=tolerance), True) for _, name, value, *_ in expected]
    assert got == evaluate(CPU, params, targets, scores)


@every_case
def test_shards_give_the_same_bits(params):
    targets, scores = problem(params, True, True)
    targets.weight[:43] = 1

    def work(rows, shard):
        sizes = np.diff([start for start in targets.group_starts if rows.start <= start <= rows.stop])
        own = targets_of(targets.label[rows], targets.weight[rows] if rows.stop > 43 else None, sizes)
        return evaluate(CPU, params, own, scores[:, rows], shard)

    assert on_shards([0, 43, 43, 1300], work) == [evaluate(CPU, params, targets, scores)] * 3


def values(params, targets, scores):
    return [value for _, value, _ in evaluate(CPU, params, targets, scores)]


@pytest.mark.parametrize("label", [[0, 0, 0], [1, 1, 1], [0, 1, 1]])
def test_a_single_class_or_a_perfect_order_scores_one(label):
    assert values(CASES[0], targets_of(label, [0.1, 0.7, 3]), [1, 2, 3]) == [1, 1]


def test_rows_without_weight_do_not_count():
    expected = values(CASES[0], targets_of([0, 1, 0, 1]), [4, 3, 2, 1])
    assert values(CASES[0], targets_of([1, 0, 1, 0, 1], [0, 2, 2, 2, 2]), [5, 4, 3, 2, 1]) == expected


def test_auc_mu_skips_absent_classes():
    scores = np.zeros((4, 4))
    scores[3] = [0, 2, 1, 3]
    assert values(CASES[1], targets_of([1, 1, 3, 3]), scores) == [0.75]
    assert values(CASES[1], targets_of([1, 1, 1, 1]), scores) == [1]


def test_auc_of_several_labels_is_their_mean():
    labels, scores = [[0, 1, 0, 1], [0, 0, 1, 1]], [[1, 2, 3, 4]] * 2
    assert values({"objective": "binary", "metric": "auc"}, targets_of(labels), scores) == [(0.75 + 1) / 2]


def test_a_query_with_nothing_relevant_scores_one_at_its_own_weight():
    targets = targets_of([0, 0, 0, 1], [0.25, 0.25, 0.75, 0.75], [2, 2])
    assert values({**CASES[3], "eval_at": [1]}, targets, [1, 0, 1, 0]) == [0.25, 0.25]


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"metric": "ndcg"}, "query information"),
        ({"metric": "ndcg", "label_gain": [0, -1]}, "label_gain"),
        ({**CASES[2], "auc_mu_weights": [0] * 16}, "entry 1 is zero"),
        ({"objective": "quantile", "alpha": [0.1, 0.9], "metric": "auc"}, "one score a row"),
    ],
)
def test_what_cannot_be_measured_is_refused(params, message):
    with pytest.raises(InputError, match=message):
        evaluate(CPU, params, targets_of([0, 1]), np.zeros((4, 2)))


@pytest.mark.parametrize("seed", range(12))
def test_areas_are_the_same_however_scores_are_dealt_out(seed):
    rng = np.random.default_rng(seed)
    params = CASES[seed % 3] if seed < 9 else {"objective": "binary", "metric": "auc"}
    n_rows, n_labels = int(rng.integers(8, 400)), 1 if seed < 9 else 3
    label = np.sort(rng.integers(params.get("num_class", 2), size=(n_labels, n_rows))).squeeze()  # Shards lack classes.
    scores = rng.normal(size=(params.get("num_class", n_labels), n_rows)).round(rng.choice([-1, 0, 9]))
    weight = rng.integers(3, size=n_rows) + np.eye(n_rows)[0] if seed % 2 else None

    def work(rows, shard):
        own = targets_of(label[..., rows], None if weight is None else weight[rows])
        return evaluate(CPU, params, own, scores[:, rows], shard)

    cuts = [0, *np.sort(rng.integers(n_rows, size=4)), n_rows]
    assert on_shards(cuts, work) == [evaluate(CPU, params, targets_of(label, weight), scores)] * 5
