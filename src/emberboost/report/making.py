"""How the model was made. Its file may come from anywhere, so a record of another shape is passed over."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from emberboost.api.booster import Booster
from emberboost.auto.summary import summarise
from emberboost.base.errors import InputError
from emberboost.base.text import count
from emberboost.evaluation.outcomes import Task
from emberboost.evaluation.record import recorded
from emberboost.params import SPECS, resolve_params, to_saved
from emberboost.params import table as parameters
from emberboost.report.drawing import GUIDE, line, new_axes, short, svg
from emberboost.report.page import Markup, figure, figures, section, table

_MOST_CLASSES, _MOST_CURVES = 30, 6
_OF_THE_RUN = parameters.names_in(parameters.command, parameters.network, parameters.file, parameters.device)
_NOT_LISTED = _OF_THE_RUN | {"verbosity", "objective", "categorical_feature", "num_class"}


def making(booster: Booster) -> Markup:
    forest, record = booster._forest, recorded(booster)
    n_rounds = booster.best_iteration if booster.best_iteration > 0 else booster.current_iteration()
    classes, choices = forest.classes or [], []
    with suppress(InputError):  # Only an automatic model has a summary.
        choices = summarise(forest).split("\n")
    facts = {
        "Objective": Task.of(booster).objective,
        "Classes": ", ".join(map(str, classes[:_MOST_CLASSES])) + ", ..." * (len(classes) > _MOST_CLASSES),
        "Size": f"{count(n_rounds, 'round')}, {count(n_rounds * forest.n_outputs, 'tree')}",
        "Features": f"{booster.num_feature():,}, of which {len(booster.schema.categorical):,} categorical",
        "Training": record.get("training"),
        "Parameters": "" if choices else ", ".join(_changed_parameters(forest.parameters)),
    }
    rows = [[name, text] for name, text in facts.items() if isinstance(text, str) and text]
    rows += [["" if i else "Automatic choices", text] for i, text in enumerate(choices)]
    return section("How the model was made", table(rows, has_header=False), figures(_curves(record, n_rounds)))


def _changed_parameters(saved: dict[str, str]) -> Iterator[str]:
    defaults = to_saved(resolve_params({}, warn=False))
    for name, text in saved.items():
        if name in SPECS and name not in _NOT_LISTED and text not in ("", defaults.get(name)):
            yield f"{name}={short(text, 60)}"


def _entries(mapping: Any, kind: type) -> dict[str, Any]:
    return {key: x for key, x in mapping.items() if isinstance(x, kind) and x} if isinstance(mapping, dict) else {}


def _curves(record: dict[str, Any], n_rounds: int) -> Iterator[Markup]:
    history = {name: _entries(curves, list) for name, curves in _entries(record.get("curves"), dict).items()}
    for metric in list(dict.fromkeys(metric for curves in history.values() for metric in curves))[:_MOST_CURVES]:
        axes = new_axes("round")
        for name in [name for name in history if metric in history[name]][:_MOST_CURVES]:
            values = [x if type(x) in (int, float) and abs(x) < 1e300 else math.nan for x in history[name][metric]]
            line(axes, name, range(1, len(values) + 1), values)
        axes.axvline(n_rounds, **GUIDE)
        yield figure(f"Learning curve: {metric}", svg(axes), "The dashed line marks the last round kept.")
