"""Parquet in batches gives what Parquet in one piece gives."""

from pathlib import Path

import pyarrow as pa
from pyarrow import parquet

from emberboost.data.files import batches
from stream_kit import mixed_table, write_parts

COMMANDS = [
    "train rows --target y --ignore spelt --categorical count --holdout 0.3 --valid rows --model m.txt num_trees=5",
    "predict m.txt rows --keep city,count,day,wood --output out.parquet",
    "explain m.txt rows --row 1700",
    "explain m.txt rows",
    "cv rows --target member --folds 2 num_trees=3",
    "data=rows label_column=name:y ignore_column=name:spelt,seen num_trees=4 output_model=n.txt",
    "task=predict data=rows input_model=n.txt output_result=out.txt",
]


def test_every_command_gives_the_same_in_batches(run, monkeypatch, tmp_path):
    def results():
        printed = [run(command).out for command in COMMANDS]
        predicted = parquet.read_table("out.parquet").to_pylist()
        return printed, predicted, [Path(name).read_text() for name in ("m.txt", "n.txt", "out.txt")]

    table = mixed_table()
    y = pa.array(table["y"].to_numpy(), mask=table["size"].is_null().to_numpy())
    write_parts(table.append_column("gaps", y), tmp_path / "rows", [300, 1100], row_group_size=500)
    expected = results()
    monkeypatch.setattr(batches, "BATCH_BYTES", 10_000)
    monkeypatch.setattr("emberboost.cli.results._CHUNK_CELLS", 11_000)
    assert results() == expected
