"""Machine operations for compiled code: the formula built-ins, atomics, jobs, vector adds and prefetching."""

from __future__ import annotations

import platform
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from emberboost.compiler.llvm.arithmetic import constant, convert, integer
from emberboost.compiler.llvm.builder import Builder
from emberboost.compiler.llvm.types import KindError, Span, Value, bits, group, items_of, scalar, spellings
from emberboost.formulas import language

_PAIR = "<2 x i64>"


class Intrinsic(NamedTuple):
    emit: Callable[..., Value]
    n_functions: int = 0  # Its first arguments that name functions.


def intrinsic(emit: Callable[..., Value]) -> Any:
    """Compiled code calls it without the builder."""
    return Intrinsic(emit)


def _same_bits(source: str, result: str) -> Intrinsic:
    def emit(code: Builder, value: Value) -> Value:
        typed = convert(code, value, source).typed_words[0]
        return scalar(result, code.let(f"bitcast {typed} to {spellings(result)[0]}"))

    return Intrinsic(emit)


def _of_double(name: str) -> Intrinsic:
    def emit(code: Builder, value: Value) -> Value:
        return scalar("f64", code.call_outside("double", name, *convert(code, value, "f64").typed_words))

    return Intrinsic(emit)


def _round_to_int(code: Builder, value: Value) -> Value:
    rounded = code.call_outside("float", "llvm.rint.f32", *convert(code, value, "f32").typed_words)
    return convert(code, scalar("f32", rounded), "i32")


def _word_address(code: Builder, array: Value, index: Value) -> str:
    if array.kind != Span("i64"):
        raise KindError("a contiguous array of int64 is needed here")
    return code.item_address(array, integer(code, index))


def _atomic(operation: str) -> Intrinsic:
    def emit(code: Builder, array: Value, index: Value, value: Value) -> Value:
        address = _word_address(code, array, index)
        return scalar("i64", code.let(f"atomicrmw {operation} ptr {address}, i64 {integer(code, value)} seq_cst"))

    return Intrinsic(emit)


BUILT_INS: dict[Any, Intrinsic] = {
    language.sqrt: _of_double("llvm.sqrt.f64"),
    language.floor: _of_double("llvm.floor.f64"),
    language.round_to_int: Intrinsic(_round_to_int),
    language.bits_of: _same_bits("f64", "u64"),
    language.bits_of_f32: _same_bits("f32", "u32"),
    language.float_from_bits: _same_bits("u64", "f64"),
    language.atomic_add: _atomic("add"),
    language.atomic_max: _atomic("max"),
}


@intrinsic
def atomic_read(code: Builder, array: Value, index: Value) -> Value:
    """Read an int64, and see everything written before it was."""
    return scalar("i64", code.let(f"load atomic i64, ptr {_word_address(code, array, index)} acquire, align 8"))


@intrinsic
def atomic_write(code: Builder, array: Value, index: Value, value: Value) -> Value:
    """Store an int64, after everything written before."""
    code.do(f"store atomic i64 {integer(code, value)}, ptr {_word_address(code, array, index)} release, align 8")
    return constant(None)


@intrinsic
def atomic_replace(code: Builder, array: Value, index: Value, expected: Value, value: Value) -> Value:
    """Store an int64 if the element holds `expected`, and say whether it did."""
    operands = f"ptr {_word_address(code, array, index)}, i64 {integer(code, expected)}, i64 {integer(code, value)}"
    outcome = code.let(f"cmpxchg {operands} seq_cst seq_cst")
    return scalar("bool", code.let(f"extractvalue {{i64, i1}} {outcome}, 1"))


def _job_of(code: Builder, function: Callable[..., Any], data: Value) -> Value:
    """Return `function(data, task, thread)` as two addresses for `run_job`. The second ends with the caller."""
    stored = code.reserve(f"[{len(data.words)} x i64]")
    code.put(code.words_at(stored, data.kind), data)
    job, numbers = Builder(code.parts, code.call_function), [scalar("i64", "%task"), scalar("i64", "%thread")]
    job.call_function(job, function, [job.get(job.words_at("%data", data.kind)), *numbers])
    job.do("ret void")
    name = f"@job.{len(code.parts)}"
    job.define(f"internal void {name}(ptr %data, i64 %task, i64 %thread)")
    return group([scalar("i64", code.let(f"ptrtoint ptr {address} to i64")) for address in (name, stored)])


job_of: Any = Intrinsic(_job_of, n_functions=1)


@intrinsic
def run_job(code: Builder, job: Value, data: Value, task: Value, thread: Value) -> Value:
    target, stored = (code.let(f"inttoptr i64 {integer(code, address)} to ptr") for address in (job, data))
    code.call("void", target, [f"ptr {stored}", f"i64 {integer(code, task)}", f"i64 {integer(code, thread)}"])
    return constant(None)


@intrinsic
def yield_core(code: Builder) -> Value:
    """Let another thread have this core, if one is waiting for it."""
    code.call_outside("i32", "SwitchToThread" if sys.platform == "win32" else "sched_yield")
    return constant(None)


@intrinsic
def relax(code: Builder) -> Value:
    """Say that this thread is only waiting, so that it does not slow the one that shares its core."""
    if platform.machine().lower() in ("x86_64", "amd64"):
        code.call_outside("void", "llvm.x86.sse2.pause")
    return constant(None)


@intrinsic
def prefetch(code: Builder, array: Value, index: Value) -> Value:
    address = code.item_address(array, integer(code, index))
    code.call_outside("void", "llvm.prefetch.p0", f"ptr {address}", "i32 0", "i32 3", "i32 1")  # Read soon, as data.
    return constant(None)


@intrinsic
def copy_items(code: Builder, source: Value, start: Value, target: Value, place: Value, count: Value) -> Value:
    """Copy between arrays of one type that do not overlap. A constant count takes a vector move or two."""
    kind = source.kind
    if not (isinstance(kind, Span) and isinstance(kind.element, str) and kind == target.kind == Span(kind.element)):
        raise KindError("flat, contiguous arrays of one type are needed here")
    origin = code.item_address(source, integer(code, start))
    destination = code.item_address(target, integer(code, place))
    size = code.let(f"mul i64 {integer(code, count)}, {-(-bits(kind.element) // 8)}")
    code.call_outside("void", "llvm.memcpy.p0.p0.i64", f"ptr {destination}", f"ptr {origin}", f"i64 {size}", "i1 0")
    return constant(None)


@intrinsic
def read_pair(code: Builder, array: Value, index: Value) -> Value:
    """Read two adjacent int64 elements into one vector register."""
    pair = code.let(f"load {_PAIR}, ptr {_word_address(code, array, index)}, align 8")
    return group([scalar("i64", code.let(f"extractelement {_PAIR} {pair}, i32 {half}")) for half in range(2)])


@intrinsic
def add_pair(code: Builder, array: Value, index: Value, halves: Value) -> Value:
    """Add to two adjacent int64 elements with one vector instruction."""
    address, pair = _word_address(code, array, index), "poison"
    for half, value in enumerate(items_of(halves)):
        pair = code.let(f"insertelement {_PAIR} {pair}, i64 {integer(code, value)}, i32 {half}")
    held = code.let(f"load {_PAIR}, ptr {address}, align 8")
    code.do(f"store {_PAIR} {code.let(f'add {_PAIR} {held}, {pair}')}, ptr {address}, align 8")
    return constant(None)
