import os
import subprocess
import sys

PROGRAM = """
import numpy as np
from callee import scaled
from emberboost.compiler.llvm import machine
from emberboost.compiler.jit import jit

assemble, compiled = machine.assemble, []
machine.assemble = lambda text: compiled.append(text) or assemble(text)

@jit
def total(values):
    result = 0.0
    for value in values:
        result += scaled(value)
    return result

print(total(np.arange(4.0)), len(compiled))
"""


def run(folder, cache, factor):
    """Return the program's result, and whether its code came from the cache."""
    (folder / "callee.py").write_text(f"FACTOR = {factor}\n\ndef scaled(value):\n    return FACTOR * value\n")
    (folder / "main.py").write_text(PROGRAM)
    environment = {**os.environ, "EMBERBOOST_CACHE_DIR": str(cache)}
    command = [sys.executable, "-B", str(folder / "main.py")]
    result, misses = subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stdout.split()
    return float(result), misses == "0"


def test_code_is_reused_until_a_callee_changes_or_the_cache_is_damaged(tmp_path):
    cache = tmp_path / "cache"
    assert run(tmp_path, cache, 2) == (12, False)
    assert run(tmp_path, cache, 2) == (12, True)
    assert run(tmp_path, cache, 3) == (18, False)
    for file in cache.iterdir():
        file.write_bytes(file.read_bytes()[:-100])
    assert run(tmp_path, cache, 3) == (18, False)


def test_a_cache_that_cannot_be_written_is_survived(tmp_path):
    (tmp_path / "file").touch()  # Permissions would not stop root.
    assert run(tmp_path, tmp_path / "file" / "cache", 2) == (12, False)
