"""Compiled functions against the same functions run by Python."""

import itertools
import math
import random
import runpy
import struct

import numpy as np
import pytest

from emberboost.compiler.jit import jit
from emberboost.compiler.signatures import FormulaError
from emberboost.formulas.language import bits_of, f32, f64, i32, i64, u8, u64

INTEGERS = [0, 1, -1, 2, -2, 7, -7, 64, 2**31, -(2**31) - 1, 2**62, -(2**62)]
FLOATS = [0.0, -0.0, 1.0, -1.5, 0.1, 1 / 3, 5e-324, 1e308, math.inf, -math.inf, math.nan]


def integer_operations(a, b):
    return a // b, a % b, a >> (b & 63), a & b, a | b, a ^ b, ~a, -a, abs(a), min(a, b), max(a, b), a < b, a >= b


def test_integers_behave_as_pythons():
    compiled = jit(integer_operations)
    for a, b in itertools.product(INTEGERS, INTEGERS[1:]):
        assert compiled(a, b) == integer_operations(a, b)


def divided(a, b):
    return a // b, a % b


def test_divisions_that_would_stop_the_processor_give_numpys_results():
    assert jit(divided)(7, 0) == (0, 0)
    assert jit(divided)(-(2**63), -1) == (-(2**63), 0)


def float_operations(a, b):
    return a + b, a - b, a * b + a, a / b, -a, abs(a), a < b, a <= b, a > b, a >= b, a == b, a != b, not a


def exactly(values):
    return ["nan" if value != value else struct.pack("d", value) for value in values]


@pytest.mark.parametrize("kind", [f32, f64])
def test_floats_round_as_numpys_with_no_fused_multiply(kind):
    compiled = jit(float_operations)
    with np.errstate(all="ignore"):
        for a, b in itertools.product(map(kind, FLOATS), repeat=2):
            assert exactly(compiled(a, b)) == exactly(float_operations(a, b))


def casts(whole, real):
    big = u64(whole)
    return u8(whole), i32(whole), big >> 1, f64(big), big > u64(5), big * big, i64(real), f32(real), bits_of(real)


@pytest.mark.parametrize(("whole", "real"), [(-1, -2.7), (2**40 + 300, 0.1), (3, 2.0**40 + 0.5)])
def test_casts_and_unsigned_arithmetic_are_numpys(whole, real):
    with np.errstate(over="ignore"):
        assert jit(casts)(whole, real) == casts(np.int64(whole), np.float64(real))


def note(trace, value):
    trace[0] += 1
    trace[trace[0]] = value
    return value


def in_order(trace, a):
    trace[note(trace, 15)] += note(trace, 2)
    first = note(trace, a) < note(trace, 1) < note(trace, 3)
    second = note(trace, a) > 0 or (note(trace, 4) > 0 and not note(trace, 5))
    return first, second, note(trace, 6) if a else note(trace, 7)


@pytest.mark.parametrize("a", [0, 1])
def test_operands_are_evaluated_once_in_order_and_only_if_needed(a):
    expected, trace = np.zeros((2, 16), np.int64)
    assert jit(in_order)(trace, a) == in_order(expected, a)
    assert trace.tolist() == expected.tolist()


def random_number(rng, depth):
    if depth == 0:
        return rng.choice(["a", "b", "c", str(rng.randint(-9, 9)), "cells[a % 5]"])
    x, y, test = random_number(rng, depth - 1), random_number(rng, depth - 1), random_test(rng, depth - 1)
    forms = [f"({x} {rng.choice('+-*&|^')} {y})", f"({x} // ({y} | 1))", f"({x} % ({y} | 1))", f"max({x}, {y})"]
    return rng.choice([*forms, f"({x} if {test} else {y})", f"({x} + ({test}))", f"({x}, {y})[b & 1]", f"(-{x})"])


def random_test(rng, depth):
    x, y, z = (random_number(rng, depth) for _ in range(3))
    return rng.choice([f"{x} < {y}", f"{x} <= {y} != {z}", f"not {x} or {y} == {z}", f"{x} > 0 and {y} >= {z}"])


def random_block(rng, depth, in_loop):
    lines = []
    for _ in range(rng.randint(1, 3)):
        x, y = (f"{random_number(rng, 2)} % 1009 - 500" for _ in range(2))
        test, name = random_test(rng, 1), rng.choice("abc")
        choices = [[f"{name} = {x}"], [f"a, {name} = {x}, {y}"], [f"cells[c % 5] ^= {x}"]]
        choices.append([f"if {test}:", f"    {rng.choice(['break', 'continue']) if in_loop else 'return c, b, a'}"])
        if depth:
            body, otherwise, loop = (random_block(rng, depth - 1, is_in) for is_in in (in_loop, in_loop, True))
            turns = f"turns_{depth}"
            choices += [
                [f"if {test}:", *body, "else:", *otherwise],
                [f"for {name} in range(a % 7, b % 7, c % 5 - 2 | 1):", *loop],
                [f"for {name} in {rng.choice(['(b, c, 3)', 'range(c % 4)', 'cells'])}:", *loop],
                [f"{turns} = 0", f"while {turns} < 4 and ({test}):", f"    {turns} += 1", *loop],
            ]
        lines += rng.choice(choices)
    return ["    " + line for line in lines]


@pytest.mark.parametrize("seed", range(30))
def test_a_random_program_gives_pythons_results(seed, tmp_path, monkeypatch):
    monkeypatch.setenv("EMBERBOOST_CACHE_DIR", str(tmp_path))
    rng = random.Random(seed)
    body = [line for _ in range(3) for line in random_block(rng, 2, in_loop=False)]
    (tmp_path / "program.py").write_text("\n".join(["def program(a, b, c, cells):", *body, "    return a, b, c"]))
    program = runpy.run_path(str(tmp_path / "program.py"))["program"]
    compiled = jit(program)

    for _ in range(30):
        *numbers, first = (rng.randint(-20, 20) for _ in range(4))
        expected, cells = list(range(first, first + 5)), np.arange(first, first + 5, dtype=np.int32)
        assert compiled(*numbers, cells) == program(*numbers, expected)
        assert cells.tolist() == expected


def loses_a_fraction(a):
    total = 0
    total += a / 2.0
    return total


def picks_a_number_with_or(a):
    return a or 5


def may_not_return(a):
    if a:
        return a


def allocates(a):
    return len([a])


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (loses_a_fraction, r"`total \+= a / 2.0`: i64 is needed here, not f64"),
        (picks_a_number_with_or, "bool is needed"),
        (may_not_return, "every path"),
        (allocates, "cannot be compiled"),
    ],
)
def test_what_would_not_mean_what_it_means_in_python_is_refused(function, cause):
    with pytest.raises(FormulaError, match=cause):
        jit(function)(3)
