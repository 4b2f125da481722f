"""The scikit-learn estimator of the time to an event."""

from __future__ import annotations

from typing import Any, Self

from emberboost.api import survival
from emberboost.api.estimators.self_stopping import SelfStopping
from emberboost.base.errors import InputError


class SurvivalRegressor(SelfStopping):
    """Predicts who has an event sooner, and when, from rows of which some have not had it yet. It stops by itself.

    objective: "cox", or "aft" with `aft_loss_distribution`.
    kwargs: LGBMModel's parameters, or any of `train`. `n_estimators` is the most rounds to try.
    """

    _kind = "survival estimator"

    def __init__(self, objective: str = "cox", **kwargs: Any) -> None:
        super().__init__(objective=objective, **kwargs)

    def fit(  # type: ignore[override]
        self,
        X: Any,
        time: Any = None,
        event: Any = None,
        sample_weight: Any = None,
        *,
        y: Any = None,
        groups: Any = None,
    ) -> Self:
        """`event` is 1 where the event happened at `time`, and 0 where the row was still waiting then.

        Without it, `time` or `y` holds both: as scikit-survival's structured array, or as two columns.
        `groups` has an id for each row, such as its customer's. The fit then stops on whole groups.
        """
        outcomes = _times_and_events(time, event, y)
        return self._fit_with(
            X, lambda rows, params: survival.fit_survival(rows, *outcomes, params, sample_weight, groups)
        )

    def predict(self, X: Any) -> Any:  # type: ignore[override]
        """Each row's risk: higher is sooner."""
        return self._predict_with(survival.risk, X)

    def predict_survival_function(self, X: Any, times: Any) -> Any:
        """An array [row, time] of the chance that the event has not happened by then."""
        return self._predict_with(survival.survival_function, X, times)

    def score(self, X: Any, time: Any = None, event: Any = None, sample_weight: Any = None, *, y: Any = None) -> float:
        """The concordance of the risks: 0.5 is chance, and 1 a perfect order."""
        return survival.concordance(*_times_and_events(time, event, y), self.predict(X), sample_weight)


def _times_and_events(time: Any, event: Any, y: Any) -> tuple[Any, Any]:
    if time is not None and y is not None:
        raise InputError("y is another name for time. Pass one of them.")
    time = y if time is None else time
    return survival.split_outcomes(time) if event is None else (time, event)
