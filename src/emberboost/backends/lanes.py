"""Split a range into lanes: the calls of a mapped formula that each loop over many items."""

from __future__ import annotations

from typing import NamedTuple

from emberboost.backends.base import Backend

GPU_LANES = 2**17  # Fills the largest cards.
GPU_LEAST_ITEMS = 16
CPU_LEAST_ITEMS = 2**13


class Lanes(NamedTuple):
    """The arguments of `lane_range`."""

    n_lanes: int
    interleaved: bool  # Neighbouring GPU threads should read neighbouring items; a CPU thread wants one stretch.


def lanes_for(backend: Backend, n_items: int, n_at_once: int = 1) -> Lanes:
    """`n_at_once` such ranges share one launch."""
    if backend.device_type == "cpu":
        return Lanes(max(1, min(getattr(backend, "n_threads", 1), n_items // CPU_LEAST_ITEMS)), False)
    return Lanes(max(1, min(GPU_LANES // n_at_once, n_items // GPU_LEAST_ITEMS)), True)
