"""One HTML page about a model and some rows. It needs matplotlib."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from emberboost.api.booster import Booster
from emberboost.base import log
from emberboost.base.device_arrays import to_host
from emberboost.base.errors import InputError
from emberboost.base.files import FilePath, checked_suffix, write_text_file
from emberboost.base.text import count
from emberboost.data import Table
from emberboost.evaluation import judge
from emberboost.evaluation.explanations import SHAP_ROWS, sample, shap_values
from emberboost.evaluation.labelled import FLATTERING, Labelled, Request, path_of
from emberboost.evaluation.outcomes import SURVIVAL
from emberboost.evaluation.record import recorded
from emberboost.report.drawing import styled
from emberboost.report.features import feature_sections
from emberboost.report.making import making
from emberboost.report.page import Markup, figures, page, paragraph, section, table
from emberboost.report.quality import quality_figures
from emberboost.report.survival import survival_figure
from emberboost.report.weaknesses import drift, worst_segments

__all__ = ["write_report"]

_SAMPLE_ROWS = 50_000  # For segments and drift.
_SEGMENTED, _WATCHED = 20, 200  # How many of the most important features are searched for segments, and for drift.
_UNLABELLED = "These rows have no target, so the page cannot say how good the model is. Name the target column."


class Rows(NamedTuple):
    name: str
    table: Table


def write_report(
    model: Any,
    data: Any,
    target: Any = None,
    path: FilePath = "report.html",
    *,
    reference: Any = None,
    threshold: float | None = None,
    **options: Any,
) -> None:
    """Write a page that shows how good a model is on these rows, what drives it, and where it is weak.

    reference: earlier rows, such as the training data, to measure drift against. The rest is as for `evaluate`.
    """
    check_report_path(path)
    for given in map(path_of, (model, data, reference)):
        if given is not None and os.path.exists(given) and os.path.exists(path) and os.path.samefile(given, path):
            raise InputError(f"Writing to {os.fspath(path)} would destroy an input of the report. Choose another name.")
    request, labelled, earlier = Request(model, target=target, **options), None, None
    source = request.open(data)
    if threshold is not None or request.given or request.has_target(source):
        labelled = request.labelled(source, path_of(data))
    else:
        log.warning(_UNLABELLED)
    if reference is not None:
        earlier = Rows(_name_of(reference, "the reference"), request.features(request.open(reference)))
    rows = Rows(_name_of(data, "the data"), request.features(source) if labelled is None else labelled.table)
    save_page(path, request.booster, rows, labelled, earlier, threshold, request.options)


def check_report_path(path: FilePath) -> None:
    checked_suffix(path, "the report", [".html", ".htm"])


def _name_of(data: Any, otherwise: str) -> str:
    return os.path.basename(os.path.normpath(path_of(data) or otherwise))


def save_page(
    path: FilePath,
    booster: Booster,
    rows: Rows,
    labelled: Labelled | None,
    reference: Rows | None,
    threshold: float | None,
    options: Mapping[str, Any],
    caveat: str = "",
) -> None:
    target = (labelled and labelled.target_name) or recorded(booster).get("target")
    shown = _sample(rows.table, SHAP_ROWS)
    has_shap = all(tree.linear is None for tree in booster._forest.trees)
    shap = shap_values(booster, shown, **options)[..., :-1] if has_shap else None
    sizes = booster.feature_importance("gain") if shap is None else np.abs(shap).mean(axis=(0, 1))
    by_size = np.argsort(-sizes, kind="stable").tolist()
    used = [feature for feature in by_size if feature not in booster.schema.unused]
    with styled():
        sections = (
            [paragraph(_UNLABELLED, "unclear")]
            if labelled is None
            else [*_verdict(labelled, rows.name, threshold, options)]
        )
        sections[1:1] = [paragraph(caveat, "unclear")] * bool(caveat)
        sections += feature_sections(booster, shown, shap)
        if labelled is not None:
            weighed = np.flatnonzero(labelled.outcomes.weight)
            few = weighed[sample(len(weighed), rows.table.n_features, _SAMPLE_ROWS)]
            block = to_host(rows.table.take(labelled.rows[few]))
            sections.append(worst_segments(booster.schema, used[:_SEGMENTED], block, labelled.outcomes.take(few)))
        if reference is not None:
            blocks = [_sample(x.table, _SAMPLE_ROWS) for x in (reference, rows)]
            predictions = [_one_prediction(booster, block, options) for block in blocks]
            sections.append(drift(booster.schema, used[:_WATCHED], blocks, predictions, reference.name))
        sections.append(making(booster))
    write_text_file(path, page(f"Model of {target}" if target else "Model report", sections), "the report")


def _sample(rows: Table, most: int) -> NDArray[Any]:
    return to_host(rows.take(sample(rows.n_rows, rows.n_features, most)))


def _one_prediction(booster: Booster, block: NDArray[Any], options: Mapping[str, Any]) -> NDArray[Any]:
    """The likeliest of several classes, or the first output."""
    values = booster.predict(block, init_score=0, **options).reshape(len(block), -1)
    return values.argmax(axis=1) if booster._forest.classes and values.shape[1] > 1 else values[:, 0]


def _verdict(labelled: Labelled, name: str, threshold: float | None, options: Mapping[str, Any]) -> Iterator[Markup]:
    evaluation = judge(labelled, threshold)
    yield paragraph(evaluation.sentence(), "unclear" if labelled.is_training else evaluation.verdict)
    if labelled.is_training:
        yield paragraph(FLATTERING, "worse")
    yield paragraph(
        f"Measured on {count(evaluation.n_rows, 'row')} of {name}. The baseline is the best single prediction for all "
        f"of them, and the intervals come from the bootstrap. {evaluation.cut()}"
    )
    yield table(evaluation.table())
    if evaluation.segments:
        yield table(evaluation.segment_table())
    if evaluation.task == SURVIVAL:
        parts = [("", [survival_figure(labelled, options)])]
    else:
        parts = list(quality_figures(labelled.outcomes, 0.5 if threshold is None else threshold))
    yield section("How good the predictions are", *(x for remark, drawn in parts for x in (remark, figures(drawn))))
