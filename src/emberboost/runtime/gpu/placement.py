"""Where a back end's buffers lie: on the device while there is room, and otherwise in host memory that kernels read."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

from emberboost.base import log
from emberboost.base.errors import DeviceError
from emberboost.base.memory import host_bytes
from emberboost.runtime.gpu.runtime import Runtime

RESERVE_SHARE = 8  # An eighth of the limit is kept for small buffers, which are written to the most.
TRIM_BYTES = 1 << 20
ON_DEVICE, ON_HOST = 0, 1


class _Tenancy:
    """Lives as long as any buffer does."""

    def __init__(self) -> None:
        self.n_bytes = [0, 0]  # At ON_DEVICE and ON_HOST. An addition makes no call, so no thread can come between.
        self.has_paged = False


class _Lease:
    __slots__ = ("_n_bytes", "_place", "_tenancy")

    def __init__(self, tenancy: _Tenancy, place: int, n_bytes: int) -> None:
        self._tenancy, self._place, self._n_bytes = tenancy, place, n_bytes
        tenancy.n_bytes[place] += n_bytes

    def __del__(self) -> None:
        self._tenancy.n_bytes[self._place] -= self._n_bytes


class Placement:
    def __init__(self, runtime: Runtime, limit: int) -> None:
        self._runtime = runtime
        self._limit = limit
        self._tenancy: Callable[[], _Tenancy | None] = lambda: None

    def allocate(self, n_bytes: int, spare_bytes: int = 0) -> tuple[Any, object]:
        """Return the runtime's handle, and a lease to be dropped after it."""
        tenancy = self._current_tenancy()
        spare_bytes = max(spare_bytes, min(n_bytes, self._limit // RESERVE_SHARE))
        if n_bytes + spare_bytes <= self._limit - tenancy.n_bytes[ON_DEVICE]:
            if n_bytes >= TRIM_BYTES and self._limit < self._runtime.limits.memory_bytes:
                self._runtime.trim()  # Freed memory that is kept for reuse would count against a user's limit.
            try:
                return self._runtime.allocate(n_bytes), _Lease(tenancy, ON_DEVICE, n_bytes)
            except MemoryError:
                pass  # Other work holds the rest.
        return self._allocate_on_host(tenancy, n_bytes)

    def _allocate_on_host(self, tenancy: _Tenancy, n_bytes: int) -> tuple[Any, object]:
        device = f"The {self._runtime.device_type} device, with {self._limit / 2**20:,.1f} MB to use,"
        try:
            if tenancy.n_bytes[ON_HOST] + n_bytes > host_bytes() * 3 // 4:  # The system cannot swap this memory out.
                raise MemoryError("the host has no room either")
            memory = self._runtime.allocate_on_host(n_bytes)
        except MemoryError as error:
            raise DeviceError(
                f"{device} has no room for another {n_bytes / 2**20:,.0f} MB, and cannot page it from the host "
                f"({error}). Lower histogram_pool_size, max_bin or num_leaves, free the memory that other work holds, "
                "or use device_type='cpu'."
            ) from error
        if not tenancy.has_paged:
            tenancy.has_paged = True
            log.warning(
                f"{device} has no room for another {n_bytes / 2**20:,.1f} MB. What does not fit pages from the host's "
                "memory, which is slower and gives the same results."
            )
        return memory, _Lease(tenancy, ON_HOST, n_bytes)

    def _current_tenancy(self) -> _Tenancy:
        """Freed memory is kept for reuse while any buffer lives, and goes back to the driver with the last one."""
        tenancy = self._tenancy()
        if tenancy is None:
            tenancy = _Tenancy()
            self._tenancy = weakref.ref(tenancy)
            weakref.finalize(tenancy, self._runtime.trim).atexit = False
        return tenancy
