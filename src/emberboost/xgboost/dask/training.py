"""The client's side of a fit."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from emberboost.base import log
from emberboost.base.errors import InputError
from emberboost.dask_.attempt import Attempt
from emberboost.dask_.cluster import Cluster
from emberboost.dask_.connections import WorkerLostError
from emberboost.dask_.partitions import as_array, load_values, place
from emberboost.dask_.session import MOST_FRUITLESS_ATTEMPTS
from emberboost.params import setting
from emberboost.xgboost.arguments import or_by_position
from emberboost.xgboost.booster import Booster
from emberboost.xgboost.config import get_config
from emberboost.xgboost.dask.worker import train_share
from emberboost.xgboost.matrix import OF_ROWS
from emberboost.xgboost.parameters import as_pairs

_OF_COLUMNS = ("missing", "feature_names", "feature_types", "feature_weights", "enable_categorical", "max_bin")
_WITHOUT_EFFECT = ("silent", "ref", "max_quantile_batches")  # A fit's other sets always get its bins.


class DaskDMatrix:
    """As a DMatrix, of Dask collections. Their partitions are computed at once, and stay on the workers.

    A ranking needs `qid`, and a weight for each row, of which a query's first counts.
    """

    def __init__(self, client: Any, data: Any, label: Any = None, **arguments: Any) -> None:
        given = {name: value for name, value in (arguments | {"label": label}).items() if value is not None}
        if unknown := given.keys() - {*OF_ROWS, *_OF_COLUMNS, *_WITHOUT_EFFECT, "qid", "group"}:
            raise TypeError(f"{type(self).__name__} takes no argument {min(unknown)!r}.")
        self._options = {name: given[name] for name in _OF_COLUMNS if name in given}
        self._values = {"data": data} | {name: given[name] for name in (*OF_ROWS, "group") if name in given}
        self._values |= {"query_ids": given["qid"]} if "qid" in given else {}
        self._cluster = Cluster(client, setting({}, "time_out"))
        [self._rows] = load_values(self._cluster, [self._values])

    def num_col(self) -> int:
        return int(self._values["data"].shape[1])

    def _classes(self) -> Any:
        found = self._rows.fields["label"].map(lambda part: np.unique(as_array(part)), self._cluster)
        return np.unique(np.concatenate(found))


class DaskQuantileDMatrix(DaskDMatrix):
    """Takes `max_bin` too."""


@or_by_position
def train(
    client: Any,
    params: Any,
    dtrain: DaskDMatrix,
    num_boost_round: int = 10,
    *,
    evals: Sequence[tuple[DaskDMatrix, str]] | None = None,
    obj: Any = None,
    early_stopping_rounds: int | None = None,
    xgb_model: Any = None,
    verbose_eval: bool | int | None = True,
    callbacks: Any = None,
    custom_metric: Any = None,
    maximize: bool | None = None,
) -> dict[str, Any]:
    """As `train` in one process. Return the "booster" and the "history" of its metrics.

    Callbacks, `obj` and `custom_metric` run on each worker, with its rows. A metric's values are averaged by the weight
    of those. If a worker is lost, the fit starts again.
    """
    sets = list(dict.fromkeys([dtrain, *(data for data, _ in evals or ())]))
    if strays := [type(data).__name__ for data in sets if not isinstance(data, DaskDMatrix)]:
        raise TypeError(f"Expecting a DaskDMatrix, not {strays[0]}.")
    params, cluster = as_pairs(params), Cluster(client, setting({}, "time_out"))
    if Booster(params)._settings["objective"].startswith("rank:") and any(x._rows.group_starts is None for x in sets):
        raise InputError("Ranking on Dask needs each row's query: pass qid.")
    options = {"num_boost_round": num_boost_round, "obj": obj, "custom_metric": custom_metric, "maximize": maximize}
    options |= {"early_stopping_rounds": early_stopping_rounds, "verbose_eval": verbose_eval, "callbacks": callbacks}
    options["xgb_model"] = None if xgb_model is None else Booster(model_file=xgb_model)
    named = [(sets.index(data), name) for data, name in evals or ()]
    job = partial(train_share, params, [data._options for data in sets], named, options, get_config())
    for n_left in reversed(range(MOST_FRUITLESS_ATTEMPTS)):
        attempt = None
        try:
            attempt = Attempt(cluster, place(cluster, [data._rows for data in sets]))
            attempt.open()
            (model, history), messages = attempt.call("run", job)[0]
            break
        except WorkerLostError as error:
            if not n_left:
                raise
            cluster.has_lost_a_worker = True
            log.caution(f"{error} The fit starts again.")
        finally:
            if attempt:
                attempt.close()
    log.replay(messages)
    return {"booster": Booster(params, model_file=model), "history": history}
