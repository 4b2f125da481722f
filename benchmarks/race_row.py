"""Time the prediction of one row, as an array and as a frame with categories, beside LightGBM on the same model.

python race_row.py
"""

import json
from functools import partial

import lightgbm
import numpy as np
import pandas as pd

import emberboost
from race_predict import fastest

N_ROWS, N_NUMBERS, N_CATEGORIES = 20_000, 8, 6


def main() -> None:
    rng = np.random.default_rng(0)
    numbers, codes = rng.normal(size=(N_ROWS, N_NUMBERS)), rng.integers(20, size=(N_ROWS, N_CATEGORIES))
    labels = [f"kind {code}" for code in range(20)]
    frame = pd.DataFrame(numbers).add_prefix("number_")
    frame = frame.assign(**{f"category_{i}": pd.Categorical.from_codes(c, labels) for i, c in enumerate(codes.T)})
    y = numbers.sum(axis=1) + np.sin(codes).sum(axis=1) > rng.logistic(size=N_ROWS)
    theirs = lightgbm.train({"objective": "binary", "verbose": -1}, lightgbm.Dataset(frame, y), 100)
    ours = emberboost.Booster(model_str=theirs.model_to_string())
    for form, row in (("array", np.hstack([numbers, codes])[:1]), ("frame", frame[:1])):
        np.testing.assert_allclose(ours.predict(row), theirs.predict(row), rtol=1e-12)
        seconds = [fastest(partial(model.predict, row), 300) for model in (ours, theirs)]
        figures = {"emberboost": round(seconds[0], 7), "lightgbm": round(seconds[1], 7)}
        print(json.dumps({"row": form, **figures, "ratio": round(seconds[1] / seconds[0], 1)}), flush=True)


if __name__ == "__main__":
    main()
