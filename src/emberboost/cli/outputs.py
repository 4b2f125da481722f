"""The check that every command makes before its work: its outputs can be written, and destroy nothing that it uses."""

from __future__ import annotations

import os
import re
import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator
from contextlib import suppress

from emberboost import Booster
from emberboost.base.errors import InputError
from emberboost.cli.inputs import setting
from emberboost.data.files.parquet import files_in, is_hidden
from emberboost.data.files.roles import side_files

_STANDARD_STREAM = "-"
_READ_BY_PARAMETER = ("input_model", "forcedsplits_filename", "forcedbins_filename")


def check_outputs(arguments: Namespace, writes: Iterable[str | None], reads: Iterable[str | None]) -> None:
    """Refuse to write over an input or another output, under any of its names. None is an option that was not given.

    The files that `name=value` parameters have the command read, such as `config` and `input_model`, count as read.
    """
    inputs, seen = _inputs(arguments, reads), set[object]()
    folders = [path for path in inputs if os.path.isdir(path)]
    read = {_identity(path) for path in (*inputs, *(file for folder in folders for file in files_in(folder)))}
    if _STANDARD_STREAM in inputs:
        with suppress(OSError, ValueError, AttributeError):  # It may be closed, or no real file.
            read.add(_identity(sys.stdin.fileno()))
    for path in writes:
        if path is None:
            continue
        if path != _STANDARD_STREAM:
            _check_writable(path)
            if os.path.exists(path) and not os.path.isfile(path):  # A pipe or a device holds nothing to lose.
                continue
            if _identity(path) in read:
                raise InputError(f"Writing to {path} would destroy an input of this command. Choose another name.")
            for folder in folders:
                if _would_join(path, folder):
                    raise InputError(f"{path} would become part of the data in {folder}. Write it to another folder.")
        if _identity(path) in seen:
            raise InputError(f"Two outputs of this command would go to {path}. Give each its own name.")
        seen.add(_identity(path))


def check_training_outputs(
    arguments: Namespace, model: str, data: Iterable[str], others: Iterable[str | None] = ()
) -> None:
    """`check_outputs` for a fit, which also reads the side files of its `data` and may write snapshots of `model`."""
    reads = [file for path in data for file in (path, *side_files(path).values())]
    writes = [model, *others]
    snapshots = _snapshots_among(arguments, model, [*_inputs(arguments, reads), *filter(None, writes)])
    check_outputs(arguments, [*writes, *snapshots], reads)


def snapshot_path(model: str, rounds: int) -> str:
    return f"{model}.snapshot_iter_{rounds}"


def _inputs(arguments: Namespace, reads: Iterable[str | None]) -> list[str]:
    named = [setting(arguments.settings, name) for name in _READ_BY_PARAMETER]
    return [path for path in (*reads, arguments.config, *named) if path]


def _snapshots_among(arguments: Namespace, model: str, paths: Iterable[str]) -> Iterator[str]:
    """The snapshots that may be one of these files. A fit writes none for the rounds that its input model has."""
    period, earlier = (setting(arguments.settings, name) for name in ("snapshot_freq", "input_model"))
    found = (re.search(r"_iter_([0-9]{1,9})$", os.path.realpath(path)) for path in paths)
    for rounds in {int(match[1]) for match in found if match and period > 0}:
        if rounds % period == 0 and rounds > (Booster(model_file=earlier).current_iteration() if earlier else 0):
            yield snapshot_path(model, rounds)


def _identity(file: str | int) -> object:
    """Equal for all names of one file, links included, whether or not it exists yet."""
    try:
        status = os.stat(file)
    except OSError:
        status = None
    if status is not None and status.st_ino:  # Some file systems number no files.
        return status.st_dev, status.st_ino
    return os.path.normcase(os.path.realpath(str(file)))


def _would_join(path: str, folder: str) -> bool:
    """Whether the folder's next reader would take this file for one of its parts."""
    whole, inside = os.path.realpath(path), os.path.join(os.path.realpath(folder), "")
    return whole.startswith(inside) and not is_hidden(whole.removeprefix(inside))


def _check_writable(path: str) -> None:
    folder = os.path.dirname(os.path.abspath(path))
    if not path or os.path.isdir(path):
        raise InputError(f"Cannot write to {path!r}: it is a folder. Give a file's name.")
    if not os.path.isdir(folder):
        raise InputError(f"Cannot write to {path}: there is no folder {folder}.")
    if not os.access(path if os.path.exists(path) else folder, os.W_OK):
        raise InputError(f"Cannot write to {path}: permission denied.")
