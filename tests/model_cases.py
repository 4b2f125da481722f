"""Models of every kind, trained by LightGBM, with rows that probe their edges."""

import functools

import lightgbm
import numpy as np

from emberboost.data import read_table
from emberboost.model import read_model
from emberboost.params import resolve_params
from emberboost.predict import Predictor

N_FEATURES = 6
CASES = {
    "regression": {},
    "binary_with_categories": {"objective": "binary", "sigmoid": 0.7},
    "multiclass_with_categories": {"objective": "multiclass", "num_class": 3},
    "zero_as_missing": {"zero_as_missing": True, "objective": "poisson"},
    "without_missing": {"use_missing": False, "reg_sqrt": True, "monotone_constraints": [1, 0, 0, 0, -1, 0]},
    "deep": {"num_leaves": 200, "min_data_in_leaf": 1},
    "linear_with_categories": {"linear_tree": True},
    "random_forest": {"boosting": "rf", "bagging_fraction": 0.6, "bagging_freq": 1},
    "constant": {"min_data_in_leaf": 5000},
}
ODD_VALUES = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-36, -1e-36, 1e-45, -1e-45, 5e-324, -0.5, -1, 3.7, 2.0**31, 1e30]


def make_data(seed=0, n=1500):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, N_FEATURES))
    x[:, 2] = rng.integers(70, size=n)
    x[:, 3] = rng.integers(-2, 3, size=n)
    y = x[:, 0] * x[:, 1] + np.sin(x[:, 2] * 5) + 0.5 * (x[:, 3] == 0) + x[:, 0] - x[:, 4] + 0.3 * rng.normal(size=n)
    x[:, :3][rng.random((n, 3)) < 0.1] = np.nan
    return x, y


@functools.cache
def lightgbm_model(case):
    x, y = make_data()
    labels = {"binary": y > 0, "multiclass": np.digitize(y, [-1, 1]), "poisson": np.abs(y)}
    params = {"verbose": -1, "num_threads": 1, "num_leaves": 15, "min_data_per_group": 5, **CASES[case]}
    categorical = [2] if case.endswith("categories") else []
    data = lightgbm.Dataset(x, labels.get(params.get("objective"), y), categorical_feature=categorical, params=params)
    return lightgbm.train(params, data, 9)


def probing_rows(forest, dtype, n=500, seed=1):
    """Rows with a third of their values at a threshold, a hair to either side of one, or otherwise odd."""
    rng = np.random.default_rng(seed)
    x = make_data(seed, n)[0].astype(dtype)
    splits = np.concatenate([tree.splits for tree in forest.trees])
    for feature in range(N_FEATURES):
        with np.errstate(over="ignore"):
            at = splits["threshold"][splits["feature"] == feature].astype(dtype)
        near = np.concatenate([at, np.nextafter(at, dtype(np.inf)), np.nextafter(at, dtype(-np.inf))])
        for share, values in ((0.25, near), (0.1, ODD_VALUES)):
            chosen = rng.random(n) < share
            if len(values):
                x[chosen, feature] = rng.choice(values, chosen.sum())
    return x


def forest_of(case):
    return read_model(lightgbm_model(case).model_to_string())


def predict(forest, data, device="cpu", params=None, **options):
    """Predict on that very device, however small the job."""
    resolved = resolve_params({"device_type": device, **(params or {})})
    return Predictor(forest).predict(read_table(data, forest.schema), resolved, strict_device=True, **options)
