"""Where the work runs: compiled code on the CPU's threads, or one set of kernels on any GPU runtime."""

from emberboost.backends.base import Backend, Buffer
from emberboost.backends.collective import Collective
from emberboost.backends.select import list_devices, select_backend

__all__ = ["Backend", "Buffer", "Collective", "list_devices", "select_backend"]
