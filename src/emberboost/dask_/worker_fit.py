"""One worker's part of a fit. Every worker gets the same calls, and grows the same trees."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from emberboost.api.bins import Bins
from emberboost.api.continuing import continued_schema
from emberboost.api.dataset_params import DATASET_PARAMS, only, resolve_for_binning
from emberboost.api.functions import Function, read_results
from emberboost.api.session import Session
from emberboost.base.errors import InputError
from emberboost.boosting.evaluation import EvalResult
from emberboost.dask_.allreduce import DaskCollective
from emberboost.dask_.connections import Timeout
from emberboost.dask_.devices import GpuChoice, choose_devices
from emberboost.dask_.partitions import Fields, Piece
from emberboost.dask_.schemas import agree_on_schema
from emberboost.dask_.shares import Share, SharedDataset
from emberboost.data import Schema
from emberboost.data.table import SparseTable, Table
from emberboost.model import Forest, Tree
from emberboost.params import overlay, without

Changes = dict[int, dict[str, Any]]  # To the parameters, before the round of this number.


@dataclass(frozen=True)
class Job:
    """All of a fit but its rows. Set 0 is the training set."""

    params: dict[str, Any]
    gpus: GpuChoice
    feature_name: Any
    categorical_feature: Any
    earlier_kinds: dict[str, str]
    offset: str | None  # The column that was named as the init_score.
    preparations: list[Callable[[Fields], Fields] | None]  # For each set.
    measured: list[int]  # The sets to evaluate after each round.
    feval: list[Function]
    init_forest: Forest | None


@dataclass(frozen=True)
class Round:
    trees: dict[int, Tree]  # Those that are new or changed, by their place in the forest.
    state: dict[str, np.ndarray]
    is_finished: bool
    results: dict[int, tuple[list[EvalResult], list[EvalResult]]]  # By set: the built-in metrics', and the user's.


def _count_cells(table: Table) -> float:
    """Rows that are on a GPU already should stay there, however few."""
    if table.on_device:
        return np.inf
    return len(table.values) if isinstance(table, SparseTable) else table.n_rows * table.n_features


def _describe(schema: Schema) -> str:
    """Stored checkpoints hold a digest of this text, so it must not follow the schema's own format."""
    fields = ("feature_names", "categorical", "kinds", "labels", "column_names", "unplaced_labels")
    return json.dumps({"version": 1} | {name: getattr(schema, name) for name in fields}, separators=(",", ":"))


