"""Spell checked code in LLVM's text form. A value is a flat run of registers."""

from __future__ import annotations

from functools import cache

from emberboost.compiler import debugging
from emberboost.compiler.emitter import Emitter, Lines, Place, Value
from emberboost.compiler.signatures import c_identifier
from emberboost.compiler.source import Source
from emberboost.compiler.types import FLOATS, NOTHING, ArrayType, RecordType, Refusal, TupleType, Type
from emberboost.formulas.language import bits_of, is_device_function

WORD_BYTES = 8  # What a register takes in memory.
# For floats, for i64, and for u64 or bool.
_INSTRUCTIONS = {
    **{op: (f"f{name}", f"{name} nsw", name) for op, name in (("Add", "add"), ("Sub", "sub"), ("Mult", "mul"))},
    **{op: ("", name, name) for op, name in (("BitAnd", "and"), ("BitOr", "or"), ("BitXor", "xor"), ("LShift", "shl"))},
    **{
        op: (f"fcmp o{name}", f"icmp s{name}", f"icmp u{name}")
        for op, name in (("Lt", "lt"), ("LtE", "le"), ("Gt", "gt"), ("GtE", "ge"))
    },
    "Eq": ("fcmp oeq", "icmp eq", "icmp eq"),
    "NotEq": ("fcmp une", "icmp ne", "icmp ne"),
    "RShift": ("", "ashr", "lshr"),
    "Div": ("fdiv", "", ""),
    "USub": ("fneg", "", ""),
}
_LLVM_FUNCTIONS = {"Abs": ("fabs", "", ""), "Min": ("", "smin", "umin"), "Max": ("", "smax", "umax")}


@cache
def spellings(held: Type) -> tuple[str, ...]:
    """LLVM's type for each register. An array has an address, then lengths and strides; if packed, no last stride."""
    if isinstance(held, str):
        return ({"bool": "i1", "f32": "float", "f64": "double"}.get(held, f"i{held[1:]}"),)
    if isinstance(held, ArrayType):
        return ("ptr", *["i64"] * (2 * held.ndim - held.is_packed))
    if isinstance(held, TupleType) and not held.is_stored:
        return tuple(spelling for item in held.items for spelling in spellings(item))
    return ("ptr",)


def typed(*values: Value) -> list[str]:
    return [f"{t} {name}" for value in values for t, name in zip(spellings(value.type), value.registers, strict=True)]


