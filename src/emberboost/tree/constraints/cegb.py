"""What cost-efficient boosting remembers from one round to the next."""

from __future__ import annotations

import numpy as np

from emberboost.base.errors import InputError
from emberboost.base.memory import require_room
from emberboost.binning.binned_rows import BinnedRows
from emberboost.runtime.backend import Backend, Buffer


class CostLedger:
    """Which features the model has paid for, and which each training row has. It outlives growers."""

    def __init__(self) -> None:
        self._is_used: Buffer = None
        self._paid: Buffer = None
        self._rows: BinnedRows | None = None

    def open(self, backend: Backend, rows: BinnedRows, counts_rows: bool) -> tuple[Buffer, Buffer]:
        """Return is_used u8[feature] and paid u8[feature, row]. Other rows than the last have paid for nothing."""
        n_features = len(rows.bins.features)
        if self._is_used is None:
            self._is_used = backend.zeros(n_features, np.uint8)
        if self._rows is not rows or (counts_rows and not self._paid.size):
            if backend.device_type == "cpu":
                work = f"Noting which of {rows.n_rows:,} rows have paid for which of {n_features:,} columns"
                require_room(n_features * rows.n_rows * counts_rows, work, "Leave out cegb_penalty_feature_lazy.")
            self._rows, self._paid = rows, backend.zeros(n_features * rows.n_rows * counts_rows, np.uint8)
        return self._is_used, self._paid

    def state(self, backend: Backend) -> dict[str, np.ndarray]:
        """Return the arrays for a checkpoint: none, unless features have costs."""
        if self._is_used is None:
            return {}
        return {"cegb_used": backend.download(self._is_used), "cegb_paid": np.packbits(backend.download(self._paid))}

    def restore(self, backend: Backend, arrays: dict[str, np.ndarray]) -> None:
        if self._is_used is None:
            return
        is_used, paid = (arrays.get(name, np.zeros(0)) for name in ("cegb_used", "cegb_paid"))
        is_shaped = is_used.shape == (self._is_used.size,) and paid.shape == (-(-self._paid.size // 8),)
        if not (is_shaped and is_used.dtype == paid.dtype == np.uint8):
            raise InputError("The checkpoint does not fit these cegb_penalty_feature parameters. Start afresh.")
        backend.write(self._is_used, is_used)
        backend.write(self._paid, np.unpackbits(paid, count=self._paid.size))
