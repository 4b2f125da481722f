"""A worker's side of a fit: the usual `train`, on matrices that know of the other workers."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from emberboost.base.errors import InputError
from emberboost.dask_.allreduce import DaskCollective
from emberboost.dask_.connections import Timeout
from emberboost.dask_.devices import GpuChoice, choose_devices
from emberboost.dask_.partitions import Piece
from emberboost.dask_.shares import Share
from emberboost.data.table import SparseTable
from emberboost.data.targets import Targets
from emberboost.params import resolve_params
from emberboost.xgboost import parameters
from emberboost.xgboost.booster import Booster
from emberboost.xgboost.callback import EvalsLog, TrainingCallback, TrainingCheckPoint
from emberboost.xgboost.config import config_context
from emberboost.xgboost.features import Features, joined, read_features
from emberboost.xgboost.matrix import BorrowingMatrix, engine_fields, mean_of
from emberboost.xgboost.sources import check_alike
from emberboost.xgboost.training import train


class ShareMatrix(BorrowingMatrix):
    """One worker's rows of a set, which may be none."""

    def __init__(self, pieces: list[Piece], collective: DaskCollective, max_bin: int | None = None, **options: Any):
        reading = options.get("missing"), options.get("enable_categorical", True)
        parts = [read_features(part, *reading) for piece in pieces for part in piece.parts]
        names = pieces[0].fields if pieces else ()
        fields: dict[str, Any] = {name: np.concatenate([piece.fields[name] for piece in pieces]) for name in names}
        super().__init__(_agreed(parts, collective), **fields, **options)
        self._pieces, self._own_max_bin = [replace(piece, parts=[]) for piece in pieces], max_bin
        self._collective = Share([replace(piece, fields={}) for piece in self._pieces], collective, None).collective

    def _max_bin(self, settings: parameters.Settings) -> int:
        return self._own_max_bin or settings["max_bin"]

    def _targets(self, settings: parameters.Settings, needs_label: bool) -> Targets:
        pieces, mean = [], None
        weighted = [piece.fields for piece in self._pieces if {"weight", "group"} <= piece.fields.keys()]
        of_queries = [own["weight"][np.cumsum(own["group"]) - own["group"]] for own in weighted]
        if weights := [own for worker in self._collective.gather(of_queries) for own in worker]:
            mean = mean_of(np.concatenate(weights))
        for number, piece in enumerate(self._pieces):
            fields = piece.fields | ({"weight": of_queries[number]} if of_queries else {})
            pieces.append(replace(piece, fields=engine_fields(piece.n_rows, fields, settings, needs_label, mean)))
        return Share(pieces, self._collective, None).targets


def _agreed(parts: list[Features], collective: DaskCollective) -> Features:
    """The parts as one table, with the same layout and the same category codes on every worker."""
    no_rows = [part.take(np.zeros(0, np.int64)) for part in parts]
    blanks = [blank for own in collective.gather(no_rows) for blank in own]
    for blank in blanks:
        check_alike(blank, blanks[0])
    labels = dict(blanks[0].labels)
    for feature, first in labels.items():
        if any(blank.labels[feature].tolist() != first.tolist() for blank in blanks):
            labels[feature] = np.unique(np.concatenate([x for blank in blanks if len(x := blank.labels[feature])]))
    parts = [part.recoded(labels) for part in parts or blanks[:1]]
    if any(isinstance(blank.table, SparseTable) for blank in blanks):
        parts = [replace(part, table=part.compressed()) for part in parts]
    return replace(joined(parts), types=blanks[0].types)


class _Watch(TrainingCallback):
    """Ends a fit whose client has gone."""

    def __init__(self, timeout: Timeout) -> None:
        self._timeout = timeout

    def before_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        self._timeout.check()
        return False


def _averaged(metric: Any, predictions: Any, data: ShareMatrix) -> list[tuple[str, float]]:
    weight = data.get_weight().sum(dtype=np.float64) if data.get_weight().size else data.num_row()
    returned = metric(predictions, data) if weight else []
    workers = data._collective.gather((dict(returned if isinstance(returned, list) else [returned]), weight))
    results, weights = zip(*(worker for worker in workers if worker[1]), strict=True)
    if any(own.keys() != results[0].keys() for own in results):
        raise InputError("A custom metric gave different names on different workers. It must give the same.")
    return [(name, np.average([own[name] for own in results], weights=weights)) for name in results[0]]


def train_share(
    params: list[tuple[str, Any]],
    sets: list[dict[str, Any]],
    evals: list[tuple[int, str]],
    options: dict[str, Any],
    config: dict[str, Any],
    pieces: list[list[Piece]],
    collective: DaskCollective,
    n_threads: int,
    timeout: Timeout,
) -> tuple[bytearray, EvalsLog] | None:
    """`sets` are the matrices' options, and `options` those of `train`. Only the first worker prints and saves."""
    data = [ShareMatrix(own, collective, **given) for own, given in zip(pieces, sets, strict=True)]
    is_first, history = collective.rank == 0, EvalsLog()
    callbacks = [own for own in options["callbacks"] or () if is_first or not isinstance(own, TrainingCheckPoint)]
    options = options | {"callbacks": [_Watch(timeout), *callbacks], "evals_result": history}
    options["verbose_eval"] = is_first and options["verbose_eval"]
    if options["custom_metric"]:
        options["custom_metric"] = partial(_averaged, options["custom_metric"])
    if options["obj"] and not data[0].num_row():
        options["obj"] = lambda scores, data: (scores, scores)
    with config_context(**config):
        wanted = resolve_params(parameters.device_params(Booster(params)._settings))
        table = data[0]._features.table
        cells = np.inf if table.on_device else table.n_rows * table.n_features
        work = float(np.mean(collective.gather(cells))) * options["num_boost_round"]
        own = choose_devices(wanted, GpuChoice(), work, n_threads, collective)
        device = ":".join(str(own[name]) for name in ("device_type", "gpu_device_id") if name in own)
        params = [*params, ("device", device), ("nthread", own["num_threads"])]
        booster = train(params, data[0], evals=[(data[number], name) for number, name in evals], **options)
    return (booster.save_raw(), history) if is_first else None
