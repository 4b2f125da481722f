"""Steer a grower that takes a tree one split at a time, through mapped formulas."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from functools import partial

from emberboost.runtime.backend import Backend
from emberboost.tree.grower import Grower

MAX_QUEUED_STEPS = 256  # A larger tree is asked after each such batch whether it is done.


class SteppingGrower(Grower):
    _backend: Backend
    _is_steered: bool  # The host looks at the tree after every step, so nothing is recorded.
    _replays: dict[int, tuple[Callable[[], None], Callable[[], None]]]

    @abstractmethod
    def _open(self, tree: int) -> None: ...

    @abstractmethod
    def _step(self, tree: int) -> None: ...

    def _grow_tree(self, tree: int, max_steps: int) -> None:
        if self._is_steered:
            self._open(tree)
            while not self._is_done(tree):
                self._step(tree)
            return
        if tree not in self._replays:
            record = partial(self.record, self._backend)
            self._replays[tree] = record(self._open, tree), record(self._step, tree)
        open_tree, step = self._replays[tree]
        open_tree()
        for number in range(1, max_steps + 1):
            step()
            if number % MAX_QUEUED_STEPS == 0 and self._is_done(tree):
                break

    def _is_done(self, tree: int) -> bool:
        return bool(self._backend.download(self.growths, tree, tree + 1)["is_done"][0])
