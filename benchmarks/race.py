"""Time boosting libraries side by side on the workloads, each in a process of its own.

    python race.py --device cuda --shapes tall,medium --regimes default,depth6 \
        --entrants emberboost,xgboost,bonsai,falcata,falcata-fixed,falcata-4bin,lightgbm

`emberboost-xgboost` is Emberboost through XGBoost's API, with the parameters that XGBoost gets.

A run starts from a fresh float32 NumPy array in host memory and ends with a first prediction. Each
entrant first trains on a small table, so that no start-up or compile time is counted. `bin` is
the time to build the dataset, `boost` the rest; the median of `--repeats` runs is kept.
"""

import argparse
import importlib
import json
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import workloads

# Entrants with LightGBM's API: the module, and parameters beyond the workload's.
LIGHTGBM_LIKE: dict[str, tuple[str, dict[str, Any]]] = {
    "emberboost": ("emberboost", {}),
    "emberboost-quant": ("emberboost", {"use_quantized_grad": True}),
    "lightgbm": ("lightgbm", {}),
    "lightgbm-cpu": ("lightgbm", {"device_type": "cpu"}),
    "falcata": ("falcata", {"cuda_precision": "fp32"}),
    "falcata-fixed": ("falcata", {"quant_mode": "fixedpoint"}),
    "falcata-4bin": ("falcata", {"quant_mode": "stochastic"}),
}
Steps = tuple[Callable[..., Any], Callable[..., Any], Callable[..., Any]]


def lightgbm_steps(entrant: str, device: str) -> Steps:
    name, extra = LIGHTGBM_LIKE[entrant]
    module = importlib.import_module(name)
    base = {"device_type": device, "verbose": -1, **extra}
    return (
        lambda x, y, p: module.Dataset(x, y, params={**p, **base}).construct(),
        lambda data, p, rounds: module.train({**p, **base}, data, rounds),
        lambda model, x: model.predict(x),
    )


def xgboost_steps(device: str, module: str = "xgboost") -> Steps:
    xgboost = importlib.import_module(module)
    objectives = {
        "binary": "binary:logistic",
        "regression": "reg:squarederror",
        "multiclass": "multi:softprob",
    }

    def build(x: np.ndarray, y: np.ndarray, p: dict[str, Any]) -> Any:
        if device == "cuda" and module == "xgboost":  # XGBoost bins on the GPU only what it is handed there
            import cupy

            x, y = cupy.asarray(x), cupy.asarray(y)
        return xgboost.QuantileDMatrix(x, y, max_bin=p["max_bin"])

    def train(data: Any, p: dict[str, Any], rounds: int) -> Any:
        own = {"device": device, "objective": objectives[p["objective"]], "verbosity": 0}
        own |= {"eta": p["learning_rate"], "max_bin": p["max_bin"], "lambda": p["lambda_l2"]}
        own["min_child_weight"] = p["min_sum_hessian_in_leaf"]
        if p["num_class"] > 1:
            own["num_class"] = p["num_class"]
        if p["max_depth"] > 0:
            own["max_depth"] = p["max_depth"]
        else:
            own |= {"grow_policy": "lossguide", "max_depth": 0, "max_leaves": p["num_leaves"]}
        return xgboost.train(own, data, rounds)

    return build, train, lambda model, x: model.inplace_predict(x)


def bonsai_params(p: dict[str, Any], rounds: int, device: str) -> dict[str, Any]:
    objectives = {"binary": "logloss", "regression": "mse", "multiclass": "softmax"}
    depth = p.get("max_depth", -1)
    grower = "cuda_" * (device == "cuda") + ("depthwise" if depth > 0 else "leafwise")
    own = {"dispatch.grower_name": grower, "dispatch.objective_name": objectives[p["objective"]]}
    own |= {"booster.n_iters": rounds, "booster.learning_rate": p["learning_rate"]}
    own |= {"tree.max_depth": depth if depth > 0 else 30, "tree.max_leaves": p["num_leaves"]}
    own |= {"tree.lambda_l2": p["lambda_l2"], "tree.min_data_in_leaf": p["min_data_in_leaf"]}
    own |= {"tree.min_child_hess": p["min_sum_hessian_in_leaf"], "objective.n_classes": max(p.get("num_class", 1), 2)}
    return own


