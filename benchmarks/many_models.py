"""Time `train_many` against fitting the same models in turn, and check that the models are equal.

python benchmarks/many_models.py --device cuda
"""

from __future__ import annotations

import argparse
import itertools
import json
import time
from typing import Any

import numpy as np

import emberboost as lgb
import jobs

N_FOLDS = 4


def grid(common: dict[str, Any]) -> list[dict[str, Any]]:
    """Sixteen settings: tree size, learning rate, regularisation and sampling, at two levels each."""
    levels = [
        ({"num_leaves": 15}, {"num_leaves": 63}),
        ({"learning_rate": 0.05}, {"learning_rate": 0.1}),
        ({}, {"min_data_in_leaf": 50, "lambda_l2": 5.0}),
        ({}, {"feature_fraction": 0.8, "bagging_fraction": 0.8, "bagging_freq": 1}),
    ]
    return [common | a | b | c | d for a, b, c, d in itertools.product(*levels)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--rows", type=int, default=20_000)
    parser.add_argument("--columns", type=int, default=30)
    parser.add_argument("--rounds", type=int, default=200)
    parser.add_argument("--objective", default="binary", choices=("binary", "regression"))
    parser.add_argument("--metric", default="")
    parser.add_argument("--patience", type=int, default=20, help="of early stopping; 0 turns it off")
    parser.add_argument("--repeats", type=int, default=3, help="the median counts")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    rng = np.random.default_rng(args.seed)
    x = jobs.normal(rng, args.rows, args.columns)
    y = jobs.signal(rng, x) + 0.5 * rng.standard_normal(args.rows)
    common = {"objective": args.objective, "device_type": args.device, "early_stopping_round": args.patience}
    settings = grid(common | {"verbose": -1} | ({"metric": args.metric} if args.metric else {}))
    data = lgb.Dataset(x, y > np.median(y) if args.objective == "binary" else y, params=settings[0]).construct()
    fold_of = rng.permutation(args.rows) % N_FOLDS
    folds = [(np.flatnonzero(fold_of != fold), np.flatnonzero(fold_of == fold)) for fold in range(N_FOLDS)]

    def in_turn(rounds: int) -> list[lgb.Booster]:
        parts = [(data.subset(kept), data.subset(held_out)) for kept, held_out in folds]
        return [lgb.train(own, kept, rounds, [held_out], ["valid"]) for own in settings for kept, held_out in parts]

    def at_once(rounds: int) -> list[lgb.Booster]:
        return lgb.train_many(settings, data, rounds, folds=folds)

    seconds, results = {}, []
    for fit in (in_turn, at_once):
        fit(3)  # Compiles.
        times = []
        for _ in range(args.repeats):
            start = time.perf_counter()
            models = fit(args.rounds)
            times.append(time.perf_counter() - start)
        seconds[fit.__name__] = round(float(np.median(times)), 3)
        results.append([(model.model_to_string(), model.best_score) for model in models])
    if results[0] != results[1]:
        raise SystemExit("The models differ.")
    facts = {"models": len(models), "trees": sum(model.num_trees() for model in models)}
    print(json.dumps(vars(args) | facts | seconds | {"ratio": round(seconds["in_turn"] / seconds["at_once"], 2)}))


if __name__ == "__main__":
    main()
