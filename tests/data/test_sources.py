import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal

from emberboost.base.errors import InputError
from emberboost.data import Sequence, read_table, read_training_table
from user_kit import fit, run_child, smooth

X = np.random.default_rng(0).integers(-3, 4, size=(23, 4)).astype(np.float64)


class Rows(Sequence):
    batch_size = 5

    def __init__(self, array):
        self.array = array
        self.largest_read = 0

    def __getitem__(self, idx):
        self.largest_read = max(self.largest_read, len(np.atleast_2d(self.array[idx])))
        return self.array[idx]

    def __len__(self):
        return len(self.array)


class OnlyDlpack:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


HOLDERS = {
    "fortran": np.asfortranarray,
    "strided": lambda x: np.repeat(x, 2, axis=1)[:, ::2],
    "reversed": lambda x: x[::-1].copy()[::-1],
    "big-endian": lambda x: x.astype(">f4"),
    "unaligned": unaligned,
    "half": lambda x: x.astype(np.float16),
    "int8": lambda x: x.astype(np.int8),
    "object": lambda x: x.astype(object),
    "text": lambda x: x.astype(str),
    "structured": lambda x: np.rec.fromarrays(x.T),
    "lists": np.ndarray.tolist,
    "list of rows": list,
    "list of arrays": lambda x: [x[:7], x[7:8].astype(np.float32), x[8:]],
    "dict": lambda x: dict(zip("abcd", x.T, strict=True)),
    "records": lambda x: [dict(zip("abcd", row, strict=True)) for row in x.tolist()],
    "pandas": pd.DataFrame,
    "csr": sp.csr_matrix,
    "csc": sp.csc_array,
    "coo": sp.coo_matrix,
    "dok": sp.dok_matrix,
    "dlpack": OnlyDlpack,
    "sequence": Rows,
    "sequences": lambda x: [Rows(x[:9]), Rows(x[9:])],
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_every_holder_gives_the_same_values(holder):
    data = HOLDERS[holder](X)
    trained, schema = read_training_table(data)
    rows = np.array([22, 0, 8, 8, 7])
    for table in (trained, read_table(data, schema)):
        assert (table.n_rows, table.n_features, table.on_device) == (23, 4, False)
        for got, expected in ((table.block(3, 100), X[3:]), (table.block(5, 5), X[:0]), (table.take(rows), X[rows])):
            assert got.dtype == table.dtype and got.dtype.isnative and got.flags.aligned
            assert_array_equal(got, expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_float_arrays_are_not_copied(dtype):
    array = np.asfortranarray(X, dtype)
    for data in (array, OnlyDlpack(array), pd.DataFrame(array, copy=False)):
        table, _ = read_training_table(data)
        assert table.dtype == dtype and np.shares_memory(table.block(2, 9), array)


@pytest.mark.parametrize("holder", [np.asarray, pd.DataFrame, sp.csr_matrix, np.ndarray.tolist])
def test_wide_integers_are_not_narrowed(holder):
    table, _ = read_training_table(holder(np.array([[2**24 + 1], [2**31 - 1]], np.int32)))
    assert table.block(0, 2)[:, 0].tolist() == [2**24 + 1, 2**31 - 1]


def test_masked_cells_and_none_are_missing_and_infinity_is_not():
    masked = np.ma.array([[1, 2], [3, 4]], mask=[[0, 1], [0, 0]])
    assert_array_equal(read_training_table(masked)[0].block(0, 2), [[1, np.nan], [3, 4]])
    assert_array_equal(read_training_table([[None, np.inf], [3, 4]])[0].block(0, 2), [[np.nan, np.inf], [3, 4]])


def test_a_sequence_is_read_in_batches():
    rows = Rows(X)
    read_training_table(rows)[0].block(0, 23)
    assert rows.largest_read == 5


def test_a_sparse_matrix_with_wild_indices_is_refused():
    matrix = sp.csr_matrix(X)
    matrix.indices[3] = 10**6
    with pytest.raises(InputError, match="malformed"):
        read_training_table(matrix)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (np.zeros((0, 3)), {}, "empty"),
        (np.zeros((3, 0)), {}, "empty"),
        (pd.DataFrame(), {}, "empty"),
        ([], {}, "empty"),
        (np.zeros(3), {}, "2 dimensional"),
        (np.zeros((2, 2), complex), {}, "Complex"),
        ([[1, 2], [3]], {}, "Row 1 has 1 values"),
        ([[1, [2]], [3, [4]]], {}, "'Column_1' holds a list in row 0"),
        ({"a": [1, 2], "b": [1]}, {}, "'b' has 1 rows"),
        ([X, X[:, :2]], {}, "Part 1 has 2 features"),
        (object(), {}, "type object"),
        (np.broadcast_to(0.0, (2**31, 1)), {}, "limit"),
        (np.broadcast_to(0.0, (1, 2**24 + 1)), {}, "limit"),
        (X, {"feature_name": ["a", "b"]}, r"feature_name\(2\)"),
        (X, {"feature_name": list("abca")}, r"\(a\) appears more than one time"),
        (X, {"categorical_feature": [4]}, "index 4"),
        (X, {"categorical_feature": ["Colum_2"]}, "Did you mean 'Column_2'"),
    ],
)
def test_bad_input_is_refused_with_its_cause(data, options, message):
    with pytest.raises(InputError, match=message):
        read_training_table(data, **options)


def test_reading_an_array_imports_nothing_heavy():
    code = """
import sys, numpy
from emberboost.data import read_table, read_targets, read_training_table
x = numpy.ones((3, 2))
read_table(x, read_training_table(x)[1]), read_targets(3, [1, 2, 3])
print(sorted({"pandas", "pyarrow", "narwhals", "scipy", "llvmlite", "cupy"} & set(sys.modules)))
"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "[]\n"


def test_serving_a_stored_model_from_arrays_imports_no_reader_of_tables(tmp_path):
    fit(*smooth(0), 2).save_model(tmp_path / "model.txt")
    code = """
    model = gbdt.Booster(model_file="model.txt")
    model.predict(np.ones((50, 4))), model.predict([1, 2, 3, 4])
    print(sorted({"pyarrow", "narwhals", "scipy", "matplotlib"} & set(sys.modules)))
    """
    assert run_child(code, tmp_path) == "[]"


def test_a_frame_of_mostly_sparse_columns_stays_sparse_in_any_column_order():
    rng = np.random.default_rng(0)
    dense = pd.DataFrame(rng.normal(size=(50, 4)) * (rng.random((50, 4)) < 0.3), columns=list("abcd"))
    dense = dense.assign(b=dense["b"] > 0, c=(dense["c"] * 2**40).astype(int))
    dense.loc[7, ["a", "d"]] = np.nan
    frame = dense.astype({name: pd.SparseDtype(dense[name].dtype, dense[name].dtype.type(0).item()) for name in "abc"})
    table, schema = read_training_table(frame)
    for read in (table, read_table(frame[list("dcab")].assign(note="x"), schema)):
        assert len(read.values) == np.count_nonzero(dense.to_numpy(float))
        assert_array_equal(read.block(0, 50), dense.to_numpy(float))
    assert_array_equal(read_table(dense.astype(pd.SparseDtype(float)), schema).block(0, 50), dense.to_numpy(float))
