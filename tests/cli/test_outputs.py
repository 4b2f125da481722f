import os
import sys
from pathlib import Path

import pytest

import emberboost as lgb

TRAIN = "train t.csv --target price num_trees=2"
TASK = "data=t.csv header=true label=name:price num_trees=2"


@pytest.fixture
def files(run, sales):
    """Returns a function that gives the content of every file."""
    table = sales[["size", "price"]]
    table.to_csv("t.csv", index=False)
    os.mkdir("folder")
    table[:300].to_parquet("folder/p0.parquet")
    table[300:].to_parquet("outside.parquet")
    os.symlink("../outside.parquet", "folder/p1.parquet")
    model = lgb.train({"verbose": -1}, lgb.Dataset(table, label="price"), 2)
    model.save_model("m.txt").save_model("n.txt.snapshot_iter_2").save_model("n.txt.snapshot_iter_4")
    os.link("m.txt", "linked.txt")
    lgb.Dataset(table, label="price").save_binary("t.csv.bin")
    Path("t.csv.weight").write_text("2\n" * 600)
    Path("c.conf").write_text("num_leaves = 4\n")
    Path("splits.json").write_text('{"feature": 0, "threshold": 0}')
    Path("bins.json").write_text("[]")
    return lambda: {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "line",
    [
        "predict m.txt folder --output folder/p0.parquet",
        "predict m.txt folder --output outside.parquet",
        "predict m.txt folder --output folder/new.parquet",
        "predict m.txt t.csv --output linked.txt",
        "predict m.txt - --output t.csv",
        "explain m.txt t.csv --output ./folder/../t.csv",
        "report m.txt t.csv --output m.txt",
        f"{TRAIN} --model m.txt --report m.txt",
        f"{TRAIN} --report m.txt input_model=m.txt",
        f"{TRAIN} --model m.txt input_model=m.txt",
        f"{TRAIN} --report ./model.txt",
        f"{TRAIN} --checkpoint model.txt",
        f"{TRAIN} --model t.csv.weight",
        f"{TRAIN} --valid folder --model folder/p0.parquet",
        f"{TRAIN} --model c.conf config=c.conf",
        f"{TRAIN} --model splits.json forced_splits=splits.json",
        f"{TRAIN} --model bins.json forcedbins_filename=bins.json",
        f"{TRAIN} --report model.txt.snapshot_iter_2 snapshot_freq=2",
        f"{TRAIN} --model n.txt input_model=n.txt.snapshot_iter_4 snapshot_freq=2",
        f"{TASK} config=c.conf output_model=c.conf",
        f"{TASK} save_binary=true output_model=t.csv.bin",
        f"{TASK} task=save_binary valid=t.csv.bin",
        f"{TASK} task=refit input_model=m.txt output_model=m.txt",
        f"{TASK} task=predict input_model=m.txt output_result=linked.txt",
    ],
)
def test_no_command_writes_over_an_input_or_another_output(run, files, monkeypatch, line):
    before = files()
    with open("t.csv") as redirected:
        monkeypatch.setattr(sys, "stdin", redirected)
        error = run(line, fails=True).err
    assert any(words in error for words in ("would destroy an input", "Two outputs", "would become part"))
    assert files() == before


@pytest.mark.parametrize(
    "line",
    [
        f"{TRAIN} --model m.txt",
        f"{TRAIN} --model {os.devnull} --report {os.devnull}",
        f"{TRAIN} --model n.txt input_model=n.txt.snapshot_iter_2 snapshot_freq=2",
        "predict m.txt folder --output folder/_predictions.csv",
        f"{TASK} task=predict input_model=m.txt output_result=t.csv.weight",
    ],
)
def test_a_file_that_the_command_does_not_use_may_be_written(run, files, line):
    assert run(line).status == 0
