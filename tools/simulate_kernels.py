"""Run the self-test's fits in Oclgrind, which finds races, accesses out of bounds and reads of unwritten memory.

Usage: simulate_kernels.py [CASE...]

Fails if Oclgrind logs anything or a model differs from the CPU's. Without names it runs a few cases that must reach
every kernel between them.
"""

import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from emberboost.runtime.gpu import opencl
from emberboost.runtime.gpu.backend import GpuBackend
from emberboost.runtime.gpu.program import Program
from emberboost.runtime.gpu.runtime import Launch
from emberboost.selftest import CASES, run_selftest
from kernel_names import written_kernels

ROWS, MAX_FEATURES = 150, 18
REACHING_CASES = ["regression", "sampling", "depth limit", "as if large", "few columns of many"]
TIME_LIMIT = 900  # Seconds.
TINY = {"num_iterations": 1, "num_leaves": 4, "max_bin": 15}
OCLGRIND = "oclgrind --data-races --uninitialized --local-mem-size 32768 --max-wgsize 256 --compute-units 1"
COPY_KERNEL = """
KERNEL void copy_bytes(GLOBAL u8 *target, i64 offset, GLOBAL const u8 *source, i64 size) {
    i64 i = 0;
    for (; offset % 8 == 0 && i + 128 <= size; i += 128) vstore16(vload16(0, (GLOBAL const u64 *)(source + i)), 0,
                                                                  (GLOBAL u64 *)(target + offset + i));
    for (; i < size; i++) target[offset + i] = source[i];
}
"""
launched: set[str] = set()


class SimulatedRuntime(opencl.OpenClRuntime):
    """Oclgrind forgets which bytes of a buffer were written whenever the host writes a part, so a kernel does that."""

    def __init__(self, index: int) -> None:
        super().__init__(index)
        # Optimising and inlining emit instructions that Oclgrind 21.10 lacks: freeze and noalias.scope.decl.
        self.compile_options += ["-O0", "-Dalways_inline=noinline"]
        self._copy = self.compile(Program().source() + COPY_KERNEL)("copy_bytes")
        self._buffers: list[Any] = []  # Never freed: a new buffer would inherit an old one's record of written bytes.

    def allocate(self, n_bytes: int) -> Any:
        self._buffers.append(self._cl.Buffer(self._context, self._cl.mem_flags.READ_WRITE, n_bytes))
        return self._buffers[-1]

    def clear(self, memory: Any, n_bytes: int) -> None:
        self.write(memory, 0, np.zeros(n_bytes, np.uint8))

    def write(self, memory: Any, offset: int, source: np.ndarray) -> None:
        staged = self.allocate(source.size)
        super().write(staged, 0, source)
        self._copy((1, 1), 1, [memory, np.int64(offset), staged, np.int64(source.size)], 0)
        self._queue.finish()

    def compile(self, source: str) -> Callable[[str], Launch]:
        find = super().compile(source)

        def find_and_note(name: str) -> Launch:
            launch = find(name)

            def launch_and_note(*arguments: Any) -> None:
                launched.add(name)
                launch(*arguments)

            return launch_and_note

        return find_and_note


def sort_a_long_column() -> None:
    """Columns longer than local memory take a kernel of their own. A fit with that many rows would take minutes."""
    runtime = SimulatedRuntime(0)
    runtime.limits = replace(runtime.limits, local_bytes=4096)
    backend, column = GpuBackend(runtime), np.random.default_rng(0).normal(size=1200)
    values = backend.upload(column)
    backend.sort_columns(values, column.size)
    np.testing.assert_array_equal(backend.download(values), np.sort(column))


def run_fits(names: list[str]) -> int:
    assert [device.name for device in opencl.find_devices()] == ["Oclgrind Simulator"]
    opencl.open_device = SimulatedRuntime
    faults = 0
    small = (replace(case, n_features=min(case.n_features, MAX_FEATURES)) for case in CASES)
    by_name = {case.name: replace(case, params={**TINY, **case.params}) for case in small}
    cases = [by_name[name] for name in names or REACHING_CASES]
    for outcome in run_selftest("opencl", cases=cases, n_rows=ROWS):
        print(f"{outcome.name:24}{outcome.seconds:6.1f} s  {outcome.problem or 'ok'}", flush=True)
        faults += bool(outcome.problem)
    sort_a_long_column()
    if not names and (unreached := written_kernels() - launched):
        print(f"No fit launches {', '.join(sorted(unreached))}.")
        faults += 1
    return faults


def main() -> int:
    if "OCLGRIND_LOG" in os.environ:
        return run_fits(sys.argv[1:])
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log")
        status = subprocess.call([*OCLGRIND.split(), "--log", log, sys.executable, *sys.argv], timeout=TIME_LIMIT)
        text = log.read_text() if log.exists() else ""
    # Every thread repeats a report; show one for each line of source.
    reports = [report for report in re.split(r"\n(?=\S)", text) if report.strip()]
    keys = [re.sub(r"0x\w+|\(\d+,\d+,\d+\)", "", report) for report in reports]
    examples = dict(zip(keys, reports, strict=True))
    for key, count in Counter(keys).items():
        print(f"{count} times: {examples[key].strip()}\n")
    print(f"{len(reports)} reports from Oclgrind")
    return int(bool(status or reports))


if __name__ == "__main__":
    sys.exit(main())
