import os
import subprocess
import sys

JOB = """
import sys
from emberboost.runtime import select_backend
from emberboost.runtime.gpu.program import Program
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
