"""Any table, in any accepted form, trains the same trees and predicts alike through every road.

The oracle is a matrix of the values that the table was generated from, which no reader touches.
"""

import csv
import datetime as dt
import io
import os
import pickle
import random
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from pyarrow import feather, parquet

import emberboost as lgb
from emberboost.data.files import batches

pl = pytest.importorskip("polars")

N = 240
PARAMS = {
    "num_leaves": 8,
    "min_data_in_leaf": 3,
    "min_data_per_group": 3,
    "cat_smooth": 1,
    "num_threads": 1,
    "eta": 0.5,
}
CITIES = ["Bern", 'Big "B"', "Paris, TX", "São Paulo", "a;b"]
SHOPS = [2**60 + i for i in range(4)]
EPOCH = dt.datetime(1970, 1, 1)


@dataclass
class Style:
    """One way to write a table as text."""

    separator: str
    marks: str  # The decimal mark, then the thousands mark if there is one.
    date: str
    gap: str
    encoding: str
    newline: str
    quoting: int

    @classmethod
    def drawn(cls, rng):
        marks = rng.choice([".", ".,", ".'", ",", ",.", ",\xa0"])
        return cls(
            rng.choice(";\t|" if marks[0] == "," else ",;\t|"),
            marks,
            rng.choice(["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%d %b %Y"]),
            rng.choice(["", "NA", "null"]),
            rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
            rng.choice(["\n", "\r\n"]),
            rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        )

    def number(self, value, digits):
        return f"{value:,.{digits}f}".translate({ord("."): self.marks[0], ord(","): self.marks[1:]})

    def write(self, path, table, rows=slice(None)):
        with open(path, "w", encoding=self.encoding, newline="") as file:
            writer = csv.writer(file, delimiter=self.separator, lineterminator=self.newline, quoting=self.quoting)
            writer.writerow(table)
            columns = [
                [self.gap if x is None else KINDS[name][2](x, self) for x in table[name][rows]] for name in table
            ]
            writer.writerows(zip(*columns, strict=True))
        return path


def seconds(moment):
    return (moment - EPOCH).total_seconds()


# name: (draw a value, the number that it stands for, its text in a style). Most texts have two readings.
KINDS = {
    "ratio": (lambda r: r.randrange(500, 9000) / 1000, float, lambda x, s: s.number(x, 3)),
    "km": (lambda r: r.randrange(1, 1200) * 1000, float, lambda x, s: s.number(x, 0)),
    "price": (lambda r: r.randrange(-9999, 999_999) / 100, float, lambda x, s: f"{s.number(x, 2)} €"),
    "weight": (lambda r: r.randrange(500, 4000) / 1000, float, lambda x, s: f"{s.number(x, 3)} kg"),
    "member": (lambda r: r.random() < 0.5, float, lambda x, s: str(x)),
    "city": (lambda r: r.choice(CITIES), CITIES.index, lambda x, s: x),
    "shop": (lambda r: r.choice(SHOPS), SHOPS.index, lambda x, s: str(x)),
    "due": (
        lambda r: dt.datetime(2024, r.randrange(1, 13), r.randrange(1, 16)),
        seconds,
        lambda x, s: x.strftime(s.date),
    ),
    "seen": (
        lambda r: dt.datetime(2023, r.randrange(1, 13), r.randrange(1, 16), r.randrange(24), r.randrange(60)),
        seconds,
        lambda x, s: x.strftime(f"{s.date} %H:%M"),
    ),
    "y": (None, float, lambda x, s: s.number(x, 2)),
}


def draw_table(rng):
    """Columns of Python values, and the same as a matrix."""
    names = rng.sample(sorted(KINDS.keys() - {"y"}), rng.randint(2, 7))
    table = {name: [None if rng.random() < 0.1 else KINDS[name][0](rng) for _ in range(N)] for name in names}
    return table, np.array([[np.nan if x is None else KINDS[name][1](x) for x in table[name]] for name in names]).T


def typed_forms(table, rng):
    """Every form that has types of its own."""
    arrow = pa.table(table)
    frame = arrow.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get)
    frame.set_axis([rng.randrange(9) for _ in range(len(frame))]).to_parquet("indexed.parquet")
    feather.write_feather(arrow, "table.arrow")
    os.makedirs("parts", exist_ok=True)
    for number, part in enumerate((arrow[:70], arrow[70:])):
        parquet.write_table(part, f"parts/{number}.parquet")
    return [table, frame, arrow, pl.from_arrow(arrow), "indexed.parquet", "table.arrow", "parts"]


def text_forms(path, style):
    """A file, and the frames of text that it is read into."""
    frame = pd.read_csv(path, sep=style.separator, encoding=style.encoding, dtype=str)
    return [path, frame, pl.from_pandas(frame)]


def trees(model):
    return model.model_to_string().partition("Tree=0")[2].partition("end of trees")[0]


@pytest.mark.parametrize("seed", range(int(os.environ.get("EMBERBOOST_SEEDS", 12))))
def test_a_table_predicts_alike_through_every_road(run, monkeypatch, seed):
    rng = random.Random(seed)
    monkeypatch.setattr(batches, "BATCH_BYTES", rng.choice([2000, 1 << 20]))
    table, matrix = draw_table(rng)
    names, style = list(table), Style.drawn(rng)
    ranks = np.nan_to_num(matrix, nan=-1).argsort(axis=0, kind="stable").argsort(axis=0)
    label = np.round(ranks[:, 1:].sum(axis=1) / 7, 2)  # The first column is left for the trees to ignore.
    categorical = [name for name in names if name in ("city", "shop")]
    oracle = lgb.train(PARAMS, lgb.Dataset(matrix, label, feature_name=names, categorical_feature=categorical), 6)
    expected = oracle.predict(matrix)

    labelled = table | {"y": label.tolist()}
    style.write("train.csv", labelled)
    options = [f"{name}={value}" for name, value in PARAMS.items()] + ["--categorical=shop"] * ("shop" in names)
    run("train train.csv --target y num_trees=6", *options)
    models = [
        lgb.train(PARAMS, lgb.Dataset(data, label="y", categorical_feature=categorical), 6)
        for data in (rng.choice(typed_forms(labelled, rng)), "train.csv")
    ]
    models += [pickle.loads(pickle.dumps(models[1])), lgb.Booster(model_file="model.txt")]
    assert {trees(model) for model in models} == {trees(oracle)}

    def command_line(path):
        return pd.read_csv(io.StringIO(run("predict model.txt", path).out), engine="pyarrow")["prediction"]

    # All rows show their own style, whatever it is. Columns may move, and those that no tree uses may go.
    used = [name for name, splits in zip(names, oracle.feature_importance(), strict=True) if splits]
    later = {name: table[name] for name in rng.sample(names, len(names)) if name in used or rng.random() < 0.5}
    other = Style.drawn(rng)
    for data in [*typed_forms(later, rng), *text_forms(other.write("later.csv", later), other)]:
        for model in models:
            assert_array_equal(model.predict(data), expected)
        if isinstance(data, str):
            assert_array_equal(command_line(data), expected)

    # One row shows little, so the training file's style must decide.
    for row in rng.sample(range(N), 4):
        path = style.write("row.csv", table, slice(row, row + 1))
        for data in [*text_forms(path, style), {name: cells[row] for name, cells in table.items()}]:
            for model in models[1:]:
                assert_array_equal(model.predict(data), expected[row : row + 1], Path(path).read_text(style.encoding))
        assert_array_equal(command_line(path), expected[row : row + 1])
