"""Spell checked code as C, in the subset that CUDA, HIP and OpenCL share.

A value is an expression without side effects. Reads of memory and calls go into temporaries, which fixes their order.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from emberboost.compiler.checker import define_function
from emberboost.compiler.emitter import NONE, Emitter, Lines, Place, Value
from emberboost.compiler.signatures import GENERIC_ELEMENTS, FormulaError, c_identifier, leaf_types, signature_of
from emberboost.compiler.source import Source
from emberboost.compiler.types import NOTHING, ArrayType, RecordType, TupleType, Type, scalar_name
from emberboost.formulas.language import bits_of

_SIGNS = {"Add": "+", "Sub": "-", "Mult": "*", "Div": "/", "BitAnd": "&", "BitOr": "|", "BitXor": "^", "LShift": "<<"}
_SIGNS |= {"RShift": ">>", "Lt": "<", "LtE": "<=", "Gt": ">", "GtE": ">=", "Eq": "==", "NotEq": "!="}
_CALLS = {"FloorDiv": "floor_divide", "Mod": "floor_remainder", "Abs": "fabs", "USub": "-"}
_SETTLED = re.compile(r"[tp]\w+|\(\(i64\)-?\d+\)")  # Temporaries, parameters and literals never change.


class CEmitter(Emitter):
    def add_function(self, function: Callable[..., Any], element_of: Callable[[str], str] = str) -> list[Type]:
        """Define `f_NAME` for its declared types, which are returned. `element_of` settles each Real and Code."""
        types = [settled(declared, element_of) for declared in signature_of(function).parameters.values()]
        define_function(self, function, tuple(types))
        return types

    def add_map_kernel(self, name: str, function: Callable[..., Any], elements: Iterable[str]) -> None:
        """Define a kernel that runs the function for each index below its first argument."""
        remaining = iter(elements)
        types = self.add_function(function, lambda _: next(remaining))
        declared = "".join(f", {self._flat_parameters(f'a{i}', held)}" for i, held in enumerate(types[1:]))
        passed = "".join(f", {self._rebuilt(f'a{i}', held)}" for i, held in enumerate(types[1:]))
        call = f"{define_function(self, function, tuple(types))[0]}(i{passed})"
        loop = f"for (i64 i = GLOBAL_ID; i < n; i += GLOBAL_SIZE) {call};"
        self.parts[f"KERNEL void {name}(i64 n{declared}) {{\n    {loop}\n}}"] = None

    def spelling(self, held: Type) -> str:
        """Return a type's name, declaring it if it is new."""
        if isinstance(held, str):
            if held in ("Any", *GENERIC_ELEMENTS):
                raise FormulaError(f"A device needs a definite type in place of {held}.")
            return held
        if isinstance(held, ArrayType):
            return f"GLOBAL {held.element} *" if isinstance(held.element, str) else self.spelling(held.element)
        if isinstance(held, RecordType):
            fields = (f"{scalar_name(held.dtype[field])} {field};" for field in held.dtype.names or ())
            return f"GLOBAL {self._declare(held, held.name, fields)} *"
        if held == NOTHING or (held, held.struct) in self.names:
            return "void" if held == NOTHING else self.names[held, held.struct]
        items = list(map(self.spelling, held.items))
        fields = (f"{item} {_member(held, position)};" for position, item in enumerate(items))
        name = self._declare(held, held.struct or c_identifier("_".join(["tuple", *items])), fields)
        if held.struct:
            self.parts[f"#define PARAMETERS_{name}(name) {self._flat_parameters('name##', held)}"] = None
            self.parts[f"#define UNPACK_{name}(name) const {name} name = {self._rebuilt('name##', held)}"] = None
        return name

    def _declare(self, held: Type, name: str, fields: Iterable[str]) -> str:
        """Records of one layout are one type, under each of their names."""
        if (held, name) not in self.names:
            unique = self.names[held, name] = self._unique(name)
            first = self.names.setdefault(held, unique)
            self.parts[f"typedef {'struct { ' + ' '.join(fields) + ' }' if first == unique else first} {unique};"] = (
                None
            )
        return str(self.names[held, name])

    def _unique(self, name: str) -> str:
        self.names[name] = n_before = self.names.get(name, -1) + 1
        return f"{name}__{n_before}" if n_before else name

    def _flat_parameters(self, name: str, held: Type) -> str:
        """OpenCL allows a kernel neither a bool as an argument, nor a pointer inside a struct."""
        return ", ".join(f"{self.spelling('u8' if t == 'bool' else t)} {leaf}" for leaf, t in leaf_types(name, held))

    def _rebuilt(self, name: str, held: Type) -> str:
        if isinstance(held, TupleType):
            parts = (self._rebuilt(f"{name}_{field}", item) for field, item in zip(held.names, held.items, strict=True))
            return f"MAKE_STRUCT({self.spelling(held)}, {', '.join(parts)})"
        return f"(bool){name}" if held == "bool" else name

    def _let(self, held: Type, expression: str) -> Value:
        name = f"t{next(self.numbers)}"
        self.lines.append(f"{self.spelling(held)} {name} = {expression};")
        return Value(held, (name,))

    def frozen(self, value: Value) -> Value:
        return value if value == NONE or _SETTLED.fullmatch(value.register) else self._let(value.type, value.register)

    def constant(self, number: float, scalar: str) -> str:
        if scalar == "f64":
            return f"({number!r})" if math.isfinite(number) else f"float_from_bits({bits_of(number):#x}UL)"
        return f"(({scalar}){number})" if abs(number) < 2**63 else f"(({scalar}){int(number) % 2**64:#x}UL)"

    def cast(self, value: Value, scalar: str) -> str:
        between_floats = {("f32", "f64"): "WIDEN", ("f64", "f32"): "narrow"}.get((str(value.type), scalar))
        return f"{between_floats}({value.register})" if between_floats else f"(({scalar}){value.register})"

    def apply(self, operator: str, *operands: Value) -> str:
        scalar, texts = operands[0].type, [operand.register for operand in operands]
        if operator == "Div" and scalar == "f32":  # Not every device rounds it correctly. By way of f64, all do.
            return f"narrow(WIDEN({texts[0]}) / WIDEN({texts[1]}))"
        if operator in _SIGNS:
            return f"({'(bool)' * (scalar == 'bool')}({f' {_SIGNS[operator]} '.join(texts)}))"
        return f"({_CALLS.get(operator) or f'{operator.lower()}_{scalar}'}({', '.join(texts)}))"

    def select(self, condition: Value, yes: Value, no: Value) -> Value:
        return Value(yes.type, (f"({condition.register} ? {yes.register} : {no.register})",))

    def pack(self, whole: TupleType, items: list[Value]) -> Value:
        return self._let(whole, f"MAKE_STRUCT({self.spelling(whole)}, {', '.join(item.register for item in items)})")

    def item(self, whole: Value, position: int, held: Type) -> Value:
        return Value(held, (f"{whole.register}.{_member(whole.type, position)}",))

    def new_variable(self, held: Type, name: str) -> Value:
        name = f"v_{c_identifier(name)}" if name else f"v{next(self.numbers)}"
        self.declarations.append(f"{self.spelling(held)} {name};")
        return Value(held, (name,))

    def get(self, variable: Value) -> Value:
        return variable

    def put(self, variable: Value, value: Value) -> None:
        self.lines.append(f"{variable.register} = {value.register};")

    def element_address(self, array: Value, index: Value) -> str:
        return f"({array.register} + {index.register})"

    def field_address(self, record: Value, name: str, offset: int) -> str:
        return f"&{record.register}->{name}"

    def slice(self, array: Value, start: Value, stop: Value | None) -> Value:
        return Value(array.type, (self.element_address(array, start),))

    def read(self, place: Place) -> str:
        return self._let(place.type, f"*{place.address}".removeprefix("*&")).register

    def write(self, place: Place, value: Value) -> None:
        self.lines.append(f"*{place.address} = {value.register};".removeprefix("*&"))

    def branch(self, condition: Value, yes: Lines, no: Lines) -> None:
        self.lines += [f"if ({condition.register}) {{", *_indented(yes), *["} else {"] * bool(no), *_indented(no), "}"]

    def loop(self, number: int, head: Lines, goes_on: Value, body: Lines, tail: Lines) -> None:
        test, check = ("", [*head, f"if (!{goes_on.register}) break;"]) if head else (goes_on.register, [])
        self.lines += [f"for (; {test}; {''.join(tail).rstrip(';')}) {{", *_indented(check + body), "}"]

    def leave(self, how: str, loop_number: int) -> None:
        self.lines.append(f"{how};")

    def give(self, result: Value) -> None:
        self.lines.append(f"return {''.join(result.registers)};")

    def call(self, name: str, arguments: list[Value], result: Type) -> Value:
        call = f"{name}({', '.join(argument.register for argument in arguments)})"
        if result != NOTHING:
            return self._let(result, call)
        self.lines.append(f"{call};")
        return NONE

    def parameter(self, held: Type, name: str) -> Value:
        return Value(held, (f"p_{c_identifier(name)}",))

    def define(self, source: Source, parameters: list[Value], result: Type) -> str:
        name = self._unique(f"f_{c_identifier(source.function.__name__)}")
        declared = ", ".join(f"{self.spelling(value.type)} {value.register}" for value in parameters)
        head = f"FUNCTION {self.spelling(result)} {name}({declared}) {{"
        self.parts["\n".join([head, *_indented(self.declarations + self.lines), "}"])] = None
        return name


def settled(declared: Type, element_of: Callable[[str], str]) -> Type:
    if isinstance(declared, TupleType):
        return replace(declared, items=tuple(settled(item, element_of) for item in declared.items))
    is_generic = isinstance(declared, ArrayType) and declared.element in GENERIC_ELEMENTS
    return ArrayType(element_of(declared.element)) if is_generic else declared  # type: ignore


def _member(whole: Any, position: int) -> str:
    return str(whole.names[position]) if whole.names else f"item{position}"


def _indented(lines: Lines) -> Lines:
    return ["    " + line for line in lines]
