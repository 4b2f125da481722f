"""Gauss-Legendre points and weights with the same bits on every machine, which NumPy's, from LAPACK, do not have."""

from __future__ import annotations

import decimal
import math
from decimal import Decimal
from functools import cache

import numpy as np
from numpy.typing import NDArray

DIGITS = 60
NEWTON_STEPS = 7  # Each doubles the correct digits, so the first guess leaves no trace in a float's.


@cache
def gauss_legendre(n_points: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """For the interval from 0 to 1, in rising order, each rounded to the nearest float."""
    points, weights = np.empty((2, n_points))
    with decimal.localcontext(decimal.Context(prec=DIGITS, rounding=decimal.ROUND_HALF_EVEN, traps=[])):
        for i in range((n_points + 1) // 2):
            root = Decimal(math.cos(math.pi * (i + 0.75) / (n_points + 0.5)))
            for _ in range(NEWTON_STEPS):
                value, slope = _legendre(n_points, root)
                root -= value / slope
            points[i], points[-1 - i] = float((1 - root) / 2), float((1 + root) / 2)
            weights[i] = weights[-1 - i] = float(1 / ((1 - root * root) * slope * slope))
    return points, weights


def _legendre(degree: int, x: Decimal) -> tuple[Decimal, Decimal]:
    """The polynomial's value and slope."""
    lower, value = Decimal(1), x
    for k in range(2, degree + 1):
        lower, value = value, ((2 * k - 1) * x * value - (k - 1) * lower) / k
    return value, degree * (x * value - lower) / (x * x - 1)
