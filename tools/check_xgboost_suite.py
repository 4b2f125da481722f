"""Run XGBoost's own tests/python against emberboost.xgboost.

    git clone --depth 1 --branch v3.4.1 https://github.com/dmlc/xgboost /tmp/xgboost
    python tools/check_xgboost_suite.py /tmp/xgboost [FILE ...] [--record results.json] [pytest's options]

A case counts unless it asks for another method than histograms, or uses a private name. The run fails if under 90% of
those pass, or if one fails for anything but a difference that docs/from-xgboost.md lists, by
xgboost_differences.toml. With --record, runs of a few files each add up.
"""

from __future__ import annotations

import argparse
import importlib.util
import json
import os
import re
import shutil
import sys
import tempfile
import tomllib
from collections import Counter
from fnmatch import fnmatchcase
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

import pytest
from hypothesis import HealthCheck, settings

import emberboost

PAGE = Path(__file__).parents[1] / "docs" / "from-xgboost.md"
LEAST_SHARE = 0.9
# These download data, run scripts, or test XGBoost's sockets, its OpenMP or its linear models.
FILES_LEFT_OUT = "collective demos linear model_compatibility openmp tracker with_modin".split()
DOWNLOADS = "not TestRanking"
OTHER_METHODS = re.compile(r"(tree_method=(exact|approx)|booster=gblinear|updater=.*)")
PRIVATE_NAMES = {
    "": "RabitTracker collective",
    "core": "ArrayLike Integer SingleBatchInternalIter _parse_eval_str",
    "sklearn": "ArrayLike _metric_decorator",
    "data": "_lazy_load_cudf_is_cat _proxy_transform _transform_pandas_df _warn_unused_missing",
    "_c_api": "_parse_version",
    "_data_utils": "ArrayInf from_array_interface pd_cat_inf",
}


class Tally:
    """A pytest plugin that notes each case's outcome, or why it does not count."""

    def __init__(self, outcomes: dict[str, str]) -> None:
        self.outcomes, self.excuse = outcomes, ""

    def pytest_runtest_logstart(self) -> None:
        self.excuse = ""

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "call" or not report.passed:
            crash = getattr(report.longrepr, "reprcrash", None)
            if crash and "emberboost" not in crash.path and re.search(r"no attribute '(_\w+|handle)'", crash.message):
                self.excuse = "private name"
            self.outcomes[report.nodeid.rpartition("/")[2]] = self.excuse or report.outcome

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self.outcomes[report.nodeid] = "failed"

    def watch_parameters(self) -> None:
        from emberboost.xgboost import parameters

        with_changes = parameters.with_changes

        def watched(given: Any, pairs: Any) -> Any:
            if any(value is not None and OTHER_METHODS.fullmatch(f"{name}={value}") for name, value in pairs):
                self.excuse = "another method"
            return with_changes(given, pairs)

        parameters.with_changes = watched

    def private(self, name: str) -> type:
        def refuse(*arguments: Any, **named: Any) -> NoReturn:
            self.excuse = "private name"
            pytest.skip(f"{name} is private.")

        return type(name, (), {"__init__": refuse})


def mount_helpers(package: Path, tally: Tally) -> None:
    """Many cases keep their body in xgboost.testing, which imports private names."""
    emberboost.alias_as_xgboost()
    import xgboost

    for path, names in PRIVATE_NAMES.items():
        module = sys.modules.setdefault(f"xgboost.{path}", ModuleType(path)) if path else xgboost
        vars(xgboost).update({path: module} if path else {})
        vars(module).update({name: tally.private(name) for name in names.split()})
    xgboost.data.is_pd_cat_dtype = lambda dtype: str(dtype) == "category"
    numbers = [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)] + ["float32", "float64", "bool"]
    xgboost.data.pandas_pyarrow_mapper = [f"{name}[pyarrow]" for name in numbers]
    for name, file in (("_typing", "_typing.py"), ("compat", "compat.py"), ("testing", "testing/__init__.py")):
        spec = importlib.util.spec_from_file_location(f"xgboost.{name}", package / file)
        setattr(xgboost, name, sys.modules.setdefault(spec.name, importlib.util.module_from_spec(spec)))
        spec.loader.exec_module(sys.modules[spec.name])


def is_named(case: str, name: str) -> bool:
    """In a name, * stands for anything."""
    return fnmatchcase(f"::{case}", f"*::{name.replace('[', '[[]')}")


def judge(outcomes: dict[str, str]) -> bool:
    counts, page, is_explained = Counter(outcomes.values()), PAGE.read_text(encoding="utf-8"), True
    differences = tomllib.loads(Path(__file__).with_name("xgboost_differences.toml").read_text())
    for case in sorted(case for case, outcome in outcomes.items() if outcome == "failed"):
        found = [key for key, own in differences.items() if any(is_named(case, name) for name in own)]
        listed = [key for key in found if f"| {key} |" in page]
        is_explained &= bool(listed)
        print(f"{case}: {', '.join(listed) or 'NO LISTED DIFFERENCE'}")
    share = counts["passed"] / max(counts["passed"] + counts["failed"], 1)
    print(f"{share:.1%} of the cases that count pass: {', '.join(f'{n} {kind}' for kind, n in counts.most_common())}")
    return is_explained and share >= LEAST_SHARE


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("files", nargs="*", help="such as basic, for test_basic.py; by default all")
    parser.add_argument("--record", type=Path, help="a JSON file of outcomes to add to")
    parser.add_argument("-k", default="test", help="as in pytest")
    args, options = parser.parse_known_args()
    checkout, record = args.checkout.resolve(), args.record and args.record.resolve()
    tests = checkout / "tests" / "python"
    names = args.files or sorted(path.stem.removeprefix("test_") for path in tests.glob("test_*.py"))
    paths = [str(tests / f"test_{name}.py") for name in names if name not in FILES_LEFT_OUT]
    tally = Tally(json.loads(record.read_text()) if record and record.exists() else {})
    # A first use compiles, which Hypothesis would take for a fault. Its examples are the same in every run.
    settings.register_profile("fixed", deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
    settings.load_profile("fixed")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)  # The cases write files where they run.
        shutil.copytree(checkout / "demo" / "data", "demo/data")
        mount_helpers(checkout / "python-package" / "xgboost", tally)
        tally.watch_parameters()
        options += ["-q", "--continue-on-collection-errors", f"--rootdir={tests}", "-p", "no:cacheprovider"]
        pytest.main([*paths, "-k", f"({args.k}) and {DOWNLOADS}", *options], [tally])
        os.chdir(checkout)
    if record:
        record.write_text(json.dumps(tally.outcomes, indent=0))
    return 0 if judge(tally.outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
