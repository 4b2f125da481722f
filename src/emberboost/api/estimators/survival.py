"""The scikit-learn estimator of the time to an event."""

from __future__ import annotations

from typing import Any, Self

import numpy as np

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
        self, X: Any, time: Any = None, event: Any = None, sample_weight: Any = None, *, y: Any = None
    ) -> Self:
        """`event` is 1 where the event happened at `time`, and 0 where the row was still waiting then.

        Without it, `time` or `y` holds both: as scikit-survival's structured array, or as two columns.
        """
        outcomes = _times_and_events(time, event, y)
        return self._fit_with(X, lambda rows, params: survival.fit_survival(rows, *outcomes, params, sample_weight))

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
    """Of two fields or columns, a boolean one is the event; otherwise the second is."""
    if time is not None and y is not None:
        raise InputError("y is another name for time. Pass one of them.")
    time = y if time is None else time
    if event is not None:
        return time, event
    both = np.asarray(time)
    fields = sorted(both.dtype.names or (), key=lambda name: both.dtype[name].kind == "b")
    if [both.dtype[name].kind == "b" for name in fields] == [False, True]:
        return both[fields[0]], both[fields[1]]
    if both.ndim == 2 and both.shape[1] == 2:
        is_event_first = len(both) > 0 and isinstance(both[0, 0], bool) and not isinstance(both[0, 1], bool)
        return (both[:, 1], both[:, 0]) if is_event_first else (both[:, 0], both[:, 1])
    raise InputError(
        "Survival needs times and events. Pass fit(X, time, event), two columns of them, or a structured array with "
        "a boolean field for the event and a field for the time."
    )
