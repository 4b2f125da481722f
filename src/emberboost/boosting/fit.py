"""A fit from its first round to its last: evaluation, callbacks, early stopping and checkpoints.

It works on binned data and targets, so any interface can call it:

    trainer = GBDT(params, binned, targets, schema)
    trainer.add_validation(other_binned, other_targets)
    fit = Fit(trainer, 100, [early_stopping(10), checkpoint(path)], measured={"valid": 1}).run()
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from emberboost.base.errors import InputError
from emberboost.boosting.checkpoints import Checkpoint, Subject
from emberboost.boosting.evaluation import EvalResult, with_distinct_names

if TYPE_CHECKING:
    from emberboost.boosting.gbdt import GBDT


@dataclass
class CallbackEnv:
    model: Any  # A Booster, or a CVBooster in cross-validation.
    params: dict[str, Any]
    iteration: int
    begin_iteration: int
    end_iteration: int
    evaluation_result_list: list[EvalResult] | None


# It runs after each round, or before it if its `before_iteration` is true. If its `is_replayed` is true, a resumed
# fit shows it the rounds before the checkpoint again.
Callback = Callable[[CallbackEnv], Any]


class EarlyStopException(Exception):
    """Raise this in a callback to end training. `best_iteration` counts from 0."""

    def __init__(self, best_iteration: int, best_score: Iterable[Any]) -> None:
        self.best_iteration = best_iteration
        self.best_score = [EvalResult(*result) for result in best_score or ()]
        super().__init__(best_iteration, self.best_score)


class Fit:
    """An interface with Python objectives or metrics of its own overrides `update` and `measure`."""

    def __init__(
        self,
        trainer: GBDT,
        n_rounds: int,
        callbacks: Iterable[Callback] = (),
        measured: Mapping[str, int] | None = None,
        params: dict[str, Any] | None = None,
        first_iteration: int | None = None,
    ) -> None:
        """`measured` names the trainer's sets by their numbers. Early stopping ignores the one named "train"."""
        self.trainers = [trainer]  # Several go through the rounds together in cross-validation.
        self.model: Any = trainer  # What callbacks are given, with `params`.
        self.params = params or {"boosting": trainer.params.boosting}
        self.measured = dict(measured or {})
        first = trainer.forest.n_rounds if first_iteration is None else first_iteration
        self.iterations = range(first, first + n_rounds)
        self.callbacks = sorted(callbacks, key=lambda callback: getattr(callback, "order", -1))
        self._before = [callback for callback in self.callbacks if getattr(callback, "before_iteration", False)]
        self._after = [callback for callback in self.callbacks if not getattr(callback, "before_iteration", False)]
        # The trainers' rounds after each iteration. One that finds no split adds none.
        self.sizes: list[list[int]] = []
        self.best = 0  # The iteration, from 1, that a callback chose; 0 if none did.
        self.results: list[EvalResult] = []  # Of that iteration, or else of the last.
        self.is_over = False

    def update(self) -> None:
        self.trainers[0].update()

    def measure(self) -> list[EvalResult]:
        evaluate = self.trainers[0].evaluate
        return [EvalResult(name, *result) for name, index in self.measured.items() for result in evaluate(index)]

    def subject(self) -> Subject:
        """Return what a checkpoint needs to know of this fit."""
        trainer = self.trainers[0]
        return Subject(trainer, lambda: trainer.params, lambda: [(s.binned, s.targets.host) for s in trainer.sets])

    def run(self) -> Self:
        self.resume()
        while not self.is_over:
            self.step()
        return self

    def step(self) -> None:
        if self.begin_round():
            self.update()
            self.end_round(self.measure())

    def begin_round(self) -> bool:
        """Return whether the callbacks let the trainers make another."""
        self._call(self._before, len(self.sizes), None)
        return not self.is_over

    def end_round(self, results: list[EvalResult]) -> None:
        """Show the callbacks the round that the trainers have just made."""
        self.sizes.append([trainer.forest.n_rounds for trainer in self.trainers])
        self.results = with_distinct_names(results)
        self._call(self._after, len(self.sizes) - 1, self.results)
        self.is_over = self.is_over or len(self.sizes) == len(self.iterations)

    def rounds_at(self, best: int, trainer: int = 0) -> int:
        """Return how many rounds a trainer had after an iteration, counted from 1; 0 if this fit did not run it."""
        step = best - 1 - self.iterations.start
        return self.sizes[step][trainer] if 0 <= step < len(self.sizes) else 0

    def resume(self) -> None:
        """Go to where the checkpoint is, if there is one."""
        checkpoints = [callback for callback in self._after if isinstance(callback, Checkpoint)]
        if len(checkpoints) > 1:
            raise InputError("A fit takes one checkpoint() callback, not several.")
        if not checkpoints:
            return
        before, after = ([c for c in own if getattr(c, "is_replayed", False)] for own in (self._before, self._after))
        history, sizes = checkpoints[0].resume(
            self.subject(), len(self.iterations), self.callbacks, lambda step: self._call(before, step, None)
        )
        self.sizes, self.is_over = [[size] for size in sizes], len(history) == len(self.iterations)
        for step, results in enumerate(history):
            if not self.best:
                self.results = results
                self._call(after, step, results)

    def _call(self, callbacks: list[Callback], step: int, results: list[EvalResult] | None) -> None:
        if not callbacks:
            return
        first, stop = self.iterations.start, self.iterations.stop
        env = CallbackEnv(self.model, self.params, first + step, first, stop, results)
        try:
            for callback in callbacks:
                callback(env)
        except EarlyStopException as chosen:
            self.best, self.results, self.is_over = chosen.best_iteration + 1, chosen.best_score, True
