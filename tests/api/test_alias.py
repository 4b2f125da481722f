import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import lightgbm
import pytest

import emberboost

TOOLS = ("shap", "optuna_integration", "onnxmltools", "treelite", "mlflow")
XGBOOST_TOOLS = ("shap", "optuna_integration", "sklearn", "treelite", "mlflow")


def run_script(name, tools, folder):
    command = [sys.executable, Path(__file__).with_name(name), *filter(find_spec, tools)]
    env = os.environ | dict.fromkeys(("MLFLOW_DISABLE_TELEMETRY", "DO_NOT_TRACK", "MLFLOW_ALLOW_FILE_STORE"), "true")
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, check=False)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return run_script("third_party.py", TOOLS, tmp_path_factory.mktemp("tools"))


def test_tools_made_for_xgboost_work_unchanged(tmp_path):
    run = run_script("third_party_xgboost.py", XGBOOST_TOOLS, tmp_path)
    assert run.returncode == 0, run.stderr[-3000:]


@pytest.mark.parametrize("tool", TOOLS)
def test_tools_made_for_lightgbm_work_unchanged(run, tool):
    if not find_spec(tool):
        pytest.skip(f"{tool} is not installed.")
    assert f"passed {tool}" in run.stdout, run.stderr[-3000:]


def test_the_alias_does_not_displace_an_imported_lightgbm():
    with pytest.raises(emberboost.LightGBMError, match="imported already"):
        emberboost.alias_as_lightgbm()
    assert sys.modules["lightgbm"] is lightgbm
