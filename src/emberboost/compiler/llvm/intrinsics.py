"""Operations that only the CPU has: atomics, jobs, vector adds and prefetching."""

from __future__ import annotations

import platform
import sys
from collections.abc import Callable
from typing import Any

from emberboost.compiler.checker import call_function
from emberboost.compiler.emitter import NONE, Intrinsic, Value
from emberboost.compiler.llvm.emit import LlvmEmitter
from emberboost.compiler.operations import integer, items_of, tuple_of
from emberboost.compiler.types import ArrayType, Refusal

_PAIR = "<2 x i64>"


def intrinsic(emit: Callable[..., Value]) -> Any:
    """Compiled code calls it without the emitter."""
    return Intrinsic(emit)


def _word(code: LlvmEmitter, value: Value) -> str:
    return integer(code, value).register


def _word_address(code: LlvmEmitter, array: Value, index: Value, count: str = "1") -> str:
    if array.type != ArrayType("i64"):
        raise Refusal("a contiguous array of int64 is needed here")
    return code.element_address(array, integer(code, index), count)


@intrinsic
def atomic_read(code: LlvmEmitter, array: Value, index: Value) -> Value:
    """Read an int64, and see everything written before it was."""
    return Value("i64", (code.let(f"load atomic i64, ptr {_word_address(code, array, index)} acquire, align 8"),))


@intrinsic
def atomic_write(code: LlvmEmitter, array: Value, index: Value, value: Value) -> Value:
    """Store an int64, after everything written before."""
    code.lines.append(
        f"store atomic i64 {_word(code, value)}, ptr {_word_address(code, array, index)} release, align 8"
    )
    return NONE


@intrinsic
def atomic_replace(code: LlvmEmitter, array: Value, index: Value, expected: Value, value: Value) -> Value:
    """Store an int64 if the element holds `expected`, and say whether it did."""
    operands = f"ptr {_word_address(code, array, index)}, i64 {_word(code, expected)}, i64 {_word(code, value)}"
    outcome = code.let(f"cmpxchg {operands} seq_cst seq_cst")
    return Value("bool", (code.let(f"extractvalue {{i64, i1}} {outcome}, 1"),))


def _job_of(code: LlvmEmitter, function: Callable[..., Any], data: Value) -> Value:
    """Return `function(data, task, thread)` as two addresses for `run_job`. The second ends with the caller."""
    stored = code.reserve(f"[{len(data.registers)} x i64]")
    code.put(code.words_at(stored, data.type), data)
    job, numbers = LlvmEmitter(code), [Value("i64", ("%task",)), Value("i64", ("%thread",))]
    call_function(job, function, [job.get(job.words_at("%data", data.type)), *numbers])
    name = f"@job.{len(code.parts)}"
    job.finish(f"internal void {name}(ptr %data, i64 %task, i64 %thread)")
    return tuple_of(code, [Value("i64", (code.let(f"ptrtoint ptr {address} to i64"),)) for address in (name, stored)])


job_of: Any = Intrinsic(_job_of, n_functions=1)


@intrinsic
def run_job(code: LlvmEmitter, job: Value, data: Value, task: Value, thread: Value) -> Value:
    target, stored = (code.let(f"inttoptr i64 {_word(code, address)} to ptr") for address in (job, data))
    code.invoke("void", target, f"ptr {stored}", f"i64 {_word(code, task)}", f"i64 {_word(code, thread)}")
    return NONE


@intrinsic
def yield_core(code: LlvmEmitter) -> Value:
    """Let another thread have this core, if one is waiting for it."""
    code.invoke("i32", "SwitchToThread" if sys.platform == "win32" else "sched_yield")
    return NONE


@intrinsic
def relax(code: LlvmEmitter) -> Value:
    """Say that this thread is only waiting, so that it does not slow the one that shares its core."""
    if platform.machine().lower() in ("x86_64", "amd64"):
        code.invoke("void", "llvm.x86.sse2.pause")
    return NONE


@intrinsic
def prefetch(code: LlvmEmitter, array: Value, index: Value) -> Value:
    address = code.element_address(array, integer(code, index), "0")
    code.invoke("void", "llvm.prefetch.p0", f"ptr {address}", "i32 0", "i32 3", "i32 1")  # Read soon, as data.
    return NONE


