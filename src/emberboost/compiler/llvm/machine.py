"""Have LLVM make machine code for this processor, and load it."""

from __future__ import annotations

import ctypes
import re
from collections.abc import Callable
from functools import cache
from typing import Any

import llvmlite
from llvmlite import binding as llvm

from emberboost.compiler import debugging

_ENTRIES = [kind(None, ctypes.c_char_p, ctypes.c_char_p) for kind in (ctypes.CFUNCTYPE, ctypes.PYFUNCTYPE)]
_report_index = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_int64, ctypes.c_int64)(debugging.report_index)
_SELECT = re.compile(r"= select [^!\n]*$", re.MULTILINE)


@cache
def identity() -> tuple[str, ...]:
    """What machine code depends on, besides its source."""
    return (*_processor(), llvm.get_process_triple(), llvmlite.__version__)


def assemble(text: str) -> bytes:
    """Optimise a module and return it as an object file. No instruction allows LLVM to fuse or reorder floats."""
    machine = _target_machine()
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.triple, module.data_layout = llvm.get_process_triple(), str(machine.target_data)
        module.verify()
        tuning = llvm.create_pipeline_tuning_options(speed_level=2)
        tuning.loop_vectorization, tuning.slp_vectorization = True, False
        builder = llvm.create_pass_builder(machine, tuning)
        builder.getModulePassManager().run(module, builder)
        # Our choices depend on data. For Intel's processors LLVM would turn some back into branches, which made
        # binning several times as slow.
        with llvm.parse_assembly(_SELECT.sub(r"\g<0>, !unpredictable !{}", str(module)), context) as marked:
            return bytes(machine.emit_object(marked))


def load(object_file: bytes, name: str) -> list[Callable[[bytes, Any], None]]:
    """Return an entry point that releases the GIL, and one that keeps it. They stay loaded until the process ends."""
    engine = _engine()
    engine.add_object_file(llvm.ObjectFileRef.from_data(object_file))
    engine.finalize_object()
    return [entry(engine.get_function_address(name)) for entry in _ENTRIES]


@cache
def _processor() -> tuple[str, str]:
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot list them on every system.
        features = ""
    return llvm.get_host_cpu_name(), features


def _target_machine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    relocation = "static" if target.name.startswith("x86") else "pic" if target.name.startswith("ppc") else "default"
    return target.create_target_machine(*_processor(), opt=3, reloc=relocation, jit=True)


@cache
def _engine() -> Any:
    llvm.check_jit_execution()  # Says so if the system forbids it, as SELinux may.
    llvm.add_symbol(debugging.REPORTER, ctypes.cast(_report_index, ctypes.c_void_p).value)
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), _target_machine())
