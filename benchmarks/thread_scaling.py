"""Time one workload on the CPU at several numbers of threads, with race.py's clock.

python thread_scaling.py --shape medium --threads 1,2,4,8,16 --entrants emberboost,lightgbm
"""

import argparse
import importlib
import time

import workloads
from children import report

WARM_UP_ROWS = 50_000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", default="medium", choices=workloads.SHAPES)
    parser.add_argument("--regime", default="default", choices=workloads.REGIMES)
    parser.add_argument("--threads", default="1,2,4,8,16")
    parser.add_argument("--entrants", default="emberboost,lightgbm", help="modules with LightGBM's API")
    parser.add_argument("--rows", type=int, help="fewer or more rows than the shape's own")
    parser.add_argument("--rounds", type=int, default=20)
    args = parser.parse_args()
    x, y = workloads.make(args.shape, args.rows)
    shared = {**workloads.params(args.shape, args.regime), "device_type": "cpu", "verbose": -1}
    for entrant in args.entrants.split(","):
        module = importlib.import_module(entrant)
        module.train(shared, module.Dataset(x[:WARM_UP_ROWS], y[:WARM_UP_ROWS]), 2).predict(x[:10])
        for n_threads in map(int, args.threads.split(",")):
            p = {**shared, "num_threads": n_threads}
            start = time.perf_counter()
            data = module.Dataset(x, y, params=p).construct()
            built = time.perf_counter()
            module.train(p, data, args.rounds).predict(x[:10])
            end = time.perf_counter()
            times = {"total": end - start, "bin": built - start, "boost": end - built}
            report({"entrant": entrant, "threads": n_threads, **{key: round(t, 3) for key, t in times.items()}})


if __name__ == "__main__":
    main()
