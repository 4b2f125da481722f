import functools
import pickle
import runpy
import types

import numpy as np
import pytest

import emberboost as lgb
from emberboost.compiler.signatures import FormulaError
from emberboost.dask_ import serialization as shipping
from emberboost.formulas import maths
from emberboost.formulas.language import device_function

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


def first_step(loss, **params):
    """The leaf that one unshrunk round gives to labels of 4."""
    x = np.repeat([[0.0], [1.0]], 30, axis=0)
    params = {"objective": loss, "learning_rate": 1.0, "verbose": -1, **params}
    model = lgb.train(params, lgb.Dataset(x, 4 * x[:, 0]), 1)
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


def reads_an_underscore(_, label):
    _ = _ - label
    return _, 1.0


def annotated_from_its_closure():
    real = float

    def squared(score, label):
        error: real = score - label
        return error, 1.0

    return squared


def renamed(score, label):
    return score - label, 1.0


renamed.__code__ = renamed.__code__.replace(co_name="_cell_1_renamed")  # As marimo does to a cell's private names.
SPELLINGS = [by_position, llvm, through_a_module, Losses.private, reads_an_underscore, annotated_from_its_closure()]


@pytest.mark.parametrize("function", [*SPELLINGS, renamed])
def test_unusual_spellings_compile(function, device):
    assert first_step(lgb.loss(function), device_type=device) == pytest.approx(4)


def shifted(base, shift):
    @functools.wraps(base)
    def wrapper(score, label):
        return base(score, label + shift)

    return wrapper


def test_a_wrapper_is_not_taken_for_the_formula_that_it_wraps(device):
    @device_function
    def squared(score: float, label: float) -> tuple[float, float]:
        return score - label, 1.0

    for shift in (10.0, 20.0):
        once = shifted(squared, shift)
        assert first_step(lgb.loss(once), device_type=device) == pytest.approx(4 + shift)
        assert first_step(lgb.loss(shifted(once, 1.0)), device_type=device) == pytest.approx(5 + shift)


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
