"""Compile a function's statements. A variable keeps the type of the first value that the source gives it."""

from __future__ import annotations

import ast
from collections.abc import Callable

from emberboost.compiler.llvm import arithmetic
from emberboost.compiler.llvm.arithmetic import ZERO, constant, convert, integer, promote
from emberboost.compiler.llvm.builder import Block, Builder, Place
from emberboost.compiler.llvm.expressions import Expressions
from emberboost.compiler.llvm.types import NOTHING, Kind, KindError, Value, items_of, scalar, widened
from emberboost.compiler.source import Source, always_returns


class Statements(Expressions):
    def __init__(self, code: Builder, source: Source, result: Kind | None) -> None:
        """Without a declared `result`, the first `return` decides it."""
        super().__init__(code, source)
        self._result = None if result is None else code.new_variable(result)
        self._exit = code.new_block()
        self._loops: list[tuple[Block, Block]] = []  # Where `continue` and `break` lead.

    def run(self, arguments: list[Value]) -> Value:
        """Compile the whole body, and return its result."""
        tree = self.source.tree
        for parameter, argument in zip(tree.args.posonlyargs + tree.args.args, arguments, strict=True):
            self._set(parameter.arg, argument)
        self._run_into(tree.body, self._exit)
        self.code.block = self._exit
        result = self.code.get(self._result) if self._result else constant(None)
        if result.kind != NOTHING and not always_returns(tree.body):
            self.source.refuse(tree, "every path must end in a return")
        return result

    def _run_into(self, statements: list[ast.stmt], after: Block) -> None:
        for statement in statements:
            try:
                self._statement(statement)
            except KindError as error:
                self.source.refuse(statement, str(error))
        self.code.jump(after)

    def _statement(self, node: ast.stmt) -> None:
        code = self.code
        match node:
            case ast.Pass() | ast.Expr(ast.Constant(str())):
                pass
            case ast.Expr(ast.Call() as call):
                self.value(call)
            case ast.Continue() | ast.Break():
                self._leave(self._loops[-1][isinstance(node, ast.Break)])
            case ast.Return(result):
                self._return(self.value(result) if result else constant(None))
            case ast.Assign(targets, source):
                value = self.value(source)
                for target in targets:
                    self._assign(target, value)
            case ast.AnnAssign(target, _, ast.expr() as source):
                self._assign(target, self.value(source))
            case ast.AugAssign(ast.Name() as target, op, source):
                self._assign(target, arithmetic.binary(code, op, self.value(target), self.value(source)))
            case ast.AugAssign(target, op, source):
                place = self.part(target)
                self._write(place, arithmetic.binary(code, op, self.read(place), self.value(source)))
            case ast.If(test, body, otherwise):
                yes, no, after = code.new_block(), code.new_block(), code.new_block()
                code.branch(self.truth(test).word, yes, no)
                for code.block, statements in ((yes, body), (no, otherwise)):
                    self._run_into(statements, after)
                code.block = after
            case ast.While(test, body, []):
                self._loop(lambda: self.truth(test), lambda: None, body, lambda: None)
            case ast.For(target, ast.Call(ast.Name("range"), bounds, []), body, []):
                words = [scalar("i64", integer(code, self.value(bound))) for bound in bounds]
                start, stop, step, *_ = *[ZERO] * (len(words) == 1), *words, constant(1)
                self._count(start, stop, step, lambda counter: self._assign(target, counter), body)
            case ast.For(target, source, body, []):
                whole = self.value(source)

                def take_item(counter: Value) -> None:
                    self._assign(target, self.read(self.item(whole, counter.word)))

                self._count(ZERO, self.length(whole), constant(1), take_item, body)
            case _:
                raise KindError("this statement cannot be compiled")

    def _leave(self, target: Block) -> None:
        self.code.jump(target)
        self.code.block = self.code.new_block()  # For whatever follows, which nothing reaches.

    def _return(self, value: Value) -> None:
        self._result = self._result or self.code.new_variable(widened(value.kind))
        kind = self._result.kind
        self.code.put(self._result, convert(self.code, promote(self.code, value, widened(kind)), kind))
        self._leave(self._exit)

    def _assign(self, target: ast.expr, value: Value) -> None:
        if isinstance(target, ast.Tuple):
            items = list(items_of(value))
            if len(items) != len(target.elts):
                raise KindError(f"{len(target.elts)} values are needed here")
            for part, item in zip(target.elts, items, strict=True):
                self._assign(part, item)
        elif not isinstance(target, ast.Name):
            self._write(self.part(target), value)
        elif not self.source.is_discarded(target):
            self._set(target.id, value)

    def _set(self, name: str, value: Value) -> None:
        if name not in self.variables:
            self.variables[name] = self.code.new_variable(widened(value.kind))
        self.code.put(self.variables[name], promote(self.code, value, self.variables[name].kind))

    def _write(self, place: Value | Place, value: Value) -> None:
        if not isinstance(place, Place):
            raise KindError("only an array's element or a record's field can be assigned to")
        self.code.write(place, convert(self.code, value, place.kind))

    def _count(
        self, start: Value, stop: Value, step: Value, use: Callable[[Value], None], body: list[ast.stmt]
    ) -> None:
        code = self.code
        counter, rises = code.new_variable("i64"), arithmetic.compare(code, ast.Gt(), step, ZERO)
        code.put(counter, start)

        def goes_on() -> Value:
            below, above = (arithmetic.compare(code, op, code.get(counter), stop) for op in (ast.Lt(), ast.Gt()))
            return arithmetic.select(code, rises.word, below, above)

        def advance() -> None:
            code.put(counter, arithmetic.binary(code, ast.Add(), code.get(counter), step))

        self._loop(goes_on, lambda: use(code.get(counter)), body, advance)

    def _loop(
        self, goes_on: Callable[[], Value], begin: Callable[[], None], body: list[ast.stmt], end: Callable[[], None]
    ) -> None:
        code = self.code
        head, inside, tail, after = (code.new_block() for _ in range(4))
        code.jump(head)
        code.block = head
        code.branch(goes_on().word, inside, after)
        code.block = inside
        begin()
        self._loops.append((tail, after))
        self._run_into(body, tail)
        self._loops.pop()
        code.block = tail
        end()
        code.jump(head)
        code.block = after
