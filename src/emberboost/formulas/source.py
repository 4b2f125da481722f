"""A function's syntax and the names around it, as the C printer and the CPU's compiler read them."""

from __future__ import annotations

import ast
import builtins
import dis
import inspect
import textwrap
from collections.abc import Callable
from types import CodeType
from typing import Any, NoReturn

from emberboost.formulas.language import outer_names
from emberboost.formulas.signatures import FormulaError


class Source:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.tree = syntax_of(function)
        self._outer = {**vars(builtins), **outer_names(function)}

    def refuse(self, node: ast.AST, reason: str) -> NoReturn:
        line = self.function.__code__.co_firstlineno + getattr(node, "lineno", 1) - 1
        code = ast.unparse(node).splitlines()[0]
        raise FormulaError(f"In formula '{self.function.__name__}', line {line}, `{code}`: {reason}.")

    def is_outer(self, node: ast.expr) -> bool:
        """Whether this is a name that the function does not assign, or an attribute of one."""
        if isinstance(node, ast.Attribute):
            return self.is_outer(node.value)
        return isinstance(node, ast.Name) and node.id not in self.function.__code__.co_varnames

    def outer_object(self, node: ast.expr) -> Any:
        if isinstance(node, ast.Name) and self.is_outer(node) and node.id in self._outer:
            return self._outer[node.id]
        if isinstance(node, ast.Attribute) and inspect.ismodule(owner := self.outer_object(node.value)):
            return getattr(owner, node.attr, None)
        self.refuse(node, "this name has no value here")


def syntax_of(function: Callable[..., Any]) -> ast.FunctionDef:
    """Read a function's definition once, so that later changes to its file do not matter."""
    known: ast.FunctionDef | None = function.__dict__.get("syntax")
    if known is None:
        known = function.__dict__["syntax"] = _read_syntax(function.__code__)
    return known


def always_returns(statements: list[ast.stmt]) -> bool:
    match statements[-1:]:
        case [ast.Return()] | [ast.While(ast.Constant(True))]:
            return True
        case [ast.If(_, body, otherwise)]:
            return always_returns(body) and always_returns(otherwise)
    return False


def _read_syntax(code: CodeType) -> ast.FunctionDef:
    if code.co_name == "<lambda>":
        raise FormulaError("A formula is defined with def, not with lambda.")
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(code))).body[0]
    except (OSError, SyntaxError) as error:
        raise FormulaError(f"The source of '{code.co_name}' cannot be read. Define it in a file.") from error
    if not isinstance(tree, ast.FunctionDef) or _ingredients(_compile(tree, code.co_freevars)) != _ingredients(code):
        raise FormulaError(
            f"The source of '{code.co_name}' in {code.co_filename} is not what Python loaded. "
            "If the file has changed since, restart Python."
        )
    return tree


def _compile(tree: ast.FunctionDef, enclosing_names: tuple[str, ...]) -> CodeType:
    module: Any = ast.parse(f"def enclosing({', '.join(enclosing_names)}): pass")
    module.body[0].body = [tree]
    if tree.name not in enclosing_names:  # Or a call of itself would no longer look up a global.
        module.body[0].body.insert(0, ast.Global([tree.name], lineno=1, col_offset=0))
    code = compile(module, "", "exec")
    for name in ("enclosing", tree.name):
        code = next(inner for inner in code.co_consts if isinstance(inner, CodeType) and inner.co_name == name)
    return code


def _ingredients(code: CodeType) -> tuple[object, ...]:
    """Its names, numbers and operators. Whole bytecode would differ with the Python release that wrote it."""
    steps = dis.get_instructions(code)
    operators = {(step.opname, step.argval) for step in steps if step.opname.endswith(("_OP", "_INT", "_NEGATIVE"))}
    numbers = {repr(constant) for constant in code.co_consts if isinstance(constant, int | float | tuple)}
    return code.co_name, code.co_varnames, set(code.co_names), numbers, operators
