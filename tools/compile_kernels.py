"""Compile recorded kernels for NVIDIA, AMD and Intel GPUs, without any, and check that their launches would fit.

Usage: compile_kernels.py RECORDING --hiprtc PATH/libhiprtc.so

RECORDING is the folder written by `pytest -p record_kernels --record-kernels=RECORDING`. Needs the `compilers` extra,
and for Intel `ocloc` on PATH.
"""

import argparse
import ctypes
import io
import json
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import msgpack
from cuda.pathfinder import load_nvidia_dynamic_lib
from elftools.elf.elffile import ELFFile

from emberboost.runtime.gpu.cuda import CudaRuntime
from emberboost.runtime.gpu.program import PRELUDE as PRELUDE_FILE
from emberboost.runtime.gpu.rocm import RocmRuntime
from kernel_names import KERNEL_NAME, written_kernels

# The local memory of one work-group, in KB.
TARGETS = {"sm_75": 64, "sm_90": 227, "sm_120": 99, "gfx90a": 64, "gfx942": 64, "gfx1100": 64}
INTEL_TARGET = "pvc"  # Data Center GPU Max.
INTEL_LOCAL_BYTES = 32 << 10  # OpenCL C cannot be batched, so it gets only the programs that were sized for this.
# What CuPy adds to the adapters' options.
NVRTC_OPTIONS = (*CudaRuntime.compile_options, "--std=c++17", "-ftz=true", "--device-as-default-execution-space")
HIPRTC_OPTIONS = (*RocmRuntime.compile_options, "--std=c++17", "-fcuda-flush-denormals-to-zero")
PRELUDE = PRELUDE_FILE.read_text(encoding="utf-8")
PROGRAMS_PER_BATCH = 20  # A compiler takes longer to start than to build a small kernel.


@dataclass(frozen=True)
class Launch:
    kernel: str
    threads: int
    large_local_bytes: int
    device_local_bytes: int  # The limit that the launch was sized for.


def read_launches(program: Path) -> set[Launch]:
    record = program.with_suffix(".launches")
    return {Launch(*json.loads(line)) for line in record.read_text().splitlines()} if record.exists() else set()


def join(programs: list[Path]) -> str:
    """Make one source of many: each gets a namespace, its kernels its name as a suffix, and its macros end with it."""
    parts = [PRELUDE]
    for program in programs:
        body = program.read_text(encoding="utf-8").removeprefix(PRELUDE)
        # Arrays sized by the launch have C linkage, as kernels do, so no namespace separates them.
        for array in set(re.findall(r"LARGE_LOCAL\(\w+, (\w+)", body)):
            body = re.sub(rf"\b{array}\b", f"{array}_{program.stem}", body)
        parts += [f"namespace program_{program.stem} {{", f'#line 1 "{program.name}"']
        parts += [KERNEL_NAME.sub(rf"\g<1>\g<2>_{program.stem}", body), "}"]
        parts += [f"#undef {macro}" for macro in re.findall(r"^\s*#define (\w+)", body, re.MULTILINE)]
    return "\n".join(parts)


def build(library: str, prefix: str, product: str, source: str, options: tuple[str, ...]) -> bytes:
    """Run NVRTC or hiprtc, whose interfaces differ only in their names."""
    compiler, program = ctypes.CDLL(library), ctypes.c_void_p()

    def fetch(what: str) -> bytes:
        size = ctypes.c_size_t()
        getattr(compiler, f"{prefix}Get{what}Size")(program, ctypes.byref(size))
        buffer = ctypes.create_string_buffer(size.value + 1)
        getattr(compiler, f"{prefix}Get{what}")(program, buffer)
        return buffer.raw[: size.value]

    getattr(compiler, f"{prefix}CreateProgram")(ctypes.byref(program), source.encode(), b"batch.cu", 0, None, None)
    flags = (ctypes.c_char_p * len(options))(*(option.encode() for option in options))
    try:
        if getattr(compiler, f"{prefix}CompileProgram")(program, len(options), flags):
            raise RuntimeError(fetch("ProgramLog").decode(errors="replace"))
        return fetch(product)
    finally:
        getattr(compiler, f"{prefix}DestroyProgram")(ctypes.byref(program))


