"""Assemble a program's source from the prelude, printed formulas and kernel files."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from emberboost.compiler.emit_c import Unit, flat_parameters, rebuilt
from emberboost.compiler.signatures import c_identifier, signature_of
from emberboost.formulas.language import Record, Struct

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
    structs: tuple[type[Struct], ...] = ()  # A kernel takes one by PARAMETERS_Name(x), then says UNPACK_Name(x).

    def source(self) -> str:
        unit = Unit()
        for kind in self.records + self.structs:
            unit.add_type(kind)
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
    kinds = list(signature_of(function).parameters.values())[1:]
    declared = "".join(f", {flat_parameters(f'a{i}', kind)}" for i, kind in enumerate(kinds))
    passed = "".join(f", {rebuilt(f'a{i}', kind)}" for i, kind in enumerate(kinds))
    body = f"for (i64 i = GLOBAL_ID; i < n; i += GLOBAL_SIZE) {name}(i{passed});"
    return f"KERNEL void {map_kernel_name(function)}(i64 n{declared}) {{\n    {body}\n}}\n"
