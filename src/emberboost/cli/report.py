"""emberboost report: one HTML page that needs nothing else."""

from __future__ import annotations

import math
import os
from argparse import Namespace
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emberboost import Booster
from emberboost.base import log
from emberboost.base.files import write_text_file
from emberboost.cli import charts, results
from emberboost.cli.charts import escape
from emberboost.cli.fitting import History
from emberboost.cli.inputs import load_model_and_rows, recorded
from emberboost.cli.outputs import check_outputs
from emberboost.cli.terminal import count
from emberboost.data import Schema, Table
from emberboost.data.schema import DATETIME, NUMBER

_RANKED, _PLOTTED, _CATEGORIES = 15, 6, 9  # how many features are ranked and plotted, and labels shown for each
_SWARM_ROWS = 400
_PAGE = """<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{title}</title><style>
:root {{ color-scheme: light dark; }}
body {{ font: 15px/1.5 system-ui, sans-serif; max-width: 1040px; margin: 2em auto; padding: 0 1em; }}
h1, h3, td {{ overflow-wrap: anywhere; }}
h2 {{ margin-top: 1.8em; border-bottom: 1px solid #8884; }}
h3 {{ font-size: 1em; margin: 0 0 .4em; }}
table {{ border-collapse: collapse; margin: 1em 0; }}
td, th {{ text-align: left; padding: .15em 2em .15em 0; }}
figure {{ margin: 0; }}
.figures {{ display: grid; grid-template-columns: repeat(auto-fill, minmax(min(420px, 100%), 1fr)); gap: 1.5em 2em; }}
svg {{ width: 100%; font-size: 11px; }}
text {{ fill: currentColor; }}
circle {{ opacity: .6; }}
.bar {{ fill: #d9530f; }}
.grid {{ stroke: #8883; }}
.mark {{ stroke: #888; stroke-dasharray: 4 3; }}
</style></head><body>
<h1>{title}</h1>
{body}
</body></html>
"""


def run(arguments: Namespace) -> None:
    check_outputs(arguments, [arguments.output], [arguments.model, arguments.data])
    booster, _, table = load_model_and_rows(arguments)
    write_report(booster, table, arguments.data, arguments.output, arguments.settings)


def write_report(booster: Booster, table: Table, data_name: str, path: str, settings: Mapping[str, Any]) -> None:
    rows, target = results.sample_rows(table), recorded(booster).get("target")
    shap = results.shap_values(booster, rows, settings)[..., :-1]
    sections = [_summary(booster), _curves(booster), _importances(booster, shap)]
    sections += _effects(booster, rows, shap, os.path.basename(data_name))
    page = _PAGE.format(title=escape(f"Model of {target}" if target else "Model report"), body="\n".join(sections))
    write_text_file(path, page, "the report")
    log.info(f"Saved the report to {path}.")


def _summary(booster: Booster) -> str:
    facts = [
        ("Objective", results.objective_of(booster) or "custom"),
        ("Size", f"{count(booster.current_iteration(), 'round')}, {count(booster.num_trees(), 'tree')}"),
        ("Features", f"{booster.num_feature():,}, of which {len(booster.schema.categorical):,} categorical"),
    ]
    if classes := results.classes_of(booster):
        facts.append(("Classes", ", ".join(map(str, classes[:30])) + (", ..." if len(classes) > 30 else "")))
    for name, curves in _stored_curves(booster).items():
        last = {metric: curve[: booster.current_iteration() or None][-1] for metric, curve in curves.items()}
        facts += [(f"{metric} on {name} rows", f"{value:.6g}") for metric, value in last.items()]
    return "<table>" + "".join(f"<tr><th>{escape(k)}</th><td>{escape(v)}</td></tr>" for k, v in facts) + "</table>"


def _stored_curves(booster: Booster) -> History:
    """The model file may come from anywhere, so anything of another shape is passed over."""

    def entries(mapping: Any, kind: type) -> Iterable[tuple[str, Any]]:
        return [(k, v) for k, v in mapping.items() if isinstance(v, kind) and v] if isinstance(mapping, dict) else []

    return {
        name: {
            metric: [float(x) if type(x) in (int, float) and abs(x) < 1e300 else math.nan for x in curve]
            for metric, curve in entries(curves, list)
        }
        for name, curves in entries(recorded(booster).get("curves"), dict)
    }


