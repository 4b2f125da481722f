"""A seeded grid of fits, and a digest of each one's trees. Run it to print the digests as JSON.

`samples/fingerprints.json` holds those of the first release. A change that alters one changes users' models.
"""

import hashlib
import json
import re
import tempfile
from pathlib import Path

import numpy as np
import scipy.sparse

from tree_cases import MIXED_CATEGORICAL, fit, mixed_table, trees_text

MONOTONE = {"monotone_constraints": [1, -1, 1, 0, 0, 0, 0, 0]}
FORCED = {
    "root": {"feature": 7, "threshold": 0.2},
    "deep": {
        "feature": 0,
        "threshold": 0.2,
        "left": {"feature": 2, "threshold": 0, "right": {"feature": 7, "threshold": -1}},
        "right": {"feature": 4, "threshold": 1, "right": {"feature": 1, "threshold": 2.2}},
    },
}
SHAPES = [
    {},
    {"num_leaves": 2},
    {"num_leaves": 150, "min_data_in_leaf": 1},
    {"num_leaves": 32, "max_depth": 5},
    {"num_leaves": 20, "max_depth": 5},
    {"num_leaves": 12, "min_sum_hessian_in_leaf": 30, "min_gain_to_split": 1},
    {"lambda_l1": 3, "lambda_l2": 30, "max_delta_step": 2},
    {"path_smooth": 25, "max_cat_to_onehot": 50},
    {"max_bin": 1000, "zero_as_missing": True},
    {"max_bin": 7, "use_missing": False},
    {"max_cat_threshold": 4, "cat_l2": 1},
]
SAMPLES = [
    {},
    {"bagging_fraction": 0.6, "bagging_freq": 1},
    {"feature_fraction": 0.5},
    {"feature_fraction": 0.7, "feature_fraction_bynode": 0.7, "bagging_fraction": 0.8, "bagging_freq": 2},
    {"extra_trees": True, "feature_contri": [1, 0.5, 2, 1, 1, 0, 1, 1]},
    {"interaction_constraints": [[0, 1, 4], [1, 2, 5, 6, 7]]},
    {"data_sample_strategy": "goss", "learning_rate": 0.6},
]
VECTOR = {"multi_strategy": "multi_output_tree"}
LAZY, COUPLED = {"cegb_penalty_feature_lazy": [0.004] * 8}, {"cegb_penalty_feature_coupled": [3, 9, 30, 0, 5, 50, 9, 1]}
POLICIES = [
    {},
    {"use_quantized_grad": True},
    MONOTONE | {"monotone_penalty": 1.5},
    MONOTONE | {"monotone_constraints_method": "intermediate"},
    MONOTONE | {"monotone_constraints_method": "advanced"},
    {"cegb_penalty_split": 0.002},
    LAZY,
    COUPLED,
    {"forced": "root"},
    {"forced": "deep"},
    MONOTONE | {"forced": "deep", "monotone_constraints_method": "intermediate"} | COUPLED,
    MONOTONE | {"forced": "deep", "monotone_constraints_method": "advanced", "cegb_penalty_split": 0.001} | LAZY,
    VECTOR,
    VECTOR | MONOTONE,
    VECTOR | LAZY | COUPLED | {"cegb_penalty_split": 0.001},
]
N_CASES = 20 * len(POLICIES)


def case(number, folder):
    """Return the table, its labels, the Dataset's arguments and the parameters."""
    rng = np.random.default_rng(number)
    x, y = mixed_table(number, 70_000 if number % 31 == 30 else int(rng.choice([400, 2500])))
    params = {"min_data_per_group": 10, "cat_smooth": 3} | POLICIES[number % len(POLICIES)]
    params |= SHAPES[number % len(SHAPES)] | SAMPLES[number % len(SAMPLES)]
    objective = rng.choice(["regression", "multiclass"] + ["binary", "l1"] * ("multi_strategy" not in params))
    if objective in ("binary", "multiclass"):
        y = np.digitize(y, [0] if objective == "binary" else [-1, 1])
    elif "multi_strategy" in params:
        y = np.column_stack([y, x[:, 7] - y, x[:, 2]])
    params |= {"objective": str(objective), "num_class": 3 if objective == "multiclass" else 1}
    if "forced" in params:
        path = params["forcedsplits_filename"] = str(Path(folder, "forced.json"))
        Path(path).write_text(json.dumps(FORCED[params.pop("forced")]))
    data = {"categorical_feature": MIXED_CATEGORICAL, "weight": rng.lognormal(0, 2, len(x)) if number % 4 else None}
    if rng.random() < 0.3:
        x = scipy.sparse.csr_matrix(np.where(rng.random(x.shape) < 0.3, x, 0))
    return x, y, data, params


def fingerprint(number, folder, **more):
    x, y, data, params = case(number, folder)
    return digest(trees_text(fit(x, y, data=data, **params | more)))


def digest(text):
    """The first release wrote some zeros as -0."""
    return hashlib.sha256(re.sub(r"(?<=[ =])-0\b(?!\.)", "0", text).encode()).hexdigest()[:12]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(json.dumps([fingerprint(number, scratch) for number in range(N_CASES)]))
