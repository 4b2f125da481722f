"""A pytest plugin that saves every program the tests launch on OpenCL, for tools/compile_kernels.py.

Usage: pytest -p record_kernels --record-kernels=FOLDER
"""

import hashlib
import json
from pathlib import Path

from emberboost.runtime.gpu.opencl import OpenClRuntime


def pytest_addoption(parser):
    parser.addoption("--record-kernels", type=Path, metavar="FOLDER")


def pytest_configure(config):
    folder = config.getoption("--record-kernels").resolve()
    folder.mkdir(parents=True, exist_ok=True)
    compile_program = OpenClRuntime.compile

    def compile_and_record(runtime, source):
        find = compile_program(runtime, source)
        path = folder / hashlib.sha256(source.encode()).hexdigest()[:16]
        path.with_suffix(".c").write_text(source, encoding="utf-8")
        seen = set()

        def find_and_record(name):
            launch = find(name)

            def launch_and_record(groups, threads, arguments, local_bytes):
                entry = (name, int(threads), int(local_bytes), runtime.limits.local_bytes)
                if entry not in seen:
                    seen.add(entry)
                    with path.with_suffix(".launches").open("a") as file:
                        file.write(json.dumps(entry) + "\n")
                launch(groups, threads, arguments, local_bytes)

            return launch_and_record

        return find_and_record

    OpenClRuntime.compile = compile_and_record
