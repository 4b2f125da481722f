"""A fit that runs on workers, as the client's Booster sees it.

The client keeps a copy of the trees and of the little else that later rounds depend on. That is a checkpoint of every
round: when a worker is lost, the rows are placed again and the workers catch up, and callbacks notice nothing.
"""

from __future__ import annotations

import json
from collections import deque
from collections.abc import Callable, Mapping
from time import monotonic
from typing import Any, NoReturn, TypeVar

import numpy as np

from emberboost.api.functions import Function, Metrics, as_list
from emberboost.base import log
from emberboost.base.errors import InputError, LightGBMError
from emberboost.boosting.evaluation import EvalResult
from emberboost.dask_.attempt import Attempt
from emberboost.dask_.cluster import Cluster
from emberboost.dask_.connections import WorkerLostError
from emberboost.dask_.partitions import Rows, place
from emberboost.dask_.worker_fit import Changes, Job, Round
from emberboost.model import Forest, Tree
from emberboost.params import Params, overlay, resolve_params, to_saved

MOST_FRUITLESS_ATTEMPTS = 4
SECONDS_AHEAD = 1.0  # Of rounds in one call. Early stopping wastes half of that on average.
FIRST_ROUNDS_AHEAD = 8

Result = TypeVar("Result")


def _unsupported(action: str) -> Callable[..., NoReturn]:
    def refuse(*arguments: Any) -> NoReturn:
        raise InputError(f"A callback cannot {action} in a fit on Dask. Do it to the finished model.")

    return refuse


class Mirror:
    """Stands in for the GBDT: the workers' state after the rounds that the client has seen."""

    rollback = _unsupported("roll back a round")

    def __init__(self, forest: Forest, digest: str) -> None:
        self.forest = forest
        self.digest = digest  # Of the data.
        self.n_rounds = 0
        self.state: dict[str, np.ndarray] = {}
        self.changes: Changes = {}

    def add(self, new: Round) -> None:
        for place_in_forest, tree in new.trees.items():
            self.forest.trees[place_in_forest : place_in_forest + 1] = [tree]
        self.n_rounds, self.state = self.n_rounds + 1, new.state

    def snapshot(self) -> dict[str, np.ndarray]:
        changes = [[n, {k: v for k, v in own.items() if not callable(v)}] for n, own in self.changes.items()]
        text = json.dumps([self.n_rounds, changes], default=lambda value: np.asarray(value).tolist())
        return self.state | {"rounds": np.frombuffer(text.encode(), np.uint8)}

    def restore(self, trees: list[Tree], arrays: dict[str, np.ndarray]) -> None:
        try:
            n_rounds, changes = json.loads(arrays["rounds"].tobytes())
            self.n_rounds, self.changes = int(n_rounds), {int(n): dict(own) for n, own in changes}
        except (KeyError, TypeError, ValueError, OverflowError, RecursionError):
            raise InputError(
                "The checkpoint is damaged: its rounds are not listed. Delete it to start afresh."
            ) from None
        self.forest.trees, self.state = trees, {name: array for name, array in arrays.items() if name != "rounds"}


