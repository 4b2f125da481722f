"""Which form of a GPU's stage a size calls for. All forms give the same trees."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_IS_ALL_LARGE = ContextVar("is_all_large", default=False)


def is_over(size: float, limit: float) -> bool:
    return size > (0 if _IS_ALL_LARGE.get() else limit)


@contextmanager
def as_if_large(is_on: bool = True) -> Iterator[None]:
    """Give small tables the forms for large ones, so that a short test reaches those."""
    token = _IS_ALL_LARGE.set(is_on)
    try:
        yield
    finally:
        _IS_ALL_LARGE.reset(token)
