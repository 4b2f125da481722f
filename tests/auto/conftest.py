import numpy as np
import pandas as pd
import pytest


def make_sales(n_rows, seed):
    """A price that depends on a word, a weekday, a ratio and a large category. `order_id` is noise."""
    rng = np.random.default_rng(seed)
    shop, colour = rng.integers(0, 50, n_rows), rng.choice(["red", "blue", "green"], n_rows)
    frame = pd.DataFrame(
        {
            "order_id": rng.permutation(10**6)[:n_rows],
            "shop": [f"s{number}" for number in shop],
            "note": [f"A {own} thing, {rng.integers(10**6)}" for own in colour],
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 700, n_rows), "D"),
            "mass": rng.uniform(1, 4, n_rows),
            "volume": rng.uniform(1, 4, n_rows),
        }
    )
    price = 2 * (colour == "red") + 2 * (frame.day.dt.day_of_week == 5) + 2 * frame.mass / frame.volume + shop % 3
    return frame, (price + rng.normal(0, 0.3, n_rows)).to_numpy()


@pytest.fixture(scope="session")
def sales():
    return make_sales(800, 0)


@pytest.fixture(scope="session")
def new_sales():
    return make_sales(1000, 1)
