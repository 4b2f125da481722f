"""Arrays of other libraries, taken without a copy through DLPack or the CUDA array interface."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from emberboost.errors import DeviceError, InputError

# DLDeviceType values.
_HOST_MEMORY = {1, 3, 11}  # CPU, and pinned memory of CUDA and ROCm
_GPU_MEMORY = {2, 10, 13}  # CUDA, ROCm, CUDA managed


def is_foreign_array(data: Any) -> bool:
    kind = type(data)
    if isinstance(data, np.ndarray) or kind.__module__.startswith(("pyarrow", "pandas", "polars")):
        return False
    return hasattr(kind, "__dlpack__") or hasattr(data, "__cuda_array_interface__")


def import_array(data: Any) -> Any:
    """A NumPy array if `data` is in host memory, else a CuPy array over the same device memory."""
    if type(data).__module__.partition(".")[0] == "cupy":
        return data
    if hasattr(data, "requires_grad"):  # torch exports neither tracked tensors nor types that NumPy lacks.
        data = data.detach()
        if data.is_floating_point() and data.element_size() < 4:
            data = data.float()
    memory, device_id = data.__dlpack_device__() if hasattr(data, "__dlpack_device__") else (None, None)
    try:
        if memory in _HOST_MEMORY:
            return np.asarray(data) if hasattr(data, "__array__") else np.from_dlpack(data)
        if memory is None:
            return _cupy().asarray(data)
        if memory in _GPU_MEMORY:
            cupy = _cupy()
            with cupy.cuda.Device(device_id):
                return cupy.from_dlpack(data)
    except (BufferError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"Cannot read this {type(data).__name__} as a dense array of numbers: {error}") from error
    raise InputError(
        f"This {type(data).__name__} is on a device (DLPack type {int(memory)}) whose memory cannot be shared. "
        "Copy it to the CPU first."
    )


def to_host(array: Any) -> NDArray[Any]:
    """`array` itself if it is NumPy's, else a copy of the CuPy array."""
    return array if isinstance(array, np.ndarray) else array.get()


def _cupy() -> Any:
    try:
        import cupy
    except ImportError as error:
        raise DeviceError(
            "The data is on a GPU, and reading it there needs CuPy. Install emberboost[cuda12] or "
            "emberboost[cuda13], or copy the data to the CPU."
        ) from error
    return cupy
