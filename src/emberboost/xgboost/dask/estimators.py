"""The scikit-learn estimators, for Dask collections."""

from __future__ import annotations

from functools import partial
from typing import Any

from emberboost.dask_.cluster import find_client
from emberboost.xgboost.booster import Booster
from emberboost.xgboost.dask.predicting import map_partitions
from emberboost.xgboost.dask.training import DaskDMatrix, train
from emberboost.xgboost.sklearn import (
    XGBClassifier,
    XGBModel,
    XGBRanker,
    XGBRegressor,
    XGBRFClassifier,
    XGBRFRegressor,
)


class _OnDask(XGBModel):
    """Set `client` to use another than the current one. Predictions are lazy Dask Arrays."""

    _public_prefix = "xgboost.dask."
    _client: Any = None

    @property
    def client(self) -> Any:
        return find_client(self._client)

    @client.setter
    def client(self, client: Any) -> None:
        self._client = client

    def predict(self, X: Any, **options: Any) -> Any:  # type: ignore[override]
        return self._lazily("predict", X, **options)

    def apply(self, X: Any, iteration_range: Any = None) -> Any:
        return self._lazily("apply", X, iteration_range=iteration_range)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_client"}

    def _lazily(self, method: str, X: Any, base_margin: Any = None, **options: Any) -> Any:
        local = {"classifier": XGBClassifier, "ranker": XGBRanker}.get(str(self._kind), XGBRegressor)()
        local.__setstate__(self.__getstate__() | {"_Booster": Booster({"nthread": 1}, model_file=self.get_booster())})
        return map_partitions(partial(getattr(local, method), **options), X, base_margin, as_frame=False)

    def _new_matrix(self, X: Any, **arguments: Any) -> Any:
        return DaskDMatrix(self.client, X, **arguments)

    def _train(self, *arguments: Any, **options: Any) -> Booster:
        history = options.pop("evals_result")
        trained = train(self.client, *arguments, **options)
        history.update(trained["history"])
        return trained["booster"]


class DaskXGBRegressor(_OnDask, XGBRegressor):
    pass


class DaskXGBClassifier(_OnDask, XGBClassifier):
    def predict_proba(self, X: Any, **options: Any) -> Any:  # type: ignore[override]
        return self._lazily("predict_proba", X, **options)


class DaskXGBRanker(_OnDask, XGBRanker):
    pass


class DaskXGBRFRegressor(DaskXGBRegressor, XGBRFRegressor):
    pass


class DaskXGBRFClassifier(DaskXGBClassifier, XGBRFClassifier):
    pass
