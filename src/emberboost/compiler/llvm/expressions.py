"""Compile a function's expressions.

Beyond the formula language they take `len`, slices with an end, rows of arrays, named tuples, `*tuple` in a call, and
any number as a condition. Indices are never negative and are not checked.
"""

from __future__ import annotations

import ast
from collections.abc import Callable
from functools import partial, reduce
from types import FunctionType
from typing import Any

from emberboost.compiler.llvm import arithmetic
from emberboost.compiler.llvm.arithmetic import constant, convert, integer
from emberboost.compiler.llvm.builder import Builder, Place
from emberboost.compiler.llvm.intrinsics import BUILT_INS, Intrinsic
from emberboost.compiler.llvm.types import (
    Fields,
    Group,
    KindError,
    Span,
    Stored,
    Value,
    common_kind,
    group,
    items_of,
    scalar,
    spellings,
)
from emberboost.compiler.signatures import CASTS, SCALARS, fields_of, is_struct
from emberboost.compiler.source import Source

Deferred = Callable[[], Value]  # Compiled in whichever block is current when it is called.


class Expressions:
    def __init__(self, code: Builder, source: Source) -> None:
        self.code, self.source = code, source
        self.variables: dict[str, Value] = {}

    def value(self, node: ast.expr) -> Value:
        code = self.code
        match node:
            case ast.Constant(literal):
                return constant(literal)
            case ast.Name(name) if name in self.variables:
                return code.get(self.variables[name])
            case ast.Attribute(owner) if not self.source.is_outer(owner):
                return self.read(self.part(node))
            case ast.Name() | ast.Attribute():
                return constant(self.source.outer_object(node))
            case ast.Subscript():
                return self.read(self.part(node))
            case ast.Tuple(items):
                return group(self._values(items))
            case ast.BinOp(left, op, right):
                return arithmetic.binary(code, op, self.value(left), self.value(right))
            case ast.UnaryOp(ast.Not(), operand):
                return arithmetic.binary(code, ast.BitXor(), self.truth(operand), constant(True))
            case ast.UnaryOp(op, operand):
                return arithmetic.unary(code, op, self.value(operand))
            case ast.BoolOp(op, operands):
                return self._short_circuit(op, [partial(self._boolean, operand) for operand in operands])
            case ast.Compare():
                return self._comparison(node)
            case ast.IfExp(test, yes, no):
                return self._either(self.truth(test), partial(self.value, yes), partial(self.value, no))
            case ast.Call(callee) if is_struct(struct := self.source.outer_object(callee)):
                return self._struct(struct, node)
            case ast.Call(callee, arguments, []):
                return self._call(self.source.outer_object(callee), arguments)
        raise KindError("this expression cannot be compiled")

    def truth(self, node: ast.expr) -> Value:
        if isinstance(node, ast.BoolOp):
            return self._short_circuit(node.op, [partial(self.truth, operand) for operand in node.values])
        return convert(self.code, self.value(node), "bool")

    def part(self, node: ast.expr) -> Value | Place:
        """Find an attribute or an item. Only a place can be assigned to."""
        match node:
            case ast.Attribute(owner, name):
                return self._attribute(self.value(owner), name)
            case ast.Subscript(whole, ast.Slice(start, stop, None)):
                return self._slice(self.value(whole), start, stop)
            case ast.Subscript(whole, ast.Tuple([row, column])):
                return self._subscript(self.read(self._subscript(self.value(whole), row)), column)
            case ast.Subscript(whole, index):
                return self._subscript(self.value(whole), index)
        raise KindError("this cannot be assigned to")

    def read(self, part: Value | Place) -> Value:
        return self.code.read(part) if isinstance(part, Place) else part

    def item(self, whole: Value, index: str) -> Value | Place:
        """Index an array, or a tuple of like items."""
        code, kind = self.code, whole.kind
        if isinstance(kind, Span):
            address = code.item_address(whole, index)
            if kind.ndim == 1:
                return Place(kind.element, address)
            return Value(Span(kind.element, kind.ndim - 1, kind.is_packed), (address, *whole.words[3:]))
        items = list(items_of(whole))
        shared = reduce(common_kind, (item.kind for item in items))
        chosen, *others = (convert(code, item, shared) for item in items)
        for place, other in enumerate(others, 1):
            chosen = arithmetic.select(code, code.let(f"icmp eq i64 {index}, {place}"), other, chosen)
        return chosen

    def length(self, whole: Value) -> Value:
        return scalar("i64", whole.words[1] if isinstance(whole.kind, Span) else len(list(items_of(whole))))

    def _struct(self, struct: Any, call: ast.Call) -> Value:
        declared, parts = fields_of(struct), []
        for kind, node in zip(declared.values(), self.source.in_order(call, list(declared)), strict=True):
            part = self.value(node)
            part = convert(self.code, part, str(kind)) if kind in ("bool", *SCALARS) else part
            parts.append(arithmetic.widen(self.code, part))
        return Value(Group(tuple(part.kind for part in parts), tuple(declared)), group(parts).words)

    def _values(self, nodes: list[ast.expr]) -> list[Value]:
        values: list[Value] = []
        for node in nodes:
            values += items_of(self.value(node.value)) if isinstance(node, ast.Starred) else [self.value(node)]
        return values

    def _subscript(self, whole: Value, index: ast.expr) -> Value | Place:
        return self.item(whole, integer(self.code, self.value(index)))

    def _slice(self, array: Value, start: ast.expr | None, stop: ast.expr | None) -> Value:
        code, end = self.code, self.length(array)
        first = "0" if start is None else integer(code, self.value(start))
        if stop is not None:
            end = arithmetic.extreme(code, "min", end, scalar("i64", integer(code, self.value(stop))))
        length = code.let(f"sub i64 {end.word}, {first}")
        return Value(array.kind, (code.item_address(array, first, is_inside=False), length, *array.words[2:]))

    def _attribute(self, owner: Value, name: str) -> Value | Place:
        code, kind = self.code, owner.kind
        for field, held, offset in kind.fields if isinstance(kind, Fields) else ():
            if field == name:
                return Place(held, code.offset(owner.word, offset))
        if isinstance(kind, Group) and name in kind.names:
            return list(items_of(owner))[kind.names.index(name)]
        if isinstance(kind, Stored) and name in kind.group.names:
            *before, wanted = kind.group.items[: kind.group.names.index(name) + 1]
            words = code.words_at(owner.word, wanted, len(spellings(Group(tuple(before)))))
            return code.get(words, ", !invariant.load !{}")
        raise KindError(f"there is no field '{name}'")

    def _boolean(self, node: ast.expr) -> Value:
        return arithmetic.promote(self.code, self.value(node), "bool")

    def _comparison(self, node: ast.Compare) -> Value:
        sides = [self.value(node.left)]

        def compare(op: ast.cmpop, right: ast.expr) -> Value:
            sides.append(self.value(right))
            return arithmetic.compare(self.code, op, *sides[-2:])

        tests: list[Deferred] = [partial(compare, *pair) for pair in zip(node.ops, node.comparators, strict=True)]
        return self._short_circuit(ast.And(), tests)

    def _short_circuit(self, op: ast.boolop, tests: list[Deferred]) -> Value:
        first, rest = tests[0](), partial(self._short_circuit, op, tests[1:])
        if len(tests) == 1:
            return first
        if isinstance(op, ast.And):
            return self._either(first, rest, partial(constant, False))
        return self._either(first, partial(constant, True), rest)

    def _either(self, condition: Value, *ways: Deferred) -> Value:
        code, ends = self.code, []
        *starts, after = code.new_block(), code.new_block(), code.new_block()
        code.branch(condition.word, *starts)
        for code.block, way in zip(starts, ways, strict=True):
            ends.append((way(), code.block))
        result = code.new_variable(common_kind(*(value.kind for value, _ in ends)))
        for value, code.block in ends:
            code.put(result, convert(code, value, result.kind))
            code.jump(after)
        code.block = after
        return code.get(result)

    def _call(self, callee: Any, nodes: list[ast.expr]) -> Value:
        code, callee = self.code, BUILT_INS.get(callee, callee)
        if isinstance(callee, Intrinsic):
            known = [self.source.outer_object(node) for node in nodes[: callee.n_functions]]
            return callee.emit(code, *known, *self._values(nodes[callee.n_functions :]))
        match self._values(nodes):
            case arguments if isinstance(callee, FunctionType):
                return code.call_function(code, callee, arguments)
            case [value] if callee in CASTS:
                return convert(code, value, CASTS[callee])
            case [value] if callee is len:
                return self.length(value)
            case [value] if callee is abs:
                return arithmetic.absolute(code, value)
            case [a, b] if callee in (min, max):
                return arithmetic.extreme(code, callee.__name__, a, b)
        raise KindError("this call cannot be compiled")
