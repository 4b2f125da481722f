"""What compiled code calls in place of the functions of `math` and NumPy, whose bits differ between machines."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from emberboost.formulas import language, maths

_BY_NAME: dict[str, Callable[..., Any]] = {
    **{name: value for name, value in vars(maths).items() if language.is_device_function(value)},
    **dict.fromkeys(("abs", "absolute", "fabs"), abs),
    "floor": language.floor,
    "sqrt": language.sqrt,
    "pow": maths.power,
    "sign": maths.sign_of,
}
EQUIVALENTS = {vars(m)[name]: ours for m in (math, np) for name, ours in _BY_NAME.items() if name in vars(m)}
EQUIVALENTS[pow] = maths.power


def describe_equivalents() -> str:
    names = ", ".join(sorted({function.__name__ for function in EQUIVALENTS}))
    return (
        f"Use device functions such as emberboost.formulas.maths has, casts, min, max, or from math and NumPy {names}"
    )
