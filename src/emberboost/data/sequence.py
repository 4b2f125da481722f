"""Rows that the user's own object hands over in batches, so that they need not all be in memory."""

from __future__ import annotations

import abc
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emberboost.base.errors import InputError
from emberboost.data.table import FLOAT64


class Sequence(abc.ABC):
    """Subclass this to train on rows kept elsewhere, such as in an HDF5 file.

    Single rows are read to find bin edges; then all rows are read in slices of at most `batch_size`.
    """

    batch_size = 4096

    @abc.abstractmethod
    def __getitem__(self, idx: int | slice | list[int]) -> NDArray[Any]:
        """Return one row (1-D) for an integer, or several (2-D) for a slice or a list."""
        raise NotImplementedError

    @abc.abstractmethod
    def __len__(self) -> int:
        """Return the number of rows."""
        raise NotImplementedError


def is_sequence(data: Any) -> bool:
    """Goes by the interface, so that subclasses of LightGBM's Sequence pass too."""
    return hasattr(data, "batch_size") and hasattr(data, "__getitem__") and hasattr(data, "__len__")


class SequenceTable:
    on_device = False
    is_streamed = True
    dtype = FLOAT64

    def __init__(self, sequence: Any) -> None:
        self.sequence = sequence
        self.n_rows = len(sequence)
        if self.n_rows == 0:
            raise InputError("The Sequence is empty: it has no rows.")
        self.n_features = int(np.size(sequence[0]))
        self.batch_size = int(sequence.batch_size or Sequence.batch_size)
        if self.batch_size < 1:
            raise InputError(f"A Sequence needs a batch_size of at least 1, not {self.batch_size}.")

    def block(self, start: int, stop: int) -> Any:
        stop = min(stop, self.n_rows)
        out = np.empty((max(stop - start, 0), self.n_features))
        for first in range(start, stop, self.batch_size):
            last = min(first + self.batch_size, stop)
            out[first - start : last - start] = self._read(slice(first, last), (last - first, self.n_features))
        return out

    def take(self, rows: NDArray[np.integer[Any]]) -> Any:
        out = np.empty((len(rows), self.n_features))
        for i, row in enumerate(rows.tolist()):
            out[i] = self._read(row, (self.n_features,))
        return out

    def _read(self, index: int | slice, shape: tuple[int, ...]) -> NDArray[Any]:
        values = np.asarray(self.sequence[index])
        if values.shape != shape or values.dtype.kind not in "biuf":
            raise InputError(
                f"The Sequence gave {values.dtype} values of shape {values.shape} for index {index}; "
                f"numbers of shape {shape} were expected."
            )
        return values
