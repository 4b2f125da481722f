"""Choose the back end for a job from `device_type` and the devices that are present."""

from __future__ import annotations

import importlib
import math
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

from emberboost.base import log
from emberboost.base.errors import DeviceError
from emberboost.base.forking import in_forked_child
from emberboost.formulas.language import i64, kernel
from emberboost.runtime.backend import Backend
from emberboost.runtime.gpu.runtime import BuildError, DeviceInfo, Runtime, no_device

if TYPE_CHECKING:
    from emberboost.params import Params
    from emberboost.runtime.gpu.backend import GpuBackend

# In order of preference. Each module has `find_devices()` and `open_device(index)`.
RUNTIMES = ("cuda", "rocm", "opencl", "sycl")
# Cells of data times rounds from which a GPU wins: it takes about a second to start, and milliseconds once started.
COLD_GPU_WORK = 2e9
WARM_GPU_WORK = 2e7
FORKED = "Its driver was started before this process forked. Start workers with the 'spawn' method."

# A runtime and a device's index; then, for memory in a user's own SYCL context, that context and its device.
Place = tuple[str, int, *tuple[Any, ...]]
Result = TypeVar("Result")

_started: set[str] = set()  # Runtimes whose devices have been asked for.
_found: dict[str, list[DeviceInfo]] = {}
_opened: dict[Place, GpuBackend] = {}
_inherited: list[Backend] = []  # A forked child must not free its parent's device objects.


def _forget_started_drivers() -> None:
    """No GPU driver survives a fork: calls fail or hang."""
    for backend in _opened.values():
        backend.runtime.is_inherited = True
        _inherited.append(backend)
    _opened.clear()
    for runtime in _started:
        if runtime not in _found or any(device.index >= 0 for device in _found[runtime]):
            _found[runtime] = no_device(runtime, FORKED)


in_forked_child(_forget_started_drivers)


def list_devices() -> list[DeviceInfo]:
    """Return every device, and an entry with the reason for each runtime that has none."""
    from emberboost.runtime.threads import describe_cpu

    cpu = DeviceInfo("cpu", 0, describe_cpu(), is_gpu=False)
    return [cpu, *(device for runtime in RUNTIMES for device in _devices(runtime))]


def select_backend(params: Params, work: float = 0, home: Backend | None = None) -> Backend:
    """Return the back end that `params` ask for: `home`, where the data already lies, if they allow it.

    `work`, in cells times rounds, lets `auto` weigh a GPU's start.
    """
    for place, opened in list(_opened.items()) if home is not None else ():
        if getattr(home, "runtime", None) is opened.runtime and _allows(params, place):
            return opened.within(params.device_memory_limit)
    wanted = params.device_type
    if wanted == "cpu" or (wanted == "auto" and work < (WARM_GPU_WORK if _opened else COLD_GPU_WORK)):
        return cpu_backend(params.num_threads)
    try:
        device = choose_device(params)
    except DeviceError as error:
        if wanted != "auto":
            raise
        (log.debug if params.gpu_device_id < 0 and params.gpu_platform_id < 0 else log.warning)(str(error))
        return cpu_backend(params.num_threads)
    try:
        return device_backend(device.device_type, device.index).within(params.device_memory_limit)
    except DeviceError as error:
        if wanted != "auto":
            raise
        log.warning(f"Using the CPU. {error}")
        return cpu_backend(params.num_threads)


def with_cpu_fallback(params: Params, job: Callable[[Params], Result], is_preference: bool = False) -> Result:
    """Run a job, and again with parameters for the CPU if a GPU cannot build one of its kernels.

    A GPU that `params` name raises instead, unless it is only a preference.
    """
    try:
        return job(params)
    except BuildError as error:
        if params.device_type != "auto" and not is_preference:
            raise
        log.warning(f"Using the CPU. {error}")
    return job(replace(params, device_type="cpu"))


def select_for_array(params: Params, array: Any) -> Backend:
    """Return the back end that reads a device array in place if `params` allow it, else the one that they ask for."""
    place = _place_of(array)
    if _allows(params, place):
        return device_backend(*place).within(params.device_memory_limit)
    backend = select_backend(params, math.inf)
    if params.device_type != "cpu" and (problem := _problem_at(place)):
        log.warning(f"The data goes through the host to {backend.device_type}. {problem}")
    return backend


