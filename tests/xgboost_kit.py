"""A small table for each of XGBoost's objectives, with categories and gaps, and few enough values to fit the bins."""

import numpy as np
import pandas as pd

N_ROWS, QUERY_ROWS = 1200, 12
# Large leaves keep ties out.
BASE = {"device": "cpu", "nthread": 1, "max_depth": 3, "min_child_weight": 3}
SETTINGS = {
    "multi:softprob": {"num_class": 3},
    "multi:softmax": {"num_class": 3},
    "reg:quantileerror": {"quantile_alpha": [0.2, 0.7]},
    "reg:expectileerror": {"expectile_alpha": [0.2, 0.7]},
    "reg:pseudohubererror": {"huber_slope": 4.0},
    "rank:map": {"min_child_weight": 0.1},
    "rank:ndcg": {"min_child_weight": 0.1},
}


def problem(objective, n_rows=N_ROWS, seed=0, n_targets=1):
    """Return the parameters, a frame and the other arguments of a DMatrix."""
    rng = np.random.default_rng(seed)
    x = rng.integers(-20, 20, (n_rows, 3)) / 10
    city, size = rng.integers(9, size=n_rows), rng.integers(3, size=n_rows)
    signal = x[:, 0] - x[:, 1] * x[:, 2] / 2 + city % 3 - size / 2
    noisy = np.squeeze(signal[:, None] * np.linspace(1, -0.5, n_targets) + rng.normal(size=(n_rows, n_targets)))
    frame = pd.DataFrame(x.astype(np.float32), columns=list("abc"))
    frame["city"] = pd.Categorical.from_codes(city, [f"town {code}" for code in range(9)])
    frame["size"] = pd.Categorical.from_codes(size, [10, 20, 30])
    for name in ("b", "city", "size"):
        frame.loc[rng.random(n_rows) < 0.1, name] = np.nan
    fields = {"label": noisy, "weight": rng.uniform(0.5, 2, n_rows)}
    kind = objective.partition(":")[2]
    if objective.startswith("binary") or kind in ("logistic", "map"):
        fields["label"] = noisy > 0.5
    elif objective.startswith(("multi", "rank")):
        fields["label"] = np.digitize(noisy, [-0.3, 1.2])
    elif kind in ("poisson", "gamma", "tweedie", "squaredlogerror", "cox"):
        fields["label"] = np.exp(noisy / 2) * (np.where(rng.random(n_rows) < 0.3, -1, 1) if kind == "cox" else 1)
    elif kind == "aft":
        fields["label_lower_bound"] = np.exp(fields.pop("label") / 3)
        fields["label_upper_bound"] = np.where(rng.random(n_rows) < 0.3, np.inf, np.exp(noisy / 3))
    if kind == "cox":  # XGBoost leaves the weights out of the risk sets.
        del fields["weight"]
    if objective.startswith("rank"):
        fields |= {"qid": np.arange(n_rows) // QUERY_ROWS, "weight": fields["weight"][::QUERY_ROWS]}
    return BASE | {"objective": objective} | SETTINGS.get(objective, {}), frame, fields


def fitted(library, params, frame, fields, rounds=4, **options):
    """Return a model, its training matrix and its metrics there."""
    data, history = library.DMatrix(frame, **fields, enable_categorical=True), {}
    options |= {"evals": [(data, "train")], "evals_result": history, "verbose_eval": False}
    return library.train(params, data, rounds, **options), data, history["train"]
