import numpy as np
import pytest

from emberboost.backends.tree_transfer import TreeReader, upload_trees
from emberboost.boosting import BinnedSet
from emberboost.data import read_training_table
from emberboost.formulas.records import Rules
from emberboost.model import read_model
from emberboost.params import Params
from tree_cases import MIXED_CATEGORICAL, fit, mixed_table


@pytest.fixture(scope="module")
def case():
    """The bins of a table, a booster's first tree on them, and that tree's value for each row."""
    x, y = mixed_table(0)
    booster = fit(x, y, 1, data={"categorical_feature": MIXED_CATEGORICAL}, min_data_per_group=10)
    binned = BinnedSet.build(*read_training_table(x, categorical_feature=MIXED_CATEGORICAL), Params())
    return binned, read_model(booster.model_to_string()).trees[0], booster.predict(x)


def test_a_tree_travels_to_the_device_and_back_intact(backend, case):
    binned, tree, _ = case
    nodes, bitsets = upload_trees(backend, binned.bins, [tree]).download()

    reader = TreeReader(binned.bins, Rules.single(max_leaves=tree.n_leaves), needs_numbering=False)
    back = reader.read(nodes[0], bitsets[0], len(tree.splits), tree.shrinkage)

    assert tree.n_categorical > 2
    for field in ("splits", "leaves", "cat_boundaries", "cat_words"):
        assert getattr(back, field).tolist() == getattr(tree, field).tolist()


@pytest.mark.parametrize("subset", [None, [], [3999, 0, 17]])
def test_a_tree_shrinks_takes_a_bias_and_adds_itself_to_scores(backend, case, subset):
    binned, tree, values = case
    trees, scores = upload_trees(backend, binned.bins, [tree, tree]), backend.zeros(2 * binned.n_rows, np.float64)

    trees.shrink(0.3)
    trees.add_biases([1.5, -2.0])
    trees.seal()
    trees.add_to(scores, binned.on(backend), None if subset is None else backend.upload(np.array(subset, np.int32)))

    expected, rows = np.zeros((2, binned.n_rows)), slice(None) if subset is None else subset
    expected[:, rows] = values[rows] * 0.3 + np.array([[1.5], [-2.0]])
    np.testing.assert_array_equal(backend.download(scores), expected.ravel())
