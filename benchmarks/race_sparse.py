"""Time wide, sparse fits and measure their peak memory, each entrant in a process of its own.

    python race_sparse.py --device cuda --values real,ones --entrants emberboost,emberboost-cpu,lightgbm --profile

The table has 50 non-zeros a row. A column's frequency falls with its rank to the power of `--skew`, and the columns are
shuffled. A run starts from a float32 CSR matrix in host memory and ends with a first prediction. Each entrant first
trains on a small table, so that no start-up or compile time is counted. `peak_mb` is the process's peak resident memory
when the run ends, which includes the interpreter and the matrix. `predict` is the time for the test rows. Linux only.
"""

import argparse
import cProfile
import hashlib
import os
import pstats
import resource
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

import children
import race

ROW_ENTRIES = 50
TEST_ROWS = 100_000
CHUNK_ROWS = 20_000
WARM_UP_ROWS, WARM_UP_COLUMNS = 4000, 20_000
# The library, its device if not that of --device, and further parameters.
ENTRANTS: dict[str, tuple[str, str | None, dict[str, Any]]] = {
    "emberboost": ("emberboost", None, {}),
    "emberboost-cpu": ("emberboost", "cpu", {}),
    "lightgbm": ("lightgbm", "cpu", {}),
    "lightgbm-rows": ("lightgbm", "cpu", {"force_row_wise": True}),  # Spares it from building and trying two layouts.
}
SPARE_SECONDS = 600  # For what a child does off the clock.
PARTS = ("data", "indices", "label")


def make(n_rows: int, n_columns: int, skew: float, kind: str, seed: int) -> tuple[np.ndarray, ...]:
    """Return values[row, entry], their columns and binary labels, which a fifth of the columns have a part in."""
    shared = np.random.default_rng(0)
    column_of_rank = shared.permutation(n_columns).astype(np.int32)
    effects = shared.normal(size=n_columns) * (shared.random(n_columns) < 0.2)
    shares = np.cumsum(np.arange(1.0, n_columns - ROW_ENTRIES + 2) ** -skew)
    values, columns = np.ones((n_rows, ROW_ENTRIES), np.float32), np.empty((n_rows, ROW_ENTRIES), np.int32)
    margins, places = np.empty(n_rows), np.arange(ROW_ENTRIES)

    def fill(start: int) -> None:
        rng, rows = np.random.default_rng([seed, start]), slice(start, start + CHUNK_ROWS)
        shape = values[rows].shape
        ranks = shares.searchsorted(np.sort(rng.random(shape)) * shares[-1])
        ranks = np.maximum.accumulate(ranks - places, axis=1) + places  # A repeated draw takes the next free rank.
        columns[rows] = np.sort(column_of_rank[ranks])
        if kind != "ones":
            values[rows] = rng.lognormal(0, 0.5, shape) if kind == "real" else rng.geometric(0.6, shape)
        margins[rows] = (effects[columns[rows]] * np.sqrt(values[rows])).sum(axis=1) + rng.logistic(size=shape[0])

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(fill, range(0, n_rows, CHUNK_ROWS)))
    return values, columns, (margins > np.median(margins)).astype(np.float32)


def as_matrix(values: np.ndarray, columns: np.ndarray, n_columns: int) -> Any:
    starts = np.arange(0, values.size + 1, ROW_ENTRIES)
    return scipy.sparse.csr_matrix((values.reshape(-1), columns.reshape(-1), starts), (len(values), n_columns))


def peak_megabytes() -> int:
    return children.peak_bytes() >> 20


def give_up(seconds: float) -> None:
    children.report({"unfinished_after": seconds, "peak_mb": peak_megabytes()})
    os._exit(0)


def print_profile(fit: Any, on_cuda: bool) -> None:
    """List a short fit's time by host function, and by kernel. It goes to stderr, past the rows of results."""
    sys.stdout = sys.stderr
    with cProfile.Profile() as profile:
        fit()
    pstats.Stats(profile).strip_dirs().sort_stats("cumulative").print_stats(45)
    if on_cuda:
        import kernel_profile

        kernel_profile.print_table(kernel_profile.profile_kernels(fit), {}, 1.0, 14)


