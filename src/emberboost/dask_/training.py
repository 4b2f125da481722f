"""`train` on Dask."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, cast

from emberboost.api.booster import Booster
from emberboost.api.callbacks import Callback, LogEvaluation, RecordEvaluation
from emberboost.api.dataset import Dataset
from emberboost.api.dataset_params import DATASET_PARAMS, only
from emberboost.api.functions import Metrics, as_list
from emberboost.api.predicting import default_device
from emberboost.api.progress import Progress
from emberboost.api.rounds import (
    earlier_kinds,
    gather_callbacks,
    read_init_model,
    settle_rounds,
    warn_about_command_params,
)
from emberboost.api.session import Session
from emberboost.api.training import BoosterFit, name_sets
from emberboost.base import log
from emberboost.base.archive import Archive
from emberboost.boosting.checkpoints import Checkpoint, Subject
from emberboost.boosting.stopping import EarlyStopping
from emberboost.dask_.cluster import Cluster
from emberboost.dask_.devices import CLUSTER_PARAMS, GpuChoice
from emberboost.dask_.partitions import Rows, load
from emberboost.dask_.session import ClusterSession
from emberboost.dask_.worker_fit import Job
from emberboost.data.inference import is_auto
from emberboost.params import lookup, overlay, setting, without
from emberboost.params.resolve import apply_verbosity


class ClusterCheckpoint(Checkpoint):
    """Holds no scores, which the workers work out from the trees. So it is small, and fits any partitions."""

    archive = Archive("Dask checkpoint", version=2)

    def digest_data(self, subject: Subject) -> str:
        return str(subject.trainer.digest)


# These only watch, or end the fit.
_ONLOOKERS = (LogEvaluation, RecordEvaluation, EarlyStopping, Progress, ClusterCheckpoint)


def train(
    params: Mapping[str, Any],
    train_set: Dataset,
    num_boost_round: int = 100,
    valid_sets: Dataset | Sequence[Dataset] | None = None,
    valid_names: str | Sequence[str] | None = None,
    feval: Metrics = None,
    init_model: Any = None,
    *,
    callbacks: Iterable[Callback] | None = None,
    client: Any = None,
) -> Booster:
    """As `emberboost.train`, for Datasets of Dask Arrays or DataFrames. The trees are those of one process.

    Callbacks run here. A Python objective or metric runs on each worker, with that worker's rows; a metric's values
    are averaged by the weight of those rows.
    client: a `distributed.Client`, or None for the current one.
    """
    named_sets = name_sets(train_set, valid_sets, valid_names)
    fit = ClusterFit(client, params, train_set, [dataset for _, dataset in named_sets])
    return fit.run(settle_rounds(params, num_boost_round), named_sets, feval, init_model, callbacks)


class ClusterFit:
    """Making one computes the sets' partitions, so that an estimator can look at the labels before it runs."""

    def __init__(self, client: Any, params: Mapping[str, Any], train_set: Dataset, valid_sets: list[Dataset]) -> None:
        self._gpus = GpuChoice.read(params)
        self.cluster = Cluster(client, setting(params, "time_out"))
        self.datasets = [train_set, *(dataset for dataset in valid_sets if dataset is not train_set)]
        self.sets: list[Rows] = load(self.cluster, self.datasets)

    def run(
        self,
        params: dict[str, Any],
        named_sets: list[tuple[str, Dataset]],
        feval: Metrics,
        init_model: Any,
        callbacks: Iterable[Callback] | None,
    ) -> Booster:
        train_set = self.datasets[0]
        params = without(params, *CLUSTER_PARAMS)
        given = overlay(without(only(train_set.params or {}, DATASET_PARAMS), *CLUSTER_PARAMS), params)
        warn_about_command_params(params, init_model is not None)
        callbacks = [
            ClusterCheckpoint(callback.path, callback.period) if isinstance(callback, Checkpoint) else callback
            for callback in gather_callbacks(callbacks, params)
        ]
        apply_verbosity(given)
        training_names = [name for name, dataset in named_sets if dataset is train_set]
        categorical = train_set.categorical_feature
        if is_auto(categorical):
            categorical = lookup(given, "categorical_feature", "auto")
        job = Job(
            params=given,
            gpus=self._gpus,
            feature_name=train_set.feature_name,
            categorical_feature=categorical,
            earlier_kinds=earlier_kinds(callbacks),
            offset=train_set.init_score if isinstance(train_set.init_score, str) else None,
            preparations=[rows.prepare for rows in self.sets],
            measured=list(range(not training_names, len(self.sets))),
            feval=as_list(feval),
            init_forest=read_init_model(init_model),
        )
        runs_ahead = all(type(callback) in _ONLOOKERS for callback in callbacks)
        session = ClusterSession(self.cluster, self.sets, job, list(self.datasets), runs_ahead)
        booster = None
        try:
            session.open()
            public = {"objective": "none"} if session.params.objective == "custom" else {}
            booster = Booster._around(session.trainer.forest, overlay(session.given, public))
            booster._session, booster._device = cast(Session, session), default_device(params)
            booster.name_valid_sets = [name for name, dataset in named_sets if dataset is not train_set]
            booster.set_train_data_name(training_names[-1] if training_names else "training")
            BoosterFit(booster, params, bool(training_names), feval, callbacks).run().finish()
        finally:
            session.close()
            if booster is not None:
                booster.free_dataset()
        if n_rounds := session.n_rounds_run:
            log.debug(
                f"A round took {1000 * session.seconds_in_rounds / n_rounds:.2f} ms. "
                f"The workers sent {session.n_bytes_sent // n_rounds} bytes a round in all."
            )
        return booster
