"""Tell the user, once in a process, when compiling keeps them waiting."""

from __future__ import annotations

import contextvars
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from emberboost.base import log

PATIENCE = 1.0  # Seconds, of one compile or of many.
_waited = 0.0
_spoken = threading.Lock()  # Taken for good by the thread that speaks.


@contextmanager
def compiling(target: str, cached_seconds: float = 0.0) -> Iterator[None]:
    """A driver does not say what it has cached, so work that ends within `cached_seconds` is not counted."""
    global _waited
    if _spoken.locked() or log.verbosity() < 1:
        yield
        return
    timer = threading.Timer(max(PATIENCE - _waited, cached_seconds), contextvars.copy_context().run, (_speak, target))
    start = time.perf_counter()
    try:
        if not log.has_logger():  # A user's logger may belong to one thread.
            with suppress(RuntimeError):  # No thread can start while Python exits.
                timer.start()
        yield
    finally:
        timer.cancel()
    if (seconds := time.perf_counter() - start) > cached_seconds:
        _waited += seconds
        if _waited >= PATIENCE:  # A compiler that holds the GIL keeps the timer from running.
            _speak(target)


def _speak(target: str) -> None:
    if _spoken.acquire(blocking=False):
        log.progress(f"Compiling for {target}, which takes a few seconds. Later runs reuse what can be cached.")