class LlvmEmitter(Emitter):
    def new_name(self) -> str:
        return f"%v{next(self.numbers)}"

    def let(self, instruction: str) -> str:
        name = self.new_name()
        self.lines.append(f"{name} = {instruction}")
        return name

    def invoke(self, result: str, target: str, *operands: str) -> str:
        """Call with typed operands. One of LLVM's or the system's functions has a bare name."""
        if target[0] not in "@%":
            target = f"@{target}"
            self.parts[f"declare {result} {target}({', '.join(operand.split()[0] for operand in operands)})"] = None
        instruction = f"call {result} {target}({', '.join(operands)})"
        if result != "void":
            return self.let(instruction)
        self.lines.append(instruction)
        return ""

    def finish(self, head: str, is_void: bool = True) -> None:
        body = ["entry:", *self.declarations, *self.lines, "ret void" if is_void else "unreachable"]
        self.parts["\n".join([f"define {head} {{", *body, "}"])] = None

    # Values

    def constant(self, number: float, scalar: str) -> str:
        return f"0x{bits_of(number):016X}" if scalar == "f64" else str(number)

    def cast(self, value: Value, scalar: str) -> str:
        source, (have,), (want,) = str(value.type), spellings(value.type), spellings(scalar)
        if source in FLOATS:
            cast = "fpext" if scalar == "f64" else "fptrunc" if scalar == "f32" else f"fpto{_sign(scalar)}i"
        elif scalar in FLOATS:
            cast = f"{_sign(source)}itofp"
        elif have == want:
            return value.register
        else:
            cast = "trunc" if int(have[1:]) > int(want[1:]) else "sext" if source[0] == "i" else "zext"
        return self.let(f"{cast} {have} {value.register} to {want}")

    def apply(self, operator: str, *operands: Value) -> str:
        scalar = operands[0].type
        family, (spelling,) = 0 if scalar in FLOATS else 1 if scalar == "i64" else 2, spellings(scalar)
        if operator in _INSTRUCTIONS:
            return self.let(f"{_INSTRUCTIONS[operator][family]} {spelling} {', '.join(v.register for v in operands)}")
        if operator in _LLVM_FUNCTIONS:
            name = f"llvm.{_LLVM_FUNCTIONS[operator][family]}.{spelling if family else scalar}"
            return self.invoke(spelling, name, *typed(*operands))
        return self._floor_divide(operands[0].register, operands[1].register)[operator == "Mod"]

    def _floor_divide(self, a: str, b: str) -> tuple[str, str]:
        """A divisor of zero gives zeros. Processors stop the program at it, and at the least integer over -1."""
        let = self.let
        may_trap = let(f"icmp ule i64 {let(f'add i64 {b}, 1')}, 1")
        divisor = let(f"select i1 {may_trap}, i64 1, i64 {b}")
        product, ratio = let(f"mul i64 {a}, {b}"), let(f"sdiv i64 {a}, {divisor}")
        quotient, rest = let(f"select i1 {may_trap}, i64 {product}, i64 {ratio}"), let(f"srem i64 {a}, {divisor}")
        signs_differ = let(f"icmp slt i64 {let(f'xor i64 {rest}, {b}')}, 0")
        rounded_up = let(f"and i1 {let(f'icmp ne i64 {rest}, 0')}, {signs_differ}")
        floored = let(f"sub nsw i64 {quotient}, {let(f'zext i1 {rounded_up} to i64')}")
        return floored, let(f"add i64 {rest}, {let(f'select i1 {rounded_up}, i64 {b}, i64 0')}")

    def select(self, condition: Value, yes: Value, no: Value) -> Value:
        pairs = zip(typed(yes), typed(no), strict=True)
        return Value(yes.type, tuple(self.let(f"select i1 {condition.register}, {a}, {b}") for a, b in pairs))

    def pack(self, whole: TupleType, items: list[Value]) -> Value:
        return Value(whole, tuple(register for item in items for register in item.registers))

    def item(self, whole: Value, position: int, held: Type) -> Value:
        assert isinstance(whole.type, TupleType)
        first = sum(len(spellings(before)) for before in whole.type.items[:position])
        if whole.type.is_stored:
            return self.get(self.words_at(whole.register, held, first), ", !invariant.load !{}")
        return Value(held, whole.registers[first : first + len(spellings(held))])

    # Variables, whose registers are addresses, and memory

    def reserve(self, spelling: str) -> str:
        """Return room on the stack, which starts as zero."""
        address = self.new_name()
        self.declarations += f"{address} = alloca {spelling}", f"store {spelling} zeroinitializer, ptr {address}"
        return address

    def new_variable(self, held: Type, name: str) -> Value:
        return Value(held, tuple(map(self.reserve, spellings(held))))

    def words_at(self, address: str, held: Type, first: int = 0) -> Value:
        """See consecutive words of memory as a variable."""
        places = range(first, first + len(spellings(held)))
        return Value(held, tuple(self.offset(address, WORD_BYTES * place) for place in places))

    def get(self, variable: Value, note: str = "") -> Value:
        pairs = zip(spellings(variable.type), variable.registers, strict=True)
        return Value(variable.type, tuple([self.let(f"load {spelling}, ptr {at}{note}") for spelling, at in pairs]))

    def put(self, variable: Value, value: Value) -> None:
        self.lines += (
            f"store {operand}, ptr {at}" for operand, at in zip(typed(value), variable.registers, strict=True)
        )

    def offset(self, address: str, n_bytes: int | str) -> str:
        return self.let(f"getelementptr i8, ptr {address}, i64 {n_bytes}")

    def element_address(self, array: Value, index: Value, count: str = "1") -> str:
        """`count` elements from there on will be used. A slice uses none, and may begin past the end."""
        held = array.type
        if not isinstance(held, ArrayType):
            raise Refusal("this is not an array")
        if count != "0" and debugging.CHECKS_BOUNDS:
            self._check_bounds(index.register, count, array.registers[1])
        if held.ndim > 1 or not held.is_packed:
            return self.offset(array.register, self.let(f"mul nsw i64 {index.register}, {array.registers[2]}"))
        element = held.element
        item = f"[{element.dtype.itemsize} x i8]" if isinstance(element, RecordType) else _in_memory(element)
        return self.let(
            f"getelementptr {'inbounds' * (count != '0')} {item}, ptr {array.register}, i64 {index.register}"
        )

    def _check_bounds(self, index: str, count: str, length: str) -> None:
        room, text = self.let(f"sub i64 {length}, {count}"), self.location.encode() + b"\0"
        tests = self.let(f"icmp slt i64 {index}, 0"), self.let(f"icmp sgt i64 {index}, {room}")
        name = self.names.setdefault(text, f"@location.{len(self.names)}")
        self.parts[f"{name} = private constant [{len(text)} x i8] [{', '.join(f'i8 {byte}' for byte in text)}]"] = None
        with self.writing([]) as report:
            self.invoke("void", debugging.REPORTER, f"ptr {name}", f"i64 {index}", f"i64 {length}")
            self._end_block("unreachable")
        self.branch(Value("bool", (self.let(f"or i1 {tests[0]}, {tests[1]}"),)), report, [])

    def field_address(self, record: Value, name: str, offset: int) -> str:
        return self.offset(record.register, offset)

    def slice(self, array: Value, start: Value, stop: Value | None) -> Value:
        end = self.apply("Min", Value("i64", array.registers[1:2]), stop) if stop else array.registers[1]
        length = self.let(f"sub i64 {end}, {start.register}")
        if debugging.CHECKS_BOUNDS:
            self._check_bounds(start.register, "0", str(2**62))
        return Value(array.type, (self.element_address(array, start, "0"), length, *array.registers[2:]))

    def read(self, place: Place) -> str:
        register = self.let(f"load {_in_memory(place.type)}, ptr {place.address}, align 1")
        return self.let(f"icmp ne i8 {register}, 0") if place.type == "bool" else register

    def write(self, place: Place, value: Value) -> None:
        register = self.cast(value, "u8") if place.type == "bool" else value.register
        self.lines.append(f"store {_in_memory(place.type)} {register}, ptr {place.address}, align 1")

    # Control and functions

    def _end_block(self, instruction: str) -> None:
        self.lines += instruction, f"unreached{next(self.numbers)}:"

    def branch(self, condition: Value, yes: Lines, no: Lines) -> None:
        n = next(self.numbers)
        self.lines.append(f"br i1 {condition.register}, label %yes{n}, label %no{n}")
        self.lines += f"yes{n}:", *yes, f"br label %after{n}", f"no{n}:", *no, f"br label %after{n}", f"after{n}:"

    def loop(self, number: int, head: Lines, goes_on: Value, body: Lines, tail: Lines) -> None:
        again, n = f"br label %head{number}", number
        self.lines += again, f"head{n}:", *head, f"br i1 {goes_on.register}, label %body{n}, label %break{n}"
        self.lines += f"body{n}:", *body, f"br label %continue{n}", f"continue{n}:", *tail, again, f"break{n}:"

    def leave(self, how: str, loop_number: int) -> None:
        self._end_block(f"br label %{how}{loop_number}")

    def give(self, result: Value) -> None:
        struct, packed = _struct(result.type), "poison"
        for position, operand in enumerate(typed(result)):
            packed = self.let(f"insertvalue {struct} {packed}, {operand}, {position}")
        self._end_block("ret void" if result.type == NOTHING else f"ret {struct} {packed}")

    def call(self, name: str, arguments: list[Value], result: Type) -> Value:
        struct, positions = _struct(result), range(len(spellings(result)))
        packed = self.invoke(struct, name, *typed(*arguments))
        return Value(result, tuple(self.let(f"extractvalue {struct} {packed}, {position}") for position in positions))

    def call_built_in(self, name: str, arguments: list[Value], result: Type) -> Value:
        first, *rest = arguments
        if name.startswith("atomic_"):
            operands = f"ptr {self.element_address(first, rest[0])}, i64 {rest[1].register}"
            register = self.let(f"atomicrmw {name.removeprefix('atomic_')} {operands} seq_cst")
        elif name == "round_to_int":
            register = self.cast(Value("f32", (self.invoke("float", "llvm.rint.f32", *typed(first)),)), "i32")
        elif "bits" in name:
            register = self.let(f"bitcast {typed(first)[0]} to {spellings(result)[0]}")
        else:
            register = self.invoke("double", f"llvm.{name}.f64", *typed(first))
        return Value(result, (register,) * (result != NOTHING))

    def parameter(self, held: Type, name: str) -> Value:
        return Value(held, tuple(self.new_name() for _ in spellings(held)))

    def define(self, source: Source, parameters: list[Value], result: Type) -> str:
        # A device function without a loop always joins its caller, whose own loop may then be vectorised.
        is_merged = is_device_function(source.function) and not source.has_loop
        inlining = "alwaysinline" if is_merged else getattr(source.function, "inlining", "")
        name = f"@f_{c_identifier(source.function.__name__)}.{len(self.parts)}"
        self.finish(f"internal {_struct(result)} {name}({', '.join(typed(*parameters))}) {inlining}", result == NOTHING)
        return name


def _sign(scalar: str) -> str:
    return "s" if scalar[0] == "i" else "u"


def _in_memory(held: Type) -> str:
    return "i8" if held == "bool" else spellings(held)[0]


def _struct(held: Type) -> str:
    return "void" if held == NOTHING else f"{{{', '.join(spellings(held))}}}"
