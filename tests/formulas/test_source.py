import pickle
import runpy
import types

import numpy as np
import pytest

import emberboost as lgb
from emberboost.distributed import shipping
from emberboost.formulas import maths
from emberboost.formulas.signatures import FormulaError

SQUARED = """def squared(score, label):
    slope = 2.0
    if score > 100 and label > 100:
        slope = 1.0
    curvature = 2.0
    return slope * (score - label), curvature
"""
EDITS = [
    ("2.0", "3.0"),
    ("-", "+"),
    ("score - label", "label - score"),
    (" and ", " or "),
    ("score, label", "label, score"),
]
EDITS += [("    curvature =", "        curvature ="), ("def ", "def other():\n    pass\ndef ")]


@pytest.mark.parametrize("edit", EDITS)
def test_a_loss_whose_file_changed_after_it_was_imported_is_refused(tmp_path, edit):
    (tmp_path / "losses.py").write_text(SQUARED)
    squared = runpy.run_path(str(tmp_path / "losses.py"))["squared"]
    (tmp_path / "losses.py").write_text(SQUARED.replace(*edit))

    with pytest.raises(FormulaError, match="restart Python"):
        lgb.loss(squared)


def test_a_loss_outlives_its_file(tmp_path):
    (tmp_path / "losses.py").write_text(SQUARED)
    squared = lgb.loss(runpy.run_path(str(tmp_path / "losses.py"))["squared"])
    (tmp_path / "losses.py").unlink()

    assert first_step(squared) == pytest.approx(4)


def first_step(loss):
    """The leaf that one unshrunk round gives to labels of 4."""
    x = np.repeat([[0.0], [1.0]], 30, axis=0)
    model = lgb.train({"objective": loss, "learning_rate": 1.0, "verbose": -1}, lgb.Dataset(x, 4 * x[:, 0]), 1)
    return model.predict(x[-1:])[0]


def by_position(score, label, /):
    return score - label, 1.0


def llvm(_, label):
    return _ - label, 1.0


def through_a_module(score, label):
    return score - label, maths.exp(0.0)


class Losses:
    @staticmethod
    def private(score, label):
        __error = score - label
        return __error, 1.0


@pytest.mark.parametrize("function", [by_position, llvm, through_a_module, Losses.private])
def test_unusual_spellings_compile(function):
    assert first_step(lgb.loss(function)) == pytest.approx(4)


settings = types.ModuleType("settings")
settings.inner = types.ModuleType("inner")
settings.inner.settings = settings


def nested(score, label):
    return score - label, settings.inner.CURVATURE


def test_code_is_not_reused_for_another_constant_deep_in_a_module():
    for settings.inner.CURVATURE in (1.0, 2.0):
        assert first_step(lgb.loss(nested)) == pytest.approx(4 / settings.inner.CURVATURE)


def test_a_loss_is_shipped_without_its_file(tmp_path):
    pytest.importorskip("cloudpickle")
    (tmp_path / "losses.py").write_text(SQUARED)
    squared = lgb.loss(runpy.run_path(str(tmp_path / "losses.py"))["squared"])
    (tmp_path / "losses.py").unlink()

    assert first_step(pickle.loads(shipping.dumps(squared))) == pytest.approx(4)
