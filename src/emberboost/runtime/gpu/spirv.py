"""OpenCL C to SPIR-V with Intel's offline compiler, for Level Zero devices, which take no source."""

from __future__ import annotations

import shutil
import subprocess
import tempfile
from pathlib import Path

from emberboost.base.errors import DeviceError

COMPILER = "ocloc"
# The target only tells the compiler which extensions exist. This one has float64 and 64-bit atomics.
FALLBACK_TARGET = "pvc"
TIME_LIMIT = 300  # Seconds.


def has_compiler() -> bool:
    return shutil.which(COMPILER) is not None


def to_spirv(source: str, pci_id: int | None = None) -> bytes:
    target = FALLBACK_TARGET if pci_id is None else f"{pci_id:#06x}"
    command = [COMPILER, "compile", "-spv_only", "-device", target, "-file", "kernels.cl", "-options", "-w"]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernels.cl").write_text(source, encoding="utf-8")
        run = subprocess.run(command, cwd=folder, capture_output=True, errors="replace", timeout=TIME_LIMIT)
        product = next(Path(folder).glob("*.spv"), None)  # Its suffix for the target differs between releases.
        if run.returncode or product is None:
            raise DeviceError(f"{COMPILER} said: {run.stdout}{run.stderr}")
        return product.read_bytes()
