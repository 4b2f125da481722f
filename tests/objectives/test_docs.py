"""The examples of the pages on losses run."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import emberboost as lgb
from emberboost.metrics import METRICS, pointwise
from emberboost.objectives.entry import OBJECTIVES
from emberboost.params import choices

DOCS = Path(__file__).parents[2] / "docs"


def run_examples(text, folder):
    (folder / "examples.py").write_text("\n".join(re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE)))
    return runpy.run_path(str(folder / "examples.py"))


@pytest.mark.parametrize("page", ["objectives", "survival", "distributions"])
def test_the_page_runs(page, tmp_path):
    assert "model" in run_examples((DOCS / f"{page}.md").read_text(encoding="utf-8"), tmp_path)


def test_a_loss_and_a_metric_are_added_as_the_page_says(tmp_path, monkeypatch):
    text = (DOCS / "contributing.md").read_text(encoding="utf-8")
    monkeypatch.setitem(choices.OBJECTIVES.main_spelling, "inverse_gaussian", "inverse_gaussian")
    for table, name in ((OBJECTIVES, "inverse_gaussian"), (METRICS, "inverse_gaussian"), (METRICS, "within_a_tenth")):
        monkeypatch.setitem(table, name, None)  # So that it is removed afterwards.
    run_examples(text[text.index("## Adding a loss") : text.index("## Debugging kernels")], tmp_path)
    pointwise.add_losses_as_metrics()
    x = np.arange(100.0)[:, None] // 50
    data, params = lgb.Dataset(x, 1 + x[:, 0]), {"objective": "inverse_gaussian", "verbosity": -1}
    model = lgb.train(params | {"metric": ["inverse_gaussian", "within_a_tenth"]}, data, 100, [data])
    assert dict(model.best_score["training"]) == {"inverse_gaussian": pytest.approx(-0.375), "within_a_tenth": 1}
