"""Fitting many models on one table at once."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice, product
from typing import TYPE_CHECKING, Any

from emberboost.api.bins import Bins
from emberboost.api.booster import Booster
from emberboost.api.callbacks import Callback, RecordEvaluation
from emberboost.api.dataset import Dataset
from emberboost.api.dataset_params import DATASET_PARAMS, only
from emberboost.api.folds import given_folds, make_folds
from emberboost.api.functions import Metrics
from emberboost.api.rounds import close_callbacks, gather_callbacks, settle_rounds, warn_about_command_params
from emberboost.api.session import Session
from emberboost.api.training import BoosterFit, add_sets, name_sets
from emberboost.base.errors import InputError
from emberboost.boosting.checkpoints import Checkpoint
from emberboost.params import by_main_name, resolve_params, without

if TYPE_CHECKING:
    from emberboost.boosting.together import Together


def train_many(
    list_of_params: Iterable[Mapping[str, Any]],
    dataset: Dataset,
    num_boost_round: int = 100,
    valid_sets: Dataset | Sequence[Dataset] | None = None,
    valid_names: str | Sequence[str] | None = None,
    feval: Metrics = None,
    callbacks: Iterable[Callback] | Callable[[int], Iterable[Callback]] | None = None,
    folds: Any = None,
    seed: int = 0,
) -> list[Booster]:
    """Train a model for each dict of parameters, and return the Boosters in that order.

    Each is the very model that `train` gives for the same constructed Dataset, and stops early on its own.

    folds: a number of folds, pairs of row numbers (to train on, to measure on), or a scikit-learn splitter. Each dict
        then gives a Booster for each fold: number `i * n_folds + fold`. Its held-out rows are measured as "valid".
    seed: shuffles the rows into a number of folds, as in `cv`.
    callbacks: a list for all models, or a function from a Booster's number to that model's own list.
    The other arguments are `train`'s.
    """
    from emberboost.boosting.together import Together

    if isinstance(list_of_params, Mapping):
        raise TypeError("list_of_params must be a list of dicts, one for each model, not a dict.")
    if hasattr(callbacks, "before_iteration"):
        raise TypeError("callbacks must be a list, or a function from a model's number to a list, not one callback.")
    named_sets = name_sets(dataset, valid_sets, valid_names)
    if folds is not None and "valid" in dict(named_sets):
        raise InputError("A fold's held-out rows are measured as 'valid'. Give each of valid_sets another name.")
    settings = [settle_rounds(params, num_boost_round) for params in list_of_params]
    if not settings:
        return []
    for params in settings:
        warn_about_command_params(params, has_init_model=False)
    bins = _construct(dataset, settings)
    resolved = [resolve_params(params, bins.schema.feature_names, warn=False) for params in settings]
    sets = [(dataset, named_sets)]
    if folds is not None:
        if hasattr(folds, "__index__"):
            folds = make_folds(dataset, resolved[0].objective, folds, stratified=True, shuffle=True, seed=seed)
        parts = [(dataset.subset(kept), dataset.subset(held_out)) for kept, held_out in given_folds(folds, dataset)]
        sets = [
            (kept, [("valid", held_out), *((name, kept if data is dataset else data) for name, data in named_sets)])
            for kept, held_out in parts
        ]
    callbacks_of = callbacks if callable(callbacks) else _for_each_model(list(callbacks or ()))
    measures_training = any(data is dataset for _, data in named_sets)
    together = Together([params for params in resolved for _ in sets], bins.binned, measures_training)

    def fits() -> Iterator[BoosterFit]:
        for number, (params, (train_set, measured)) in enumerate(product(settings, sets)):
            own = gather_callbacks(callbacks_of(number), params, shows_progress=number % together.n_at_once == 0)
            booster = Booster._continuing(params, train_set, None, together)
            yield BoosterFit(booster, dict(params), add_sets(booster, measured), feval, own)

    return _run(fits(), together)


def _run(waiting: Iterator[BoosterFit], together: Together) -> list[Booster]:
    boosters: list[Booster] = []
    running: list[BoosterFit] = []
    try:
        while True:
            if 2 * len(running) <= together.n_at_once:  # Newcomers have the batches rebuilt, so they come in groups.
                for fit in islice(waiting, together.n_at_once - len(running)):
                    boosters.append(fit.model)
                    running.append(fit)
                    fit.resume()
            if not running:
                return boosters
            going = [fit for fit in running if not fit.is_over and fit.begin_round()]
            Session.update_all([fit.model._training() for fit in going], together)
            for fit in going:
                fit.end_round(fit.measure())
            for fit in [fit for fit in running if fit.is_over]:
                running.remove(fit)
                close_callbacks(fit.callbacks)
                fit.finish()
    finally:
        for fit in running:
            close_callbacks(fit.callbacks)


def _construct(dataset: Dataset, settings: list[dict[str, Any]]) -> Bins:
    """Bin the data once for all models."""
    wishes = [by_main_name(only(params, DATASET_PARAMS)) for params in settings]
    agreed = {name: value for name, value in wishes[0].items() if all(own.get(name) == value for own in wishes)}
    bins, _ = dataset._build(without(settings[0], *DATASET_PARAMS) | agreed)
    for number, params in enumerate(settings):
        if name := dataset._outdated_by(params):
            raise InputError(
                f"The models of train_many share one Dataset's bins, but item {number} of list_of_params asks for "
                f"another {name}. Give {name} to the Dataset, or call train_many once for each of its values."
            )
    return bins


def _for_each_model(shared: list[Callback]) -> Callable[[int], list[Callback]]:
    if any(isinstance(callback, RecordEvaluation | Checkpoint) for callback in shared):
        raise InputError(
            "Each model needs a record_evaluation or checkpoint of its own. Pass a function from the model's number "
            "to its callbacks, such as callbacks=lambda i: [record_evaluation(histories[i])]."
        )
    return lambda number: shared
