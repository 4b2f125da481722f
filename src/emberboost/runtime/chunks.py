"""Split a range into lanes: the calls of a mapped formula that each loop over many items."""

from __future__ import annotations

from typing import NamedTuple

from emberboost.runtime.backend import Backend

GPU_CHUNKS = 2**17  # Fills the largest cards.
GPU_LEAST_ITEMS = 16
CPU_LEAST_ITEMS = 2**13


class Chunks(NamedTuple):
    """The arguments of `chunk_range`."""

    n_lanes: int
    interleaved: bool  # Neighbouring GPU threads should read neighbouring items; a CPU thread wants one stretch.


def chunks_for(backend: Backend, n_items: int, n_at_once: int = 1) -> Chunks:
    """`n_at_once` such ranges share one launch."""
    if backend.device_type == "cpu":
        return Chunks(max(1, min(getattr(backend, "n_threads", 1), n_items // CPU_LEAST_ITEMS)), False)
    return Chunks(max(1, min(GPU_CHUNKS // n_at_once, n_items // GPU_LEAST_ITEMS)), True)
