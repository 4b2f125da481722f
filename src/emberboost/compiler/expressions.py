"""Type a function's expressions, and have an emitter spell each operation in Python's order."""

from __future__ import annotations

import ast
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial, reduce
from types import FunctionType
from typing import Any

from emberboost.compiler.emitter import NONE, Emitter, Intrinsic, Lines, Place, Value
from emberboost.compiler.library import EQUIVALENTS, describe_equivalents
from emberboost.compiler.operations import (
    binary,
    conform,
    constant,
    convert,
    integer,
    items_of,
    promote,
    tuple_of,
    unary,
)
from emberboost.compiler.signatures import CASTS, is_portable, signature_of, struct_type
from emberboost.compiler.source import Source
from emberboost.compiler.types import ArrayType, RecordType, Refusal, TupleType, common_type, scalar_name
from emberboost.formulas import maths
from emberboost.formulas.language import BUILT_INS, Struct, is_device_function

Deferred = Callable[[], Value]  # Compiled into whichever lines are being written when it is called.
MULTIPLIED_POWERS = (1, 2, 3, 4)  # Higher ones would lose more than `power` does.


class Expressions(ABC):
    def __init__(self, code: Emitter, source: Source) -> None:
        self.code, self.source = code, source
        self.variables: dict[str, Value] = {}
        self.fixed: dict[str, Value] = {}  # Parameters that are never assigned to.

    @abstractmethod
    def call_function(self, function: Callable[..., Any], arguments: list[Value]) -> Value: ...

    def value(self, node: ast.expr) -> Value:
        code = self.code
        match node:
            case ast.Name(name) if name in self.fixed:
                return self.fixed[name]
            case ast.Name(name) if name in self.variables:
                return code.get(self.variables[name])
            case ast.Constant(literal):
                return constant(code, literal)
            case ast.Name() | ast.Attribute() if isinstance(node, ast.Name) or self.source.is_outer(node):
                return constant(code, self.source.outer_object(node))
            case ast.Subscript() | ast.Attribute():
                return self.read(self.part(node))
            case ast.Tuple(items):
                return tuple_of(code, self._values(items))
            case ast.BinOp(left, op, right):
                return self.operate(self.value(left), op, right)
            case ast.UnaryOp(ast.Not(), operand):
                return binary(code, "BitXor", self.truth(operand), constant(code, True))
            case ast.UnaryOp(op, operand):
                return unary(code, type(op).__name__, self.value(operand))
            case ast.BoolOp(op, operands):
                return self._short_circuit(op, [partial(self._boolean, operand) for operand in operands])
            case ast.Compare():
                return self._comparison(node)
            case ast.IfExp(test, yes, no):
                return self._either(self.truth(test), partial(self.value, yes), partial(self.value, no))
            case ast.Call(callee):
                return self._call(self.source.outer_object(callee), node)
        raise Refusal("this expression cannot be compiled; use numbers, tuples, operators and calls")

    def truth(self, node: ast.expr) -> Value:
        if isinstance(node, ast.BoolOp):
            return self._short_circuit(node.op, [partial(self.truth, operand) for operand in node.values])
        return convert(self.code, self.value(node), "bool")

    def operate(self, left: Value, op: ast.operator, right: ast.expr) -> Value:
        if not isinstance(op, ast.Pow):
            return binary(self.code, type(op).__name__, left, self.value(right))
        if isinstance(right, ast.Constant) and right.value in MULTIPLIED_POWERS:
            base = convert(self.code, left, common_type(left.type, self.value(right).type))
            return reduce(partial(binary, self.code, "Mult"), [base] * int(right.value))  # type: ignore[arg-type]
        return self.call_function(maths.power, [left, self.value(right)])

    def part(self, node: ast.expr) -> Value | Place:
        """Find an attribute or an item. Only a place can be assigned to."""
        match node:
            case ast.Attribute(owner, name):
                return self._attribute(self.value(owner), name)
            case ast.Subscript(whole, ast.Slice(start, stop, None)):
                array = conform(self.code, self.value(whole), ArrayType("Any"))
                first = self._index(start) if start else constant(self.code, 0)
                return self.code.slice(array, first, self._index(stop) if stop else None)
            case ast.Subscript(whole, ast.Tuple([row, column])):
                return self.item(self.read(self.item(self.value(whole), self._index(row))), self._index(column))
            case ast.Subscript(whole, index):
                value = self.value(whole)
                if isinstance(value.type, TupleType) and isinstance(index, ast.Constant):
                    if type(index.value) is not int or index.value >= len(value.type.items):
                        raise Refusal(f"{value.type} has no such item")
                    return self.code.item(value, index.value, value.type.items[index.value])
                return self.item(value, self._index(index))
        raise Refusal("this cannot be assigned to")

    def read(self, part: Value | Place) -> Value:
        if isinstance(part, Value):
            return part
        return Value(part.type, (part.address if isinstance(part.type, RecordType) else self.code.read(part),))

    def item(self, whole: Value, index: Value) -> Value | Place:
        """Index an array, or a tuple of like items."""
        code, held = self.code, whole.type
        if isinstance(held, ArrayType):
            address = code.element_address(whole, index)
            if held.ndim == 1:
                return Place(held.element, address)
            self._require_cpu("an array of several dimensions", "flatten it")
            return Value(ArrayType(held.element, held.ndim - 1, held.is_packed), (address, *whole.registers[3:]))
        items = items_of(code, whole)
        shared = reduce(common_type, (item.type for item in items))
        chosen, *others = (convert(code, item, shared) for item in items)
        for position, other in enumerate(others, 1):
            chosen = code.select(binary(code, "Eq", index, constant(code, position)), other, chosen)
        return chosen

    def length(self, whole: Value) -> Value:
        if not isinstance(whole.type, ArrayType):
            return constant(self.code, len(items_of(self.code, whole)))
        self._require_cpu("an array's length", "pass it as an argument")
        return Value("i64", whole.registers[1:2])

    def _require_cpu(self, what: str, cure: str) -> None:
        if is_portable(self.source.function):
            raise Refusal(f"{what} is only for the CPU, but a device function runs on GPUs too; {cure}")

    def _values(self, nodes: list[ast.expr]) -> list[Value]:
        values: list[Value] = []
        for node in nodes:
            is_spread = isinstance(node, ast.Starred)
            values += items_of(self.code, self.value(node.value)) if is_spread else [self.value(node)]  # type: ignore
        return values

    def _index(self, node: ast.expr) -> Value:
        match node:
            case ast.UnaryOp(ast.USub(), ast.Constant()):
                raise Refusal("an index cannot be negative; count from the start")
        return integer(self.code, self.value(node))

    def _attribute(self, owner: Value, name: str) -> Value | Place:
        held = owner.type
        if isinstance(held, RecordType) and held.dtype.fields and name in held.dtype.fields:
            dtype, offset, *_ = held.dtype.fields[name]
            return Place(scalar_name(dtype), self.code.field_address(owner, name, offset))
        if isinstance(held, TupleType) and name in held.names:
            return self.code.item(owner, held.names.index(name), held.items[held.names.index(name)])
        raise Refusal(f"{held} has no field '{name}'")

    def _boolean(self, node: ast.expr) -> Value:
        return promote(self.code, self.value(node), "bool")

    def _comparison(self, node: ast.Compare) -> Value:
        sides = [self.value(node.left)]

        def compare(op: ast.cmpop, right: ast.expr) -> Value:
            sides.append(self.value(right))
            return binary(self.code, type(op).__name__, *sides[-2:])

        tests: list[Deferred] = [partial(compare, *pair) for pair in zip(node.ops, node.comparators, strict=True)]
        return self._short_circuit(ast.And(), tests)

    def _short_circuit(self, op: ast.boolop, tests: list[Deferred]) -> Value:
        first, rest = tests[0](), partial(self._short_circuit, op, tests[1:])
        if len(tests) == 1:
            return first
        if isinstance(op, ast.And):
            return self._either(first, rest, partial(constant, self.code, False))
        return self._either(first, partial(constant, self.code, True), rest)

    def _either(self, condition: Value, *ways: Deferred) -> Value:
        code, values, sides = self.code, [], list[Lines]([[], []])
        for way, lines in zip(ways, sides, strict=True):
            with code.writing(lines):
                values.append(way())
        shared = common_type(*(value.type for value in values))
        if not any(sides):
            return code.select(condition, *(convert(code, value, shared) for value in values))
        result = code.new_variable(shared, "")
        for value, lines in zip(values, sides, strict=True):
            with code.writing(lines):
                code.put(result, convert(code, value, shared))
        code.branch(condition, *sides)
        return code.get(result)

    def _arguments(self, call: ast.Call, names: tuple[str, ...]) -> list[Value]:
        """Match arguments, by position or by keyword, with these names."""
        values = self._values(call.args)
        given = dict(zip(names, values, strict=False)) | {word.arg: self.value(word.value) for word in call.keywords}
        if set(given) != set(names) or len(values) + len(call.keywords) != len(names):
            raise Refusal(f"`{ast.unparse(call.func)}` takes {', '.join(names) or 'nothing'} here, each once")
        return [given[name] for name in names]

    def _call(self, callee: Any, call: ast.Call) -> Value:
        code, name = self.code, ast.unparse(call.func) if not isinstance(call.func, ast.Name) else call.func.id
        callee = next((ours for theirs, ours in EQUIVALENTS.items() if theirs is callee), callee)
        if isinstance(callee, Intrinsic):
            self._require_cpu(name, "call it from code under @jit")
            functions = map(self.source.outer_object, call.args[: callee.n_functions])
            return callee.emit(code, *functions, *self._values(call.args[callee.n_functions :]))
        if isinstance(callee, type) and issubclass(callee, Struct):
            declared = struct_type(callee)
            fields = zip(self._arguments(call, declared.names), declared.items, strict=True)
            return tuple_of(code, [conform(code, *field) for field in fields], declared.names, declared.struct)
        if isinstance(callee, FunctionType):
            arguments = self._arguments(call, callee.__code__.co_varnames[: callee.__code__.co_argcount])
            if callee in BUILT_INS:
                signature = signature_of(callee)
                pairs = zip(arguments, signature.parameters.values(), strict=True)
                return code.call_built_in(callee.__name__, [conform(code, *pair) for pair in pairs], signature.result)
            if not is_device_function(callee):
                self._require_cpu(f"the plain function {name}", "give it types and mark it with @device_function")
            return self.call_function(callee, arguments)
        match None if call.keywords else self._values(call.args):
            case [value] if isinstance(callee, type) and callee in CASTS:
                return convert(code, value, CASTS[callee])
            case [value] if callee is len:
                return self.length(value)
            case [value] if callee is abs:
                return unary(code, "Abs", value)
            case [_, _, *_] as values if callee is min or callee is max:
                return reduce(partial(binary, code, callee.__name__.title()), values)
            case [] if callee is breakpoint:  # It stops only where the code is interpreted.
                return NONE
        raise Refusal(f"{name} cannot be called like this. {describe_equivalents()}")