class WorkerFit:
    def __init__(self, pieces: list[list[Piece]], collective: DaskCollective, n_threads: int, timeout: Timeout) -> None:
        self._pieces, self._collective, self._n_threads, self._timeout = pieces, collective, n_threads, timeout
        self._n_rounds = 0

    def run(self, job: Callable[..., Any]) -> Any:
        """For an interface that brings its own loop."""
        return job(self._pieces, self._collective, self._n_threads, self._timeout)

    def start(self, job: Job) -> tuple[Forest, str] | None:
        """Bin the rows. The first worker returns the forest so far, and a digest of the data."""
        from emberboost.binning.binned_set import BinnedSet

        shares = [Share(own, self._collective, f) for own, f in zip(self._pieces, job.preparations, strict=True)]
        train = shares[0]
        columns = job.feature_name, job.categorical_feature, job.earlier_kinds
        schema = replace(agree_on_schema(train.sources, train.collective, *columns), offset=job.offset)
        if job.init_forest is not None:
            schema = continued_schema(job.init_forest, schema)
        tables = [share.table(schema) for share in shares]

        params = resolve_for_binning(job.params, schema.feature_names)
        work = float(np.mean(self._collective.gather(_count_cells(tables[0])))) * params.num_iterations
        given = overlay(job.params, choose_devices(params, job.gpus, work, self._n_threads, self._collective))
        params = resolve_for_binning(given, schema.feature_names)

        bins = Bins.build(tables[0], schema, params, train.collective)
        train_set = SharedDataset(train, tables[0], bins, only(given, DATASET_PARAMS))
        self._job, self._session = job, Session(given, train_set, job.init_forest)
        for share, table in zip(shares[1:], tables[1:], strict=True):
            binned = BinnedSet.build(table, schema, params, reference=bins.binned)
            self._session.add_validation(SharedDataset(share, table, replace(bins, binned=binned), {}))
        digest = hashlib.sha256(repr((_describe(schema), bins.binned.feature_infos)).encode())
        for share, table in zip(shares, tables, strict=True):
            digest.update(share.fingerprint(table))
        return None if self._collective.rank else (self._session.trainer.forest, digest.hexdigest())

    def catch_up(self, n_rounds: int, trees: list[Tree], state: dict[str, np.ndarray], changes: Changes) -> None:
        """Go to where an earlier attempt was after `n_rounds`."""
        trainer = self._session.trainer
        trainer.keeps_level = bool(state.get("level", np.empty(0)).any())  # An old checkpoint's fit kept none.
        can_skip = trainer.can_skip_rounds and not any("cegb" in name for own in changes.values() for name in own)
        # The first trees hold the start score, which the scores got apart: it would round differently.
        for _ in range(min(n_rounds, 1) if can_skip else n_rounds):
            self._update(changes)
        if self._n_rounds < n_rounds:
            merged: dict[str, Any] = {}
            for number in range(self._n_rounds, n_rounds):
                merged = overlay(merged, changes.get(number, {}))
            self._reset(merged)
            trainer.skip_to(trees, state)
            self._n_rounds = n_rounds

    def advance(self, n_rounds: int, changes: Changes) -> tuple[list[Round], int]:
        """Run some rounds. Return them, from the first worker only, and the bytes that this worker sent in them."""
        trainer, rounds, sent = self._session.trainer, [], self._collective.n_bytes_sent
        for _ in range(n_rounds):
            before = list(trainer.forest.trees)
            is_finished = self._update(changes)
            results = {index: self._evaluate(index) for index in self._job.measured}
            if self._collective.rank == 0:
                first = 0 if trainer.params.boosting == "dart" else len(before)
                trees = enumerate(trainer.forest.trees[first:], first)
                new = {place: tree for place, tree in trees if place >= len(before) or tree is not before[place]}
                rounds.append(Round(new, trainer.shared_state(), is_finished, results))
        return rounds, self._collective.n_bytes_sent - sent

    def _update(self, changes: Changes) -> bool:
        self._timeout.check()
        self._reset(changes.get(self._n_rounds, {}))
        self._n_rounds += 1
        is_idle = self._session.objective and not self._session.datasets[0].num_data()
        return self._session.update((lambda scores, data: (scores, scores)) if is_idle else None)

    def _reset(self, changes: dict[str, Any]) -> None:
        if changes:
            self._session.reset(without(changes, "device_type"))

    def _evaluate(self, index: int) -> tuple[list[EvalResult], list[EvalResult]]:
        """A user's metric sees each worker's rows apart. Its values are averaged by the weight of those rows."""
        session, dataset = self._session, self._session.datasets[index]
        built_in, own = session.evaluate(index, "", None), []
        if not self._job.feval:
            return built_in, []
        weight = dataset.num_data() if (weights := dataset.get_weight()) is None else weights.sum(dtype=np.float64)
        for function in self._job.feval if weight else ():
            own += read_results(function(*session._arguments(function, index, raw=False)), "")
        workers = [(results, weight) for results, weight in self._collective.gather((own, weight)) if weight]
        if len({tuple(result.metric_name for result in results) for results, _ in workers}) > 1:
            raise InputError("A custom metric gave different names on different workers. It must give the same.")
        averaged = []
        for same in zip(*(results for results, _ in workers), strict=True):
            values = [result.metric_value for result in same]
            mean = values[0] if len(set(values)) == 1 else np.average(values, weights=[w for _, w in workers])
            averaged.append(EvalResult("", same[0].metric_name, float(mean), same[0].maximize))
        return built_in, averaged
