import os
import subprocess
import sys

import pytest

from emberboost.runtime.gpu.caches import drop_damaged_pocl_files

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


@pytest.mark.parametrize("kept_share", [0, 0.5])
def test_kernels_run_after_their_cache_was_damaged(gpu_device, kept_share, tmp_path):
    environment = os.environ | {name: str(tmp_path) for name in ("XDG_CACHE_HOME", "CUPY_CACHE_DIR", "POCL_CACHE_DIR")}
    command = [sys.executable, "-c", JOB, gpu_device]
    subprocess.run(command, env=environment, capture_output=True, check=True)
    for path in filter(os.path.isfile, tmp_path.rglob("*")):
        os.truncate(path, int(path.stat().st_size * kept_share))

    result = subprocess.run(command, env=environment, capture_output=True, text=True)

    assert result.stdout.strip() == "42", result.stderr


@pytest.mark.parametrize("gpu_device", ["opencl"], indirect=True)
def test_only_damaged_files_of_pocls_are_deleted(gpu_device, tmp_path, monkeypatch):
    monkeypatch.setenv("POCL_CACHE_DIR", str(tmp_path))
    subprocess.run([sys.executable, "-c", JOB, gpu_device], capture_output=True, check=True)
    files = [*tmp_path.rglob("*.bc"), *tmp_path.rglob("*.so")]
    if not files:
        pytest.skip("This OpenCL device is not PoCL's.")
    stranger = tmp_path / "my" / "own" / "program.bc"
    stranger.parent.mkdir(parents=True)
    stranger.touch()

    drop_damaged_pocl_files()
    assert all(path.exists() for path in files)

    for path in files:
        whole = path.read_bytes()
        for damaged in (whole[:3], whole[:100], whole[: len(whole) // 2], whole[:-1], bytes(len(whole))):
            path.write_bytes(damaged)
            drop_damaged_pocl_files()
            assert not path.exists()
    assert stranger.exists()
