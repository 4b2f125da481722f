"""Small fits as users write them. Under the `on_each_device` fixture, BASE and ESTIMATOR name the device."""

import os
import subprocess
import sys
import textwrap

import numpy as np

import emberboost as gbdt

REFUSALS = (ValueError, TypeError, gbdt.basic.LightGBMError)
BASE = {"verbose": -1, "num_threads": 1, "seed": 7}
ESTIMATOR = {"verbose": -1, "n_jobs": 1, "random_state": 7}


def fit(X, y, rounds=10, data=None, **params):
    """Train a booster; `data` holds extra Dataset arguments."""
    params = {**BASE, "objective": "regression", **params}
    return gbdt.train(params, gbdt.Dataset(X, label=y, **(data or {})), num_boost_round=rounds)


def smooth(seed, n=600, k=4):
    """An easy regression problem with a little noise."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, k))
    return X, 2 * X[:, 0] - X[:, 1] + np.sin(2 * X[:, 2]) + 0.1 * rng.normal(size=n)


def frame_of_text():
    """The first release read the dates as labels, the versions as numbers and the index as a feature."""
    import pandas as pd

    row = np.arange(60)
    day, version = np.array(["2024-01-31", "2024-02-01"])[row % 2], np.array(["3.1", "3.10", "3.9"])[row % 3]
    return pd.DataFrame({"Unnamed: 0": row // 20, "day": day, "version": version}), 4.0 * (row % 2) + 2 * (row < 20)


def assert_mentions(error, *words):
    text = str(error).lower()
    assert any(word.lower() in text for word in words), f"none of {words} in: {error}"


CHILD_PRELUDE = """
import sys
sys.modules["sklearn"] = sys.modules["pandas"] = None  # both optional, and slow to import
import numpy as np
import emberboost as gbdt
BASE = {BASE!r}
REFUSALS = (ValueError, TypeError, gbdt.basic.LightGBMError)
"""


def run_child(code, cwd):
    """Run code that could crash or hang in its own interpreter; return its last line of output."""
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(os.path.abspath(p) for p in sys.path)}
    command = [sys.executable, "-c", CHILD_PRELUDE.format(BASE=BASE) + textwrap.dedent(code)]
    done = subprocess.run(
        command, cwd=cwd, env=env, capture_output=True, text=True, errors="replace", timeout=120, check=False
    )
    assert done.returncode == 0, f"exit status {done.returncode}: {done.stderr[-600:]}"
    return done.stdout.strip().splitlines()[-1]
