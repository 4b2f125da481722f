import runpy

import numpy as np
import pytest

import emberboost as lgb
from emberboost.formulas.signatures import FormulaError

SQUARED = "def squared(score, label):\n    return 2.0 * (score - label), 2.0\n"


@pytest.mark.parametrize(
    "edited", [SQUARED.replace("2.0 *", "3.0 *"), SQUARED.replace("-", "+"), "def other():\n    pass\n" + SQUARED]
)
def test_a_loss_whose_file_changed_after_it_was_imported_is_refused(tmp_path, edited):
    (tmp_path / "losses.py").write_text(SQUARED)
    squared = runpy.run_path(str(tmp_path / "losses.py"))["squared"]
    (tmp_path / "losses.py").write_text(edited)

    with pytest.raises(FormulaError, match="restart Python"):
        lgb.loss(squared)


def test_a_loss_outlives_its_file(tmp_path):
    (tmp_path / "losses.py").write_text(SQUARED)
    squared = lgb.loss(runpy.run_path(str(tmp_path / "losses.py"))["squared"])
    (tmp_path / "losses.py").unlink()
    x = np.repeat([[0.0], [1.0]], 30, axis=0)

    model = lgb.train({"objective": squared, "learning_rate": 1.0, "verbose": -1}, lgb.Dataset(x, 4 * x[:, 0]), 1)

    assert model.predict(x[[0, -1]]) == pytest.approx([0, 4])
