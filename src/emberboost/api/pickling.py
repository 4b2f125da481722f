"""Pickles that open in every later release, whatever the package was called when they were made."""

from __future__ import annotations

from importlib import import_module
from typing import Any, ClassVar, SupportsIndex

from emberboost.base.errors import InputError

_VERSION_KEY = "emberboost_format"


class Stored:
    """A public class whose pickles hold its public name and a format number, never a path inside the package."""

    _pickle_version: ClassVar[int] = 1
    _public_prefix: ClassVar[str] = ""  # Where in the package the name is public.

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        cls = type(self)
        # A user's subclass is pickled by its own name.
        name, root = cls._public_prefix + cls.__name__, cls.__module__.partition(".")[0]
        own = root in ("emberboost", "lightgbm", "xgboost") and cls.__name__ in _module_of(name).__all__
        return new_instance, (name if own else cls,), self.__getstate__()

    def _stamp(self, state: dict[str, Any]) -> dict[str, Any]:
        return {**state, _VERSION_KEY: self._pickle_version}

    def _unstamp(self, state: dict[str, Any]) -> dict[str, Any]:
        state = dict(state)
        version = state.pop(_VERSION_KEY, 0)
        if version > self._pickle_version:
            raise InputError(
                f"This {type(self).__name__} was pickled in format {version}, by a later release. Upgrade Emberboost."
            )
        return state


def _module_of(name: str) -> Any:
    return import_module(f"emberboost.{name}".rpartition(".")[0])


def new_instance(cls: str | type) -> Any:
    """Stored pickles call this by name: it must stay here."""
    return object.__new__(getattr(_module_of(cls), cls.rpartition(".")[2]) if isinstance(cls, str) else cls)
