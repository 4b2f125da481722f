import numpy as np
import pandas as pd
import pytest

from emberboost.base import log


@pytest.fixture(autouse=True)
def quiet(monkeypatch):
    monkeypatch.setattr(log, "_registered", None)
    before = log.verbosity()
    log.set_verbosity(-1)
    yield
    log.set_verbosity(before)


@pytest.fixture
def rows():
    """Numeric rows without missing values, on which unweighted L2 trees are LightGBM's split for split."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(900, 4))
    return X, 2 * X[:, 0] - X[:, 1] + np.sin(2 * X[:, 2]) + rng.normal(size=900)


@pytest.fixture
def woods():
    rng = np.random.default_rng(1)
    price = {"ash": 1.0, "birch": 5.0, "cedar": -3.0, "elm": 9.0}
    frame = pd.DataFrame({"size": rng.normal(size=800), "wood": rng.choice(list(price), 800)})
    return frame, (frame["wood"].map(price) + frame["size"]).to_numpy()
