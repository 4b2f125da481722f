"""A forked child has only the thread that forked. What other threads held must not make it wait for ever."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
import weakref
from collections.abc import Callable
from typing import TypeVar

from emberboost.base.errors import LightGBMError

Result = TypeVar("Result", covariant=True)
_locks: weakref.WeakSet[Lock] = weakref.WeakSet()


def in_forked_child(action: Callable[[], object]) -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=action)


class Lock:
    """A re-entrant lock. If another thread held it at a fork, what it guards may be half changed: the child raises."""

    def __init__(self, what: str) -> None:
        self._what, self._lock, self._is_lost = what, threading.RLock(), False
        _locks.add(self)

    def __enter__(self) -> None:
        if self._is_lost:
            raise LightGBMError(
                f"Another thread was using {self._what} when this process was forked. "
                "Let it finish before forking, or start workers with the 'spawn' method."
            )
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()


def _mark_lost_locks() -> None:
    for lock in _locks:
        if lock._lock.acquire(blocking=False):
            lock._lock.release()
        else:
            lock._is_lost = True


in_forked_child(_mark_lost_locks)


class cached_property(functools.cached_property[Result]):
    """Without the lock that Python 3.11 shares between all instances."""

    def __set_name__(self, owner: type, name: str) -> None:
        super().__set_name__(owner, name)
        self.lock = contextlib.nullcontext()
