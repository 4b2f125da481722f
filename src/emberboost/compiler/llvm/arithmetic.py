"""Casts and operators. Floats round as IEEE 754 says, one operation at a time; `//` and `%` floor, as Python's do."""

from __future__ import annotations

import ast

import numpy as np

from emberboost.compiler.llvm.builder import Builder
from emberboost.compiler.llvm.types import (
    FLOATS,
    NOTHING,
    Group,
    Kind,
    KindError,
    Value,
    bits,
    common_kind,
    group,
    items_of,
    scalar,
    spellings,
    widened,
)
from emberboost.formulas.language import bits_of

_ARITHMETIC: dict[type, str] = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul"}
_BITWISE: dict[type, str] = {ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor"}
_ORDERS: dict[type, str] = {ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge"}
ZERO = scalar("i64", 0)


def constant(value: object) -> Value:
    if value is None:
        return Value(NOTHING, ())
    if isinstance(value, bool):
        return scalar("bool", int(value))
    if isinstance(value, int | np.integer) and -(2**63) <= int(value) < 2**64:
        return scalar("u64" if isinstance(value, np.uint64) or value >= 2**63 else "i64", int(value))
    if isinstance(value, float):
        return scalar("f64", f"0x{bits_of(value):016X}")
    raise KindError("only a bool, a 64-bit integer or a float can be a constant")


def convert(code: Builder, value: Value, kind: Kind) -> Value:
    """Cast as C does."""
    source = value.kind
    if source == kind:
        return value
    if isinstance(kind, Group) and isinstance(source, Group) and len(kind.items) == len(source.items):
        items = [convert(code, item, wanted) for item, wanted in zip(items_of(value), kind.items, strict=True)]
        return Value(kind, group(items).words)
    if not (isinstance(kind, str) and isinstance(source, str)):
        raise KindError(f"{kind} is needed here, not {source}")
    if kind == "bool":
        return compare(code, ast.NotEq(), value, ZERO)
    if source in FLOATS and kind in FLOATS:
        cast = "fpext" if kind == "f64" else "fptrunc"
    elif source in FLOATS:
        cast = "fptosi" if kind[0] == "i" else "fptoui"
    elif kind in FLOATS:
        cast = "sitofp" if source[0] == "i" else "uitofp"
    elif bits(source) == bits(kind):
        return Value(kind, value.words)
    else:
        cast = "trunc" if bits(source) > bits(kind) else "sext" if source[0] == "i" else "zext"
    return scalar(kind, code.let(f"{cast} {value.typed_words[0]} to {spellings(kind)[0]}"))


def promote(code: Builder, value: Value, kind: Kind) -> Value:
    """Cast only as an operator would."""
    if common_kind(value.kind, kind) != kind:
        raise KindError(f"{kind} is needed here, not {value.kind}; add a cast")
    return convert(code, value, kind)


def widen(code: Builder, value: Value) -> Value:
    return convert(code, value, widened(value.kind))


def integer(code: Builder, value: Value) -> str:
    """Return an index or a count as a 64-bit word."""
    if value.kind in FLOATS:
        raise KindError("an integer is needed here; add a cast")
    return convert(code, value, "i64").word


def select(code: Builder, condition: str, yes: Value, no: Value) -> Value:
    pairs = zip(yes.typed_words, no.typed_words, strict=True)
    return Value(yes.kind, tuple(code.let(f"select i1 {condition}, {a}, {b}") for a, b in pairs))


def compare(code: Builder, op: ast.cmpop, a: Value, b: Value) -> Value:
    kind, a, b = _matched(code, a, b)
    if type(op) in _ORDERS:
        test = ("o" if kind in FLOATS else "s" if kind == "i64" else "u") + _ORDERS[type(op)]
    elif isinstance(op, ast.Eq):
        test = "oeq" if kind in FLOATS else "eq"
    elif isinstance(op, ast.NotEq):
        test = "une" if kind in FLOATS else "ne"
    else:
        raise KindError("this comparison cannot be compiled")
    return scalar("bool", code.let(f"{'fcmp' if kind in FLOATS else 'icmp'} {test} {a.typed_words[0]}, {b.word}"))


def binary(code: Builder, op: ast.operator, a: Value, b: Value) -> Value:
    if a.kind == b.kind == "bool" and type(op) in _BITWISE:
        return _apply(code, _BITWISE[type(op)], a, b)
    if isinstance(op, ast.LShift | ast.RShift):
        b = scalar("u64" if a.kind == "u64" else "i64", integer(code, b))
    kind, a, b = _matched(code, a, b)
    match op:
        case ast.Add() | ast.Sub() | ast.Mult():
            name = _ARITHMETIC[type(op)]
            return _apply(code, f"f{name}" if kind in FLOATS else f"{name} nsw" if kind == "i64" else name, a, b)
        case ast.Div() if kind in FLOATS:
            return _apply(code, "fdiv", a, b)
        case ast.BitAnd() | ast.BitOr() | ast.BitXor() if kind not in FLOATS:
            return _apply(code, _BITWISE[type(op)], a, b)
        case ast.LShift() | ast.RShift() if kind not in FLOATS:
            return _apply(code, "shl" if isinstance(op, ast.LShift) else "ashr" if kind == "i64" else "lshr", a, b)
        case ast.FloorDiv() | ast.Mod() if kind == "i64":
            quotient, remainder = _floor_divide(code, a, b)
            return quotient if isinstance(op, ast.FloorDiv) else remainder
    raise KindError(f"this operator does not take {kind}")


def unary(code: Builder, op: ast.unaryop, value: Value) -> Value:
    if isinstance(op, ast.USub) and value.kind in FLOATS:
        return Value(value.kind, (code.let(f"fneg {value.typed_words[0]}"),))
    if isinstance(op, ast.USub):
        return binary(code, ast.Sub(), ZERO, value)
    if isinstance(op, ast.Invert):
        return binary(code, ast.BitXor(), value, constant(-1))
    raise KindError("this operator cannot be compiled")


def absolute(code: Builder, value: Value) -> Value:
    if isinstance(value.kind, str) and value.kind in FLOATS:
        return scalar(value.kind, code.call_outside(FLOATS[value.kind], f"llvm.fabs.{value.kind}", *value.typed_words))
    return extreme(code, "max", value, unary(code, ast.USub(), value))


def extreme(code: Builder, which: str, a: Value, b: Value) -> Value:
    """`which` is "min" or "max"."""
    kind, a, b = _matched(code, a, b)
    if kind in FLOATS:
        raise KindError("use larger() or smaller() on floats")
    name = f"llvm.{'s' if kind == 'i64' else 'u'}{which}.i64"
    return scalar(kind, code.call_outside("i64", name, *a.typed_words, *b.typed_words))


def _matched(code: Builder, a: Value, b: Value) -> tuple[str, Value, Value]:
    kind = common_kind(a.kind, b.kind)
    if not isinstance(kind, str):
        raise KindError("numbers are needed here")
    kind = "i64" if kind == "bool" else kind
    return kind, convert(code, a, kind), convert(code, b, kind)


def _apply(code: Builder, instruction: str, a: Value, b: Value) -> Value:
    return Value(a.kind, (code.let(f"{instruction} {a.typed_words[0]}, {b.word}"),))


def _floor_divide(code: Builder, a: Value, b: Value) -> tuple[Value, Value]:
    """A divisor of zero gives zeros. Processors stop the program at it, and at the least integer over -1."""
    may_trap = code.let(f"icmp ule i64 {_apply(code, 'add', b, constant(1)).word}, 1")
    divisor = select(code, may_trap, constant(1), b)
    quotient = select(code, may_trap, _apply(code, "mul", a, b), _apply(code, "sdiv", a, divisor))
    remainder = _apply(code, "srem", a, divisor)
    signs_differ = compare(code, ast.Lt(), _apply(code, "xor", remainder, b), ZERO)
    rounded_up = _apply(code, "and", convert(code, remainder, "bool"), signs_differ)
    floored = binary(code, ast.Sub(), quotient, rounded_up)
    return floored, _apply(code, "add", remainder, select(code, rounded_up.word, b, ZERO))
