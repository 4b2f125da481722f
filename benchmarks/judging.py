"""Check `evaluate` against scikit-learn, and the exported graph against `predict`, on real tables.

Usage: judging.py DATA_DIR [NAME ...] [--auto EFFORT] [--rows N]

Each table goes through the command line as CSV files. Its test rows get weights, gaps and unseen labels.
"""

from __future__ import annotations

import argparse
import contextlib
import io
import json
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn import metrics

from accuracy import Array, Entry, features, load
from emberboost import cli

METRIC_TOLERANCE, ONNX_TOLERANCE = 1e-9, 1e-5
DEVIANCE_POWERS = {"poisson_deviance": 1, "gamma_deviance": 2, "tweedie_deviance": 1.5}


def command(line: str) -> str:
    with contextlib.redirect_stdout(out := io.StringIO()), contextlib.redirect_stderr(err := io.StringIO()):
        status = cli.main(line.split())
    if status:
        raise RuntimeError(err.getvalue())
    return out.getvalue()


def roughened(test: pd.DataFrame) -> pd.DataFrame:
    rng, test = np.random.default_rng(0), test.reset_index(drop=True)
    for name in features(test).columns.difference(["event"]):
        if test[name].dtype == "category":
            test[name] = test[name].astype(object).mask(rng.random(len(test)) < 0.02, "never seen before")
        test[name] = test[name].mask(rng.random(len(test)) < 0.02)
    return test.assign(w=rng.exponential(size=len(test)))


def expected_score(name: str, test: pd.DataFrame, predicted: pd.DataFrame, w: Array | None) -> float:
    y, chosen, shares = test["target"], predicted["prediction"], predicted.filter(like="probability_").to_numpy()
    if name.startswith("ndcg@"):
        queries = list(test.assign(score=chosen, w=1.0 if w is None else w).groupby("query"))
        scores = [metrics.ndcg_score([2.0 ** q["target"] - 1], [q["score"]], k=int(name[5:])) for _, q in queries]
        scores = np.where([q["target"].any() for _, q in queries], scores, 1)
        return float(np.average(scores, weights=[q["w"].mean() for _, q in queries]))
    if name == "concordance":  # scikit-learn has none, so pair by pair.
        time, died, risk = y.to_numpy(), test["event"].to_numpy(bool), chosen.to_numpy()
        pairs = died[:, None] & ((time[:, None] < time) | ((time[:, None] == time) & ~died))
        weights = pairs * (1.0 if w is None else np.outer(w, w))
        return float(np.average((np.sign(risk[:, None] - risk) + 1) / 2, weights=weights))
    if name.startswith(("coverage@", "width@")):
        low, high = predicted["low"], predicted["high"]
        return float(np.average(high - low if name.startswith("width") else y.between(low, high), weights=w))
    if name in DEVIANCE_POWERS:
        return float(metrics.mean_tweedie_deviance(y, chosen, sample_weight=w, power=DEVIANCE_POWERS[name]))
    positive = shares[:, -1] if shares.size else None
    function, prediction, *options = {
        "log_loss": (metrics.log_loss, shares),
        "auc": (metrics.roc_auc_score, positive),
        "average_precision": (metrics.average_precision_score, positive),
        "brier": (metrics.brier_score_loss, positive),
        "accuracy": (metrics.accuracy_score, chosen),
        "precision": (metrics.precision_score, chosen, ("zero_division", 0)),
        "recall": (metrics.recall_score, chosen),
        "f1": (metrics.f1_score, chosen),
        "balanced_accuracy": (metrics.balanced_accuracy_score, chosen),
        "macro_f1": (metrics.f1_score, chosen, ("average", "macro")),
        "rmse": (metrics.root_mean_squared_error, chosen),
        "mae": (metrics.mean_absolute_error, chosen),
        "r2": (metrics.r2_score, chosen),
    }[name]
    return float(function(y, prediction, sample_weight=w, **dict(options)))


def run_graph(path: str, rows: pd.DataFrame) -> Array:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Before it loads, or it reports each session to its makers.
    import onnxruntime

    session, feeds = onnxruntime.InferenceSession(path), dict[str, Any]()
    for wanted in session.get_inputs():
        column = rows[wanted.name]
        if wanted.type == "tensor(string)":
            feeds[wanted.name] = column.astype(object).fillna("").map(str).to_numpy(object)
        elif column.dtype.kind == "M":
            feeds[wanted.name] = (column - np.datetime64(0, "s")).dt.total_seconds().to_numpy()
        else:
            feeds[wanted.name] = pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan)
    return np.asarray(session.run(None, feeds)[0])


def check(entry: Entry, data_dir: Path, effort: str | None, most_rows: int | None) -> bool:
    train, test = (part.drop(columns="split")[:most_rows] for part in load(data_dir / entry["file"]))
    train.to_csv("train.csv", index=False)
    (test := roughened(test)).to_csv("test.csv", index=False)
    task = entry["task"]
    options = {"ranking": "--group query", "survival": "--event event"}.get(task, "")
    if effort:
        options = f"--auto --effort {effort} objective={'regression' if task == 'count' else task}"
    elif "params" in entry:
        options += f" objective={entry['params']['objective']}"
    options += "".join(f" --categorical {name}" for name in train.select_dtypes("category"))
    command(f"train train.csv --target target {options}")
    interval = "--interval 0.9" if effort and task in ("regression", "count") else ""
    command(f"predict model.txt test.csv --output predicted.csv {interval}")
    predicted = pd.read_csv("predicted.csv")

    errors = []
    for option, w in (("", None), ("--weight w", test["w"].to_numpy())):
        for name, score in json.loads(command(f"evaluate model.txt test.csv --json {option}"))["metrics"].items():
            expected = expected_score(name, test, predicted, w)
            errors.append(abs(score["value"] - expected) / (abs(expected) or 1))

    command("export model.txt model.onnx")
    shares = predicted.filter(like="probability_").to_numpy()
    expected = predicted["prediction"].to_numpy() if not shares.size else shares[:, 1] if task == "binary" else shares
    graph_error = (np.abs(run_graph("model.onnx", test) - expected) / (1 + np.abs(expected))).max()
    ok = bool(max(errors) <= METRIC_TOLERANCE and graph_error <= ONNX_TOLERANCE)
    figures = f"{len(test):>8,}{len(errors):>9}{max(errors):>15.1e}{graph_error:>13.1e}"
    print(f"{entry['name']:<20}{figures}  {'ok' if ok else 'WRONG'}", flush=True)
    return ok


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_dir", type=Path, help="folder that holds manifest.json")
    parser.add_argument("names", nargs="*", help="tables to check (default: all)")
    parser.add_argument("--auto", metavar="EFFORT", help="check automatic models of this effort")
    parser.add_argument("--rows", type=int, help="use at most this many training rows, and test rows")
    args = parser.parse_args()

    data_dir = args.data_dir.resolve()
    entries = json.loads((data_dir / "manifest.json").read_text(encoding="utf-8"))["datasets"]
    entries = [entry for entry in entries if entry["name"] in args.names or not args.names]
    entries = [entry for entry in entries if not (args.auto and entry["task"] in ("ranking", "survival"))]
    print(f"{'table':<20}{'rows':>8}{'figures':>9}{'figure error':>15}{'ONNX error':>13}")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        passed = [check(entry, data_dir, args.auto, args.rows) for entry in entries]
    return 0 if passed and all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
