import os
import subprocess
import sys

JOB = """
import sys
from emberboost.backends import select_backend
from emberboost.backends.gpu.program import Program
from emberboost.params import resolve_params
backend = select_backend(resolve_params({"device_type": sys.argv[1]}))
out = backend.zeros(1, "i8")
source = Program().source() + "KERNEL void answer(GLOBAL i64 *out) { *out = 42; }"
backend.runtime.compile(source)("answer")((1, 1), 1, [out.memory], 0)
print(backend.download(out)[0])
"""


def test_kernels_run_where_no_cache_can_be_written(gpu_device, tmp_path):
    blocked = tmp_path / "file"  # Unlike a read-only folder, this stops root too.
    blocked.touch()
    caches = ("XDG_CACHE_HOME", "CUPY_CACHE_DIR", "POCL_CACHE_DIR")
    environment = os.environ | {name: str(blocked / name) for name in caches}

    result = subprocess.run([sys.executable, "-c", JOB, gpu_device], env=environment, capture_output=True, text=True)

    assert result.stdout.strip() == "42", result.stderr


def test_kernels_run_after_their_cache_was_damaged(gpu_device, tmp_path):
    environment = os.environ | {name: str(tmp_path) for name in ("XDG_CACHE_HOME", "CUPY_CACHE_DIR", "POCL_CACHE_DIR")}
    command = [sys.executable, "-c", JOB, gpu_device]
    subprocess.run(command, env=environment, capture_output=True, check=True)
    kept_share = 0.5 if gpu_device == "cuda" else 0  # PoCL itself aborts on half a file.
    for path in filter(os.path.isfile, tmp_path.rglob("*")):
        os.truncate(path, int(path.stat().st_size * kept_share))

    result = subprocess.run(command, env=environment, capture_output=True, text=True)

    assert result.stdout.strip() == "42", result.stderr
