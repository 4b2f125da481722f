"""Time boosting libraries on real data, as race.py does on synthetic tables; ratios.py reads the output.

    python race_real.py --device cuda --flights DATA_DIR --fashion /usr/share/datasets/fashion-mnist \
        --entrants emberboost,xgboost,falcata,falcata-fixed,falcata-4bin

`flights` is flights_late.parquet, with categories and missing values. It is fitted with bagging and half the features
to a tree, and stops early on a fifth of its training rows; `kept` is the number of rounds that each entrant chose.
`fashion` is Fashion-MNIST, from idx files compressed with gzip or xz: ten classes, every round kept.

All entrants get the same float32 arrays, categories as codes, and first fit two rounds off the clock. The clock runs
from host memory to a first prediction. `loss` and `accuracy` are those of the test rows.
"""

import argparse
import gzip
import importlib
import lzma
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import race
import workloads
from children import report, run_child

Arrays = dict[str, np.ndarray]
Fit = Callable[[Arrays, dict[str, Any], int], Any]  # From data, parameters and rounds to a model.
Predict = Callable[[Any, np.ndarray], np.ndarray]

SETTINGS: dict[str, dict[str, Any]] = {
    "flights": {"objective": "binary", "bagging_fraction": 0.8, "bagging_freq": 1, "feature_fraction": 0.5},
    "fashion": {"objective": "multiclass", "num_class": 10},
}
ROUNDS = {"flights": 500, "fashion": 100}
PATIENCE = 20


def load_flights(folder: Path, rows: int | None) -> Arrays:
    import accuracy

    def table(frame: Any) -> np.ndarray:
        columns = [
            column.cat.codes.where(column.notna()) if column.dtype == "category" else column
            for _, column in accuracy.features(frame).items()
        ]
        return np.stack([column.to_numpy(np.float32) for column in columns], axis=1)

    train, test = accuracy.load(folder / "flights_late.parquet")
    train = train.iloc[:rows]
    is_held_out = np.random.default_rng(0).random(len(train)) < 0.2
    data = {"categorical": np.flatnonzero(accuracy.features(train).dtypes == "category")}
    for prefix, frame in {"": train[~is_held_out], "valid_": train[is_held_out], "test_": test}.items():
        data[f"{prefix}x"], data[f"{prefix}y"] = table(frame), frame["target"].to_numpy(np.float32)
    return data


def read_idx(folder: Path, name: str) -> np.ndarray:
    """Return an idx file of bytes with one row for each item."""
    packed = folder / f"{name}-ubyte.xz"
    with lzma.open(packed) if packed.exists() else gzip.open(packed.with_suffix(".gz")) as file:
        content = file.read()
    n_axes, n_items = content[3], int.from_bytes(content[4:8], "big")
    return np.frombuffer(content, np.uint8, offset=4 + 4 * n_axes).reshape(n_items, -1)


def load_fashion(folder: Path, rows: int | None) -> Arrays:
    data = {}
    for prefix, part in {"": "train", "test_": "t10k"}.items():
        data[f"{prefix}x"] = read_idx(folder, f"{part}-images-idx3")[:rows].astype(np.float32)
        data[f"{prefix}y"] = read_idx(folder, f"{part}-labels-idx1")[:rows, 0].astype(np.float32)
    return data


def plain_fit(entrant: str, device: str) -> tuple[Fit, Predict]:
    build, train, predict = race.xgboost_steps(device) if entrant == "xgboost" else race.lightgbm_steps(entrant, device)
    return lambda data, p, rounds: train(build(data["x"], data["y"], p), p, rounds), predict


def stopping_lightgbm_fit(entrant: str, device: str) -> tuple[Fit, Predict]:
    name, extra = race.LIGHTGBM_LIKE[entrant]
    module = importlib.import_module(name)

    def fit(data: Arrays, p: dict[str, Any], rounds: int) -> Any:
        p = {**p, "metric": "binary_logloss", "device_type": device, "verbose": -1, **extra}
        shared = {"params": p, "categorical_feature": data["categorical"].tolist()}
        train = module.Dataset(data["x"], data["y"], **shared)
        valid = module.Dataset(data["valid_x"], data["valid_y"], reference=train, **shared)
        stop = module.early_stopping(PATIENCE, verbose=False)
        return module.train(p, train, rounds, valid_sets=[valid], callbacks=[stop])

    return fit, lambda model, x: model.predict(x)


