"""Signs of life from a long fit."""

from __future__ import annotations

import sys
from time import monotonic
from typing import Any

from emberboost.api.callbacks import CallbackEnv
from emberboost.base import log
from emberboost.boosting.evaluation import describe

_SECONDS_BETWEEN_LINES = 10.0


class Progress:
    """A bar on a terminal or in a notebook; elsewhere a line in the log now and then."""

    order = 25
    before_iteration = False

    def __init__(self, delay: float) -> None:
        self.delay = delay
        self._bar: Any = None
        self._started = self._due = 0.0

    def __call__(self, env: CallbackEnv) -> None:
        now = monotonic()
        if not self._started:
            self._started, self._due = now, now + self.delay
        if now < self._due and (self._bar is None or env.iteration + 1 < env.end_iteration):
            return
        done, total = env.iteration + 1 - env.begin_iteration, env.end_iteration - env.begin_iteration
        scores = describe((env.evaluation_result_list or [])[-2:], show_stdv=False).replace("\t", ", ")
        if self._bar is None and _is_watched():
            from tqdm import tqdm

            self._bar = tqdm(total=total, initial=done, unit="round", dynamic_ncols=True)
        if self._bar is None:
            log.info(f"Round {done} of {total} after {now - self._started:.0f} s. {scores}".rstrip())
            self._due = now + _SECONDS_BETWEEN_LINES
        else:
            self._bar.set_postfix_str(scores, refresh=False)
            self._bar.update(done - self._bar.n)
            self._due = now + self._bar.mininterval

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
        self._bar, self._started = None, 0.0


def _is_watched() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


def progress(delay: float = 0.0) -> Progress:
    """Show progress once a fit has run for `delay` seconds. Unasked, it shows after 2 s unless verbosity is low."""
    return Progress(delay)
