"""The types of casts and operators. Floats round as IEEE 754 says, one operation at a time; `//` and `%` floor."""

from __future__ import annotations

import numpy as np

from emberboost.compiler.emitter import NONE, Emitter, Value
from emberboost.compiler.types import FLOATS, ArrayType, Refusal, TupleType, Type, common_type, widened

_INTEGERS = ("i64", "u64")
_BITWISE = ("BitAnd", "BitOr", "BitXor")
_COMPARISONS = ("Lt", "LtE", "Gt", "GtE", "Eq", "NotEq")
_OPERANDS = {
    **dict.fromkeys(("Add", "Sub", "Mult", *_COMPARISONS), (*_INTEGERS, *FLOATS)),
    **dict.fromkeys((*_BITWISE, "LShift", "RShift", "Min", "Max"), _INTEGERS),
    **dict.fromkeys(("FloorDiv", "Mod"), ("i64",)),
    "Div": FLOATS,
}


def constant(code: Emitter, number: object) -> Value:
    if number is None:
        return NONE
    if isinstance(number, bool | np.bool_):
        return Value("bool", (code.constant(int(number), "bool"),))
    if isinstance(number, int | np.integer) and -(2**63) <= int(number) < 2**64:
        scalar = "u64" if isinstance(number, np.uint64) or number >= 2**63 else "i64"
        return Value(scalar, (code.constant(int(number), scalar),))
    if isinstance(number, float | np.float32):
        return Value("f64", (code.constant(float(number), "f64"),))
    raise Refusal(f"a {type(number).__name__} cannot be a constant; use a bool, a 64-bit integer or a float")


def tuple_of(code: Emitter, items: list[Value], names: tuple[str, ...] = (), struct: str = "") -> Value:
    return code.pack(TupleType(tuple(item.type for item in items), names, struct), items) if items else NONE


def items_of(code: Emitter, whole: Value, count: int | None = None) -> list[Value]:
    if not isinstance(whole.type, TupleType) or count not in (None, len(whole.type.items)):
        raise Refusal(f"a tuple{f' of {count} values' if count else ''} is needed here, not {whole.type}")
    return [code.item(whole, position, held) for position, held in enumerate(whole.type.items)]


def convert(code: Emitter, value: Value, wanted: Type) -> Value:
    """Cast as C does."""
    if value.type == wanted:
        return value
    if isinstance(wanted, TupleType) and not wanted.is_stored:
        pairs = zip(items_of(code, value, len(wanted.items)), wanted.items, strict=True)
        return code.pack(wanted, [convert(code, *pair) for pair in pairs])
    if not (isinstance(wanted, str) and isinstance(value.type, str)):
        raise Refusal(f"{wanted} is needed here, not {value.type}")
    if wanted == "bool":
        return binary(code, "NotEq", value, constant(code, 0))
    return Value(wanted, (code.cast(value, wanted),))


def promote(code: Emitter, value: Value, wanted: Type) -> Value:
    """Cast only as an operator would."""
    if value.type != wanted and common_type(value.type, wanted) != wanted:
        cure = "start with a float, such as 0.0, or add a cast" if value.type in FLOATS else "add a cast or comparison"
        raise Refusal(f"{wanted} is needed here, not {value.type}; {cure}")
    return convert(code, value, wanted)


def conform(code: Emitter, value: Value, declared: Type) -> Value:
    """Fit a value to a signature. No float becomes an integer, and an array keeps its elements."""
    given = value.type
    match declared, given:
        case "Any", _:
            return value
        case str(), str() if declared in FLOATS or given not in FLOATS:
            return convert(code, value, declared)
        case TupleType(items, struct=""), _ if items:
            pairs = zip(items_of(code, value, len(items)), items, strict=True)
            return value if given == declared else tuple_of(code, [conform(code, *pair) for pair in pairs])
        case TupleType(), TupleType() if declared.struct and declared.struct == given.struct:
            return value
        case ArrayType(wanted), ArrayType(element):
            family = "Real" if element in FLOATS else "Code" if isinstance(element, str) else element
            if wanted in (element, family, "Any") or (wanted == "Number" and isinstance(element, str)):
                return value
    if given != declared:
        raise Refusal(f"{declared} is needed here, not {given}{'; add a cast' if given in FLOATS else ''}")
    return value


def widen(code: Emitter, value: Value) -> Value:
    return convert(code, value, widened(value.type))


def integer(code: Emitter, value: Value) -> Value:
    """Return an index or a count as i64."""
    return conform(code, value, "i64")


def binary(code: Emitter, operator: str, a: Value, b: Value) -> Value:
    """Also compares, and takes Min and Max."""
    if a.type == b.type == "bool" and operator in _BITWISE:
        return Value("bool", (code.apply(operator, a, b),))
    scalar = common_type(a.type, integer(code, b).type if operator.endswith("Shift") else b.type)
    scalar = "f64" if operator == "Div" and scalar in ("bool", *_INTEGERS) else "i64" if scalar == "bool" else scalar
    a, b = convert(code, a, scalar), convert(code, b, scalar)
    if operator in ("Min", "Max") and scalar in FLOATS:  # As in Python: the first, unless the second beats it.
        return code.select(binary(code, "Lt" if operator == "Min" else "Gt", b, a), b, a)
    if operator not in _OPERANDS:
        raise Refusal("this operator is not part of the language; numbers compare with < <= > >= == and !=")
    if scalar not in _OPERANDS[operator]:
        raise Refusal(f"this operator takes {' or '.join(_OPERANDS[operator])}, not {scalar}; add a cast or floor()")
    return Value("bool" if operator in _COMPARISONS else scalar, (code.apply(operator, a, b),))


def unary(code: Emitter, operator: str, value: Value) -> Value:
    """Also takes Abs."""
    if operator == "UAdd":
        return value
    if operator == "Invert":
        return binary(code, "BitXor", value, constant(code, -1))
    if value.type in FLOATS:
        return Value(value.type, (code.apply(operator, value),))
    negated = binary(code, "Sub", constant(code, 0), value)
    return negated if operator == "USub" else value if value.type == "u64" else binary(code, "Max", value, negated)
