"""What each ingredient of the automatic estimators gains: the test error of the best model so far, after each step.

    python benchmarks/ablation.py ../shared/data tables/tuning

A step counts only the tables on which it changed the model.
"""

import argparse
import json
from concurrent.futures import ProcessPoolExecutor
from itertools import pairwise
from pathlib import Path
from statistics import geometric_mean
from unittest.mock import patch

import pandas as pd
from sklearn import metrics

import arena
from emberboost import Booster
from emberboost.auto.comparison import Comparison
from emberboost.auto.joining import join
from emberboost.auto.search import Search
from emberboost.model.derived import DATE_PARTS, LOOKUP, WORD


def measure(path: Path, classifies: bool) -> dict[str, float]:
    frame = pd.read_parquet(path)
    (x, y), (test_x, test_y) = arena.rows(frame, "train", arena.TRAIN_ROWS), arena.rows(frame, "test", arena.TEST_ROWS)
    errors = {}

    def record(step: str, search: Search) -> None:
        predictions = Booster._around(join(search)[0], {}).predict(test_x, num_threads=1, device_type="cpu")
        if classifies:
            errors[step] = metrics.log_loss(test_y, predictions, labels=sorted(set(y)))
        else:
            errors[step] = metrics.root_mean_squared_error(test_y, predictions)

    def run(search: Search, view: tuple[int, ...]) -> None:
        dates, statistics, words = (
            {feature for feature in view if search.features.op(feature) in ops}
            for ops in (DATE_PARTS, [LOOKUP], [WORD])
        )
        columns = set(range(search.features.n_columns))
        first = {"columns": columns, "dates": columns | dates, "statistics": set(view) - words, "words": set(view)}
        applies = {"columns": True, "dates": dates, "statistics": statistics, "words": words}
        steps = [step for step in first if applies[step]]
        for step in steps:
            search.comparison = Comparison(search.trainer, search.comparison.folds)
            search.try_pilot(view if step == steps[-1] else tuple(sorted(first[step])))
            record(step, search)
        for later in search.later_steps():
            later()
            record(later.__name__.removeprefix("try_"), search)

    with patch.object(Search, "run", run):
        arena.estimator("auto", classifies, x).set_params(device_type="cpu", verbose=0).fit(x, y)
    return errors


def summarise(results: list[dict[str, float]]) -> None:
    ratios: dict[str, list[float]] = {}
    for errors in results:
        for (_, before), (step, after) in pairwise(errors.items()):
            ratios.setdefault(step, []).extend([after / before] * (after != before))
    for step, own in ratios.items():
        if own:
            gains = f"{geometric_mean(own) - 1:+7.1%}, from {min(own) - 1:+.1%} to {max(own) - 1:+.1%}"
            print(f"{step:12}{gains}; better on {sum(ratio < 1 for ratio in own)} of {len(own)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+")
    tables = {
        manifest.parent / entry["file"]: arena.CLASSIFIES[entry["task"]]
        for folder in parser.parse_args().folders
        for manifest in sorted(folder.rglob("manifest.json"))
        for entry in json.loads(manifest.read_text(encoding="utf-8"))["datasets"]
        if entry["task"] in arena.CLASSIFIES
    }
    with ProcessPoolExecutor() as pool:
        summarise(list(pool.map(measure, tables, tables.values())))


if __name__ == "__main__":
    main()