def run_entrant(args: argparse.Namespace) -> None:
    library, device, extra = ENTRANTS[args.entrants]
    if library == "lightgbm":  # It may store columns densely. Failing is better than taking the machine down.
        resource.setrlimit(resource.RLIMIT_AS, (os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // 2,) * 2)
    build, train, predict = race.lightgbm_steps(library, device or args.device)
    p = {"objective": "binary", "num_leaves": args.leaves, **extra}
    values, columns, y = make(WARM_UP_ROWS, WARM_UP_COLUMNS, args.skew, args.values, seed=3)
    x = as_matrix(values, columns, WARM_UP_COLUMNS)
    model = train(build(x, y, p), p, 2)
    predict(model, x[:10])
    predict(model, x)
    values, columns, y = (np.load(Path(args.data, f"train-{part}.npy")) for part in PARTS)
    x, before = as_matrix(values, columns, args.columns), peak_megabytes()

    limit = threading.Timer(args.limit, give_up, [args.limit])
    limit.daemon = True
    limit.start()
    start, start_cpu = time.perf_counter(), time.process_time()
    data = build(x, y, p)
    built = time.perf_counter()
    children.report({"bin": round(built - start, 2), "peak_mb": peak_megabytes()})
    model = train(data, p, args.rounds)
    predict(model, x[:10])
    end, end_cpu, peak = time.perf_counter(), time.process_time(), peak_megabytes()
    limit.cancel()

    values, columns, test_y = (np.load(Path(args.data, f"test-{part}.npy")) for part in PARTS)
    test_x, predicting = as_matrix(values, columns, args.columns), time.perf_counter()
    predicted = predict(model, test_x)
    times = {"total": end - start, "bin": built - start, "boost": end - built, "cpu_seconds": end_cpu - start_cpu}
    times["predict"] = time.perf_counter() - predicting
    row = {"values": args.values, "entrant": args.entrants, "rounds": args.rounds}
    row |= {name: round(seconds, 2) for name, seconds in times.items()} | {"start_mb": before, "peak_mb": peak}
    row["loss"] = round(race.loss("binary", test_y, predicted), 5)
    children.report(row | {"predictions": hashlib.sha256(predicted.tobytes()).hexdigest()[:8]})
    if args.profile and args.entrants == "emberboost":
        print_profile(lambda: predict(train(build(x, y, p), p, min(args.rounds, 10)), x[:10]), args.device == "cuda")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--entrants", default="emberboost,lightgbm", help=", ".join(ENTRANTS))
    parser.add_argument("--values", default="real", help="any of real, counts and ones")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--columns", type=int, default=200_000)
    parser.add_argument("--skew", type=float, default=1.0)
    parser.add_argument("--leaves", type=int, default=31)
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--profile", action="store_true", help="also profile ten rounds of the emberboost entrant")
    parser.add_argument("--limit", type=float, default=3600, help="seconds on the clock after which a run is cut off")
    parser.add_argument("--data", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.data:
        run_entrant(args)
        return
    for kind in args.values.split(","):
        with tempfile.TemporaryDirectory() as folder:
            for seed, (name, n_rows) in enumerate({"train": args.rows, "test": min(args.rows, TEST_ROWS)}.items(), 1):
                for part, array in zip(PARTS, make(n_rows, args.columns, args.skew, kind, seed), strict=True):
                    np.save(Path(folder, f"{name}-{part}.npy"), array)
            for entrant in args.entrants.split(","):
                own = ["--values", kind, "--entrants", entrant, "--data", folder]
                for row in children.run_child([__file__, *sys.argv[1:], *own], args.limit + SPARE_SECONDS):
                    children.report({"values": kind, "entrant": entrant} | row)


if __name__ == "__main__":
    main()
