"""A function's syntax and the names around it, as the checker reads them."""

from __future__ import annotations

import ast
import bisect
import builtins
import dis
import inspect
import os
import re
import textwrap
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any, NoReturn

from emberboost.compiler.signatures import FormulaError
from emberboost.formulas.language import outer_names, remembered

_PARSING = threading.RLock()  # Python 3.11's parser fails when the garbage collector lets another thread into it.

_IMPORTED_AT = time.time()
_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
# These depend on what was compiled beside a function.
_INCIDENTAL_STEPS = ("COPY_FREE_VARS", "PUSH_NULL", "EXTENDED_ARG", "NOP")
_CLASS_PREFIX = re.compile(r"\b_[^\W_]\w*?(?=__)")  # What Python puts before a private name.


class Source:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.tree = syntax_of(function)
        self._outer = {**vars(builtins), **outer_names(function)}
        nodes = list(ast.walk(self.tree))
        names = [node for node in nodes if isinstance(node, ast.Name)]
        self.n_assignments = Counter(name.id for name in names if isinstance(name.ctx, ast.Store))
        self.has_loop = any(isinstance(node, ast.For | ast.While) for node in nodes)
        self._reads_underscore = any(name.id == "_" and isinstance(name.ctx, ast.Load) for name in names)

    def locate(self, node: ast.AST) -> str:
        code = self.function.__code__
        line = code.co_firstlineno + getattr(node, "lineno", 1) - 1
        return f"In '{self.function.__name__}' of {os.path.basename(code.co_filename)}, line {line}"

    def refuse(self, node: ast.AST, reason: str) -> NoReturn:
        raise FormulaError(f"{self.locate(node)}, `{ast.unparse(node).splitlines()[0]}`: {reason}.") from None

    def is_outer(self, node: ast.expr) -> bool:
        """Whether this is a name that the function does not assign, or an attribute of one."""
        if isinstance(node, ast.Attribute):
            return self.is_outer(node.value)
        return isinstance(node, ast.Name) and node.id not in self.function.__code__.co_varnames

    def is_discarded(self, target: ast.Name) -> bool:
        """`_` takes values of any type, unless the function reads it."""
        return target.id == "_" and not self._reads_underscore

    def outer_object(self, node: ast.expr) -> Any:
        if isinstance(node, ast.Name) and self.is_outer(node) and node.id in self._outer:
            return self._outer[node.id]
        if isinstance(node, ast.Attribute) and inspect.ismodule(owner := self.outer_object(node.value)):
            return getattr(owner, node.attr, None)
        self.refuse(node, "this name has no value here; assign it first, or take a number or a module from outside")


def syntax_of(function: Callable[..., Any]) -> ast.FunctionDef:
    """Read a function's definition once, so that later changes to its file do not matter."""
    return remembered(function, "syntax", _read_syntax)


def always_returns(statements: list[ast.stmt]) -> bool:
    match statements[-1:]:
        case [ast.Return()] | [ast.While(ast.Constant(True))]:
            return True
        case [ast.If(_, body, otherwise)]:
            return always_returns(body) and always_returns(otherwise)
    return False


def _read_syntax(function: Callable[..., Any]) -> ast.FunctionDef:
    code = function.__code__
    if code.co_name == "<lambda>":
        raise FormulaError("A compiled function is defined with def, not with lambda.")
    try:
        with _PARSING:
            tree = ast.parse(textwrap.dedent(inspect.getsource(code))).body[0]
    except (OSError, SyntaxError) as error:
        raise FormulaError(f"The source of '{code.co_name}' cannot be read. Define it in a file.") from error
    if not isinstance(tree, ast.FunctionDef) or not (_is_our_unchanged(code.co_filename) or _gives(tree, code)):
        raise FormulaError(
            f"The source of '{code.co_name}' in {code.co_filename} is not what Python loaded. "
            "If the file has changed since, restart Python."
        )
    return tree


def _is_our_unchanged(file: str) -> bool:
    """Our installed bytecode may come from another release of Python, and then cannot be compared."""
    return file.startswith(_PACKAGE) and (not os.path.exists(file) or os.path.getmtime(file) < _IMPORTED_AT)


def _gives(tree: ast.FunctionDef, code: CodeType) -> bool:
    module: Any = ast.parse(f"def enclosing({', '.join(code.co_freevars)}): pass")
    module.body[0].body = [tree]
    if tree.name not in code.co_freevars:  # Or a call of itself would no longer look up a global.
        module.body[0].body.insert(0, ast.Global([tree.name], lineno=1, col_offset=0))
    candidates = _inner_code(compile(module, "", "exec"))
    return any(inner.co_name == tree.name and _steps(inner) == _steps(code) for inner in candidates)


def _inner_code(code: CodeType) -> Iterator[CodeType]:
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from (inner, *_inner_code(inner))


def _steps(code: CodeType) -> list[object]:
    """The parameters and the bytecode, with a step's number for each jump's target."""
    steps = [step for step in dis.get_instructions(code) if step.opname not in _INCIDENTAL_STEPS]
    offsets = [step.offset for step in steps]

    def operand(step: dis.Instruction) -> object:
        if step.opcode in dis.hasjrel:
            return bisect.bisect_left(offsets, step.argval)
        return None if isinstance(step.argval, CodeType) else _CLASS_PREFIX.sub("", repr(step.argval))

    parameters = _CLASS_PREFIX.sub("", repr(code.co_varnames[: code.co_argcount]))
    return [parameters, *((step.opname.replace("METHOD", "ATTR"), operand(step)) for step in steps)]
