"""Write one function in LLVM's text form: blocks, variables, and the reading and writing of memory."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import NamedTuple

from emberboost.compiler.llvm.types import WORD_BYTES, Fields, Kind, KindError, Span, Value, scalar, spellings


class Block(NamedTuple):
    label: str
    lines: list[str]


class Place(NamedTuple):
    """Where a scalar or a record lies."""

    kind: str | Fields
    address: str


class Builder:
    """`parts` gathers the module's declarations and definitions, as an ordered set."""

    def __init__(self, parts: dict[str, None], call_function: CallFunction) -> None:
        self.parts, self.call_function = parts, call_function
        self._numbers = itertools.count()
        self._blocks: list[Block] = []
        self._preamble, self.block = self.new_block(), self.new_block()

    def new_name(self) -> str:
        return f"%v{next(self._numbers)}"

    def new_value(self, kind: Kind) -> Value:
        """Name the words of a parameter."""
        return Value(kind, tuple(self.new_name() for _ in spellings(kind)))

    def new_block(self) -> Block:
        self._blocks.append(Block(self.new_name(), []))
        return self._blocks[-1]

    def do(self, instruction: str) -> None:
        self.block.lines.append(instruction)

    def let(self, instruction: str) -> str:
        name = self.new_name()
        self.do(f"{name} = {instruction}")
        return name

    def jump(self, target: Block) -> None:
        self.do(f"br label {target.label}")

    def branch(self, condition: str, yes: Block, no: Block) -> None:
        self.do(f"br i1 {condition}, label {yes.label}, label {no.label}")

    def call(self, result: str, target: str, arguments: list[str]) -> str:
        instruction = f"call {result} {target}({', '.join(arguments)})"
        if result != "void":
            return self.let(instruction)
        self.do(instruction)
        return ""

    def call_outside(self, result: str, name: str, *arguments: str) -> str:
        """Call a function of LLVM's or of the system's, with typed operands."""
        self.parts[f"declare {result} @{name}({', '.join(typed.split()[0] for typed in arguments)})"] = None
        return self.call(result, f"@{name}", list(arguments))

    def define(self, head: str) -> None:
        self._preamble.lines.append(f"br label {self._blocks[1].label}")
        body = (line for block in self._blocks for line in (f"{block.label[1:]}:", *block.lines))
        self.parts["\n".join([f"define {head} {{", *body, "}"])] = None

    # Variables

    def reserve(self, spelling: str) -> str:
        """Return room on the stack, which starts as zero."""
        address = self.new_name()
        self._preamble.lines.append(f"{address} = alloca {spelling}")
        self._preamble.lines.append(f"store {spelling} zeroinitializer, ptr {address}")
        return address

    def new_variable(self, kind: Kind) -> Value:
        """Its words are the addresses of the value's."""
        return Value(kind, tuple(map(self.reserve, spellings(kind))))

    def words_at(self, address: str, kind: Kind, first: int = 0) -> Value:
        """See consecutive words of memory as a variable."""
        places = range(first, first + len(spellings(kind)))
        return Value(kind, tuple(self.offset(address, WORD_BYTES * place) for place in places))

    def get(self, variable: Value, note: str = "") -> Value:
        pairs = zip(spellings(variable.kind), variable.words, strict=True)
        return Value(variable.kind, tuple(self.let(f"load {spelling}, ptr {at}{note}") for spelling, at in pairs))

    def put(self, variable: Value, value: Value) -> None:
        for typed, address in zip(value.typed_words, variable.words, strict=True):
            self.do(f"store {typed}, ptr {address}")

    # Arrays and records

    def offset(self, address: str, n_bytes: int | str) -> str:
        return self.let(f"getelementptr i8, ptr {address}, i64 {n_bytes}")

    def item_address(self, array: Value, index: str, is_inside: bool = True) -> str:
        """A slice may begin past the end, as in an empty array that stands in for an unused one."""
        kind = array.kind
        if not isinstance(kind, Span):
            raise KindError("this is not an array")
        if kind.ndim > 1 or not kind.is_packed:
            return self.offset(array.word, self.let(f"mul nsw i64 {index}, {array.words[2]}"))
        item = f"[{kind.element.size} x i8]" if isinstance(kind.element, Fields) else _in_memory(kind.element)
        return self.let(f"getelementptr {'inbounds' * is_inside} {item}, ptr {array.word}, i64 {index}")

    def read(self, place: Place) -> Value:
        if isinstance(place.kind, Fields):
            return Value(place.kind, (place.address,))
        word = self.let(f"load {_in_memory(place.kind)}, ptr {place.address}, align 1")
        return scalar(place.kind, self.let(f"icmp ne i8 {word}, 0") if place.kind == "bool" else word)

    def write(self, place: Place, value: Value) -> None:
        if isinstance(place.kind, Fields):
            raise KindError("copy a record field by field")
        word = self.let(f"zext i1 {value.word} to i8") if place.kind == "bool" else value.word
        self.do(f"store {_in_memory(place.kind)} {word}, ptr {place.address}, align 1")


CallFunction = Callable[[Builder, Callable[..., object], list[Value]], Value]


def _in_memory(kind: str) -> str:
    return "i8" if kind == "bool" else spellings(kind)[0]
