import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import lightgbm
import pytest

import emberboost

TOOLS = ("shap", "optuna_integration", "onnxmltools", "treelite", "mlflow")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    command = [sys.executable, Path(__file__).with_name("third_party.py"), *filter(find_spec, TOOLS)]
    env = os.environ | {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true"}
    return subprocess.run(
        command, cwd=tmp_path_factory.mktemp("tools"), env=env, capture_output=True, text=True, check=False
    )


@pytest.mark.parametrize("tool", TOOLS)
def test_tools_made_for_lightgbm_work_unchanged(run, tool):
    if not find_spec(tool):
        pytest.skip(f"{tool} is not installed.")
    assert f"passed {tool}" in run.stdout, run.stderr[-3000:]


def test_the_alias_does_not_displace_an_imported_lightgbm():
    with pytest.raises(emberboost.LightGBMError, match="imported already"):
        emberboost.alias_as_lightgbm()
    assert sys.modules["lightgbm"] is lightgbm
