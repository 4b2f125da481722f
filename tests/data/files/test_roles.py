import numpy as np
import pytest
from numpy.testing import assert_array_equal

from emberboost.base.errors import InputError
from emberboost.data import Schema, read_training_table
from emberboost.data.files import read_data_file, read_prediction_file
from emberboost.params import Params, resolve_params

TABLE = "x,y,w,q,id,z\n1,0,2,7,a,5\n2,1,3,7,b,6\n3,0,4,9,c,7\n"


def values(data):
    table, _ = read_training_table(data)
    return table.block(0, table.n_rows)


@pytest.mark.parametrize("options", [("1", "1", "2", "3"), ("name:y", "name:w", "name:q", "name:id")])
def test_column_options_agree_with_lightgbm(tmp_path, options):
    lightgbm = pytest.importorskip("lightgbm")
    path = tmp_path / "t.csv"
    path.write_text(TABLE.replace("a", "1").replace("b", "2").replace("c", "3"))
    given = dict(zip(("label_column", "weight_column", "query", "ignore_column"), options, strict=True)) | {
        "header": True
    }
    theirs = lightgbm.Dataset(path, params=given | {"verbose": -1}).construct()
    path.write_text(TABLE)
    file = read_data_file(path, resolve_params(given))
    assert_array_equal(file.label, theirs.get_label())
    assert_array_equal(file.weight, theirs.get_weight())
    assert_array_equal(file.group, theirs.get_group())
    schema = read_training_table(file.data)[1]
    assert list(schema.feature_names) == theirs.get_feature_name()
    assert_array_equal(values(file.data), [[x, 0, 0, np.nan, x + 4] for x in (1, 2, 3)])
    assert_array_equal(read_prediction_file(path, schema).block(0, 3)[:, [0, 4]], [[1, 5], [2, 6], [3, 7]])


def test_side_files_are_found_and_checked(tmp_path):
    path = tmp_path / "t"
    path.write_text("0\t1\n1\t2\n0\t3\n")
    for suffix, text in {"weight": "1\r\n2\r\n3", "query": "2\n1\n", "init": "1\t2\n3\t4\n5\t6\n"}.items():
        path.with_suffix(f".{suffix}").write_text(text)
    path.with_suffix(".position").write_text("top\nlow\ntop\n")
    file = read_data_file(path, Params())
    assert (file.weight.tolist(), file.group.tolist(), file.position.tolist()) == ([1, 2, 3], [2, 1], [0, 1, 0])
    assert file.init_score.tolist() == [[1, 2], [3, 4], [5, 6]]
    for text, message in (("1\n2\n", "2 lines, but the data has 3"), ("1\nx\n3\n", "Line 2 has 'x'")):
        path.with_suffix(".weight").write_text(text)
        with pytest.raises(InputError, match=rf"t\.weight: .*{message}"):
            read_data_file(path, Params())


@pytest.mark.parametrize("text", ["1,2\n3,4\n", "9,1,2\n9,3,4\n", "9 0:1 1:2 5:9\n9 0:3 1:4\n", "0:1 1:2\n0:3 1:4\n"])
def test_a_file_to_predict_may_hold_its_label(tmp_path, text):
    (tmp_path / "t").write_text(text)
    assert read_prediction_file(tmp_path / "t", Schema(("a", "b"))).block(0, 2).tolist() == [[1, 2], [3, 4]]


def test_libsvm_equals_what_scikit_learn_wrote(tmp_path):
    datasets = pytest.importorskip("sklearn.datasets")
    rng = np.random.default_rng(0)
    x = np.round(rng.normal(size=(40, 6)) * (rng.random((40, 6)) < 0.3), 4)
    x[0] = 0
    y, query = rng.integers(-1, 3, 40), np.repeat([5, 2], [15, 25])
    datasets.dump_svmlight_file(x, y, str(tmp_path / "t"), query_id=query, comment="made: here")
    file = read_data_file(tmp_path / "t", Params())
    assert_array_equal(values(file.data), x)
    assert_array_equal(file.data.take(np.array([9, 0, 9])), x[[9, 0, 9]])
    assert_array_equal(file.label, y)
    assert file.group.tolist() == [15, 25]


@pytest.mark.parametrize(
    ("text", "params", "message"),
    [
        ("1 0:1\n\n0 1:x\n", {}, "Line 3 has '1:x'"),
        ("1 0:1\nno 1:2\n", {}, "Line 2 has 'no'"),
        ("1 0:1\n0 2:1 2:3\n", {}, "Line 2 has index 2 twice"),
        ("1 0:1\n0 99999999999:1\n", {}, "Line 2.*limit"),
        ("1 qid:1 0:1\n0 qid:2 0:1\n0 qid:1 0:1\n", {}, "row 2 returns"),
        ("1,2\n,3\n", {}, "line 2 has none"),
        (TABLE, {"label": "name:yy"}, "no column 'yy'"),
        ("1,2\n3,4\n", {"label": "2"}, "from 0 to 1"),
    ],
)
def test_a_bad_file_is_refused_with_its_line(tmp_path, text, params, message):
    (tmp_path / "t").write_text(text)
    with pytest.raises(InputError, match=message):
        read_data_file(tmp_path / "t", resolve_params(params))
