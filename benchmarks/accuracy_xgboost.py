"""Compare test losses with XGBoost's on real data, under the same parameters and through its API.

Usage: accuracy_xgboost.py DATA_DIR [--device cpu] [--tables adult,letter] [--params '{"subsample": 0.8}']

Each table's rate and rounds are the manifest's, and other parameters XGBoost's defaults. A ranking's loss is 1 - NDCG.
"""

import argparse
import json
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import xgboost

import emberboost.xgboost
from accuracy import Entry, features, group_sizes, load, score

MOST_ON_AVERAGE, MOST_ON_A_TABLE = 0.01, 0.03
OBJECTIVES = {
    "binary": "binary:logistic",
    "gamma": "reg:gamma",
    "lambdarank": "rank:ndcg",
    "multiclass": "multi:softprob",
    "poisson": "count:poisson",
    "regression": "reg:squarederror",
    "regression_l1": "reg:absoluteerror",
    "tweedie": "reg:tweedie",
}


def loss_of(library: ModuleType, entry: Entry, folder: Path, changes: dict[str, Any]) -> float:
    (train, test), given = load(folder / entry["file"]), entry["params"]
    params = {name: given[name] for name in ("learning_rate", "num_class") if name in given}
    group = group_sizes(train) if "query" in train else None
    data = library.DMatrix(features(train), train["target"], group=group, enable_categorical=True)
    params |= {"objective": OBJECTIVES[given["objective"]]} | changes
    model = library.train(params, data, entry["num_boost_round"])
    value = score(entry["metric"], test, model.inplace_predict(features(test)))
    return 1 - value if entry["higher_is_better"] else value


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data_dir", type=Path, help="folder that holds manifest.json")
    parser.add_argument("--device", default="cpu", help="for Emberboost, whose model is the same on all")
    parser.add_argument("--tables", help="by default all")
    parser.add_argument("--params", type=json.loads, default={}, help="further ones for both, as JSON")
    args = parser.parse_args()
    print(f"{'table':<20}{'XGBoost ' + xgboost.__version__:>16}{'Emberboost':>14}{'worse by':>10}")
    excesses = []
    for entry in json.loads((args.data_dir / "manifest.json").read_text(encoding="utf-8"))["datasets"]:
        if not args.tables or entry["name"] in args.tables.split(","):
            theirs = loss_of(xgboost, entry, args.data_dir, args.params)
            ours = loss_of(emberboost.xgboost, entry, args.data_dir, args.params | {"device": args.device})
            excesses.append(ours / theirs - 1)
            print(f"{entry['name']:<20}{theirs:>16.6g}{ours:>14.6g}{excesses[-1]:>+10.2%}", flush=True)
    print(f"{'mean':<50}{np.mean(excesses):>+10.2%}")
    return 0 if np.mean(excesses) <= MOST_ON_AVERAGE and max(excesses) <= MOST_ON_A_TABLE else 1


if __name__ == "__main__":
    sys.exit(main())
