import pytest

from cluster_kit import alone_and_on_cluster
from loss_kit import SEVERAL_SCORES_OR_LABELS


@pytest.mark.parametrize("params", SEVERAL_SCORES_OR_LABELS, ids=lambda params: params["objective"])
def test_two_workers_grow_the_trees_of_one(client, workers, params):
    alone, on_cluster = alone_and_on_cluster(client, workers[:2], params, rounds=2)
    assert on_cluster == alone
