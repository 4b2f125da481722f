"""Compare DistributionRegressor's test likelihood and speed with NGBoost's defaults, and measure its intervals.

Usage: distributions.py DATA_DIR... [--rows 5000] [--ngboost RESULTS.json] [--auto] [--tables NAME,...]

Both fit a normal distribution on one thread, and times are CPU seconds. NGBoost takes neither gaps nor categories, so
it gets medians and one-hot columns, or codes for a column with many categories. The interval score is a ratio to that
of a band of constant width around the same means. NGBoost is slow, so its results are kept in the file that is named.
`--auto` measures AutoRegressor's intervals instead.
"""

from __future__ import annotations

import argparse
import json
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import emberboost as lgb
from accuracy import features, load

LEVEL = 0.9
MOST_ONE_HOT = 32


def tables(folders: list[Path], names: list[str]) -> Iterator[tuple[str, pd.DataFrame, pd.DataFrame]]:
    for folder in folders:
        for entry in json.loads((folder / "manifest.json").read_text(encoding="utf-8"))["datasets"]:
            if entry["task"] in ("regression", "count") and (not names or entry["name"] in names):
                yield entry["name"], *load(folder / entry["file"])


def as_numbers(train: pd.DataFrame, test: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    both = features(pd.concat([train, test]))
    for name, column in both.items():
        if column.dtype.kind == "M":
            both[name] = column.astype("int64") / 1e9
        elif column.dtype.kind not in "biuf" and column.nunique() > MOST_ONE_HOT:
            both[name] = column.astype("category").cat.codes
    numbers = pd.get_dummies(both).astype(float)
    filled = numbers.fillna(numbers[: len(train)].median()).to_numpy()
    return filled[: len(train)], filled[len(train) :]


def ngboost_result(train: pd.DataFrame, test: pd.DataFrame) -> tuple[float, float]:
    from ngboost import NGBRegressor

    x, test_x = as_numbers(train, test)
    start = time.process_time()
    model = NGBRegressor(verbose=False, random_state=0).fit(x, train["target"].to_numpy(float))
    seconds = time.process_time() - start
    return -model.pred_dist(test_x).logpdf(test["target"].to_numpy(float)).mean(), seconds


def kept_result(file: Path, name: str, train: pd.DataFrame, test: pd.DataFrame) -> tuple[float, float]:
    kept, key = json.loads(file.read_text(encoding="utf-8")) if file.exists() else {}, f"{name} {len(train)}"
    if key not in kept:
        kept[key] = ngboost_result(train, test)
        file.write_text(json.dumps(kept), encoding="utf-8")
    return kept[key]


def interval_score(label: np.ndarray, low: np.ndarray, high: np.ndarray) -> float:
    return float(np.mean(high - low + 2 / (1 - LEVEL) * (np.maximum(low - label, 0) + np.maximum(label - high, 0))))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+", help="folders that hold manifest.json")
    parser.add_argument("--rows", type=int, help="train on at most this many rows")
    parser.add_argument("--ngboost", type=Path, metavar="RESULTS.json")
    parser.add_argument("--auto", action="store_true")
    parser.add_argument("--tables", default="")
    args = parser.parse_args()

    print(
        f"{'table':<18}{'rows':>7}{'nll':>9}{'seconds':>9}{'covered':>9}{'score/band':>11}{'NGBoost':>9}{'speed-up':>9}"
    )
    gains, ours, theirs = [], 0.0, 0.0
    for name, whole, test in tables(args.folders, list(filter(None, args.tables.split(",")))):
        train = whole.sample(min(args.rows or len(whole), len(whole)), random_state=0)
        estimator = lgb.AutoRegressor if args.auto else lgb.DistributionRegressor
        label, model = test["target"].to_numpy(float), estimator(n_jobs=1, device_type="cpu")
        model.fit(features(train[:500]), train["target"][:500])  # Compiles.
        start = time.process_time()
        model.fit(features(train), train["target"])
        seconds = time.process_time() - start
        loss = np.nan if args.auto else -model.predict_dist(features(test)).logpdf(label).mean()
        (low, high), mean = model.predict_interval(features(test), LEVEL).T, model.predict(features(test))
        width = np.quantile(np.abs(label - mean), LEVEL)  # From the test rows themselves: no constant width is better.
        ratio = interval_score(label, low, high) / interval_score(label, mean - width, mean + width)
        row = f"{name:<18}{len(train):>7}{loss:>9.4f}{seconds:>9.2f}{np.mean((low <= label) & (label <= high)):>9.1%}"
        row += f"{ratio:>11.3f}"
        if args.ngboost:
            their_loss, their_seconds = kept_result(args.ngboost, name, train, test)
            gains, ours, theirs = [*gains, their_loss - loss], ours + seconds, theirs + their_seconds
            row += f"{their_loss:>9.4f}{their_seconds / seconds:>9.1f}"
        print(row, flush=True)
    if gains:
        print(f"Mean gain in log likelihood {np.mean(gains):+.4f}, at {theirs / ours:.1f} times the speed.")


if __name__ == "__main__":
    main()
