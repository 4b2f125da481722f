"""Check a function's statements, and compile it once for each set of argument types.

A variable keeps the type of the first value that the source gives it.
"""

from __future__ import annotations

import ast
from collections.abc import Callable
from functools import partial
from typing import Any

from emberboost.compiler.emitter import NONE, Emitter, Lines, Place, Value
from emberboost.compiler.expressions import Expressions
from emberboost.compiler.operations import binary, conform, constant, convert, integer, items_of, promote, widen
from emberboost.compiler.signatures import signature_of
from emberboost.compiler.source import Source, always_returns
from emberboost.compiler.types import NOTHING, Refusal, Type, loaded, widened
from emberboost.formulas.language import is_device_function


def call_function(code: Emitter, function: Callable[..., Any], arguments: list[Value]) -> Value:
    """A device function takes its arguments as it declares them; any other takes what it is given."""
    if len(arguments) != function.__code__.co_argcount:
        raise Refusal(f"'{function.__name__}' takes {function.__code__.co_argcount} arguments")
    if is_device_function(function):
        declared = signature_of(function).parameters.values()
        arguments = [conform(code, *pair) for pair in zip(arguments, declared, strict=True)]
    else:
        arguments = [widen(code, argument) for argument in arguments]
    name, result = define_function(code, function, tuple(argument.type for argument in arguments))
    return code.call(name, arguments, result)


def define_function(code: Emitter, function: Callable[..., Any], types: tuple[Type, ...]) -> tuple[str, Type]:
    """Add a function to the emitter's module if it is new. Return its name there, and its result's type."""
    key = (function, types)
    if key not in code.names:
        code.names[key] = None
        code.names[key] = _Function(type(code)(code), Source(function)).define(types)
    if code.names[key] is None:
        raise Refusal(f"'{function.__name__}' calls itself; write it as a loop")
    defined: tuple[str, Type] = code.names[key]
    return defined


class _Function(Expressions):
    def __init__(self, code: Emitter, source: Source) -> None:
        super().__init__(code, source)
        self._declared = signature_of(source.function).result if is_device_function(source.function) else None
        self._result: Type | None = None  # The first `return` decides it.
        self._loops: list[int] = []

    def call_function(self, function: Callable[..., Any], arguments: list[Value]) -> Value:
        return call_function(self.code, function, arguments)

    def define(self, types: tuple[Type, ...]) -> tuple[str, Type]:
        code, tree = self.code, self.source.tree
        names = [parameter.arg for parameter in tree.args.posonlyargs + tree.args.args]
        parameters = [code.parameter(*pair) for pair in zip(types, names, strict=True)]
        for name, value in zip(names, parameters, strict=True):
            if self.source.n_assignments[name]:
                self._set(name, convert(code, value, loaded(value.type)))
            else:
                self.fixed[name] = widen(code, value)
        code.lines += self._block(tree.body)
        result = self._result or NOTHING
        if (self._result or self._declared or NOTHING) != NOTHING and not always_returns(tree.body):
            self.source.refuse(tree, "every path must end in a return")
        return code.define(self.source, parameters, result), result

    def _block(self, statements: list[ast.stmt]) -> Lines:
        with self.code.writing([]) as lines:
            for statement in statements:
                self.code.location = self.source.locate(statement)
                try:
                    self._statement(statement)
                except Refusal as error:
                    self.source.refuse(statement, str(error))
        return lines

    def _statement(self, node: ast.stmt) -> None:
        code = self.code
        match node:
            case ast.Assign(targets, source):
                value = self.value(source)
                value = value if len(targets) == 1 and not isinstance(targets[0], ast.Tuple) else code.frozen(value)
                for target in targets:
                    self._assign(target, value)
            case ast.AnnAssign(target, _, ast.expr() as source):
                self._assign(target, self.value(source))
            case ast.AugAssign(ast.Name() as target, op, source):
                self._assign(target, self.operate(self.value(target), op, source))
            case ast.AugAssign(target, op, source):
                place = self.part(target)
                self._write(place, self.operate(self.read(place), op, source))
            case ast.Pass() | ast.Expr(ast.Constant(str())):
                pass
            case ast.Expr(ast.Call() as call):
                self.value(call)
            case ast.Continue() | ast.Break():
                code.leave(type(node).__name__.lower(), self._loops[-1])
            case ast.Return(result):
                self._return(self.value(result) if result else NONE)
            case ast.If(test, body, otherwise):
                code.branch(self.truth(test), self._block(body), self._block(otherwise))
            case ast.While(test, body, []):
                self._loop(partial(self.truth, test), [], body, [])
            case ast.For(target, ast.Call(ast.Name("range"), bounds, []), body, []) if 0 < len(bounds) <= 3:
                given = [code.frozen(integer(code, self.value(bound))) for bound in bounds]
                start, stop, step, *_ = *[constant(code, 0)] * (len(given) == 1), *given, constant(code, 1)
                self._count(start, stop, step, partial(self._assign, target), body)
            case ast.For(target, source, body, []):
                whole = code.frozen(self.value(source))

                def take_item(counter: Value) -> None:
                    self._assign(target, self.read(self.item(whole, counter)))

                self._count(constant(code, 0), self.length(whole), constant(code, 1), take_item, body)
            case _:
                raise Refusal("this statement cannot be compiled; use assignments, if, while, for and return")

    def _return(self, value: Value) -> None:
        value = widen(self.code, value) if self._declared is None else conform(self.code, value, self._declared)
        self._result = self._result or loaded(value.type)
        self.code.give(promote(self.code, value, self._result))

    def _assign(self, target: ast.expr, value: Value) -> None:
        if isinstance(target, ast.Tuple):
            for part, item in zip(target.elts, items_of(self.code, value, len(target.elts)), strict=True):
                self._assign(part, item)
        elif not isinstance(target, ast.Name):
            self._write(self.part(target), value)
        elif not self.source.is_discarded(target):
            self._set(target.id, value)

    def _set(self, name: str, value: Value) -> None:
        if value.type == NOTHING:
            raise Refusal("there is no value to assign")
        if name not in self.variables:
            held = loaded(value.type) if self.source.n_assignments[name] > 1 else value.type
            self.variables[name] = self.code.new_variable(widened(held), name)
        self.code.put(self.variables[name], promote(self.code, value, self.variables[name].type))

    def _write(self, place: Value | Place, value: Value) -> None:
        if not isinstance(place, Place):
            raise Refusal("only an array's element or a record's field can be assigned to; build a new struct or tuple")
        if not isinstance(place.type, str):
            raise Refusal("copy a record field by field")
        self.code.write(place, convert(self.code, value, place.type))

    def _count(
        self, start: Value, stop: Value, step: Value, use: Callable[[Value], None], body: list[ast.stmt]
    ) -> None:
        code = self.code
        counter, rises = code.new_variable("i64", ""), binary(code, "Gt", step, constant(code, 0))
        code.put(counter, start)

        def goes_on() -> Value:
            below, above = (binary(code, order, code.get(counter), stop) for order in ("Lt", "Gt"))
            return code.select(rises, below, above)

        with code.writing([]) as begin:
            use(code.get(counter))
        with code.writing([]) as tail:
            code.put(counter, binary(code, "Add", code.get(counter), step))
        self._loop(goes_on, begin, body, tail)

    def _loop(self, goes_on: Callable[[], Value], begin: Lines, body: list[ast.stmt], tail: Lines) -> None:
        with self.code.writing([]) as head:
            condition = goes_on()
        self._loops.append(next(self.code.numbers))
        inside = begin + self._block(body)
        self.code.loop(self._loops.pop(), head, condition, inside, tail)