def bonsai_predict(model: Any, x: np.ndarray) -> np.ndarray:
    x = np.ascontiguousarray(x, np.float32)
    return model.predict_proba(x) if model.objective_name == "softmax" else model.predict(x)


def bonsai_steps(device: str) -> Steps:
    import bonsai

    return (
        lambda x, y, p: bonsai.Dataset(x, y, max_bin=p["max_bin"], device=device),
        lambda data, p, rounds: bonsai.train(bonsai_params(p, rounds, device), data),
        bonsai_predict,
    )


def count_leaves(model: Any) -> int:
    if hasattr(model, "dump"):
        return int(model.dump().count("leaf="))
    if hasattr(model, "get_dump"):
        return sum(tree.count("leaf=") for tree in model.get_dump())
    return sum(map(int, re.findall(r"^num_leaves=(\d+)", model.model_to_string(), re.MULTILINE)))


def loss(task: str, y: np.ndarray, predicted: np.ndarray) -> float:
    """RMSE or log loss."""
    if task == "regression":
        return float(np.sqrt(np.mean((y - predicted) ** 2)))
    if task == "binary":
        predicted = np.stack([1 - predicted, predicted], axis=1)
    return float(-np.log(np.maximum(predicted[np.arange(len(y)), y.astype(int)], 1e-15)).mean())


def run_entrant(args: argparse.Namespace) -> None:
    entrant, shape = args.entrants, args.shapes
    ours_as_xgboost = partial(xgboost_steps, module="emberboost.xgboost")
    own_api = {"xgboost": xgboost_steps, "emberboost-xgboost": ours_as_xgboost, "bonsai": bonsai_steps}.get(entrant)
    build, train, predict = own_api(args.device) if own_api else lightgbm_steps(entrant, args.device)
    x, y, test_x, test_y = (np.load(Path(args.data, f"{i}.npy")) for i in range(4))
    for regime in args.regimes.split(","):
        p = workloads.params(shape, regime)
        predict(train(build(x[:5000], y[:5000], p), p, 2), test_x[:10])
        times = []
        for _ in range(args.repeats):
            fresh_x, fresh_y = x.copy(), y.copy()
            start = time.perf_counter()
            data = build(fresh_x, fresh_y, p)
            built = time.perf_counter()
            model = train(data, p, args.rounds)
            predict(model, test_x[:10])
            end = time.perf_counter()
            times.append((end - start, built - start, end - built))
        total, binning, boosting = (round(t, 3) for t in sorted(times)[(len(times) - 1) // 2])
        score = round(loss(workloads.SHAPES[shape].task, test_y, predict(model, test_x)), 5)
        row = {"shape": shape, "regime": regime, "entrant": entrant, "rounds": args.rounds}
        row |= {"total": total, "bin": binning, "boost": boosting, "loss": score}
        row["leaves"] = count_leaves(model)
        print(json.dumps(row), flush=True)


def race(args: argparse.Namespace, shape: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        arrays = (*workloads.make(shape, args.rows), *workloads.make(shape, test=True))
        for i, array in enumerate(arrays):
            np.save(Path(folder, f"{i}.npy"), array)
        for entrant in args.entrants.split(","):
            own = ["--shapes", shape, "--entrants", entrant, "--data", folder]
            try:
                command = [sys.executable, __file__, *sys.argv[1:], *own]
                failure = subprocess.run(command, timeout=args.timeout, check=False).returncode
            except subprocess.TimeoutExpired:
                failure = -1
            if failure:
                print(json.dumps({"shape": shape, "entrant": entrant, "failed": failure}), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--shapes", default="medium")
    parser.add_argument("--regimes", default="default")
    parser.add_argument("--entrants", default="emberboost,lightgbm,xgboost")
    parser.add_argument("--rows", type=int, help="fewer or more rows than the shape's own")
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--timeout", type=float, default=300, help="seconds per entrant and shape")
    parser.add_argument("--data", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.data:
        run_entrant(args)
    else:
        for shape in args.shapes.split(","):
            race(args, shape)


if __name__ == "__main__":
    main()
