"""The command line. Results go to standard output; notes, progress and errors go to standard error."""

from __future__ import annotations

import gc
import importlib
import os
import sys
from collections.abc import Sequence

from emberboost.base import log
from emberboost.base.errors import LightGBMError
from emberboost.cli.arguments import parse_arguments
from emberboost.cli.terminal import Notes, prepare_streams, tell

_INTERRUPTED, _BROKEN_PIPE = 130, 141  # what a shell reports for these signals


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    prepare_streams()
    log.register_logger(Notes())
    try:
        arguments = parse_arguments(sys.argv[1:] if argv is None else argv)
        importlib.import_module(f"emberboost.cli.{arguments.command}").run(arguments)
        sys.stdout.flush()
    except KeyboardInterrupt:
        tell("Interrupted.")
        return _INTERRUPTED
    except BrokenPipeError:  # The reader, such as head, has had enough.
        _discard_output()
        return _BROKEN_PIPE
    except LightGBMError as error:
        return _fail(getattr(error, "strerror", None) or str(error))
    except ImportError as error:  # An extra that this command needs.
        return _fail(str(error))
    except MemoryError:
        return _fail("There is not enough memory. Use fewer rows or columns, or lower max_bin and num_leaves.")
    except OSError as error:
        _discard_output()
        return _fail(f"{error.filename or 'Cannot write the output'}: {error.strerror or error}.")
    finally:
        if argv is None:  # The process ends here, and collecting the compiler's objects would only delay that.
            gc.freeze()
    return 0


def _fail(message: str) -> int:
    tell("emberboost: error: " + " ".join(line.strip() for line in message.splitlines()))
    return 1


def _discard_output() -> None:
    """Python would otherwise try to flush it again at exit, and print a second error."""
    if sys.stdout is sys.__stdout__:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
