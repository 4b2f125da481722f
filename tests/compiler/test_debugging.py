"""EMBERBOOST_DEBUG, which is read at import."""

import os
import subprocess
import sys

import pytest

OVERRUN = """
import numpy as np
from emberboost.formulas.language import Array, f64, i64, kernel
from emberboost.runtime.cpu import CpuBackend

@kernel
def fill(i: i64, shift: i64, out: Array[f64]) -> None:
    breakpoint()
    out[2:][i + shift] = 1.0

for shift in (0, SHIFT):
    CpuBackend().map(fill, 2, shift, np.zeros(8)[:4])
    print("filled", flush=True)
"""


def run(tmp_path, mode, program):
    (tmp_path / "program.py").write_text(program)
    environment = os.environ | {"EMBERBOOST_DEBUG": mode, "PYTHONBREAKPOINT": "print"}
    return subprocess.run([sys.executable, tmp_path / "program.py"], env=environment, capture_output=True, text=True)


@pytest.mark.parametrize(("shift", "index"), [(1, 2), (-1, -1)])
def test_an_index_out_of_bounds_is_reported_with_its_line(tmp_path, shift, index):
    result = run(tmp_path, "bounds", OVERRUN.replace("SHIFT", str(shift)))

    assert result.returncode and result.stdout == "filled\n"
    assert f"In 'fill' of program.py, line 9: index {index} is out of bounds for length 2." in result.stderr


def test_interpreted_code_stops_at_breakpoints_and_checks_its_indices(tmp_path):
    result = run(tmp_path, "python", OVERRUN.replace("SHIFT", "-1"))

    assert result.stdout == "\n\nfilled\n\n"
    assert "line 9, in fill" in result.stderr and "IndexError" in result.stderr


def test_an_interpreted_fit_has_the_compiled_ones_bits(tmp_path):
    program = """
import numpy as np
import emberboost as lgb

x = np.random.default_rng(0).normal(size=(60, 2))
params = {"objective": "binary", "num_leaves": 4, "min_data_in_leaf": 3, "device_type": "cpu", "verbosity": -1}
model = lgb.train(params, lgb.Dataset(x, x[:, 0] > x[:, 1]), 2)
print(model.model_to_string(), model.predict(x[:1]).tolist(), model.predict(x[:3], pred_contrib=True).tolist())
"""
    compiled, interpreted = (run(tmp_path, mode, program).stdout for mode in ("", "python"))

    assert "num_leaves=4" in compiled and interpreted == compiled
