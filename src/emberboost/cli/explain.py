"""emberboost explain"""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Mapping
from typing import Any

import numpy as np

from emberboost import Booster
from emberboost.base.errors import InputError
from emberboost.base.text import count, printable
from emberboost.cli import results
from emberboost.cli.inputs import load_model_and_rows, prediction_settings
from emberboost.cli.outputs import check_outputs
from emberboost.cli.terminal import bar, print_table
from emberboost.cli.writing import table_suffix, write_table
from emberboost.data import Table
from emberboost.evaluation.explanations import SHAP_ROWS, sample, shap_unit, shap_values
from emberboost.evaluation.segments import describe

_SHOWN = 20


def run(arguments: Namespace) -> None:
    check_outputs(arguments, [arguments.output], [arguments.model, arguments.data])
    table_suffix(arguments.output)
    if arguments.keep and not arguments.output:
        raise InputError("--keep adds columns to the file that --output names. Add --output FILE.")
    (booster, source, table, offsets), settings = load_model_and_rows(arguments), arguments.settings
    if arguments.row is not None:
        _print_row(booster, table, arguments.row, settings, offsets)
    elif arguments.output is None:
        _print_summary(booster, table, settings)
    if arguments.output is not None:
        width = booster.num_model_per_iteration() * (table.n_features + 1)
        kept = results.kept_columns(source, arguments.keep)
        chunks = results.in_chunks(
            table, width, kept, offsets, lambda rows, own: results.shap_columns(booster, rows, settings, own)
        )
        write_table(chunks, arguments.output)


def _print_summary(booster: Booster, table: Table, settings: Mapping[str, Any]) -> None:
    rows, names = table.take(sample(table.n_rows, table.n_features, SHAP_ROWS)), booster.feature_name()
    sizes = np.abs(shap_values(booster, rows, **prediction_settings(settings))[..., :-1]).mean(axis=(0, 1))
    print(printable(f"Mean size of the SHAP value over {count(len(rows), 'row')}, in {shap_unit(booster)}:"))
    top = np.argsort(-sizes, kind="stable")[:_SHOWN]
    print_table([[names[i], f"{sizes[i]:.4g}", bar(sizes[i] / (sizes.max() or 1))] for i in top])


def _print_row(
    booster: Booster, table: Table, number: int, settings: Mapping[str, Any], offsets: results.Offsets
) -> None:
    if not 1 <= number <= table.n_rows:
        raise InputError(f"--row must be from 1 to {table.n_rows}, not {number}.")
    row, names, schema = table.block(number - 1, number), booster.feature_name(), booster.schema
    offset = None if offsets is None else offsets[number - 1 : number]
    by_output = shap_values(booster, row, offset, **prediction_settings(settings))[0]
    output, classes = int(by_output.sum(axis=1).argmax()), booster._forest.classes
    values = by_output[output]
    which = f", for its likeliest class {classes[output]!r}" if classes and len(by_output) > 1 else ""
    print(printable(f"Row {number}{which}, in {shap_unit(booster)}:"))
    order = np.argsort(-np.abs(values[:-1]), kind="stable")
    lines = [["expected value", "", f"{values[-1]:+.6g}"]]
    for i in order[:_SHOWN]:
        value = "not used" if i in schema.unused else describe(schema.kinds[i], schema.labels[i], row[0, i].item())
        lines.append([names[i], value[:40], f"{values[i]:+.6g}"])
    if len(order) > _SHOWN:
        lines.append([count(len(order) - _SHOWN, "other feature"), "", f"{values[order[_SHOWN:]].sum():+.6g}"])
    print_table([*lines, ["sum", "", f"{values.sum():+.6g}"]])