def _curves(booster: Booster) -> str:
    history, figures = _stored_curves(booster), []
    for metric in dict.fromkeys(metric for curves in history.values() for metric in curves):
        by_set = {name: curves[metric] for name, curves in history.items() if metric in curves}
        figures.append((metric, charts.line_chart(by_set, booster.current_iteration())))
    note = "The score after each round. A dashed line marks the last round kept."
    return _section(
        "Learning curves", note if figures else "This model holds none: only the train command keeps them.", figures
    )


def _importances(booster: Booster, shap: NDArray[Any]) -> str:
    gains, names = booster.feature_importance("gain"), booster.feature_name()
    figures = []
    for title, values, form in (
        ("Share of the gain in training", gains / (gains.sum() or 1), "{:.1%}"),
        ("Mean size of the SHAP value", np.abs(shap).mean(axis=(0, 1)), "{:.3g}"),
    ):
        values = np.nan_to_num(values)
        top = np.argsort(-values, kind="stable")[:_RANKED]
        figures.append((title, charts.bar_chart([names[i] for i in top], values[top].tolist(), form.format)))
    note = "Gain is how much a feature's splits lowered the loss. A SHAP value is how far it moved one row's result."
    return _section("Feature importance", note, figures)


def _effects(booster: Booster, rows: NDArray[Any], shap: NDArray[Any], data_name: str) -> list[str]:
    schema, classes = booster.schema, results.classes_of(booster)
    output = int(np.abs(shap).sum(axis=(0, 2)).argmax())
    values = shap[:, output]
    note = f"Each dot is one of {count(len(rows), 'row')} from {data_name}; values are in {results.shap_unit(booster)}."
    if shap.shape[1] > 1:
        note += f" Shown: {f'class {classes[output]!r}' if classes else f'output {output}'}, which varies most."
    top = np.argsort(-np.abs(values).mean(axis=0), kind="stable")[:_RANKED].tolist()
    few = np.random.default_rng(0).permutation(len(rows))[:_SWARM_ROWS]
    shades = [_shades(rows[few, i], i not in schema.categorical) for i in top]
    swarm = charts.swarm_chart([schema.feature_names[i] for i in top], [values[few, i] for i in top], shades)
    legend = "Blue is a low value of the feature, red a high one, grey a category or missing"
    plots = [(schema.feature_names[i], _dependence(schema, i, rows[:, i], values[:, i])) for i in top[:_PLOTTED]]
    return [
        _section("SHAP values", note, [(legend, swarm)]),
        _section("Effect of each feature", "SHAP values against the feature's value, or its commonest labels.", plots),
    ]


def _shades(values: NDArray[Any], has_order: bool) -> NDArray[Any]:
    """By rank, so that an outlier does not turn all other dots one colour."""
    present = np.sort(values[~np.isnan(values)])
    ranks = (np.searchsorted(present, values, "left") + np.searchsorted(present, values, "right")) / 2
    return np.where(np.isnan(values) | (not has_order), np.nan, ranks / max(len(present), 1))


def _dependence(schema: Schema, feature: int, xs: NDArray[Any], ys: NDArray[Any]) -> str:
    def describe(value: float) -> str:
        text = results.describe_value(schema, feature, value)
        is_long_span = schema.kinds[feature] == DATETIME and np.ptp(xs[np.isfinite(xs)]) > 7 * 86400
        return text[:10] if is_long_span else text

    if feature not in schema.categorical and schema.labels[feature] is None:
        return charts.scatter_chart(xs, ys, None if schema.kinds[feature] == NUMBER or np.isnan(xs).all() else describe)
    codes, members, counts = np.unique(xs, return_inverse=True, return_counts=True)
    shown = sorted(np.argsort(-counts, kind="stable")[:_CATEGORIES], key=lambda code: -ys[members == code].mean())
    strips = [ys[members == code][:_SWARM_ROWS] for code in shown]
    return charts.swarm_chart([describe(codes[code]) for code in shown], strips, [np.zeros(len(x)) for x in strips])


def _section(title: str, note: str, figures: Sequence[tuple[str, str]]) -> str:
    drawn = "".join(f"<figure><h3>{escape(caption)}</h3>{svg}</figure>" for caption, svg in figures)
    return f'<h2>{escape(title)}</h2><p>{escape(note)}</p><div class="figures">{drawn}</div>'