class ClusterSession:
    """Offers what a Booster asks of a Session."""

    add_validation = _unsupported("add a validation set")
    replace_set = _unsupported("replace a set")
    set_leaf_output = _unsupported("change a leaf")
    params: Params
    given: dict[str, Any]
    trainer: Mirror
    has_own_gradients = False  # So that the Booster leaves it to `update` to refuse another objective.

    def __init__(self, cluster: Cluster, sets: list[Rows], job: Job, datasets: list[Any], runs_ahead: bool) -> None:
        """With `runs_ahead`, no callback changes the fit, so workers need not wait for the client after each round."""
        self._cluster, self._sets, self._job, self.datasets = cluster, sets, job, datasets
        self._runs_ahead, self._n_ahead = runs_ahead, FIRST_ROUNDS_AHEAD if runs_ahead else 1
        self._attempt: Attempt | None = None
        self._is_caught_up = False
        self._logged: set[tuple[str, str]] = set()  # While starting, which a lost worker makes the others do again.
        self._unseen: deque[Round] = deque()
        self._results: dict[int, tuple[list[EvalResult], list[EvalResult]]] = {}
        self.digest = ""
        self.n_bytes_sent = self.n_rounds_run = 0  # By all workers, in rounds.
        self.seconds_in_rounds = 0.0

    def open(self) -> None:
        self._persist(lambda: None)
        schema = self.trainer.forest.schema
        self.given = overlay(self._job.params, {"categorical_column": list(schema.categorical) or None})
        self.given = {name: value for name, value in self.given.items() if value is not None}
        self.reset({})

    def close(self) -> None:
        attempt, self._attempt, self._is_caught_up = self._attempt, None, False
        if attempt:
            attempt.close()

    def update(self, objective: Function | None) -> bool:
        if objective is not None:
            _unsupported("pass another objective")()
        if not self._unseen:
            try:
                self._persist(self._advance)
            except Exception as error:
                if self._n_ahead == 1 or type(error) is LightGBMError:  # That is the cluster's, and no round's.
                    raise
                # Callbacks must see the rounds before the fault, and may stop the fit in one of them.
                self.close()
                self._runs_ahead, self._n_ahead = False, 1
                self._persist(self._advance)
        new = self._unseen.popleft()
        self.trainer.add(new)
        self._results = new.results
        return new.is_finished

    def evaluate(self, index: int, name: str, feval: Metrics) -> list[EvalResult]:
        if index not in self._results or as_list(feval) not in ([], self._job.feval):
            raise InputError("On Dask, only the fit's own valid_sets and metrics are measured, after each round.")
        built_in, custom = self._results[index]
        return [EvalResult(name, *result[1:]) for result in built_in + (custom if feval else [])]

    def reset(self, changes: Mapping[str, Any]) -> None:
        mirror, given = self.trainer, overlay(self.given, changes)
        fixed = {"metric": self.params.metric} if changes else {}
        params = resolve_params(overlay(fixed, given), mirror.forest.schema.feature_names, warn=False)
        if changes:
            if params.device_type != self.params.device_type:
                raise InputError("Cannot change device_type during training")
            mirror.changes[mirror.n_rounds] = overlay(mirror.changes.get(mirror.n_rounds, {}), changes)
        self.given, self.params, mirror.forest.parameters = given, params, to_saved(params)

    def _persist(self, action: Callable[[], Result]) -> Result:
        """Do something on the workers, starting them first, and again whenever one is lost."""
        for attempt in range(1, MOST_FRUITLESS_ATTEMPTS + 1):
            try:
                if not self._attempt:
                    self._start()
                return action()
            except WorkerLostError as error:
                self._cluster.has_lost_a_worker = True
                self.close()
                if attempt == MOST_FRUITLESS_ATTEMPTS:
                    raise LightGBMError(
                        f"{attempt} attempts in a row lost a worker, so the fit gives up. {error} Look at the "
                        "workers' logs: the usual cause is too little memory."
                    ) from error
                log.warning(f"{error} Going on after round {self.trainer.n_rounds if self.digest else 0}.")
        raise AssertionError

    def _start(self) -> None:
        self._attempt = Attempt(self._cluster, place(self._cluster, self._sets))
        self._attempt.open()
        forest, digest = self._call("start", self._job)[0]
        if not self.digest:
            self.trainer, self.digest = Mirror(forest, digest), digest
        elif digest != self.digest:
            raise LightGBMError(
                "A worker was lost, and its partitions held other rows when Dask computed them again. Make the data "
                "repeatable, as by writing it to Parquet and reading that."
            )

    def _advance(self) -> None:
        mirror = self.trainer
        if not self._is_caught_up and mirror.n_rounds:
            self._call("catch_up", mirror.n_rounds, mirror.forest.trees, mirror.state, mirror.changes)
        self._is_caught_up = True
        n_rounds = max(min(self._n_ahead, self._job.params["num_iterations"] - mirror.n_rounds), 1)
        started, changes = monotonic(), {mirror.n_rounds: mirror.changes.get(mirror.n_rounds, {})}
        replies = self._call("advance", n_rounds, changes)
        self._unseen += replies[0][0]
        self.n_bytes_sent += sum(n_bytes for _, n_bytes in replies)
        self.n_rounds_run += n_rounds
        self.seconds_in_rounds += (seconds := monotonic() - started)
        if self._runs_ahead:
            self._n_ahead = max(min(int(n_rounds * SECONDS_AHEAD / max(seconds, 1e-3)), 4 * n_rounds), 1)

    def _call(self, step: str, *arguments: Any) -> list[Any]:
        assert self._attempt
        replies = self._attempt.call(step, *arguments)
        first, *others = (messages for _, messages in replies)
        messages = first + [x for x in dict.fromkeys(x for own in others for x in own) if x not in first]
        if step == "advance":
            log.replay(messages)
        elif step == "start":
            log.replay([message for message in messages if message not in self._logged])
            self._logged.update(messages)
        return [result for result, _ in replies]
