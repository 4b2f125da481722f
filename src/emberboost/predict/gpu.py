"""Batch prediction on a device."""

from __future__ import annotations

import numpy as np

from emberboost.predict.compact import NARROW_NODE, SLOT_SHIFT, CompactForest, Rows
from emberboost.predict.keys import goes_right, read_key
from emberboost.runtime.backend import Buffer
from emberboost.runtime.gpu.backend import GpuBackend
from emberboost.runtime.gpu.program import Program
from emberboost.runtime.gpu.runtime import Limits

# Large groups keep a unit's threads in the same few trees, which its cache can then hold.
GROUP_SIZES = (1024, 256, 64)
MAX_KEY_BYTES = 128 << 10  # On recent GPUs local memory is taken from that cache.


def program_for(limits: Limits, is_narrow: bool, has_sets: bool, threads: int) -> Program:
    key_bytes = 4 if is_narrow else 8
    constants = {"THREADS": threads, "KEY_BYTES": key_bytes, "HAS_SETS": has_sets, "SLOT_SHIFT": SLOT_SHIFT}
    constants["LOCAL_KEYS"] = min(limits.local_bytes, MAX_KEY_BYTES) // key_bytes
    types = (("Real", f"f{8 * key_bytes}"), ("Key", f"u{8 * key_bytes}"))
    return Program(("predict/gpu.cl",), (read_key, goes_right), constants=tuple(constants.items()), types=types)


def group_size(limits: Limits, forest: CompactForest) -> int | None:
    """The largest work-group whose keys fit in local memory, if any does."""
    room = min(limits.local_bytes, MAX_KEY_BYTES) // _row_bytes(forest)
    return next((size for size in GROUP_SIZES if size <= min(room, limits.max_group)), None)


def score_rows(
    backend: GpuBackend, forest: CompactForest, rows: Rows, n_outputs: int, trees: range, divisor: float, out: Buffer
) -> None:
    """Fill out[row, output]. The forest must have a `group_size`."""
    threads = group_size(backend.limits, forest)
    assert threads is not None
    program = program_for(backend.limits, forest.nodes.dtype == NARROW_NODE, forest.has_sets, threads)
    counts = map(np.int32, (forest.slots.size, n_outputs, trees.start // n_outputs, trees.stop // n_outputs))
    arrays = (forest.nodes, forest.values, forest.roots, forest.depths, forest.slots, forest.sets)
    launch = backend.kernel(program, "score_rows")
    groups = -(-rows.n_rows // threads)
    launch(groups, threads, *rows, *arrays, *counts, divisor, out, local_bytes=threads * _row_bytes(forest))


def _row_bytes(forest: CompactForest) -> int:
    return int(forest.slots.size * forest.nodes.dtype["threshold"].itemsize)