def stopping_xgboost_fit(device: str) -> tuple[Fit, Predict]:
    import xgboost

    arrays = importlib.import_module("cupy" if device == "cuda" else "numpy")

    def fit(data: Arrays, p: dict[str, Any], rounds: int) -> Any:
        x, y, valid_x, valid_y = (arrays.asarray(data[name]) for name in ("x", "y", "valid_x", "valid_y"))
        kinds = ["c" if column in data["categorical"] else "q" for column in range(x.shape[1])]
        shared: dict[str, Any] = {"max_bin": p["max_bin"], "feature_types": kinds, "enable_categorical": True}
        train = xgboost.QuantileDMatrix(x, y, **shared)
        valid = xgboost.QuantileDMatrix(valid_x, valid_y, ref=train, **shared)
        own = {"device": device, "objective": "binary:logistic", "eval_metric": "logloss", "verbosity": 0}
        own |= {"eta": p["learning_rate"], "max_bin": p["max_bin"], "lambda": p["lambda_l2"]}
        own |= {"min_child_weight": p["min_sum_hessian_in_leaf"], "max_depth": max(p["max_depth"], 0)}
        own |= {"subsample": p["bagging_fraction"], "colsample_bytree": p["feature_fraction"]}
        own |= {"max_cat_to_onehot": 4, "max_cat_threshold": 32}  # LightGBM's defaults.
        if p["max_depth"] <= 0:
            own |= {"grow_policy": "lossguide", "max_leaves": p["num_leaves"]}
        stop = xgboost.callback.EarlyStopping(rounds=PATIENCE, save_best=True)
        return xgboost.train(own, train, rounds, evals=[(valid, "valid")], callbacks=[stop], verbose_eval=False)

    def predict(model: Any, x: np.ndarray) -> np.ndarray:
        predicted = model.inplace_predict(arrays.asarray(x))
        return predicted if isinstance(predicted, np.ndarray) else predicted.get()

    return fit, predict


def run_entrant(args: argparse.Namespace) -> None:
    shape, folder = args.child
    entrant, rounds, stops_early = args.entrants, args.rounds or ROUNDS[shape], shape == "flights"
    if not stops_early:
        fit, predict = plain_fit(entrant, args.device)
    elif entrant == "xgboost":
        fit, predict = stopping_xgboost_fit(args.device)
    else:
        fit, predict = stopping_lightgbm_fit(entrant, args.device)
    data = {path.stem: np.load(path) for path in Path(folder).glob("*.npy")}
    test_x, test_y = data.pop("test_x"), data.pop("test_y")
    for regime in args.regimes.split(","):
        p = {**workloads.COMMON, **workloads.REGIMES[regime], **SETTINGS[shape]}
        predict(fit(data, p, 2), test_x[:10])  # On all rows: fewer would have fewer categories, and use other kernels.
        times = []
        for _ in range(args.repeats):
            fresh = {name: array.copy() for name, array in data.items()}
            start = time.perf_counter()
            model = fit(fresh, p, rounds)
            predict(model, test_x[:10])
            times.append(time.perf_counter() - start)
        predicted = predict(model, test_x)
        chosen = predicted > 0.5 if predicted.ndim == 1 else predicted.argmax(axis=1)
        row = {"regime": regime, "rounds": rounds, "total": round(sorted(times)[(len(times) - 1) // 2], 3)}
        row["loss"] = round(race.loss(p["objective"], test_y, predicted), 5)
        row |= {"accuracy": round(float(np.mean(chosen == test_y)), 4), "leaves": race.count_leaves(model)}
        if stops_early:
            row["kept"] = model.num_boosted_rounds() if entrant == "xgboost" else model.best_iteration
        report(row)


def race_on(args: argparse.Namespace, shape: str, data: Arrays) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for name, array in data.items():
            np.save(Path(folder, name), array)
        for entrant in args.entrants.split(","):
            command = [__file__, *sys.argv[1:], "--entrants", entrant, "--child", shape, folder]
            for row in run_child(command, args.timeout):
                report({"shape": shape, "entrant": entrant, **row})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--flights", type=Path, help="folder that holds flights_late.parquet")
    parser.add_argument("--fashion", type=Path, help="folder that holds Fashion-MNIST's four idx files")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--regimes", default="default")
    parser.add_argument("--entrants", default="emberboost,lightgbm,xgboost")
    parser.add_argument("--rows", type=int, help="use only the first rows")
    parser.add_argument("--rounds", type=int, help=f"at most; by default {ROUNDS}")
    parser.add_argument("--repeats", type=int, default=3, help="the median is kept")
    parser.add_argument("--timeout", type=float, default=300, help="seconds per entrant and data set")
    parser.add_argument("--child", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.child:
        run_entrant(args)
        return
    if not (args.flights or args.fashion):
        parser.error("give --flights, --fashion or both")
    if args.flights:
        race_on(args, "flights", load_flights(args.flights, args.rows))
    if args.fashion:
        race_on(args, "fashion", load_fashion(args.fashion, args.rows))


if __name__ == "__main__":
    main()
