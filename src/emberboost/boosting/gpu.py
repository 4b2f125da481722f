"""Scores as CuPy arrays, for Python functions that run on the device."""

from __future__ import annotations

from typing import Any

import numpy as np

from emberboost.boosting.score_kernels import divide_score
from emberboost.runtime import Backend, Buffer


def uses_cupy(backend: Backend) -> bool:
    return backend.device_type in ("cuda", "rocm")


def to_cupy(backend: Backend, scores: Buffer, n_outputs: int) -> Any:
    """Return a copy that is the caller's own, f64[output, row]."""
    import cupy

    with scores.memory.device:
        result = cupy.empty((n_outputs, scores.size // n_outputs), np.float64)
    lent = backend.place_matrix(result).values
    backend.map(divide_score, scores.size, scores, 1.0, lent)
    backend.download(lent, 0, 1)  # The caller reads it on another stream.
    return result
