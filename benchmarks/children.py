"""Run a measurement in a process of its own, so that it starts clean and its failure loses no other result."""

import json
import os
import re
import resource
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

Row = dict[str, Any]


def report(row: Row) -> None:
    print(json.dumps(row), flush=True)


def peak_bytes() -> int:
    """This process's highest resident memory. On Linux, `getrusage` would count what its parent held too."""
    if sys.platform == "linux":
        return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # macOS gives bytes.


def run_child(arguments: Sequence[str], timeout: float, environment: Mapping[str, str] | None = None) -> list[Row]:
    """Run Python and return the rows that it reported. If it failed, the last row is {"failed": why}."""
    command, variables = [sys.executable, *arguments], {**os.environ, **(environment or {})}
    failure: int | str
    try:
        child = subprocess.run(command, stdout=subprocess.PIPE, env=variables, timeout=timeout, check=False)
        output, failure = child.stdout, child.returncode
    except subprocess.TimeoutExpired as error:
        output, failure = error.stdout or b"", "timeout"
    lines = output.decode(errors="replace").splitlines()
    rows = [json.loads(line) for line in lines if line.startswith('{"') and line.endswith("}")]
    return [*rows, {"failed": failure}] if failure else rows
