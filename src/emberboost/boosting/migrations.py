"""Bring checkpoints of earlier formats up to today's. They resume on the facts that they recorded.

Format 2 added the model's size after each iteration, and sparse bins. Format 3, and Dask's 2, added the start scores,
the schedule of parameters, the user's functions and more of the identity. Earlier models, pickles and binary Datasets
are read as they are.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from emberboost.base.archive import Arrays
from emberboost.base.memory import host_bytes
from emberboost.boosting.digests import LabelledBins, digest_data
from emberboost.data.table import SparseTable
from emberboost.model import Forest, read_model

if TYPE_CHECKING:
    from emberboost.binning.binned_set import BinnedSet

BLOCK_BYTES = 128 << 20


def update_checkpoint(
    facts: dict[str, Any],
    arrays: Arrays,
    identity: dict[str, Any],
    start: Forest,
    saved: Forest,
    sets: Callable[[], list[LabelledBins]],
) -> None:
    """`identity`, `start` and `sets` are those of the fit that is to resume."""
    if "sizes" not in facts:
        facts["sizes"] = _sizes_from(facts["history"], start.n_rounds, saved.n_rounds)
        if facts["identity"]["data"] != identity["data"] and _is_dense_digest(facts["identity"]["data"], sets()):
            facts["identity"]["data"] = identity["data"]
    if "functions" not in facts:
        facts.update(functions={}, changed={})
        arrays["trainer/level"] = np.zeros(saved.n_outputs)  # DART rescaled the start scores with the first trees.


def column_kinds(facts: dict[str, Any], arrays: Arrays) -> dict[str, str]:
    """Return the kinds by name if an earlier release began the fit: it took dates in a frame's text for labels."""
    if "functions" in facts:
        return dict(facts.get("kinds", {}))
    schema = read_model(arrays["model"].tobytes()).schema
    return dict(zip(schema.feature_names, schema.kinds, strict=True))


def _sizes_from(history: list[Any], first: int, last: int) -> list[int]:
    """An iteration that added no round changed no result: take the last that did not."""
    steps = [*(i for i in reversed(range(1, len(history))) if history[i] == history[i - 1]), 0]
    idle = steps[: max(len(history) - (last - first), 0)]
    sizes: list[int] = (first + np.cumsum(~np.isin(np.arange(len(history)), idle))).tolist()
    return sizes


def _is_dense_digest(digest: str, sets: list[LabelledBins]) -> bool:
    """Format 1 cannot have held a table far beyond memory, which would take long to hash."""
    is_possible = all(binned.n_rows * binned.bins.n_planes <= 4 * host_bytes() for binned, _ in sets)
    return is_possible and digest_data(sets, _dense_pieces) == digest


def _dense_pieces(binned: BinnedSet) -> Iterator[np.ndarray]:
    """Yield the bytes that `to_arrays` gives for the same table when it is dense, a little at a time."""
    arrays, bins, values = binned.to_arrays(), binned.bins, binned.values
    yield from bins.to_arrays().values()
    if binned.is_sparse:
        starts, rows, nonzero_bins = (arrays[f"entry_{name}"] for name in ("starts", "rows", "bins"))
        for f, n_planes in enumerate(bins.features["n_planes"].tolist()):
            column, own = np.full(binned.n_rows, bins.zero_bins[f]), slice(starts[f], starts[f + 1])
            column[rows[own]] = nonzero_bins[own]
            yield from ((column >> (8 * byte)).astype(np.uint8) for byte in range(n_planes))
    else:
        yield arrays["planes"]
    if isinstance(values, SparseTable):
        step = max(BLOCK_BYTES // (8 * binned.n_features), 1)
        yield from (values.block(start, start + step) for start in range(0, binned.n_rows, step))
    elif values is not None:
        yield values
