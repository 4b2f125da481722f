"""Time fits on 1, 2, 4 and 8 of a LocalCluster's workers, beside LightGBM's Dask estimators.

    python race_dask.py --rows 3000000 --rounds 40 --workers 1,2,4,8

The rows are in the workers' memory beforehand. `seconds` is a whole fit and `start` a fit of one round. The difference
gives a round's time and the bytes that it puts on the loopback interface. `payload` is our own count of what all
workers send in a round. `idle_round_ms` is a round on 20,000 rows, which is nearly all communication.
"""

import argparse
import hashlib
import importlib
import json
import re
import time
import warnings
from types import SimpleNamespace
from typing import Any

import dask.array as da
import numpy as np
import psutil

import emberboost
import workloads
from distributed import Client, LocalCluster

N_PARTITIONS = 16
FEW_ROWS = 20_000
LOOPBACK = {
    "host": "127.0.0.1",
    "dashboard_address": None,
    "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
}


def dealt(client: Client, array: np.ndarray, workers: list[str]) -> Any:
    chunks = []
    for index, part in enumerate(np.array_split(array, N_PARTITIONS)):
        future = client.scatter(part, workers=[workers[index % len(workers)]], direct=True, hash=False)
        chunks.append(da.from_delayed(future, part.shape, part.dtype))
    return da.concatenate(chunks)


def timed(library: Any, params: dict[str, Any], data: list[Any], rounds: int) -> tuple[Any, float, int]:
    """Return a model, its seconds and its bytes on the loopback interface."""
    started, sent = time.perf_counter(), psutil.net_io_counters(pernic=True)["lo"].bytes_sent
    model = library.DaskLGBMClassifier(n_estimators=rounds, **params).fit(*data)
    return model, time.perf_counter() - started, psutil.net_io_counters(pernic=True)["lo"].bytes_sent - sent


def measure(library: Any, params: dict[str, Any], data: list[Any], rounds: int) -> tuple[Any, dict[str, Any]]:
    _, start, start_bytes = timed(library, params, data, 1)
    model, seconds, n_bytes = timed(library, params, data, rounds)
    return model, {
        "seconds": round(seconds, 3),
        "start": round(start, 3),
        "round_ms": round(1000 * (seconds - start) / (rounds - 1), 2),
        "loopback_bytes": (n_bytes - start_bytes) // (rounds - 1),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=3_000_000)
    parser.add_argument("--rounds", type=int, default=40)
    parser.add_argument("--workers", default="1,2,4,8")
    parser.add_argument("--threads", type=int, default=1, help="of each worker")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--entrants", default="emberboost,lightgbm")
    args = parser.parse_args()
    counts = [int(count) for count in args.workers.split(",")]
    (x, y), (test_x, test_y) = workloads.make("tall", args.rows), workloads.make("tall", FEW_ROWS, test=True)
    warnings.filterwarnings("ignore", "Parameter n_jobs")
    common = {"num_leaves": 31, "reg_lambda": 1.0, "min_child_samples": 1, "min_child_weight": 5.0, "time_out": 1}
    lines: list[str] = []
    emberboost.register_logger(SimpleNamespace(info=lines.append, warning=print))
    # Compile once here, so that the workers find the code in the cache.
    emberboost.train({"objective": "binary", "device_type": args.device}, emberboost.Dataset(test_x, test_y), 1)

    options = {"n_workers": max(counts), "threads_per_worker": args.threads, "memory_limit": None, "silence_logs": 40}
    with LocalCluster(**options, **LOOPBACK) as cluster, Client(cluster) as client:
        workers, first = sorted(client.nthreads()), {}
        for entrant in args.entrants.split(","):
            library, is_ours = importlib.import_module(entrant), entrant == "emberboost"
            params = common | ({"device_type": args.device, "verbose": 2} if is_ours else {"verbose": -1})
            timed(library, params, [dealt(client, array, workers) for array in (test_x, test_y)], 2)
            for count in counts:
                data = [dealt(client, array, workers[:count]) for array in (x, y)]
                model, row = measure(library, params, data, args.rounds)
                for name in ("seconds", "round_ms"):
                    row[f"{name}_speed_up"] = round(first.setdefault((entrant, name), row[name]) / row[name], 2)
                trees = model.booster_.model_to_string().partition("end of trees")[0]
                row["trees"] = hashlib.sha256(trees.encode()).hexdigest()[:8]
                chance = model.to_local().predict_proba(test_x)[np.arange(FEW_ROWS), test_y.astype(int)]
                row["loss"] = round(-np.log(chance).mean(), 5)
                if is_ours:
                    row["payload"] = int(re.findall(r"sent (\d+) bytes", "".join(lines))[-1])
                    few = [dealt(client, array, workers[:count]) for array in (test_x, test_y)]
                    row["idle_round_ms"] = measure(library, params, few, args.rounds)[1]["round_ms"]
                print(json.dumps({"entrant": entrant, "workers": count, "rows": args.rows} | row), flush=True)


if __name__ == "__main__":
    main()
