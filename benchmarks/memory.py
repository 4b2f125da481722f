"""Measure memory, each entrant in a process of its own. Sizes are in MiB.

    python memory.py --device cuda device host scaling loop

device   Peak device memory beside XGBoost's. `xgboost` is handed the table on the device, as in race.py, which is its
         fastest way; `xgboost-host` bins on the host, which keeps the table off the device.
host     Peak resident memory of the whole process, table included, beside LightGBM's on the CPU.
scaling  Seconds and peak memory for 100 rounds on a tenth of `tall`, and on all of it.
loop     What is still held after fits on `medium` whose models and datasets were dropped.

Device memory is what the driver says is in use on the first GPU, above its level when the process began. So it counts
the CUDA context and what memory pools hold in reserve, for all entrants alike, and nothing else may use that GPU.
`*_before` is the level just before the fit, after a small one. Needs psutil, and nvidia-ml-py for CUDA.
"""

import argparse
import gc
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import psutil

import race
import workloads
from children import Row, peak_bytes, report, run_child

OURS = "emberboost"
WARM_UP_ROWS = 5000
POLL_SECONDS = 0.001


def mib(n_bytes: int) -> float:
    return round(n_bytes / 2**20, 1)


def host_used() -> float:
    return mib(psutil.Process().memory_info().rss)


def device_gauge(device: str) -> Callable[[], float]:
    """Return a function that reads how much more device memory is in use than now."""
    if device != "cuda":
        return lambda: 0.0
    import pynvml

    pynvml.nvmlInit()
    card = pynvml.nvmlDeviceGetHandleByIndex(0)
    idle = pynvml.nvmlDeviceGetMemoryInfo(card).used
    return lambda: mib(pynvml.nvmlDeviceGetMemoryInfo(card).used - idle)


def peak_during(work: Callable[[], object], read: Callable[[], float]) -> float:
    finished = threading.Event()

    def poll() -> float:
        peak = read()
        while not finished.wait(POLL_SECONDS):
            peak = max(peak, read())
        return max(peak, read())

    with ThreadPoolExecutor(1) as pool:
        peak = pool.submit(poll)
        try:
            work()
        finally:
            finished.set()
        return peak.result()


def fitter(entrant: str, device: str, p: dict[str, Any]) -> Callable[[np.ndarray, np.ndarray, int], None]:
    is_xgboost = entrant.startswith("xgboost")
    build, train, predict = race.xgboost_steps(device) if is_xgboost else race.lightgbm_steps(entrant, device)
    if entrant == "xgboost-host":
        build = race.xgboost_steps("cpu")[0]

    def fit(x: np.ndarray, y: np.ndarray, rounds: int) -> None:
        data = build(x, y, p)
        if (entrant, device) == ("xgboost", "cuda"):  # XGBoost cannot reuse what CuPy's pool keeps of the table.
            sys.modules["cupy"].get_default_memory_pool().free_all_blocks()
        predict(train(data, p, rounds), x[:10])

    return fit


def still_held(device: str, device_used: Callable[[], float]) -> Row:
    row: Row = {"host": host_used()}
    if device == "cuda":
        pool = sys.modules["cupy"].get_default_memory_pool()
        row |= {"device": device_used(), "pool_reserved": mib(pool.total_bytes()), "pool_live": mib(pool.used_bytes())}
    return row


