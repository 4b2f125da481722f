"""The commands and their options."""

from __future__ import annotations

import argparse
import math
from collections.abc import Sequence
from typing import NoReturn

from emberboost import __version__
from emberboost.base.text import printable
from emberboost.cli.config import is_setting, read_settings, read_words
from emberboost.params import did_you_mean, lookup
from emberboost.params.resolve import apply_verbosity

_COMMANDS = {
    "train": "train a model on a table",
    "cv": "estimate a model's score by cross-validation",
    "evaluate": "score a model on labelled rows, against a constant baseline",
    "predict": "write a model's predictions as CSV",
    "explain": "show what drives a model's predictions (SHAP values)",
    "report": "write one HTML page about a model",
    "export": "write a model in another format, such as ONNX",
    "devices": "list the devices that can train",
    "selftest": "check that a device gives the CPU's results",
}
_FAMILIES = ("normal", "lognormal", "gamma", "student_t", "negative_binomial")
_PARAMETERS = "Any parameter may follow as name=value, such as num_leaves=63 or device_type=cpu."
_DATA = "a CSV, TSV, LibSVM, Parquet or Arrow file, compressed or not; - for standard input"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"emberboost: error: {printable(message)}. See `{self.prog} --help`.\n")


def parse_arguments(words: Sequence[str]) -> argparse.Namespace:
    """The options, with `command` naming the module to run and `settings` holding the name=value parameters."""
    top = _top_parser()
    if not words:
        top.print_help()
        top.exit(2)
    if is_setting(words[0]):
        arguments = argparse.Namespace(command="tasks", settings=words)
    elif words[0] in _COMMANDS:
        arguments = _command_parser(words[0]).parse_intermixed_args(words[1:])
        arguments.command = words[0]
    else:
        if words[0].startswith("-"):
            top.parse_args(words[:1])
        top.error(f"There is no command {words[0]!r}.{did_you_mean(words[0], _COMMANDS)}".rstrip(".?"))
    settings = getattr(arguments, "settings", ())
    arguments.config, arguments.settings = lookup(read_words(settings), "config"), read_settings(settings)
    apply_verbosity(arguments.settings)
    return arguments


def _top_parser() -> _Parser:
    commands = "\n".join(f"  {name:<10}{text}" for name, text in _COMMANDS.items())
    parser = _Parser(
        prog="emberboost",
        usage="emberboost COMMAND ...\n       emberboost config=FILE [name=value ...]",
        description=f"Gradient-boosted trees on the GPU or the CPU.\n\ncommands:\n{commands}",
        epilog="Example: emberboost train sales.csv --target price --holdout 0.2\n"
        "The second form runs LightGBM's configuration files.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"emberboost {__version__}")
    return parser


def _command_parser(command: str) -> _Parser:
    summary = _COMMANDS[command]
    parser = _Parser(prog=f"emberboost {command}", description=f"{summary[0].upper()}{summary[1:]}.")
    add = parser.add_argument
    if command == "devices":
        return parser
    if command == "selftest":
        add("--device", metavar="TYPE", default="gpu", help="a device_type (default: gpu)")
        add("--id", metavar="N", type=int, default=-1, help="a gpu_device_id")
        return parser
    if command not in ("train", "cv"):
        add("model", metavar="MODEL", help="a model file of Emberboost, LightGBM or XGBoost")
    if command == "export":
        add("output", metavar="FILE", help="its suffix chooses the format: .onnx, .json or .ubj (XGBoost), .txt")
        return parser
    add("data", metavar="DATA", help=_DATA)
    add("settings", metavar="name=value", nargs="*", default=[], help=_PARAMETERS)
    add("--offset", metavar="COLUMN", help="a column to add to the raw scores, such as the log of an exposure")
    if command in ("train", "cv", "evaluate", "report"):
        add("--target", metavar="COLUMN", help="the column to predict; a number if there is no header")
        add("--weight", metavar="COLUMN", help="a column of row weights")
        add("--group", metavar="COLUMN", help="a column of query ids, to rank the rows of each query")
        add("--event", metavar="COLUMN", help="for survival: 1 if the target is an event's time, 0 if it is censored")
    if command in ("train", "cv"):
        add("--ignore", metavar="COLUMNS", action="append", default=[], help="columns to leave out, like a,b")
        add("--categorical", metavar="COLUMNS", action="append", default=[], help="columns whose values are labels")
        add("--auto", action="store_true", help="derive features, search settings and blend, with no tuning")
        add("--effort", choices=["fast", "good", "best"], help="of --auto (default: good)")
        add("--time-limit", metavar="SECONDS", type=float, help="end the search of --auto with the best model so far")
        add("--distribution", choices=_FAMILIES, help="predict a distribution of this family, with intervals")
        add("--time", metavar="COLUMN", help="measure on the latest rows, by this column of dates or numbers")
        add("--keep-together", metavar="COLUMN", help="measure on whole groups, such as customers, by this column")
    if command == "train":
        add("--model", metavar="FILE", help="where to save the model (default: model.txt)")
        add("--valid", metavar="DATA", action="append", default=[], help="a file to measure the model on")
        add("--holdout", metavar="SHARE", type=_share, help="keep this share of rows aside, and stop early on them")
        add("--checkpoint", metavar="FILE", help="save progress here, and resume from it if it exists")
        add("--report", metavar="FILE", help="also write the HTML report")
    if command == "cv":
        add("--folds", metavar="N", type=int, default=5, help="default: 5")
    if command in ("evaluate", "report"):
        add("--by", metavar="COLUMN", help="also score the rows of each value, or range of values, of this column")
    if command in ("evaluate", "report", "predict"):
        add("--threshold", metavar="P", type=_probability, help="say yes above this probability (default: 0.5)")
    if command == "evaluate":
        add("--json", action="store_true", help="print the figures as JSON")
    if command == "report":
        add("--reference", metavar="DATA", help="earlier rows, such as the training data, to measure drift against")
        add("--output", "-o", metavar="FILE", default="report.html", help="default: report.html")
    if command in ("predict", "explain"):
        what = "the predictions" if command == "predict" else "every row's SHAP values"
        add("--output", "-o", metavar="FILE", help=f"write {what} to this .csv, .tsv or .parquet file")
        add("--keep", metavar="COLUMNS", action="append", default=[], help="columns to copy to the output, like an id")
    if command == "predict":
        add("--interval", metavar="LEVEL", type=_share, help="also write intervals that hold this share, such as 0.9")
        add("--times", metavar="TIMES", type=_times, help="for survival: also write the chance to outlast, say, 30,365")
    if command == "explain":
        add("--row", metavar="N", type=int, help="explain this row's prediction; the first row is 1")
    add("--decimal", choices=["point", "comma"], help="the decimal mark, if the file leaves it in doubt")
    add("--dates", choices=["day-first", "month-first"], help="how to read 01/02/2024, if the file leaves it in doubt")
    return parser


def _fraction(text: str) -> float:
    try:
        return float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        return math.nan


def _share(text: str) -> float:
    if not 0 < _fraction(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a share between 0 and 1, such as 0.2")
    return _fraction(text)


def _times(text: str) -> list[float]:
    times = list(dict.fromkeys(map(_fraction, text.split(","))))
    if "%" in text or not all(time >= 0 for time in times):
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of times from 0 up, such as 30,365")
    return times


def _probability(text: str) -> float:
    if not 0 <= _fraction(text) <= 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a probability from 0 to 1, such as 0.3")
    return _fraction(text)
