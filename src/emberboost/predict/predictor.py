"""What `Booster.predict` asks for, in LightGBM's shapes."""

from __future__ import annotations

from dataclasses import replace
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from emberboost.base.device_arrays import copy_beside, to_host
from emberboost.base.errors import InputError
from emberboost.data.schema import Schema
from emberboost.data.table import SparseTable, Table
from emberboost.model.forest import Forest
from emberboost.model.narrowing import narrowed
from emberboost.objectives.link_kernels import SORTED
from emberboost.objectives.links import Link, link_from_text
from emberboost.params import Params
from emberboost.predict.deriving import DerivedTable, Stage, explain_columns
from emberboost.predict.scoring import Scorer
from emberboost.predict.shap.kernels import sort_outputs
from emberboost.predict.sparse import ChosenColumns, SparseJob
from emberboost.predict.stored import ChunkedRows, Summation
from emberboost.predict.streaming import choose_backend, stream
from emberboost.runtime.backend import Backend, Buffer, Job, Matrix
from emberboost.runtime.select import cpu_backend, with_cpu_fallback

if TYPE_CHECKING:
    from emberboost.predict.shap.explaining import Explainer

FEW_WALKS = 20_000  # Up to this many rows times trees take about a millisecond on one thread, with no preparation.
FEW_CELLS = 1 << 20
MIN_NARROWED_CELLS = 1 << 20  # A smaller sparse table is not worth narrowing the forest for: it is read in full.
STOPPABLE_OBJECTIVES = ("binary", "multiclass", "multiclassova", "multi:softmax", "lambdarank", "rank_xendcg")

_NO_LINK = Link()
_link_of = cache(link_from_text)
_summation_of = lru_cache(Summation)  # Laying a struct out takes longer than scoring a row.


