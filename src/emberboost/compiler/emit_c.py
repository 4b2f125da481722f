"""Print formulas as C, in the subset that CUDA, HIP and OpenCL share. What the printer does not know is an error."""

from __future__ import annotations

import ast
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from emberboost.compiler.signatures import (
    CASTS,
    SCALARS,
    FormulaError,
    Kind,
    Pointer,
    c_identifier,
    c_type,
    fields_of,
    is_record,
    is_struct,
    leaf_kinds,
    scalar_name,
    signature_of,
)
from emberboost.compiler.source import Source, always_returns
from emberboost.formulas.language import BUILT_INS, bits_of, is_device_function

_ARITHMETIC = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*"}
_BITWISE = {ast.BitAnd: "&", ast.BitOr: "|", ast.BitXor: "^"}
_OPERATORS: dict[type, tuple[str, tuple[str, ...]]] = {
    **{op: (f"({{}} {sign} {{}})", ("f64", "f32", "i64", "u64")) for op, sign in _ARITHMETIC.items()},
    **{op: (f"({{}} {sign} {{}})", ("i64", "u64")) for op, sign in _BITWISE.items()},
    ast.Div: ("({} / {})", ("f64",)),
    ast.FloorDiv: ("floor_divide({}, {})", ("i64",)),
    ast.Mod: ("floor_remainder({}, {})", ("i64",)),
}
_COMPARISONS: dict[type, str] = {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="}
_NARROW_INTEGERS = ("u32", "u16", "u8", "Code")
_INTEGERS = ("i64", "i32", "u64", *_NARROW_INTEGERS)


class Value(NamedTuple):
    text: str
    kind: Kind
    literal: int | None = None  # Set for an integer constant, which may stand beside an f64.


class Unit:
    """One C translation unit: each formula is printed once, as `f_NAME`, after whatever it needs."""

    def __init__(self) -> None:
        self._parts: list[str] = []
        self._names: dict[Callable[..., Any], str] = {}
        self._types: set[Kind] = set()
        self._in_progress: set[Callable[..., Any]] = set()

    def text(self) -> str:
        return "\n".join(self._parts)

    def add_formula(self, function: Callable[..., Any]) -> str:
        """Print a formula if it is new, and return its C name."""
        if function in self._in_progress:
            raise FormulaError(f"Formula '{function.__name__}' calls itself. Write it as a loop.")
        if function not in self._names:
            name = "f_" + c_identifier(function.__name__)
            self._names[function] = f"{name}_{len(self._names)}" if name in self._names.values() else name
            self._in_progress.add(function)
            self._parts.append(_FunctionPrinter(self, function).definition(self._names[function]))
            self._in_progress.remove(function)
        return self._names[function]

    def add_type(self, kind: Kind) -> str:
        """Declare the struct behind a type if it is new, and return the type's C spelling."""
        if isinstance(kind, Pointer):
            self.add_type(kind.element)
        elif not isinstance(kind, str) and kind not in self._types:
            self._types.add(kind)
            if isinstance(kind, tuple):
                name, fields = c_type(kind), [f"{self.add_type(item)} item{i};" for i, item in enumerate(kind)]
            elif is_struct(kind):
                name, fields = c_type(kind), [f"{self.add_type(k)} {field};" for field, k in fields_of(kind).items()]
                self._parts.append(f"#define PARAMETERS_{name}(name) {flat_parameters('name##', kind)}")
                self._parts.append(f"#define UNPACK_{name}(name) const {name} name = {rebuilt('name##', kind)}")
            elif is_record(kind):
                name = kind.__name__
                fields = [f"{scalar_name(kind.dtype[field])} {field};" for field in kind.dtype.names or ()]
            self._parts.append(f"typedef struct {{ {' '.join(fields)} }} {name};")
        return c_type(kind)


def flat_parameters(name: str, kind: Kind) -> str:
    """Declare a kernel's argument. OpenCL allows neither a bool there, nor a pointer inside a struct."""
    return ", ".join(f"{c_type('u8' if held == 'bool' else held)} {leaf}" for leaf, held in leaf_kinds(name, kind))


def rebuilt(name: str, kind: Kind) -> str:
    """Gather what `flat_parameters` declares into one value."""
    if is_struct(kind):
        parts = (rebuilt(f"{name}_{field}", inner) for field, inner in fields_of(kind).items())
        return f"MAKE_STRUCT({kind.__name__}, {', '.join(parts)})"
    return f"(bool){name}" if kind == "bool" else name


def _widened(value: Value) -> Value:
    return Value(f"(i64){value.text}", "i64") if value.kind == "i32" else value


class _FunctionPrinter(Source):
    def __init__(self, unit: Unit, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self.unit = unit
        self.signature = signature_of(function)
        self.variables = dict(self.signature.parameters)
        self.n_temporaries = 0

    def definition(self, name: str) -> str:
        if self.signature.result != "void" and not always_returns(self.tree.body):
            self.refuse(self.tree, "every path must end in a return")
        body = self.block(self.tree.body)
        declared = [f"{self.unit.add_type(kind)} v_{c_identifier(name)}" for name, kind in self.variables.items()]
        n_parameters = len(self.signature.parameters)
        head = f"FORMULA {self.unit.add_type(self.signature.result)} {name}({', '.join(declared[:n_parameters])}) {{"
        return "\n".join([head, *(f"    {local};" for local in declared[n_parameters:]), *body, "}"])

    def temporary(self) -> str:
        self.n_temporaries += 1
        return f"t{self.n_temporaries}"

    # Statements

    def block(self, statements: list[ast.stmt]) -> list[str]:
        return ["    " + line for statement in statements for line in self.statement(statement)]

    def statement(self, node: ast.stmt) -> list[str]:
        match node:
            case ast.Pass() | ast.Expr(ast.Constant(str())):
                return []
            case ast.Break() | ast.Continue() | ast.Return(None):
                return [type(node).__name__.lower() + ";"]
            case ast.Expr(ast.Call() as call):
                return [self.expression(call).text + ";"]
            case ast.Return(ast.expr() as result):
                return [f"return {self.converted(result, self.signature.result)};"]
            case ast.Assign([ast.Tuple(targets)], source):
                return self.unpack(targets, source)
            case ast.Assign([target], source) | ast.AnnAssign(target, _, ast.expr() as source):
                return [self.assign(target, self.expression(source))]
            case ast.AugAssign(target, op, source):
                return [self.assign(target, self.expression(ast.copy_location(ast.BinOp(target, op, source), node)))]
            case ast.If(test, body, otherwise):
                lines = [f"if ({self.converted(test, 'bool')}) {{", *self.block(body)]
                return [*lines, *(["} else {", *self.block(otherwise)] if otherwise else []), "}"]
            case ast.While(test, body, []):
                return [f"while ({self.converted(test, 'bool')}) {{", *self.block(body), "}"]
            case ast.For(ast.Name() as target, ast.Call(ast.Name("range"), bounds, []), body, []):
                return self.loop(target, bounds, body)
        self.refuse(node, "this statement is not part of the formula language")

    def loop(self, target: ast.Name, bounds: list[ast.expr], body: list[ast.stmt]) -> list[str]:
        texts = [self.converted(bound, "i64") for bound in bounds]
        first, last = ("0", texts[0]) if len(texts) == 1 else texts[:2]
        stride = texts[2] if len(texts) == 3 else "1"
        at, stop, step = self.temporary(), self.temporary(), self.temporary()
        head = f"i64 {at} = {first}, {stop} = {last}, {step} = {stride}"
        test = f"{step} > 0 ? {at} < {stop} : {at} > {stop}"
        counter = self.assign(target, Value(at, "i64"))
        return [f"for ({head}; {test}; {at} += {step}) {{", "    " + counter, *self.block(body), "}"]

    def unpack(self, targets: list[ast.expr], source: ast.expr) -> list[str]:
        if isinstance(source, ast.Tuple):
            values = [self.expression(item) for item in source.elts]
            items = [Value(self.temporary(), value.kind) for value in values]
            lines = [
                f"{c_type(item.kind)} {item.text} = {value.text};" for item, value in zip(items, values, strict=True)
            ]
        else:
            value, held = self.expression(source), self.temporary()
            kinds = value.kind if isinstance(value.kind, tuple) else ()
            items = [Value(f"{held}.item{i}", kind) for i, kind in enumerate(kinds)]
            lines = [f"{c_type(value.kind)} {held} = {value.text};"]
        if len(items) != len(targets):
            self.refuse(source, f"{len(targets)} values are needed here")
        return lines + [self.assign(target, item) for target, item in zip(targets, items, strict=True)]

    def assign(self, target: ast.expr, value: Value) -> str:
        if isinstance(target, ast.Name):
            if self.is_discarded(target):
                return ";"
            value = _widened(value)
            self.variables.setdefault(target.id, value.kind)
        place = self.expression(target)
        in_memory = not isinstance(target, ast.Name)
        if isinstance(target, ast.Attribute) and is_struct(self.expression(target.value).kind):
            self.refuse(target, "a struct's fields never change; build another")
        if in_memory and not isinstance(place.kind, str):
            self.refuse(target, "copy a record field by field")
        stores_integer = place.kind in _INTEGERS and value.kind in (*_INTEGERS, "bool")
        stores_real = place.kind == "Real" and value.kind == "f64"
        if place.kind != value.kind and not (in_memory and (stores_integer or stores_real)):
            self.refuse(target, f"it holds {c_type(place.kind)} and is given {c_type(value.kind)}; add a cast")
        return f"{place.text} = {value.text};"

    # Expressions

    def converted(self, node: ast.expr, kind: Kind) -> str:
        if isinstance(node, ast.Tuple) and isinstance(kind, tuple) and len(node.elts) == len(kind):
            items = ", ".join(self.converted(item, part) for item, part in zip(node.elts, kind, strict=True))
            return f"MAKE_STRUCT({self.unit.add_type(kind)}, {items})"
        value = self.expression(node)
        if kind == "f64" and value.literal is not None:
            value = self.constant(node, float(value.literal))
        if kind in _INTEGERS and value.kind in _INTEGERS and kind != value.kind:
            return f"({kind}){value.text}"
        if kind not in (value.kind, _widened(value).kind):
            self.refuse(node, f"{c_type(kind)} is needed here, not {c_type(value.kind)}; add a cast or a comparison")
        return value.text

    def expression(self, node: ast.expr) -> Value:
        match node:
            case ast.Constant(constant):
                return self.constant(node, constant)
            case ast.Name(name) if name in self.variables:
                return Value("v_" + c_identifier(name), self.variables[name])
            case ast.Attribute(owner, field) if not self.is_outer(owner):
                return self.field(node, self.expression(owner), field)
            case ast.Name() | ast.Attribute():
                return self.constant(node, self.outer_object(node))
            case ast.Subscript(array, ast.Slice(ast.expr() as start, None, None)):
                whole = self.expression(array)
                if not isinstance(whole.kind, Pointer):
                    self.refuse(node, "only an array can be sliced")
                return Value(f"({whole.text} + {self.converted(start, 'i64')})", whole.kind)
            case ast.Subscript(array, index):
                return self.element(node, self.expression(array), self.expression(index))
            case ast.BinOp(left, ast.LShift() | ast.RShift() as op, right):
                shifted = self.operand(left, ("i64", "u64"))
                sign = "<<" if isinstance(op, ast.LShift) else ">>"
                return Value(f"({shifted.text} {sign} {self.converted(right, 'i64')})", shifted.kind)
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                template, allowed = _OPERATORS[type(op)]
                a, b = self.matched(node, self.expression(left), self.expression(right), allowed)
                return Value(template.format(a.text, b.text), a.kind)
            case ast.UnaryOp(ast.Not(), operand):
                return Value(f"(!{self.converted(operand, 'bool')})", "bool")
            case ast.UnaryOp(ast.USub(), operand):
                value = self.operand(operand, ("f64", "f32", "i64"))
                return Value(f"(-{value.text})", value.kind, None if value.literal is None else -value.literal)
            case ast.UnaryOp(ast.Invert(), operand):
                value = self.operand(operand, ("i64", "u64"))
                return Value(f"(~{value.text})", value.kind)
            case ast.BoolOp(op, operands):
                joint = " && " if isinstance(op, ast.And) else " || "
                return Value(f"({joint.join(self.converted(operand, 'bool') for operand in operands)})", "bool")
            case ast.Compare(left, ops, rights):
                tests = [self.comparison(node, *parts) for parts in zip([left, *rights], ops, rights, strict=False)]
                return Value(f"({' && '.join(tests)})", "bool")
            case ast.IfExp(test, yes, no):
                a, b = self.matched(node, self.expression(yes), self.expression(no), (*SCALARS, "bool"))
                return Value(f"({self.converted(test, 'bool')} ? {a.text} : {b.text})", a.kind)
            case ast.Call(callee) if is_struct(struct := self.outer_object(callee)):
                kinds = fields_of(struct)
                parts = map(self.converted, self.in_order(node, list(kinds)), kinds.values())
                return Value(f"MAKE_STRUCT({self.unit.add_type(struct)}, {', '.join(parts)})", struct)
            case ast.Call(callee, arguments, []):
                return self.call(node, self.outer_object(callee), arguments)
        self.refuse(node, "this expression is not part of the formula language")

    def constant(self, node: ast.expr, constant: object) -> Value:
        if isinstance(constant, bool):
            return Value("true" if constant else "false", "bool")
        if isinstance(constant, np.uint64) or (isinstance(constant, int) and 2**63 <= constant < 2**64):
            return Value(f"((u64){int(constant):#x}UL)", "u64")
        if isinstance(constant, int | np.int64) and abs(int(constant)) < 2**63:
            return Value(f"((i64){int(constant)})", "i64", int(constant))
        if isinstance(constant, float):
            finite = math.isfinite(constant)
            return Value(f"({float(constant)!r})" if finite else f"float_from_bits({bits_of(constant):#x}UL)", "f64")
        self.refuse(node, "only a bool, a 64-bit integer or a float can be a constant")

    def field(self, node: ast.expr, owner: Value, name: str) -> Value:
        if is_struct(owner.kind) and name in fields_of(owner.kind):
            return Value(f"{owner.text}.{name}", fields_of(owner.kind)[name])
        if not (is_record(owner.kind) and name in (owner.kind.dtype.names or ())):
            self.refuse(node, "there is no such field")
        return Value(f"{owner.text}->{name}", scalar_name(owner.kind.dtype[name]))

    def element(self, node: ast.expr, array: Value, index: Value) -> Value:
        if not isinstance(array.kind, Pointer) or index.kind not in _INTEGERS or (index.literal or 0) < 0:
            self.refuse(node, "only an array can be indexed, by an integer that is not negative")
        element = array.kind.element
        return Value(f"({array.text} + {index.text})" if is_record(element) else f"{array.text}[{index.text}]", element)

    def operand(self, node: ast.expr, kinds: tuple[str, ...]) -> Value:
        value = _widened(self.expression(node))
        if value.kind not in kinds:
            self.refuse(node, f"this operation takes {' or '.join(kinds)}, not {c_type(value.kind)}; add a cast")
        return value

    def matched(self, node: ast.expr, a: Value, b: Value, kinds: tuple[str, ...]) -> tuple[Value, Value]:
        a, b = _widened(a), _widened(b)
        if "f64" in (a.kind, b.kind):
            a, b = (side if side.literal is None else self.constant(node, float(side.literal)) for side in (a, b))
        if a.kind != b.kind or a.kind not in kinds:
            found = f"{c_type(a.kind)} and {c_type(b.kind)}"
            self.refuse(node, f"both sides need one type out of {', '.join(kinds)}, but they are {found}; add a cast")
        return a, b

    def comparison(self, node: ast.expr, left: ast.expr, op: ast.cmpop, right: ast.expr) -> str:
        if type(op) not in _COMPARISONS:
            self.refuse(node, "this comparison is not part of the formula language")
        sides = (self.expression(left), self.expression(right))
        a, b = (Value(f"(i64){side.text}", "i64") if side.kind in _NARROW_INTEGERS else side for side in sides)
        a, b = self.matched(node, a, b, ("f64", "f32", "i64", "u64", "bool"))
        return f"{a.text} {_COMPARISONS[type(op)]} {b.text}"

    def call(self, node: ast.expr, callee: Any, arguments: list[ast.expr]) -> Value:
        if is_device_function(callee) or callee in BUILT_INS:
            signature = signature_of(callee)
            if len(arguments) != len(signature.parameters):
                self.refuse(node, f"it takes {len(signature.parameters)} arguments")
            texts = [self.converted(*pair) for pair in zip(arguments, signature.parameters.values(), strict=True)]
            name = self.unit.add_formula(callee) if is_device_function(callee) else callee.__name__
            return Value(f"{name}({', '.join(texts)})", signature.result)
        if callee in CASTS and len(arguments) == 1:
            return self.cast(node, self.expression(arguments[0]), CASTS[callee])
        if callee is abs and len(arguments) == 1:
            value = self.operand(arguments[0], ("f64", "i64"))
            return Value(f"abs_{value.kind}({value.text})", value.kind)
        if callee in (min, max) and len(arguments) == 2:
            a, b = map(self.expression, arguments)
            if "f64" in (a.kind, b.kind):
                self.refuse(node, "use larger() or smaller() on floats, as min and max differ between devices on NaN")
            a, b = self.matched(node, a, b, ("i64",))
            return Value(f"{callee.__name__}_i64({a.text}, {b.text})", "i64")
        self.refuse(node, "only formulas, casts and the language's built-ins can be called")

    def cast(self, node: ast.expr, value: Value, kind: str) -> Value:
        if not isinstance(value.kind, str):
            self.refuse(node, "only a number can be cast")
        if value.kind in ("f32", "Real") and kind == "f64":
            return Value(f"WIDEN({value.text})", kind)
        if value.kind == "f64" and kind == "f32":
            return Value(f"narrow({value.text})", kind)
        return Value(f"(({kind}){value.text})", kind)