def nvidia_needs(binary: ELFFile) -> Iterator[tuple[str, int, int]]:
    """Yield each kernel with its fixed local memory and the most threads that its registers allow."""
    info, registers = binary.get_section_by_name(".nv.info").data(), {}
    symbols = binary.get_section_by_name(".symtab")
    for symbol, count in re.findall(rb"\x04\x2f\x08\x00(....)(....)", info, re.DOTALL):  # EIATTR_REGCOUNT entries.
        registers[symbols.get_symbol(int.from_bytes(symbol, "little")).name] = int.from_bytes(count, "little")
    for kernel, count in registers.items():
        shared = binary.get_section_by_name(f".nv.shared.{kernel}")
        # From sm_90 the section starts with the driver's own kilobyte, which is outside the limit.
        reserved = 1024 if binary.get_section_by_name(".nv.shared.reserved.0") else 0
        yield kernel, max(shared["sh_size"] - reserved, 0) if shared else 0, min(65536 // (-(-count // 8) * 8), 1024)


def amd_needs(binary: ELFFile) -> Iterator[tuple[str, int, int]]:
    for note in binary.get_section_by_name(".note").iter_notes():
        if note["n_name"] == "AMDGPU":
            for kernel in msgpack.unpackb(note["n_descdata"])["amdhsa.kernels"]:
                yield kernel[".name"], kernel[".group_segment_fixed_size"], kernel[".max_flat_workgroup_size"]


def check_for_intel(program: Path) -> list[str]:
    command = ["ocloc", "compile", "-device", INTEL_TARGET, "-file", str(program.resolve()), "-options", "-w"]
    with tempfile.TemporaryDirectory() as folder:
        run = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    return [f"{INTEL_TARGET}: {program.name}: {run.stdout}{run.stderr}"] if run.returncode else []


def check(hiprtc: str, job: tuple[str, list[Path]]) -> list[str]:
    """Compile a batch for one target, and return what is wrong."""
    target, programs = job
    if target == INTEL_TARGET:
        return check_for_intel(*programs)
    try:
        if target.startswith("sm_"):
            nvrtc, describe = load_nvidia_dynamic_lib("nvrtc").abs_path, nvidia_needs
            binary = build(nvrtc, "nvrtc", "CUBIN", join(programs), (*NVRTC_OPTIONS, f"-arch={target}"))
        else:
            describe = amd_needs
            binary = build(
                hiprtc, "hiprtc", "Code", join(programs), (*HIPRTC_OPTIONS, "-w", f"--offload-arch={target}")
            )
    except RuntimeError as error:
        return [f"{target}: {error}"]
    needs = {kernel: (fixed, threads) for kernel, fixed, threads in describe(ELFFile(io.BytesIO(binary)))}
    faults = []
    for program in programs:
        for launch in read_launches(program):
            fixed, most_threads = needs[f"{launch.kernel}_{program.stem}"]
            where = f"{target}: {launch.kernel} in {program.name}"
            # A launch sized for a larger device would be sized anew on this target, but must fit the one it was for.
            if (used := fixed + launch.large_local_bytes) > launch.device_local_bytes or fixed > TARGETS[target] << 10:
                faults.append(f"{where} takes {used} bytes of local memory, {fixed} of them fixed.")
            if launch.threads > most_threads:
                faults.append(f"{where} is launched with {launch.threads} threads but allows {most_threads}.")
    return faults


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recording", type=Path)
    parser.add_argument("--hiprtc", required=True, help="path of libhiprtc.so")
    parser.add_argument("--targets", nargs="+", choices=[*TARGETS, INTEL_TARGET], default=[*TARGETS, INTEL_TARGET])
    args = parser.parse_args()
    start = time.perf_counter()
    launches = {program: found for program in sorted(args.recording.glob("*.c")) if (found := read_launches(program))}
    programs = list(launches)

    unreached = written_kernels() - {launch.kernel for found in launches.values() for launch in found}
    faults = [f"No test launches the kernel {kernel}." for kernel in sorted(unreached)]
    if not programs:
        faults.append(f"Nothing was recorded in {args.recording}.")
    batches = [programs[first : first + PROGRAMS_PER_BATCH] for first in range(0, len(programs), PROGRAMS_PER_BATCH)]
    for_intel = [[p] for p in programs if any(one.device_local_bytes == INTEL_LOCAL_BYTES for one in launches[p])]
    if INTEL_TARGET in args.targets and not for_intel:
        faults.append("No test sized its programs for an Intel GPU.")
    jobs = [(target, batch) for target in args.targets for batch in (for_intel if target == INTEL_TARGET else batches)]
    with ProcessPoolExecutor() as pool:
        for found in pool.map(partial(check, args.hiprtc), jobs):
            faults += found
    seconds = time.perf_counter() - start
    print(*faults, f"{len(programs)} programs for {', '.join(args.targets)} in {seconds:.0f} s", sep="\n")
    print(f"{INTEL_TARGET} takes {len(for_intel)} of them. {len(faults)} faults")
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main())