class Predictor:
    """Predicts with a forest as it is at each call. Any number of threads may share one."""

    def __init__(self, forest: Forest) -> None:
        self.forest = forest
        self._scorer: Scorer | None = None
        self._explainer: tuple[object, Explainer] | None = None  # The latest, with what it was made for.
        self._narrow: tuple[object, Predictor, NDArray[np.int32]] | None = None
        self._wide: tuple[Predictor, Stage] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Predictor, (self.forest,)

    def predict(
        self,
        table: Table,
        params: Params,
        start_iteration: int = 0,
        num_iteration: int | None = -1,
        raw_score: bool = False,
        pred_leaf: bool = False,
        pred_contrib: bool = False,
        pred_interactions: bool = False,
        strict_device: bool = False,
        offsets: NDArray[np.float64] | None = None,
    ) -> Any:
        """A NumPy array, or a CuPy array for a table on a device. `offsets[row, output]` add to the raw scores.

        Small jobs run on the CPU, as does any job whose device is absent, unless `strict_device`.
        """
        is_explained = (pred_contrib or pred_interactions) and not pred_leaf
        if self.forest.derived:
            given = (start_iteration, num_iteration, raw_score, pred_leaf, pred_contrib, pred_interactions)
            rows = table if isinstance(table, DerivedTable) else self.with_derived(table, params)
            result = self._expanded()[0].predict(rows, params, *given, strict_device, offsets)
            if is_explained:
                result = explain_columns(result, self.forest.derived, rows.n_features, pred_interactions)
            return copy_beside(rows.table.block(0, 0), result) if rows.table.on_device else result
        self._check_width(table.n_features)
        if offsets is not None and not pred_leaf:
            whole = replace(params, pred_early_stop=False)  # Without its offset, a lead says nothing.
            asked = (start_iteration, num_iteration, True, False, pred_contrib, pred_interactions, strict_device)
            link = _NO_LINK if raw_score else _link_of(self.forest.objective)
            return self._offset(self.predict(table, whole, *asked), offsets, link, params, is_explained)
        if (
            isinstance(table, SparseTable)
            and table.n_rows * table.n_features >= MIN_NARROWED_CELLS
            and not is_explained
        ):
            narrow, used = self._narrowed()
            options = (start_iteration, num_iteration, raw_score, pred_leaf)
            return narrow.predict(ChosenColumns(table, used), params, *options, strict_device=strict_device)
        summation = self._summation(start_iteration, num_iteration, params if params.pred_early_stop else None)
        link = _NO_LINK if raw_score else _link_of(self.forest.objective)

        def attempt(params: Params) -> Any:
            if pred_leaf:
                return self._leaves(table, params, summation, strict_device)
            if is_explained:
                return self._explain(table, params, summation, link, pred_interactions, strict_device)
            return self._shaped(self._scores(table, params, summation, link, strict_device), link)

        return attempt(params) if table.on_device else with_cpu_fallback(params, attempt, not strict_device)

    def predict_row(
        self, x: NDArray[Any], start_iteration: int = 0, num_iteration: int | None = -1, raw_score: bool = False
    ) -> NDArray[np.float64]:
        """`predict` for a 2-D host array of one row or a few, with the least possible overhead."""
        self._check_width(x.shape[1])
        if self.forest.derived:
            wide, stage = self._expanded()
            return wide.predict_row(stage.apply(x, self.forest.input_schema), start_iteration, num_iteration, raw_score)
        link = _NO_LINK if raw_score else _link_of(self.forest.objective)
        scores = self._current().score_few(x, self._summation(start_iteration, num_iteration), link)
        return self._shaped(scores, link)

    def sparse_contributions(
        self,
        table: SparseTable,
        params: Params,
        start_iteration: int = 0,
        num_iteration: int | None = -1,
        strict_device: bool = False,
        raw_score: bool = False,
        offsets: NDArray[np.float64] | None = None,
    ) -> list[Any]:
        """SHAP values as a CSR matrix for each output. Unused features never take any memory."""
        import scipy.sparse

        self._check_width(table.n_features)
        narrow, used = self._narrowed()
        options: Any = {
            "raw_score": raw_score,
            "pred_contrib": True,
            "strict_device": strict_device,
            "offsets": offsets,
        }
        values = narrow.predict(ChosenColumns(table, used), params, start_iteration, num_iteration, **options)
        columns, shape = np.append(used, table.n_features), (table.n_rows, table.n_features + 1)
        parts = map(scipy.sparse.csr_matrix, np.split(values, self.forest.n_outputs, axis=1))
        return [scipy.sparse.csr_matrix((part.data, columns[part.indices], part.indptr), shape) for part in parts]

    def raw_scores(self, table: Table, params: Params) -> NDArray[np.float64]:
        """[output, row] on the host, from every round."""
        scores = to_host(self.predict(table, replace(params, pred_early_stop=False), raw_score=True))
        return np.ascontiguousarray(scores.reshape(-1, self.forest.n_outputs).T)

    def with_derived(self, table: Table, params: Params, schema: Schema | None = None) -> DerivedTable:
        """`schema` is the one that read the table, if that was not the forest's own."""
        self._check_width(table.n_features)
        return DerivedTable(table, self._expanded()[1], schema or self.forest.input_schema, params.num_threads)

    def _expanded(self) -> tuple[Predictor, Stage]:
        forest, latest = self.forest, self._wide
        if latest is None or latest[0].forest.trees is not forest.trees:
            latest = self._wide = Predictor(forest.expanded()), Stage(forest.derived, forest.n_features)
        return latest

    def _check_width(self, n_features: int) -> None:
        if n_features != len(self.forest.feature_infos):  # Kernels do not check their indices.
            raise InputError(f"The data has {n_features} features, but the model has {self.forest.n_features}.")

    def _current(self) -> Scorer:
        scorer = self._scorer
        if scorer is None or scorer.trees != self.forest.trees:
            scorer = self._scorer = Scorer(self.forest.trees)
        return scorer

    def _narrowed(self) -> tuple[Predictor, NDArray[np.int32]]:
        forest, latest = self.forest, self._narrow
        key = (forest.objective, forest.average_output, list(forest.trees))
        if latest is None or latest[0] != key:
            narrow, used = narrowed(forest)
            latest = self._narrow = (key, Predictor(narrow), used)
        return latest[1:]

    def _summation(self, start: int, count: int | None, stopping: Params | None = None) -> Summation:
        forest = self.forest
        rounds = forest.rounds(start, count)
        divisor = float(len(rounds) or 1) if forest.average_output else 1.0
        check_every, clear_lead = 0, 0.0
        if stopping is not None and forest.objective.partition(" ")[0] in STOPPABLE_OBJECTIVES:
            check_every, clear_lead = stopping.pred_early_stop_freq, float(stopping.pred_early_stop_margin)
            if clear_lead < 0:
                raise InputError(f"pred_early_stop_margin must be at least 0, not {clear_lead:g}.")
        return _summation_of(forest.n_outputs, rounds.start, len(rounds), check_every, clear_lead, divisor)

    def _shaped(self, scores: Any, link: Link) -> Any:
        """Flat [row, output] scores as users get them."""
        if link.picks_class:
            return scores.reshape(-1, self.forest.n_outputs).argmax(axis=1).astype(np.float64)
        return scores if self.forest.n_outputs == 1 else scores.reshape(-1, self.forest.n_outputs)

    def _offset(self, raw: Any, offsets: NDArray[np.float64], link: Link, params: Params, is_explained: bool) -> Any:
        """Raw scores or their explanations, with the offsets in the last value of each output, and then linked."""
        if offsets.size == 0:
            return raw if is_explained else self._shaped(raw.reshape(-1), link)
        values = np.ascontiguousarray(to_host(raw)).reshape(*offsets.shape, -1)
        values[..., -1] += offsets
        if not is_explained:
            backend = cpu_backend(params.num_threads)
            link.apply(backend, values.reshape(-1), *offsets.shape, by_row=True)
        elif link.kind == SORTED:
            values = np.take_along_axis(values, values.sum(axis=2, keepdims=True).argsort(axis=1, kind="stable"), 1)
        result = values.reshape(raw.shape) if is_explained else self._shaped(values.reshape(-1), link)
        return result if isinstance(raw, np.ndarray) else copy_beside(raw, result)

    def _scores(self, table: Table, params: Params, summation: Summation, link: Link, strict_device: bool) -> Any:
        scorer, n_outputs = self._current(), summation.n_outputs
        walks = table.n_rows * summation.n_rounds * n_outputs
        is_few = walks <= FEW_WALKS and table.n_rows * table.n_features <= FEW_CELLS
        if is_few and not table.on_device and (not strict_device or params.device_type in ("cpu", "auto")):
            return scorer.score_few(table.block(0, table.n_rows), summation, link)
        backend = choose_backend(table, params, walks, strict_device)

        def job(rows: Matrix, out: Buffer) -> None:
            scorer.score(backend, rows, summation, out)
            link.apply(backend, out, rows.n_rows, n_outputs, by_row=True)

        def sparse_job(rows: ChunkedRows, out: Buffer) -> None:
            scorer.score_sparse(backend, rows, summation, out)
            link.apply(backend, out, out.size // n_outputs, n_outputs, by_row=True)

        return _stream(backend, table, job, sparse_job, n_outputs, np.float64).reshape(-1)

    def _leaves(self, table: Table, params: Params, summation: Summation, strict_device: bool) -> Any:
        scorer, trees = self._current(), summation.trees
        backend = choose_backend(table, params, table.n_rows * len(trees), strict_device)
        return _stream(
            backend,
            table,
            lambda rows, out: scorer.locate(backend, rows, summation, out),
            lambda rows, out: scorer.locate_sparse(backend, rows, summation, out),
            len(trees),
            np.int32,
        )

    def _explain(
        self, table: Table, params: Params, summation: Summation, link: Link, in_pairs: bool, strict_device: bool
    ) -> Any:
        n_outputs, width = summation.n_outputs, table.n_features + 1
        n_splits = sum(len(tree.splits) for tree in self.forest.trees_of(summation.rounds))
        backend = choose_backend(table, params, table.n_rows * n_splits, strict_device)  # A split costs about a walk.
        explainer = self._explainer_for(backend, summation)
        explain = explainer.interactions if in_pairs else explainer.contributions
        size = n_outputs * width ** (1 + in_pairs)

        def job(rows: Matrix, out: Buffer) -> None:
            explain(backend, rows, out)
            if link.kind == SORTED:  # Each row's explanations must move with the scores that they add up to.
                scores = backend.empty(rows.n_rows * n_outputs, np.float64)
                self._current().score(backend, rows, summation, scores)
                backend.map(sort_outputs, rows.n_rows, scores, n_outputs, size // n_outputs, out, cost=size)

        try:
            values = _stream(backend, table, job, None, size, np.float64)
        except MemoryError as error:
            needed = f"{table.n_rows:,} rows of {size:,} values take {table.n_rows * size * 8 / 2**30:,.1f} GB"
            raise InputError(f"The explanations do not fit in memory: {needed}. Pass fewer rows at a time.") from error
        if not in_pairs:
            return values
        return values.reshape((-1, width, width) if n_outputs == 1 else (-1, n_outputs, width, width))

    def _explainer_for(self, backend: Backend, summation: Summation) -> Explainer:
        from emberboost.predict.shap.explaining import Explainer

        trees = self.forest.trees_of(summation.rounds)
        key, latest = (backend.memory, summation.divisor, trees), self._explainer
        if latest is None or latest[0] != key:
            explainer = Explainer(backend, trees, summation.n_outputs, self.forest.n_features, summation.divisor)
            latest = self._explainer = (key, explainer)
        return latest[1]


def _stream(backend: Backend, table: Table, job: Job, sparse_job: SparseJob | None, width: int, dtype: Any) -> Any:
    if isinstance(table, ChosenColumns):
        return table.stream(backend, job, sparse_job, width, dtype)
    return stream(backend, table, job, width, dtype)
