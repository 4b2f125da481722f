import numpy as np
import pytest

from emberboost.base.errors import InputError
from loss_kit import CPU, bind, gradients_of, on_shards, targets_of

THREE = {"num_class": 3}


@pytest.mark.parametrize(
    ("objective", "extra", "bad", "shown"),
    [
        ("regression", {}, np.nan, "NaN"),
        ("regression", {"reg_sqrt": True}, -np.inf, "-inf"),
        ("binary", {}, 2, "2"),
        ("binary", {}, 0.5, "0.5"),
        ("binary", {}, -1, "-1"),
        ("binary", {}, 1e-42, "1e-42"),
        ("multiclass", THREE, 3, "3"),
        ("multiclass", THREE, 1.0000001, "1.0000001"),
        ("multiclassova", THREE, -1, "-1"),
        ("multi:softmax", THREE, 3, "3"),
        ("poisson", {}, -1e-42, "-1e-42"),
        ("cross_entropy", {}, 1.25, "1.25"),
    ],
)
def test_the_first_bad_label_is_named(backend, objective, extra, bad, shown):
    label = np.arange(1000.0) % 2
    label[[617, 900]] = bad
    with pytest.raises(InputError, match=f"objective='{objective}' needs .* row 617 has {shown}\\. "):
        bind(backend, {"objective": objective, **extra}, targets_of(label))


def test_every_shard_names_the_same_row():
    label = np.array([0, 1, 0, 1, 7, 1, 9])

    def work(rows, shard):
        with pytest.raises(InputError, match="row 4 has 7"):
            bind(CPU, {"objective": "binary"}, targets_of(label[rows]), shard)
        return True

    assert all(on_shards([0, 3, 6, 7], work))


def test_binary_labels_may_be_signs():
    signs, bits = (bind(CPU, {"objective": "binary"}, targets_of(y)) for y in ([-1, 1, 1], [0, 1, 1]))
    assert signs.start_scores() == bits.start_scores()
    np.testing.assert_array_equal(gradients_of(CPU, signs, [1, 2, 3]), gradients_of(CPU, bits, [1, 2, 3]))


@pytest.mark.parametrize(
    ("params", "label", "weight", "message"),
    [
        ({"objective": "poisson"}, [0, 5], [1, 0], "sum of labels is zero"),
        ({"objective": "regression"}, [0, 5], [0, 0], "sum of weights is zero"),
        ({"objective": "cross_entropy_lambda"}, [0, 1], [1, 0], "row 1 has 0"),
        ({"objective": "binary", "is_unbalance": True, "scale_pos_weight": 2}, [0, 1], None, "at the same time"),
        ({"objective": "binary", "scale_pos_weight": np.inf}, [0, 1], None, "scale_pos_weight must be at most"),
        ({"objective": "poisson", "poisson_max_delta_step": 1e3}, [0, 1], None, "at most 88"),
        ({"objective": "multiclass", "num_class": 10**9}, [0, 1], None, "limited to 65,536"),
        ({"objective": "huber", "alpha": [0.1, 0.9]}, [0, 1], None, "one alpha"),
        ({"objective": "multiclass", "num_class": 2}, [[0, 1], [1, 0]], None, "1 label column"),
    ],
)
def test_hopeless_problems_are_refused(params, label, weight, message):
    with pytest.raises(InputError, match=message):
        bind(CPU, params, targets_of(label, weight))
