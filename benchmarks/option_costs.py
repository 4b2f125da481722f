"""Time a round with each costly option against a plain round on the same data.

python option_costs.py --device cuda
"""

import argparse
import json
import tempfile
import time
from pathlib import Path
from typing import Any

import emberboost
import workloads

WARM_ROUNDS = 12  # Past compilation, and past the ten rounds in which GOSS takes every row.


def options(n_columns: int, folder: Path) -> dict[str, dict[str, Any]]:
    monotone = {"monotone_constraints": [1, -1, 1, -1] + [0] * (n_columns - 4)}
    (folder / "forced.json").write_text(json.dumps({"feature": 0, "threshold": 0}))
    return {
        "plain": {},
        "bagging": {"bagging_fraction": 0.8, "bagging_freq": 1},
        "goss": {"data_sample_strategy": "goss"},
        "monotone": monotone,
        "intermediate": monotone | {"monotone_constraints_method": "intermediate"},
        "split_penalty": {"cegb_penalty_split": 1e-30},
        "forced_split": {"forcedsplits_filename": str(folder / "forced.json")},
        "l1": {"objective": "regression_l1"},
        "validation_auc": {"metric": "auc"},
    }


def seconds_per_round(booster: emberboost.Booster, n_rounds: int) -> float:
    def run(n: int) -> float:
        start = time.perf_counter()
        for _ in range(n):
            booster.update()
            booster.eval_valid()
        return time.perf_counter() - start

    run(WARM_ROUNDS)
    seconds = run(n_rounds) / n_rounds
    if booster.current_iteration() != WARM_ROUNDS + n_rounds:
        raise RuntimeError("Some rounds found no split, so their times say nothing.")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--regime", default="default")
    parser.add_argument("--rows", type=int, help="fewer rows than the shape has")
    parser.add_argument("--rounds", type=int, default=50)
    args = parser.parse_args()
    x, y = workloads.make("tall", args.rows)
    common = workloads.params("tall", args.regime) | {"device_type": args.device, "verbosity": -1}
    train = emberboost.Dataset(x, y, params=common).construct()
    valid = train.create_valid(*workloads.make("tall", test=True))
    # The median of a 0/1 label leaves nothing to learn, so L1 gets a continuous one.
    continuous = train.create_valid(x, y + x[:, 0] * x[:, 1], params=common)
    plain, folder = 0.0, tempfile.TemporaryDirectory()
    for name, option in options(x.shape[1], Path(folder.name)).items():
        params = common | option | {"num_iterations": WARM_ROUNDS + args.rounds + 1}
        booster = emberboost.Booster(params, continuous if name == "l1" else train)
        figures: dict[str, Any] = {"option": name, "device": args.device, "rows": len(x)}
        if "metric" in option:
            booster.add_valid(valid, "valid")
            figures["validation_rows"] = valid.num_data()
        seconds = seconds_per_round(booster, args.rounds)
        plain = plain or seconds
        print(json.dumps(figures | {"ms": round(1e3 * seconds, 3), "ratio": round(seconds / plain, 2)}), flush=True)


if __name__ == "__main__":
    main()
