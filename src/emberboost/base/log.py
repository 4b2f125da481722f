"""Messages to the user, filtered by `verbosity` and sent to the registered logger."""

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

_PACKAGE_FOLDER = str(Path(__file__).parents[1])

# As in LightGBM, the last verbosity given stays in force until another is given.
_verbosity = 1
_registered: tuple[Callable[[str], Any], Callable[[str], Any]] | None = None  # (info, warning)
_capture: ContextVar[list[tuple[str, str]] | None] = ContextVar("capture", default=None)


def register_logger(logger: Any, info_method_name: str = "info", warning_method_name: str = "warning") -> None:
    """Send all messages to the two named methods of `logger` instead of printing them."""
    global _registered
    send_info, send_warning = getattr(logger, info_method_name, None), getattr(logger, warning_method_name, None)
    if not callable(send_info) or not callable(send_warning):
        raise TypeError(f"Logger must provide '{info_method_name}' and '{warning_method_name}' method")
    _registered = (send_info, send_warning)


def has_logger() -> bool:
    return _registered is not None


def set_verbosity(level: int) -> None:
    """Below 0: nothing. 0: warnings. 1: information too. Above 1: debugging too."""
    global _verbosity
    _verbosity = level


def verbosity() -> int:
    return _verbosity


@contextmanager
def verbosity_kept() -> Iterator[None]:
    """For fits that the library makes on its own, whose verbosity must not outlast them."""
    level = _verbosity
    try:
        yield
    finally:
        set_verbosity(level)


def library_name() -> str:
    """The name that messages go under. Tools that import us as lightgbm look for that one in its log."""
    return "LightGBM" if sys.modules.get("lightgbm") is sys.modules["emberboost"] else "Emberboost"


@contextmanager
def captured() -> Iterator[list[tuple[str, str]]]:
    """Collect this thread's messages as (kind, text) instead of sending them, for another process to `replay`."""
    messages: list[tuple[str, str]] = []
    token = _capture.set(messages)
    try:
        yield messages
    finally:
        _capture.reset(token)


def replay(messages: list[tuple[str, str]]) -> None:
    for kind, text in messages:
        {"debug": debug, "info": info, "progress": progress, "warning": warning, "caution": caution}[kind](text)


def _is_captured(kind: str, text: str) -> bool:
    if (messages := _capture.get()) is not None:
        messages.append((kind, text))
    return messages is not None


def debug(text: str) -> None:
    if not _is_captured("debug", text) and _verbosity > 1:
        announce(f"[{library_name()}] [Debug] {text}")


def info(text: str) -> None:
    if not _is_captured("info", text) and _verbosity > 0:
        announce(f"[{library_name()}] [Info] {text}")


def progress(text: str) -> None:
    """Information that depends on timing. It keeps out of standard output, where a program may write its results."""
    if _is_captured("progress", text) or _verbosity < 1:
        return
    if _registered:
        info(text)
    elif sys.stderr is not None:
        with suppress(OSError, ValueError):  # A closed stream is no reason to lose a fit.
            print(f"[{library_name()}] [Info] {text}", file=sys.stderr)


def warning(text: str) -> None:
    if not _is_captured("warning", text) and _verbosity >= 0:
        (_registered[1] if _registered else print)(f"[{library_name()}] [Warning] {text}")


def announce(text: str) -> None:
    """Output that the user asked for, such as a callback's: shown at every verbosity."""
    (_registered[0] if _registered else print)(text)


def caution(text: str) -> None:
    """A likely mistake in the calling code: a Python warning, raised at every verbosity."""
    if _is_captured("caution", text):
        return
    if _registered:
        _registered[1](text)
        return
    frame, level = sys._getframe(), 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_PACKAGE_FOLDER):
        frame, level = frame.f_back, level + 1
    warnings.warn(text, stacklevel=level)
