"""Batch prediction on a device."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from emberboost.base.device_arrays import empty_beside, made_current
from emberboost.data.table import Table
from emberboost.predict.compact import NARROW_NODE, SLOT_SHIFT, CompactForest
from emberboost.predict.keys import goes_right, read_key
from emberboost.runtime.backend import Buffer, Job, Matrix, host_matrix
from emberboost.runtime.gpu.backend import GpuBackend
from emberboost.runtime.gpu.program import Program
from emberboost.runtime.gpu.runtime import Limits
from emberboost.runtime.gpu.staging import STREAMED_BYTES, copy_on_threads

# Large groups keep a unit's threads in the same few trees, which its cache can then hold.
GROUP_SIZES = (1024, 256, 64)
MAX_KEY_BYTES = 128 << 10  # On recent GPUs local memory is taken from that cache.
CHUNK_BYTES = 512 << 20
PIECE_BYTES = 24 << 20  # Of input. The device works on one piece while the next are on their way...
ROWS_PER_UNIT = 1024  # ...and needs this many rows to keep each of its units busy.
LOCATES_COMPACTLY = False  # The kernel writes only floats.


def chunk_bytes(backend: GpuBackend) -> int:
    return min(CHUNK_BYTES, backend.limits.memory_bytes // 16, backend.limits.max_allocation // 2)


def pass_through(backend: GpuBackend, block: np.ndarray, job: Job, target: np.ndarray) -> None:
    """Fill target[row, width] from a block of host rows, working on its first pieces while the rest are copied."""
    step, wave = len(block), backend.limits.n_units * ROWS_PER_UNIT
    if block.flags.c_contiguous:
        step = wave * -(-PIECE_BYTES // (wave * max(block[:1].nbytes, 1)))
    starts = range(0, len(block), step)
    pieces: list[Any] = [host_matrix(block[start : start + step]) for start in starts]
    buffers = [backend.empty(piece.values.size, block.dtype) for piece in pieces]
    writes = [(buffer.memory, piece.values.view(np.uint8)) for buffer, piece in zip(buffers, pieces, strict=True)]
    fetches: list[tuple[np.ndarray, Callable[[], np.ndarray]]] = []

    def collect(n_left: int) -> None:
        while len(fetches) > n_left:
            own, fetch = fetches.pop(0)
            copy_on_threads(own, fetch().view(np.uint8))

    with closing(backend.runtime.write_each(writes)) as arrivals:
        for _, start, piece, buffer in zip(arrivals, starts, pieces, buffers, strict=True):
            own = target[start : start + step].reshape(-1).view(np.uint8)
            out = backend.empty(own.size // target.itemsize, target.dtype)
            job(replace(piece, values=buffer), out)
            if len(pieces) > 1 and own.size <= STREAMED_BYTES:  # A larger result would pin too much memory.
                fetches.append((own, backend.download_later(out)))
                collect(n_left=1)
            else:
                backend.runtime.read(out.memory, 0, own)
    collect(n_left=0)


def stream_in_place(backend: GpuBackend, table: Table, job: Job, width: int, dtype: DTypeLike, chunk: int) -> Any:
    result, place = empty_beside(table.block(0, 0), (table.n_rows, width), dtype), backend.place_matrix
    with made_current(result):
        for start in range(0, table.n_rows if width else 0, chunk):
            # Giving back a borrowed array waits for the work queued on it.
            job(place(table.block(start, start + chunk)), place(result[start : start + chunk]).values)
    return result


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
    backend: GpuBackend, forest: CompactForest, rows: Matrix, n_outputs: int, trees: range, divisor: float, out: Buffer
) -> bool:
    """Fill out[row, output], and say whether the forest allowed that."""
    threads = group_size(backend.limits, forest)
    if threads is None:
        return False
    program = program_for(backend.limits, forest.nodes.dtype == NARROW_NODE, forest.has_sets, threads)
    counts = map(np.int32, (forest.slots.size, n_outputs, trees.start // n_outputs, trees.stop // n_outputs))
    arrays = (forest.nodes, forest.values, forest.roots, forest.depths, forest.slots, forest.sets)
    launch = backend.kernel(program, "score_rows")
    groups = -(-rows.n_rows // threads)
    launch(groups, threads, rows, *arrays, *counts, divisor, out, local_bytes=threads * _row_bytes(forest))
    return True


def _row_bytes(forest: CompactForest) -> int:
    return int(forest.slots.size * forest.nodes.dtype["threshold"].itemsize)