def measure(args: argparse.Namespace) -> None:
    (part,), entrant, shape = args.parts, args.child, args.shapes
    device_used = device_gauge(args.device)
    fit = fitter(entrant, args.device, workloads.params(shape, args.regime))
    x, y = workloads.make(shape, args.rows)
    if part == "loop":
        for n_fits in range(1, args.fits + 1):
            fit(x, y, args.rounds)
            if n_fits in (1, args.fits // 10, args.fits // 2, args.fits):
                report({"fits": n_fits, **still_held(args.device, device_used)})
        gc.collect()
        report({"fits": args.fits, "collected": True, **still_held(args.device, device_used)})
        return
    fit(x[:WARM_UP_ROWS], y[:WARM_UP_ROWS], 2)
    row: Row = {"rows": len(x), "table": mib(x.nbytes), "host_before": host_used(), "device_before": device_used()}
    row["device_peak"] = peak_during(lambda: fit(x, y, args.rounds), device_used)
    row["host_peak"] = mib(peak_bytes())
    if part == "scaling":  # Timed apart, as polling may slow the driver.
        times = []
        for _ in range(3):
            start = time.perf_counter()
            fit(x, y, args.rounds)
            times.append(time.perf_counter() - start)
        row["seconds"] = round(sorted(times)[1], 4)
    report({key: value for key, value in row.items() if args.device == "cuda" or not key.startswith("device")})


def launch(args: argparse.Namespace, part: str, shape: str, entrant: str, device: str, *options: str) -> list[Row]:
    command = [__file__, part, "--child", entrant, "--shapes", shape, "--device", device, "--regime", args.regime]
    command += ["--rounds", str(args.rounds or (100 if part == "scaling" else 10)), "--fits", str(args.fits)]
    rows = run_child([*command, "--rows", str(args.rows or 0), *options], args.timeout)
    return [{"part": part, "shape": shape, "entrant": entrant, "on": device, **row} for row in rows]


def compare(label: str, keys: tuple[str, ...], row: Row, base: Row) -> None:
    ratios = [f"{key} {row[key] / base[key]:.2f}x" for key in keys if row.get(key) and base.get(key)]
    print(f"{label}: {', '.join(ratios) or 'no result'}", flush=True)


def run_part(args: argparse.Namespace, part: str) -> None:
    def result(shape: str, entrant: str, device: str, *options: str) -> Row:
        rows = launch(args, part, shape, entrant, device, *options) or [{}]
        for row in rows:
            report(row)
        return rows[0]

    if part == "loop":
        result("medium", OURS, args.device)
    elif part == "scaling":
        n_rows = args.rows or workloads.SHAPES["tall"].rows
        few, many = (result("tall", OURS, args.device, "--rows", str(n)) for n in (n_rows // 10, n_rows))
        compare("ten times the rows", ("seconds", "device_peak", "host_peak"), many, few)
    elif part == "device":
        for shape in args.shapes.split(","):
            ours = result(shape, OURS, args.device)
            for peer in ("xgboost", "xgboost-host"):
                compare(f"{shape}, ours over {peer}", ("device_peak",), ours, result(shape, peer, args.device))
    else:
        devices = dict.fromkeys((args.device, "cpu"))
        for device in devices:  # Fill the kernel caches: a compiler's memory is not the fit's.
            launch(args, part, "small", OURS, device, "--rounds", "2")
        for shape in args.shapes.split(","):
            peer_row = result(shape, "lightgbm", "cpu")
            for device in devices:
                label = f"{shape}, ours on {device} over lightgbm"
                compare(label, ("host_peak",), result(shape, OURS, device), peer_row)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="+", choices=("device", "host", "scaling", "loop"))
    parser.add_argument("--device", default="cpu", choices=("cpu", "cuda"))
    parser.add_argument("--shapes", default="tall,wide", help="for the parts device and host")
    parser.add_argument("--regime", default="default", choices=workloads.REGIMES)
    parser.add_argument("--rows", type=int, help="fewer or more rows than the shape's own")
    parser.add_argument("--rounds", type=int, help="by default 100 for scaling, otherwise 10")
    parser.add_argument("--fits", type=int, default=200, help="in the loop")
    parser.add_argument("--timeout", type=float, default=300, help="seconds per process")
    parser.add_argument("--child", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if "device" in args.parts and args.device != "cuda":
        parser.error("the part `device` needs --device cuda")
    if args.child:
        measure(args)
    else:
        for part in args.parts:
            run_part(args, part)


if __name__ == "__main__":
    main()
