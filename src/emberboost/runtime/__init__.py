"""Where the work runs: compiled code on the CPU's threads, or one set of kernels on any GPU runtime."""

from emberboost.runtime.backend import Backend, Buffer
from emberboost.runtime.collective import Collective
from emberboost.runtime.gpu.runtime import BuildError
from emberboost.runtime.select import list_devices, select_backend

__all__ = ["Backend", "Buffer", "BuildError", "Collective", "list_devices", "select_backend"]
