"""Train with device memory capped at shares of the bins' size, and compare time and trees with the uncapped fit.

    python paging.py --device cuda --shape tall --shares 0.5,3

The cap covers everything that the fit holds on the device, scores and gradients too. A bin takes a byte.
`--row-bytes 30` adds room for those to each cap.
"""

import argparse
import sys
import time

import emberboost
import workloads
from children import report


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--shape", default="tall", choices=workloads.SHAPES)
    parser.add_argument("--regime", default="default", choices=workloads.REGIMES)
    parser.add_argument("--shares", default="0.5")
    parser.add_argument("--row-bytes", type=int, default=0)
    parser.add_argument("--rows", type=int, help="fewer or more rows than the shape's own")
    parser.add_argument("--rounds", type=int, default=100)
    args = parser.parse_args()
    x, y = workloads.make(args.shape, args.rows)
    p = {**workloads.params(args.shape, args.regime), "device_type": args.device, "verbose": 0}

    def fit(limit: float, rounds: int) -> tuple[float, str]:
        start = time.perf_counter()
        model = emberboost.train({**p, "device_memory_limit": limit}, emberboost.Dataset(x, y), rounds)
        return time.perf_counter() - start, model.model_to_string().partition("end of trees")[0]

    fit(-1, 2)
    plain_seconds, plain_trees = fit(-1, args.rounds)
    n_different = 0
    for share in map(float, args.shares.split(",")):
        limit = (share * x.size + args.row_bytes * len(x)) / 2**20
        seconds, trees = fit(limit, args.rounds)
        n_different += trees != plain_trees
        row = {"shape": args.shape, "limit_mb": round(limit), "seconds": round(seconds, 3)}
        row |= {"uncapped": round(plain_seconds, 3), "slowdown": round(seconds / plain_seconds, 1)}
        report({**row, "same_trees": trees == plain_trees})
    return int(n_different > 0)


if __name__ == "__main__":
    sys.exit(main())
