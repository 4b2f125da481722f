"""Machine operations that Numba does not offer: the formula built-ins, atomics, jobs, vector adds and prefetching."""

from __future__ import annotations

import platform
import sys
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, type_callable

from emberboost.backends.cpu.spans import element_address
from emberboost.formulas import language

_I32, _I64, _BYTES = ir.IntType(32), ir.IntType(64), ir.IntType(8).as_pointer()
_PAIR = ir.VectorType(_I64, 2)


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _define_unary(function: Callable[..., Any], source: Any, result: Any, emit: Callable[[Any, Any], Any]) -> None:
    @type_callable(function)
    def type_call(_: Any) -> Any:
        return lambda x: result

    @lower_builtin(function, types.Number)
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return emit(builder, context.cast(builder, arguments[0], signature.args[0], source))


_F64, _F32 = ir.DoubleType(), ir.FloatType()
_define_unary(language.sqrt, types.float64, types.float64, lambda b, x: _call(b, "llvm.sqrt.f64", _F64, x))
_define_unary(language.floor, types.float64, types.float64, lambda b, x: _call(b, "llvm.floor.f64", _F64, x))
_define_unary(language.bits_of, types.float64, types.uint64, lambda b, x: b.bitcast(x, _I64))
_define_unary(language.bits_of_f32, types.float32, types.uint32, lambda b, x: b.bitcast(x, _I32))
_define_unary(language.float_from_bits, types.uint64, types.float64, lambda b, x: b.bitcast(x, _F64))
_define_unary(
    language.round_to_int, types.float32, types.int32, lambda b, x: b.fptosi(_call(b, "llvm.rint.f32", _F32, x), _I32)
)


@type_callable(language.atomic_add)
def _type_atomic_add(_: Any) -> Any:
    return lambda array, index, value: types.int64 if array.dtype == types.int64 else None


@lower_builtin(language.atomic_add, types.Any, types.Integer, types.Integer)
def _lower_atomic_add(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    value = context.cast(builder, arguments[2], signature.args[2], types.int64)
    return builder.atomic_rmw("add", element_address(context, builder, signature, arguments), value, "seq_cst")


@type_callable(language.atomic_max)
def _type_atomic_max(_: Any) -> Any:
    return lambda array, index, value: types.void if array.dtype == types.int64 else None


@lower_builtin(language.atomic_max, types.Any, types.Integer, types.Integer)
def _lower_atomic_max(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    value = context.cast(builder, arguments[2], signature.args[2], types.int64)
    builder.atomic_rmw("max", element_address(context, builder, signature, arguments), value, "seq_cst")
    return context.get_dummy_value()


@intrinsic
def atomic_read(_: Any, array: Any, index: Any) -> Any:
    """Read an int64, and see everything written before it was."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load_atomic(element_address(context, builder, signature, arguments), "acquire", 8)

    return types.int64(array, index), emit


@intrinsic
def atomic_write(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Store an int64, after everything written before."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store_atomic(arguments[2], element_address(context, builder, signature, arguments), "release", 8)
        return context.get_dummy_value()

    return types.void(array, index, types.int64), emit


@intrinsic
def atomic_replace(_: Any, array: Any, index: Any, expected: Any, value: Any) -> Any:
    """Store an int64 if the element holds `expected`, and say whether it did."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = element_address(context, builder, signature, arguments)
        return builder.extract_value(builder.cmpxchg(address, arguments[2], arguments[3], "seq_cst", "seq_cst"), 1)

    return types.boolean(array, index, types.int64, types.int64), emit


def _job_type(context: Any) -> Any:
    """Numba's own calling convention: places for a result and an error, then the data, the task and the thread."""
    return context.call_conv.get_function_type(types.none, (types.int64,) * 3)


@intrinsic
def job_of(typer: Any, function: Any, data: Any) -> Any:
    """Return `function(data, task, thread)` as two addresses for `run_job`. They hold until the caller returns."""
    called = typer.resolve_function_type(function, (data, types.int64, types.int64), {})

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        stored = cgutils.alloca_once_value(builder, arguments[1])
        job = ir.Function(builder.module, _job_type(context), builder.module.get_unique_name("job"))
        job.linkage = "internal"
        inner = ir.IRBuilder(job.append_basic_block())
        address, task, thread = context.call_conv.get_arguments(job)
        context.get_function(function, called)(inner, (inner.load(inner.inttoptr(address, stored.type)), task, thread))
        context.call_conv.return_native_none(inner)
        return cgutils.pack_array(builder, [builder.ptrtoint(job, _I64), builder.ptrtoint(stored, _I64)])

    return types.UniTuple(types.int64, 2)(function, data), emit


@intrinsic
def run_job(_: Any, code: Any, data: Any, task: Any, thread: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = _job_type(context)
        places = [cgutils.alloca_once(builder, place.pointee) for place in kind.args[:2]]
        builder.call(builder.inttoptr(arguments[0], kind.as_pointer()), [*places, *arguments[1:]])
        return context.get_dummy_value()

    return types.void(*(types.int64,) * 4), emit


@intrinsic
def yield_core(_: Any) -> Any:
    """Let another thread have this core, if one is waiting for it."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        _call(builder, "SwitchToThread" if sys.platform == "win32" else "sched_yield", _I32)
        return context.get_dummy_value()

    return types.void(), emit


@intrinsic
def relax(_: Any) -> Any:
    """Say that this thread is only waiting, so that it does not slow the one that shares its core."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if platform.machine().lower() in ("x86_64", "amd64"):
            _call(builder, "llvm.x86.sse2.pause", ir.VoidType())
        return context.get_dummy_value()

    return types.void(), emit


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = builder.bitcast(element_address(context, builder, signature, arguments), _BYTES)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _I32(0), _I32(3), _I32(1))
        return context.get_dummy_value()

    return types.void(array, index), emit


@intrinsic
def read_pair(_: Any, array: Any, index: Any) -> Any:
    """Read two adjacent int64 elements into one vector register."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = builder.bitcast(element_address(context, builder, signature, arguments), _PAIR.as_pointer())
        pair = builder.load(address, align=8, typ=_PAIR)
        return cgutils.pack_array(builder, [builder.extract_element(pair, _I32(half)) for half in range(2)])

    return types.UniTuple(types.int64, 2)(array, index), emit


@intrinsic
def add_pair(_: Any, array: Any, index: Any, pair: Any) -> Any:
    """Add to two adjacent int64 elements with one vector instruction."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = builder.bitcast(element_address(context, builder, signature, arguments), _PAIR.as_pointer())
        pair = ir.Constant(_PAIR, ir.Undefined)
        for half in range(2):
            pair = builder.insert_element(pair, builder.extract_value(arguments[2], half), _I32(half))
        builder.store(builder.add(builder.load(address, align=8, typ=_PAIR), pair), address, align=8)
        return context.get_dummy_value()

    return types.void(array, index, types.UniTuple(types.int64, 2)), emit
