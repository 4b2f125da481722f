"""Assemble a program's source from the prelude, device functions and kernel files."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from emberboost.compiler.emit_c import CEmitter, settled
from emberboost.compiler.signatures import c_identifier, declared_type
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
    mapped_elements: tuple[str, ...] = ()  # What each Real and Code in its signature stands for.

    def source(self) -> str:
        code, types = CEmitter(), dict(self.types)
        for declared in self.records + self.structs:
            code.spelling(settled(declared_type(declared), types.__getitem__))
        for function in self.formulas:
            code.add_function(function, types.__getitem__)
        if self.mapped:
            code.add_map_kernel(map_kernel_name(self.mapped), self.mapped, self.mapped_elements)
        return "\n".join(
            [
                PRELUDE.read_text(encoding="utf-8"),
                *(f"#define {name} {int(value)}" for name, value in self.constants),
                *(f"typedef {scalar} {name};" for name, scalar in self.types),
                code.text(),
                *((PACKAGE / file).read_text(encoding="utf-8") for file in self.files),
                "",
            ]
        )


def map_kernel_name(function: Callable[..., None]) -> str:
    return "map_" + c_identifier(function.__name__)
