"""A set that is measured after every round is measured before anyone asks.

Its metrics then lie in the device's queue ahead of the next round, so reading them does not leave the device idle.
"""

from __future__ import annotations

from collections.abc import Callable

from emberboost.metrics import BoundMetric, Result
from emberboost.metrics.base import SummedMetric
from emberboost.runtime import Backend, Buffer


class Watch:
    def __init__(self, backend: Backend, metrics: list[BoundMetric], scores: Buffer) -> None:
        summed = [metric for metric in metrics if isinstance(metric, SummedMetric)]
        self._metrics = summed if len(summed) == len(metrics) else []  # Any other would wait for the device anyway.
        self._backend, self._scores = backend, scores
        self._replay: Callable[[], None] | None = None
        self._asked = (-1, -1)  # The trainer's last two versions whose results were wanted.
        self._queued: tuple[int, list[Callable[[], list[float]]]] = (-1, [])  # A version, and each metric's totals.

    def measure_ahead(self, version: int) -> None:
        metrics, scores = self._metrics, self._scores

        def queue() -> None:
            for metric in metrics:
                metric.add_up(scores)

        if metrics and self._asked == (version - 2, version - 1):
            self._replay = self._replay or self._backend.capture_graph(queue)
            self._replay()
            self._queued = (version, [metric.totals.take_later() for metric in metrics])

    def results(self, version: int) -> list[Result]:
        """Return this version's, or none if it was not measured ahead."""
        if version != self._asked[1]:
            self._asked = (self._asked[1], version)
        if version != self._queued[0]:
            return []
        pairs = zip(self._metrics, self._queued[1], strict=True)
        return [result for metric, fetch in pairs for result in metric.results(fetch())]
