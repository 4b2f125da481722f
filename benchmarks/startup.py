"""Time what a new process waits for: the import beside LightGBM's, and a first fit and prediction on `small`.

    python startup.py --device cuda

The fit runs once with every kernel cache empty, then with the caches that it filled. `total` is the import, 100 rounds
and a prediction, in seconds; making the table is left out. `process` runs from Python's start to its exit.
"""

import argparse
import importlib
import tempfile
import time
from pathlib import Path
from statistics import median

from children import report, run_child

CACHES = ("EMBERBOOST_CACHE_DIR", "CUPY_CACHE_DIR", "CUDA_CACHE_PATH", "POCL_CACHE_DIR")
CACHES_ROOT = "XDG_CACHE_HOME"  # Holds pyopencl's.
TIME_IMPORT = """
import importlib, json, sys, time
start = time.perf_counter()
importlib.import_module(sys.argv[1])
print(json.dumps({"seconds": time.perf_counter() - start}))
"""


def first_fit(device: str) -> None:
    start = time.perf_counter()
    lgb = importlib.import_module("emberboost")
    imported = time.perf_counter()
    import workloads

    x, y = workloads.make("small")
    made = time.perf_counter()
    model = lgb.train({**workloads.params("small", "default"), "device_type": device}, lgb.Dataset(x, y), 100)
    fitted = time.perf_counter()
    model.predict(x)
    times = {"import": imported - start, "fit": fitted - made, "predict": time.perf_counter() - fitted}
    report({name: round(seconds, 3) for name, seconds in {"total": sum(times.values()), **times}.items()})


def time_imports(args: argparse.Namespace) -> None:
    for module in ("emberboost", "lightgbm"):
        # The first import writes bytecode, and is not counted.
        rows = [run_child(["-c", TIME_IMPORT, module], args.timeout)[-1] for _ in range(1 + args.repeats)][1:]
        times = [row["seconds"] for row in rows if "seconds" in row]
        report({"import": module, **({"seconds": round(median(times), 3)} if times else rows[-1])})


def time_first_fits(args: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as folder:
        caches = {name: str(Path(folder, name)) for name in (*CACHES, CACHES_ROOT)}
        for path in caches.values():
            Path(path).mkdir()
        for state in ("empty", *["warm"] * args.repeats):
            start = time.perf_counter()
            row = run_child([__file__, "--device", args.device, "--child"], args.timeout, caches)[-1]
            report({"on": args.device, "caches": state, **row, "process": round(time.perf_counter() - start, 3)})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--repeats", type=int, default=3, help="imports, and fits with warm caches")
    parser.add_argument("--timeout", type=float, default=300, help="seconds per process")
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.child:
        first_fit(args.device)
    else:
        time_imports(args)
        time_first_fits(args)


if __name__ == "__main__":
    main()
