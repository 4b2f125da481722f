"""What the checker asks of a target. An emitter spells operations whose types are settled, and decides nothing."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, Self

from emberboost.compiler.source import Source
from emberboost.compiler.types import NOTHING, RecordType, TupleType, Type

Lines = list[str]


class Value(NamedTuple):
    type: Type
    registers: tuple[str, ...]  # LLVM's operands, or a single expression of C.

    @property
    def register(self) -> str:
        return self.registers[0]


class Place(NamedTuple):
    """Where a scalar or a record lies."""

    type: str | RecordType
    address: str


class Intrinsic(NamedTuple):
    """An operation that only the CPU has. `emit` takes the emitter, `n_functions` functions, and then values."""

    emit: Callable[..., Value]
    n_functions: int = 0


NONE = Value(NOTHING, ())


class Emitter(ABC):
    """Writes one function of a module."""

    def __init__(self, sibling: Self | None = None) -> None:
        self.parts: dict[str, None] = sibling.parts if sibling else {}  # The module's text, as an ordered set.
        self.names: dict[object, Any] = sibling.names if sibling else {}  # Of what the module has defined.
        self.declarations: Lines = []
        self.lines: Lines = []
        self.numbers = itertools.count()
        self.location = ""  # Of the statement that is being compiled.

    def text(self) -> str:
        return "\n".join(self.parts)

    @contextmanager
    def writing(self, lines: Lines) -> Iterator[Lines]:
        """Write aside, for `branch` or `loop`."""
        outer, self.lines = self.lines, lines
        yield lines
        self.lines = outer

    def frozen(self, value: Value) -> Value:
        """Return the value as it is now, whatever is assigned to variables later."""
        return value

    # Values

    @abstractmethod
    def constant(self, number: float, scalar: str) -> str: ...
    @abstractmethod
    def cast(self, value: Value, scalar: str) -> str: ...
    @abstractmethod
    def apply(self, operator: str, *operands: Value) -> str:
        """The operands are scalars of one type. An operator has its name in `ast`, or is Abs, Min or Max."""

    @abstractmethod
    def select(self, condition: Value, yes: Value, no: Value) -> Value: ...
    @abstractmethod
    def pack(self, whole: TupleType, items: list[Value]) -> Value: ...
    @abstractmethod
    def item(self, whole: Value, position: int, held: Type) -> Value: ...

    # Variables and memory

    @abstractmethod
    def new_variable(self, held: Type, name: str) -> Value: ...
    @abstractmethod
    def get(self, variable: Value) -> Value: ...
    @abstractmethod
    def put(self, variable: Value, value: Value) -> None: ...
    @abstractmethod
    def element_address(self, array: Value, index: Value) -> str: ...
    @abstractmethod
    def field_address(self, record: Value, name: str, offset: int) -> str: ...
    @abstractmethod
    def slice(self, array: Value, start: Value, stop: Value | None) -> Value: ...
    @abstractmethod
    def read(self, place: Place) -> str: ...
    @abstractmethod
    def write(self, place: Place, value: Value) -> None: ...

    # Control and functions

    @abstractmethod
    def branch(self, condition: Value, yes: Lines, no: Lines) -> None: ...
    @abstractmethod
    def loop(self, number: int, head: Lines, goes_on: Value, body: Lines, tail: Lines) -> None: ...
    @abstractmethod
    def leave(self, how: str, loop_number: int) -> None:
        """`how` is "break" or "continue"."""

    @abstractmethod
    def give(self, result: Value) -> None: ...
    @abstractmethod
    def call(self, name: str, arguments: list[Value], result: Type) -> Value: ...
    def call_built_in(self, name: str, arguments: list[Value], result: Type) -> Value:
        return self.call(name, arguments, result)

    @abstractmethod
    def parameter(self, held: Type, name: str) -> Value: ...
    @abstractmethod
    def define(self, source: Source, parameters: list[Value], result: Type) -> str:
        """Add what was written to the module, and return the function's name."""
