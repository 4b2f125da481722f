import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from emberboost.base.errors import InputError
from emberboost.data import read_targets


@pytest.mark.parametrize(
    "label",
    [
        [1, 0, 1],
        (True, False, True),
        np.array([[1], [0], [1]]),
        np.array([1, 9, 0, 9, 1], np.float32)[::2],
        pd.Series([1, 0, 1], dtype="Int8", index=[5, 3, 1]),
        pd.Series(pd.Categorical([1, 0, 1], [1, 0])),
        pd.DataFrame({"y": [1, 0, 1]}),
        pa.chunked_array([[1], [0, 1]]),
    ],
)
def test_labels_become_contiguous_float32(label):
    got = read_targets(3, label).label
    assert got.dtype == np.float32 and got.flags.c_contiguous and got.tolist() == [1, 0, 1]


def test_a_float32_label_is_not_copied():
    label = np.ones(5, np.float32)
    assert read_targets(5, label).label is label


def test_several_labels_are_output_major():
    targets = read_targets(3, pd.DataFrame({"a": [1, 2, 3], "b": [4.0, 5.0, 6.0]}))
    assert targets.n_rows == 3 and targets.label.flags.c_contiguous
    assert targets.take(np.array([2, 0])).label.tolist() == [[3, 1], [6, 4]]


def test_initial_scores_are_output_major():
    for scores in ([[1, 4], [2, 5], [3, 6]], [1, 2, 3, 4, 5, 6], pa.table({"a": [1, 2, 3], "b": [4, 5, 6]})):
        assert read_targets(3, None, init_score=scores).init_score.tolist() == [[1, 2, 3], [4, 5, 6]]


def test_a_subset_keeps_its_queries():
    rows = np.arange(6)
    targets = read_targets(6, rows, rows, rows, [2, 0, 3, 1], rows)
    assert targets.group_starts.tolist() == [0, 2, 5, 6]
    part = targets.take(np.array([1, 2, 4]))
    assert part.group_starts.tolist() == [0, 1, 3]
    for values in (part.label, part.weight, part.init_score[0], part.position):
        assert_array_equal(values, [1, 2, 4])


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"label": [1, 2]}, r"label \(2\) differs from the number of rows \(3\)"),
        ({"label": ["1", "cat", "dog"]}, "row 1 has 'cat'"),
        ({"label": [1, 2, 1e39]}, r"row 2 is 1e\+39"),
        ({"label": "y"}, r"Wrong type\(str\)"),
        ({"weight": [1, -1, 1]}, "row 1 has -1"),
        ({"weight": [1, 1, None]}, "row 2 has nan"),
        ({"weight": [np.inf, 1, 1]}, "row 0 has inf"),
        ({"weight": [0, 0, 0]}, "Every weight is zero"),
        ({"weight": np.ones((3, 2))}, "one column"),
        ({"init_score": [1, 2, 3, 4]}, r"shape \(4,\) for 3 rows"),
        ({"init_score": [0, np.nan, 0]}, "row 1 has nan"),
        ({"group": [1, 1, 2]}, r"query counts \(4\)"),
        ({"group": [4, -1]}, "entry 1 is -1"),
        ({"group": [1.5, 1.5]}, "entry 0 is 1.5"),
        ({"position": [0, 1, 2**31]}, "entry 2"),
    ],
)
def test_bad_targets_are_refused_with_their_cause(fields, message):
    with pytest.raises(InputError, match=message):
        read_targets(3, **{"label": [0, 1, 0]} | fields)
