"""Install this checkout and some extras into a virtual environment, with CUDA's extra where an NVIDIA GPU is present.

Usage: make_venv.py FOLDER EXTRA...

Needs only the standard library, so the Makefile can run it on a new machine.
"""

import ctypes
import subprocess
import sys
from pathlib import Path

COMPUTE_CAPABILITY_MAJOR, COMPUTE_CAPABILITY_MINOR = 75, 76  # CUdevice_attribute
OLDEST_CUDA13_GPU = (7, 5)


def cuda_extras() -> list[str]:
    """The newest CUDA that both the driver and every GPU support."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return []

    def ask(function: str, *arguments: int) -> int:
        answer = ctypes.c_int(0)
        getattr(driver, function)(ctypes.byref(answer), *arguments)
        return answer.value

    if driver.cuInit(0) != 0:
        return []
    gpus = [ask("cuDeviceGet", index) for index in range(ask("cuDeviceGetCount"))]
    if not gpus:
        return []
    oldest = min(
        tuple(ask("cuDeviceGetAttribute", part, gpu) for part in (COMPUTE_CAPABILITY_MAJOR, COMPUTE_CAPABILITY_MINOR))
        for gpu in gpus
    )
    version = ask("cuDriverGetVersion") // 1000
    if version < 12:
        print(f"The NVIDIA driver supports only CUDA {version}. Update it to use the GPU; going on with the CPU.")
        return []
    return ["cuda13" if version >= 13 and oldest >= OLDEST_CUDA13_GPU else "cuda12"]


def lend_openmp(folder: Path) -> None:
    """LightGBM, the tests' oracle, needs the system's libgomp. Where there is none, link scikit-learn's copy."""
    try:
        ctypes.CDLL("libgomp.so.1")
    except OSError:
        for copy in folder.glob("lib/python*/site-packages/scikit_learn.libs/libgomp*"):
            link = folder / "openmp" / "libgomp.so.1"
            link.parent.mkdir(exist_ok=True)
            link.unlink(missing_ok=True)
            link.symlink_to(copy.resolve())


def main() -> int:
    if sys.version_info < (3, 11):  # noqa: UP036 - runs before pip can check
        sys.exit("Emberboost needs Python 3.11 or newer. Name one: make PYTHON=python3.11 ...")
    folder, extras = Path(sys.argv[1]), sys.argv[2:] + cuda_extras()
    if not (folder / "bin" / "pip").exists() and subprocess.call([sys.executable, "-m", "venv", folder]):
        return 1
    requirement = f".[{','.join(extras)}]"
    print(f"Installing {requirement} into {folder}", flush=True)
    # Byte-compiling every module would take longer than the rest; Python does it for those that are imported.
    pip = [folder / "bin" / "python", "-m", "pip", "install", "--quiet", "--no-compile"]
    status = subprocess.call([*pip, "--editable", requirement])
    lend_openmp(folder)
    return status


if __name__ == "__main__":
    sys.exit(main())
