from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

from emberboost.base import log
from emberboost.cli import main


@dataclass
class Outcome:
    status: int
    out: str
    err: str


@pytest.fixture
def run(capsys, monkeypatch, tmp_path):
    """Runs a command in this process, in an empty folder. It must succeed unless `fails`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(log, "_registered", None)
    monkeypatch.setattr(log, "_verbosity", 1)

    def run(line, *words, fails=False):
        capsys.readouterr()
        try:
            status = main([*line.split(), *words])
        except SystemExit as stop:
            status = stop.code
        outcome = Outcome(status, *capsys.readouterr())
        assert bool(status) == fails, outcome.err
        return outcome

    return run


@pytest.fixture
def sales(tmp_path):
    """sales.csv: features of four kinds, then one target for each task."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "size": rng.normal(size=600).round(3),
            "city": rng.choice(["Bern", "Oslo", "São Paulo"], 600),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 300, 600), "D"),
            "member": rng.random(600) < 0.5,
        }
    )
    frame["price"] = (2 * frame["size"] + 3 * (frame["city"] == "Oslo") + rng.normal(size=600) / 2).round(2)
    frame["sold"] = np.where(frame["price"] > 1, "yes", "no")
    frame["band"] = np.array(["low", "mid", "high"])[np.digitize(frame["price"], [0, 2])]
    frame.to_csv(tmp_path / "sales.csv", index=False)
    return frame
