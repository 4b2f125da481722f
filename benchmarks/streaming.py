"""Train on the CPU from Parquet files, and compare the process's peak memory with the data's size as float32.

    python streaming.py 10000000x100 25000000x40 --folder /somewhere/with/room

A shape is rows x features. Its files are written by one process, read by another, and removed. They have Arrow's
default encoding. `--source reader` hands them over as a stream that can be read only once. Sizes are in MB,
of 10^6 bytes.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np

from children import peak_bytes, report, run_child

ROUNDS = 5
TIMEOUT_SECONDS = 3000


def peak_mb() -> int:
    return peak_bytes() // 10**6


def write_files(folder: Path, n_rows: int, n_features: int, n_files: int, group_rows: int) -> None:
    import pyarrow as pa
    from pyarrow import parquet

    rng, names = np.random.default_rng(0), ["y", *(f"x{i}" for i in range(n_features))]
    for number in range(n_files):
        x = rng.random((n_features, n_rows * (number + 1) // n_files - n_rows * number // n_files), np.float32)
        y = x[0] * x[1] + x[-1] / 2 + rng.random(x.shape[1], np.float32) / 2 > 0.75
        table = pa.table([y.astype(np.float32), *x], names)
        parquet.write_table(table, folder / f"part-{number:04}.parquet", row_group_size=group_rows)


def train(folder: Path, source: str) -> None:
    from pyarrow import parquet

    import emberboost as lgb

    params = {"objective": "binary", "device_type": "cpu", "verbosity": -1}
    files = (parquet.ParquetFile(path, buffer_size=1 << 16, pre_buffer=False) for path in sorted(folder.iterdir()))
    data = folder if source == "files" else (batch for file in files for batch in file.iter_batches())
    start = time.perf_counter()
    dataset = lgb.Dataset(data, label="y", params=params).construct()
    binned, after_binning = time.perf_counter(), peak_mb()
    booster = lgb.train(params, dataset, ROUNDS)
    seconds = {"binning_s": round(binned - start, 1), "rounds_s": round(time.perf_counter() - binned, 1)}
    row = {"peak_after_binning": after_binning, "peak": peak_mb(), **seconds}
    if source == "files":
        accuracy = np.mean((booster.predict(folder) > 0.5) == dataset.get_label())
        row |= {"peak_after_predicting": peak_mb(), "accuracy": round(float(accuracy), 4)}
    report(row)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("shapes", nargs="*", default=["10000000x100", "25000000x40", "1000000x1000"])
    parser.add_argument("--folder", help="where the files go for the time being")
    parser.add_argument("--files", type=int, default=8)
    parser.add_argument("--group-rows", type=int, default=1 << 20, help="the most rows in a row group")
    parser.add_argument("--source", nargs="+", choices=["files", "reader"], default=["files"])
    parser.add_argument("--child", choices=["write", "train"], help=argparse.SUPPRESS)
    options = parser.parse_args()
    for shape in options.shapes:
        n_rows, n_features = map(int, shape.split("x"))
        if options.child == "write":
            write_files(Path(options.folder), n_rows, n_features, options.files, options.group_rows)
        elif options.child == "train":
            train(Path(options.folder), options.source[0])
        else:
            measure(shape, 4 * n_rows * n_features / 10**6, options)


def measure(shape: str, data_mb: float, options: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        command = [
            __file__,
            shape,
            f"--folder={folder}",
            f"--files={options.files}",
            f"--group-rows={options.group_rows}",
        ]
        failure = run_child([*command, "--child=write"], TIMEOUT_SECONDS)
        for source in options.source:
            row = (failure or run_child([*command, "--child=train", f"--source={source}"], TIMEOUT_SECONDS))[-1]
            share = {"share": round(row["peak"] / data_mb, 3)} if "peak" in row else {}
            report({"shape": shape, "source": source, "data": round(data_mb), **row, **share})


if __name__ == "__main__":
    main()