def backend_holding(array: Any) -> Backend:
    """Return the back end that reads a CuPy or dpnp array in place."""
    place = _place_of(array)
    if problem := _problem_at(place):
        raise DeviceError(f"The data cannot be read on its device. {problem} Or copy the data to the CPU.")
    return device_backend(*place)


def _place_of(array: Any) -> Place:
    if hasattr(array, "sycl_queue"):
        from emberboost.runtime.gpu.sycl import locate

        index, *own = locate(array.sycl_context, array.sycl_device)
        return ("sycl", int(index), *own)
    import cupy

    return ("rocm" if cupy.cuda.runtime.is_hip else "cuda", array.device.id)


def _problem_at(place: Place) -> str:
    runtime, index = place[:2]
    found = (device.problem for device in _devices(runtime) if device.index in (index, -1))
    return next(found, "Only SYCL devices with an OpenCL or Level Zero driver are supported.")


def _allows(params: Params, place: Place) -> bool:
    runtime, index = place[:2]
    if params.device_type not in ("auto", "gpu", runtime):
        return False
    return any(device.index == index and not reason for device, reason in _with_objections(runtime, params))


def choose_device(params: Params) -> DeviceInfo:
    """Return the first GPU with memory of its own, else an integrated one, else whatever the named runtime has."""
    wanted = params.device_type
    reasons, second_best = [], []
    for runtime in RUNTIMES if wanted in ("auto", "gpu") else (wanted,):
        for device, reason in _with_objections(runtime, params):
            if reason:
                reasons.append(f"\n  {runtime}: {reason}")
            elif device.is_gpu and not device.is_integrated:
                return device
            else:
                second_best.append(device)
    if second_best:
        return min(second_best, key=lambda device: not device.is_gpu)
    ids = {"gpu_platform_id": params.gpu_platform_id, "gpu_device_id": params.gpu_device_id}
    asked = "".join(f", {name}={number}" for name, number in ids.items() if number >= 0)
    raise DeviceError(f"device_type='{wanted}'{asked} found no usable device; 'cpu' always works.{''.join(reasons)}")


def _with_objections(runtime: str, params: Params) -> list[tuple[DeviceInfo, str]]:
    """Pair each device of a runtime with the reason not to take it, if any."""
    devices = _devices(runtime)
    platform = params.gpu_platform_id

    def objection(device: DeviceInfo) -> str:
        if device.problem:
            return device.problem
        opened = _opened.get((runtime, device.index))
        if params.device_type == "auto" and opened and opened.runtime.has_failed_build:
            return f"{device.name} could not build a kernel."
        if platform >= 0 and device.platform != platform:
            return f"{device.name} is not on that OpenCL platform."
        # As in LightGBM, devices are numbered within the platform when one is named.
        number = device.index - sum(other.platform < platform for other in devices)
        if params.gpu_device_id >= 0 and params.gpu_device_id != number:
            return f"{device.name} has gpu_device_id={number}."
        if not device.is_gpu and params.device_type != runtime:
            return f"{device.name} is not a GPU; device_type='{runtime}' would use it."
        return ""

    return [(device, objection(device)) for device in devices]


def cpu_backend(n_threads: int = 0) -> Backend:
    from emberboost.runtime.cpu import CpuBackend

    return CpuBackend(n_threads)


def device_backend(runtime: str, index: int, *own: Any) -> Backend:
    """Return the process's one back end for a device, so that fits share its compiled kernels."""
    from emberboost.runtime.gpu.backend import GpuBackend

    place: Place = (runtime, index, *own)
    if place not in _opened:
        try:
            opened: Runtime = importlib.import_module(f"emberboost.runtime.gpu.{runtime}").open_device(index, *own)
        except Exception as error:  # Each library has its own errors, with no common base.
            raise DeviceError(f"The {runtime} device {index} did not start: {error}.") from error
        backend = GpuBackend(opened)
        backend.map(_do_nothing, 0)  # Most devices that cannot build some kernel can build none. Find out now.
        _opened.setdefault(place, backend)
    return _opened[place]


@kernel
def _do_nothing(index: i64) -> None:
    pass


def _devices(runtime: str) -> list[DeviceInfo]:
    if runtime not in _found:
        _started.add(runtime)
        try:
            _found[runtime] = importlib.import_module(f"emberboost.runtime.gpu.{runtime}").find_devices()
        except Exception as error:  # noqa: BLE001 - a broken driver must not keep the other devices from working
            _found[runtime] = no_device(runtime, f"Listing its devices failed: {type(error).__name__}: {error}.")
    return _found[runtime]
