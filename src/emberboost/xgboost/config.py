"""Settings for all of a thread's calls, and the messages that their verbosity lets through."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from emberboost.base import log
from emberboost.base.errors import InputError

# The two switches choose XGBoost's allocator of device memory, so they change nothing here.
_DEFAULTS = {"verbosity": 1, "nthread": 0, "use_rmm": False, "use_cuda_async_pool": False}
_config: ContextVar[dict[str, Any]] = ContextVar("xgboost_config", default=_DEFAULTS)
_LEAST_VERBOSITY = {"caution": 1, "warning": 1, "info": 2, "debug": 3}


def get_config() -> dict[str, Any]:
    return dict(_config.get())


def set_config(**settings: Any) -> None:
    """Set `verbosity`, from 0 (silent) to 3, or the default `nthread`. None leaves a setting as it is."""
    if unknown := sorted(settings.keys() - _DEFAULTS.keys()):
        raise InputError(f"Unknown global parameters: {unknown}. These exist: {', '.join(_DEFAULTS)}.")
    given = {name: type(_DEFAULTS[name])(value) for name, value in settings.items() if value is not None}
    if given.get("verbosity", 1) not in range(4):
        raise InputError(f"verbosity must be from 0 to 3, not {given['verbosity']}.")
    _config.set(get_config() | given)


@contextmanager
def config_context(**settings: Any) -> Iterator[None]:
    """As `set_config`, until the block ends."""
    before = get_config()
    set_config(**settings)
    try:
        yield
    finally:
        _config.set(before)


def build_info() -> dict[str, Any]:
    """Kernels compile when they run, so no feature is left out of a build."""
    return {"USE_CUDA": True, "USE_OPENMP": False, "USE_NCCL": False, "USE_RMM": False, "USE_FEDERATED": False}


class Messages:
    """Shows the engine's messages as XGBoost shows its own: warnings as Python's, and information only on request."""

    def __init__(self, verbosity: int | None = None) -> None:
        self._verbosity, self._capture = verbosity, log.captured()

    def __enter__(self) -> None:
        self._messages = self._capture.__enter__()

    def __exit__(self, *error: object) -> None:
        self._capture.__exit__(None, None, None)
        for kind, text in self._messages:
            verbosity = get_config()["verbosity"] if self._verbosity is None else self._verbosity
            if verbosity >= _LEAST_VERBOSITY.get(kind, 2):
                (log.caution if kind in ("caution", "warning") else log.announce)(text)
