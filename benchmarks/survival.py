"""Compare Cox and AFT with XGBoost's: concordance on real tables, and speed on a large synthetic one.

Usage: survival.py accuracy [RAW_DATA_DIR]    needs scikit-survival, whose tables and concordance it uses
       survival.py speed [--losses cox aft] [--rows 1000000] [--rounds 100] [--device cpu] [--threads 0] [--repeats 3]

Both libraries get the same settings. Accuracy is the mean over three times five folds; "untuned" is SurvivalRegressor.
Times are medians and include binning, after a small fit that compiles; on one thread they are CPU seconds.
"""

from __future__ import annotations

import argparse
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import xgboost

import emberboost as lgb

OBJECTIVES = ("cox", "aft")


def fit_ours(name: str, x: np.ndarray, days: np.ndarray, event: np.ndarray, rounds: int, params: dict[str, Any]) -> Any:
    label = np.column_stack([days, event if name == "cox" else np.where(event, days, np.inf)])
    params = params | {"objective": name, "min_data_in_leaf": 1, "verbosity": -1}
    model = lgb.train(params, lgb.Dataset(x, label), rounds)
    return lambda rows: model.predict(rows, raw_score=True) * (1 if name == "cox" else -1)


def fit_theirs(
    name: str, x: np.ndarray, days: np.ndarray, event: np.ndarray, rounds: int, params: dict[str, Any]
) -> Any:
    bounds = {"label_lower_bound": days, "label_upper_bound": np.where(event, days, np.inf)}
    label = {"label": np.where(event, days, -days)} if name == "cox" else bounds
    if params["device"] == "cuda":  # XGBoost bins on the GPU only what it is handed there.
        import cupy

        x = cupy.asarray(x)
    data = xgboost.QuantileDMatrix(x, nthread=params["nthread"], **label)
    model = xgboost.train(params | {"objective": f"survival:{name}"}, data, rounds)
    return lambda rows: model.inplace_predict(rows, predict_type="margin") * (1 if name == "cox" else -1)


def settings(depth: int, rate: float, device: str, threads: int) -> dict[str, Any]:
    """In spellings that both libraries take."""
    shape = {"max_depth": depth, "max_leaves": 2**depth, "min_child_weight": 1, "reg_lambda": 1}
    return shape | {"learning_rate": rate, "device": device, "nthread": threads}


def real_tables(folder: Path | None) -> Iterator[tuple[str, np.ndarray, np.ndarray, np.ndarray]]:
    import pandas as pd
    from sksurv import datasets

    if folder:
        frame = pd.read_parquet(folder / "flchain.parquet").drop(columns="split")
        days, event = frame.pop("target").to_numpy(float), frame.pop("event").to_numpy(bool)
        yield "flchain", pd.get_dummies(frame).to_numpy(float), days, event
    for name in ("gbsg2", "whas500", "aids"):
        frame, outcome = getattr(datasets, f"load_{name}")()
        event, days = (outcome[field] for field in outcome.dtype.names)
        yield name, pd.get_dummies(frame).to_numpy(float), days, event


def accuracy(folder: Path | None) -> None:
    from sklearn.model_selection import RepeatedStratifiedKFold
    from sksurv.metrics import concordance_index_censored

    print(f"{'table':<10}{'rows':>6}{'loss':>5}{'ours':>9}{'XGBoost':>9}{'ahead by':>10}{'untuned':>9}")
    params = settings(3, 0.05, "cpu", 1)
    for table, x, days, event in real_tables(folder):
        for name in OBJECTIVES:
            scores = []
            for kept, held in RepeatedStratifiedKFold(n_splits=5, n_repeats=3, random_state=0).split(x, event):
                rows = (x[kept], days[kept], event[kept])
                models = [fit(name, *rows, 100, params) for fit in (fit_ours, fit_theirs)]
                models.append(lgb.SurvivalRegressor(name, n_jobs=1, device_type="cpu").fit(*rows).predict)
                scores.append(
                    [concordance_index_censored(event[held], days[held], risk(x[held]))[0] for risk in models]
                )
            ours, theirs, untuned = np.mean(scores, axis=0)
            print(f"{table:<10}{len(x):>6}{name:>5}{ours:>9.4f}{theirs:>9.4f}{ours - theirs:>+10.4f}{untuned:>9.4f}")


def speed(losses: list[str], n_rows: int, rounds: int, device: str, threads: int, repeats: int) -> None:
    from emberboost.api.survival import concordance

    rng, n_test = np.random.default_rng(0), 50_000
    x = rng.standard_normal((n_rows + n_test, 28), np.float32)
    signal = x[:, :8] @ np.linspace(0.1, 0.4, 8) + 0.3 * x[:, 8] * x[:, 9] + np.sin(2 * x[:, 10]) / 2
    happens, leaves = 365 * rng.exponential(np.exp(-signal)), 365 * rng.exponential(1.5, len(x))
    days, event = np.ceil(np.minimum(happens, leaves)), happens <= leaves
    clock = time.process_time if (device, threads) == ("cpu", 1) else time.perf_counter
    params = settings(6, 0.1, device, threads)
    for name in losses:
        seconds, scores = [], []
        for fit in (fit_ours, fit_theirs):
            fit(name, x[:n_test], days[:n_test], event[:n_test], 2, params)
            times = []
            for _ in range(repeats):
                start = clock()
                risk = fit(name, x[n_test:], days[n_test:], event[n_test:], rounds, params)
                times.append(clock() - start)
            seconds.append(np.median(times))
            scores.append(concordance(days[:n_test], event[:n_test], risk(x[:n_test])))
        print(
            f"{name} on {device}, {n_rows:,} rows: {seconds[0]:.3f} s against XGBoost's {seconds[1]:.3f} s, "
            f"{seconds[1] / seconds[0]:.1f} times as fast; concordance {scores[0]:.4f} against {scores[1]:.4f}",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=("accuracy", "speed"))
    parser.add_argument("folder", type=Path, nargs="?", help="the folder that holds flchain.parquet")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=0)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--losses", nargs="+", choices=OBJECTIVES, default=OBJECTIVES)
    args = parser.parse_args()
    if args.task == "accuracy":
        accuracy(args.folder)
    else:
        speed(args.losses, args.rows, args.rounds, args.device, args.threads, args.repeats)


if __name__ == "__main__":
    main()
