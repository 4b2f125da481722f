"""Time fits on 1, 2, 4 and 8 of a LocalCluster's workers, beside LightGBM's Dask estimators.

    python race_dask.py --rows 2000000 --rounds 20 --workers 1,2,4,8

The rows are in the workers' memory beforehand, and every worker has trained once. `seconds` is a whole fit. `round_ms`
and `round_bytes`, which all workers send together, come from our log; for LightGBM a callback reads the clock and the
loopback interface. `idle_round_ms` is a round on 20,000 rows, which is nearly all communication. Our workers
send their sums only with `--sockets`; otherwise they add them up in shared memory.
"""

import argparse
import hashlib
import importlib
import json
import re
import threading
import time
import warnings
from collections.abc import Callable
from concurrent.futures import Future
from types import SimpleNamespace
from typing import Any

import dask.array as da
import numpy as np
import psutil
from distributed import Client, LocalCluster, futures_of, wait

import emberboost
import workloads

N_PARTITIONS = 16
FEW_ROWS = 20_000
PARAMS = {"num_leaves": 31, "reg_lambda": 1.0, "min_child_samples": 1, "min_child_weight": 5.0, "time_out": 1}
LOOPBACK = {
    "host": "127.0.0.1",
    "dashboard_address": None,
    "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
}


def dealt(client: Client, arrays: tuple[np.ndarray, ...], workers: list[str]) -> list[Any]:
    """Each partition is a task's result, as a reader's would be."""
    collections = []
    for array in arrays:
        chunks = []
        for index, part in enumerate(np.array_split(array, N_PARTITIONS)):
            own = [workers[index % len(workers)]]
            future = client.submit(np.array, client.scatter(part, own, direct=True, hash=False), workers=own)
            chunks.append(da.from_delayed(future, part.shape, part.dtype))
        collections.append(da.concatenate(chunks))
    wait(futures_of(collections))
    return collections


def fit(entrant: str, device: str, data: list[Any], rounds: int) -> tuple[Any, dict[str, Any]]:
    def mark(env: Any) -> None:
        now = time.perf_counter(), psutil.net_io_counters(pernic=True)["lo"].bytes_sent
        env.model.marks = [*getattr(env.model, "marks", ()), now]  # They come back with the booster.

    lines: list[str] = []
    emberboost.register_logger(SimpleNamespace(info=lines.append, warning=print))
    is_ours = entrant == "emberboost"
    params = PARAMS | ({"device_type": device, "verbose": 2} if is_ours else {"verbose": -1})
    model, started = (
        importlib.import_module(entrant).DaskLGBMClassifier(n_estimators=rounds, **params),
        time.perf_counter(),
    )
    model.fit(*data, callbacks=[] if is_ours else [mark])
    seconds = time.perf_counter() - started
    if is_ours:
        milliseconds, n_bytes = map(float, re.findall(r"took (\S+) ms.*sent (\d+) bytes", lines[-1])[0])
    else:
        milliseconds, n_bytes = (
            np.subtract(model.booster_.marks[-1], model.booster_.marks[0]) * (1000, 1) / (rounds - 1)
        )
    return model, {"seconds": round(seconds, 3), "round_ms": round(milliseconds, 2), "round_bytes": int(n_bytes)}


def within(seconds: float, work: Callable[[], Any]) -> Any:
    """Raise TimeoutError if the work takes longer. It is left running."""
    outcome: Future[Any] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except Exception as error:  # noqa: BLE001 - the caller gets it
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return outcome.result(seconds)


def race(client: Client, entrant: str, args: argparse.Namespace, rows: Any, few: Any) -> None:
    workers, first = sorted(client.nthreads()), {}

    def timed(data: list[Any], rounds: int) -> tuple[Any, dict[str, Any]]:
        return within(args.limit, lambda: fit(entrant, args.device, data, rounds))

    timed(dealt(client, few, workers), 2)
    for count in args.workers:
        data = dealt(client, rows, workers[:count])
        if args.device != "cpu":  # Some kernels are compiled for the data's size.
            timed(data, 2)
        model, row = timed(data, args.rounds)
        for name in ("seconds", "round_ms"):
            row[f"{name}_speed_up"] = round(first.setdefault(name, row[name]) / row[name], 2)
        trees = model.booster_.model_to_string().partition("end of trees")[0]
        row["trees"] = hashlib.sha256(trees.encode()).hexdigest()[:8]
        chance = model.to_local().predict_proba(few[0])[np.arange(FEW_ROWS), few[1].astype(int)]
        row["loss"] = round(-np.log(chance).mean(), 5)
        if entrant == "emberboost":
            row["idle_round_ms"] = timed(dealt(client, few, workers[:count]), args.rounds)[1]["round_ms"]
        print(json.dumps({"entrant": entrant, "workers": count, "rows": args.rows} | row), flush=True)


def share_no_memory() -> None:
    from emberboost.dask_.shared_memory import SharedMemory

    SharedMemory.open = lambda *_: None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--workers", default="1,2,4,8", type=lambda text: list(map(int, text.split(","))))
    parser.add_argument("--threads", type=int, default=1, help="of each worker")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--entrants", default="emberboost,lightgbm")
    parser.add_argument("--limit", type=float, default=120, help="seconds for one fit; past it, the entrant is out")
    parser.add_argument("--sockets", action="store_true", help="share no memory, as on several machines")
    args = parser.parse_args()
    rows, few = workloads.make("tall", args.rows), workloads.make("tall", FEW_ROWS, test=True)
    warnings.filterwarnings("ignore", "Parameter n_jobs")
    # Compile once here, so that the workers find the code in the cache.
    emberboost.train({"objective": "binary", "device_type": args.device, "verbose": -1}, emberboost.Dataset(*few), 1)

    options = {"n_workers": max(args.workers), "threads_per_worker": args.threads, "memory_limit": None}
    with LocalCluster(**options, silence_logs=40, **LOOPBACK) as cluster, Client(cluster) as client:
        if args.sockets:
            client.run(share_no_memory)
        for entrant in args.entrants.split(","):
            try:
                race(client, entrant, args, rows, few)
            except Exception as error:  # noqa: BLE001 - LightGBM needs ports of its own, which may be refused
                print(json.dumps({"entrant": entrant, "error": repr(error)}), flush=True)


if __name__ == "__main__":
    main()
