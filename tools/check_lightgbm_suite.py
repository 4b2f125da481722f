"""Run LightGBM's own Python tests on Emberboost.

    git clone --depth 1 --branch v4.7.0 https://github.com/lightgbm-org/LightGBM /tmp/LightGBM
    python tools/check_lightgbm_suite.py /tmp/LightGBM          # All but test_dask.py.
    python tools/check_lightgbm_suite.py /tmp/LightGBM test_dask.py -x

A test must pass, use a private name, or stand in lightgbm_differences.toml under a row of docs/from-lightgbm.md.
"""

import functools
import os
import re
import sys
import tempfile
import tomllib
from collections.abc import Generator
from pathlib import Path
from typing import Any
from unittest.mock import patch

import pytest
import sklearn

import emberboost

ROOT = Path(__file__).resolve().parents[1]
PRIVATE_NAME = re.compile(r"has no attribute '_\w+'")


class Differences:
    """A pytest plug-in that turns the failures that are accounted for into expected ones."""

    def __init__(self) -> None:
        listed = tomllib.loads((ROOT / "tools/lightgbm_differences.toml").read_text())
        rows = (ROOT / "docs/from-lightgbm.md").read_text()
        if unlisted := [subject for subject in listed if subject not in rows]:
            sys.exit(f"docs/from-lightgbm.md does not list {unlisted}.")
        self._subjects = {test: subject for subject, tests in listed.items() for test in tests}

    @pytest.hookimpl(wrapper=True)
    def pytest_collection(self) -> Generator[None, Any, Any]:
        aliases = {"objective": ["objective"], "verbosity": ["verbosity", "verbose"]}  # Decorators read them.
        with patch("lightgbm.basic._ConfigAliases", aliases, create=True):
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: Any, call: Any) -> Generator[None, Any, Any]:
        report = yield
        if report.failed:
            names = item.name, item.originalname, f"{item.path.name}::{item.originalname}"
            reasons = [self._subjects[name] for name in names if name in self._subjects]
            if call.excinfo.errisinstance(AttributeError):
                reasons += PRIVATE_NAME.findall(str(call.excinfo.value))
            if reasons:
                report.outcome, report.wasxfail = "skipped", reasons[0]
        return report


def stand_in_for_private_helpers() -> None:
    """Tests of public behaviour use these on the way."""
    sys.modules["lightgbm.compat"]._sklearn_version = sklearn.__version__
    sys.modules["lightgbm.basic"]._TempFile = tempfile.NamedTemporaryFile
    emberboost.Dataset._dump_text = dump_text


def dump_text(dataset: emberboost.Dataset, path: Path) -> None:
    """Tests compare Datasets by this text."""
    dataset.save_binary(path)
    Path(path).write_text(Path(path).read_bytes().hex())


def keep_clusters_on_loopback() -> None:
    import dask.distributed

    options = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    cluster = functools.partial(dask.distributed.LocalCluster, host="127.0.0.1", scheduler_kwargs=options)
    dask.distributed.LocalCluster = cluster


def main() -> None:
    if len(sys.argv) < 2 or not (folder := Path(sys.argv[1], "tests/python_package_test")).is_dir():
        sys.exit(__doc__)
    emberboost.alias_as_lightgbm()
    stand_in_for_private_helpers()
    keep_clusters_on_loopback()
    os.chdir(folder)
    arguments = sys.argv[2:] or ["--ignore=test_dask.py"]
    sys.exit(pytest.main(["--quiet", "-p", "no:cacheprovider", *arguments], plugins=[Differences()]))


if __name__ == "__main__":
    main()
