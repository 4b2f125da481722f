"""Assemble a program's source from the prelude, printed formulas and kernel files."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from emberboost.compiler.emit_c import Unit
from emberboost.compiler.signatures import c_identifier, signature_of
from emberboost.formulas.language import Record

PACKAGE = Path(__file__).parents[2]
PRELUDE = Path(__file__).with_name("prelude.h")


@dataclass(frozen=True)
class Program:
    files: tuple[str, ...] = ()  # Paths inside the package.
    formulas: tuple[Callable[..., Any], ...] = ()  # Kernels call them as f_NAME.
    records: tuple[type[Record], ...] = ()  # Beyond those in the formulas' signatures.
    constants: tuple[tuple[str, int], ...] = ()
    types: tuple[tuple[str, str], ...] = ()  # Such as ("Real", "f32").
    mapped: Callable[..., None] | None = None  # Gets a kernel that runs it for each index.

    def source(self) -> str:
        unit = Unit()
        for record in self.records:
            unit.add_type(record)
        for function in self.formulas:
            unit.add_formula(function)
        loop = _map_kernel(unit, self.mapped) if self.mapped else ""
        return "\n".join(
            [
                PRELUDE.read_text(encoding="utf-8"),
                *(f"#define {name} {int(value)}" for name, value in self.constants),
                *(f"typedef {scalar} {name};" for name, scalar in self.types),
                unit.text(),
                *((PACKAGE / file).read_text(encoding="utf-8") for file in self.files),
                loop,
            ]
        )


def map_kernel_name(function: Callable[..., None]) -> str:
    return "map_" + c_identifier(function.__name__)


def _map_kernel(unit: Unit, function: Callable[..., None]) -> str:
    name = unit.add_formula(function)
    # OpenCL has no bool arguments.
    kinds = ["u8" if kind == "bool" else kind for kind in signature_of(function).parameters.values()][1:]
    declared = "".join(f", {unit.add_type(kind)} a{i}" for i, kind in enumerate(kinds))
    passed = "".join(f", a{i}" for i in range(len(kinds)))
    body = f"for (i64 i = GLOBAL_ID; i < n; i += GLOBAL_SIZE) {name}(i{passed});"
    return f"KERNEL void {map_kernel_name(function)}(i64 n{declared}) {{\n    {body}\n}}\n"
