"""Find the kernels in source text."""

import re

from emberboost.runtime.gpu.program import PACKAGE

# Group 1 is all before the name, group 2 the name.
KERNEL_NAME = re.compile(r"^(KERNEL\b[^{;]*?\bvoid\s+(?:GROUP_OF\([^{;]*?\)\s+)?)(\w+)", re.MULTILINE)


def written_kernels() -> set[str]:
    return {match[2] for file in PACKAGE.rglob("*.cl") for match in KERNEL_NAME.finditer(file.read_text("utf-8"))}