@intrinsic
def copy_items(code: LlvmEmitter, source: Value, start: Value, target: Value, place: Value, count: Value) -> Value:
    """Copy between arrays of one type that do not overlap. A constant count takes a vector move or two.

    It may run past the end of the source's view, in memory that the caller has allowed for.
    """
    held, n = source.type, _word(code, count)
    if not (
        isinstance(held, ArrayType) and isinstance(held.element, str) and held == target.type == ArrayType(held.element)
    ):
        raise Refusal("flat, contiguous arrays of one type are needed here")
    origin = code.element_address(source, integer(code, start))
    destination = code.element_address(target, integer(code, place), n)
    size = code.let(f"mul i64 {n}, {1 if held.element == 'bool' else int(held.element[1:]) // 8}")
    code.invoke("void", "llvm.memcpy.p0.p0.i64", f"ptr {destination}", f"ptr {origin}", f"i64 {size}", "i1 0")
    return NONE


@intrinsic
def read_pair(code: LlvmEmitter, array: Value, index: Value) -> Value:
    """Read two adjacent int64 elements into one vector register."""
    pair = code.let(f"load {_PAIR}, ptr {_word_address(code, array, index, '2')}, align 8")
    return tuple_of(
        code, [Value("i64", (code.let(f"extractelement {_PAIR} {pair}, i32 {half}"),)) for half in range(2)]
    )


def _vector_of(code: LlvmEmitter, halves: Value) -> str:
    pair = "poison"
    for half, value in enumerate(items_of(code, halves, 2)):
        pair = code.let(f"insertelement {_PAIR} {pair}, i64 {_word(code, value)}, i32 {half}")
    return pair


@intrinsic
def write_pair(code: LlvmEmitter, array: Value, index: Value, halves: Value) -> Value:
    """Store two adjacent int64 elements with one vector instruction."""
    code.lines.append(
        f"store {_PAIR} {_vector_of(code, halves)}, ptr {_word_address(code, array, index, '2')}, align 8"
    )
    return NONE


@intrinsic
def add_pair(code: LlvmEmitter, array: Value, index: Value, halves: Value) -> Value:
    """Add to two adjacent int64 elements with one vector instruction."""
    address, pair = _word_address(code, array, index, "2"), _vector_of(code, halves)
    held = code.let(f"load {_PAIR}, ptr {address}, align 8")
    code.lines.append(f"store {_PAIR} {code.let(f'add {_PAIR} {held}, {pair}')}, ptr {address}, align 8")
    return NONE


@intrinsic
def copy_in_order(code: LlvmEmitter, source: Value, order: Value, target: Value, place: Value) -> Value:
    """Copy the first eight int32 of the source, in the order that eight bytes give. AVX2 has an instruction for it."""
    first = Value("i64", ("0",))
    held = code.let(f"load <8 x i32>, ptr {code.element_address(source, first, '8')}, align 1")
    narrow, moved = code.let(f"load <8 x i8>, ptr {code.element_address(order, first, '8')}, align 1"), "poison"
    lanes = code.let(f"zext <8 x i8> {narrow} to <8 x i32>")
    for lane in range(8):
        item = code.let(
            f"extractelement <8 x i32> {held}, i32 {code.let(f'extractelement <8 x i32> {lanes}, i32 {lane}')}"
        )
        moved = code.let(f"insertelement <8 x i32> {moved}, i32 {item}, i32 {lane}")
    code.lines.append(
        f"store <8 x i32> {moved}, ptr {code.element_address(target, integer(code, place), '8')}, align 1"
    )
    return NONE


@intrinsic
def read_bytes(code: LlvmEmitter, array: Value, index: Value) -> Value:
    """Read four adjacent bytes as one number, of which the first is the lowest."""
    held = code.let(f"load i32, ptr {code.element_address(array, integer(code, index), '4')}, align 1")
    return Value("i64", (code.let(f"zext i32 {held} to i64"),))


@intrinsic
def flag_bits(code: LlvmEmitter, flags: Value, index: Value) -> Value:
    """Return a bit for each of 64 bytes, set if it is not zero. The first byte's is the lowest."""
    if flags.type != ArrayType("u8"):
        raise Refusal("a contiguous array of uint8 is needed here")
    held = code.let(f"load <64 x i8>, ptr {code.element_address(flags, integer(code, index), '64')}, align 1")
    bits = code.let(f"icmp ne <64 x i8> {held}, zeroinitializer")
    return Value("u64", (code.let(f"bitcast <64 x i1> {bits} to i64"),))


@intrinsic
def lowest_bit(code: LlvmEmitter, word: Value) -> Value:
    """Return the position of the lowest bit that is set, or 64."""
    return Value("i64", (code.invoke("i64", "llvm.cttz.i64", f"i64 {_word(code, word)}", "i1 0"),))
