"""erf and erfc in float64 and in long double, which NumPy lacks."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from ...runtime.tensors import Array
from .multiprecision import QUICK, to_wide

_SERIES_END, _TABLE_END, _UNDERFLOW = 0.5, 8, 128
_NODES_PER_UNIT = 8
_TERMS = 16
_FRACTION_DEPTH = 20


def erf(x: Array) -> Array:
    """The error function."""
    return _either(abs(x) < _SERIES_END, x, _series, lambda x: np.copysign(1 - _tail(abs(x)), x))


def erfc(x: Array) -> Array:
    """1 - erf(x), with no cancellation."""

    def far(x: Array) -> Array:
        return _either(x > 0, x, _tail, lambda x: 2 - _tail(-x))

    return _either(abs(x) < _SERIES_END, x, lambda x: 1 - _series(x), far)


def _either(
    where: Array, x: Array, chosen: Callable[[Array], Array], other: Callable[[Array], Array]
) -> Array:
    """Like `np.where`, but each function sees only its own elements."""
    if where.all() or not where.any():
        return chosen(x) if where.all() else other(x)
    y = np.empty_like(x)
    y[where], y[~where] = chosen(x[where]), other(x[~where])
    return y


def _series(x: Array) -> Array:
    square = x * x
    coefficients, largest = _maclaurin(x.dtype), square.max(initial=0)
    needed = abs(coefficients) * largest ** np.arange(_TERMS) > np.finfo(x.dtype).eps / 16
    return x * _polynomial(coefficients[needed], square)


def _tail(x: Array) -> Array:
    """erfc past the series."""
    return _either(x > _UNDERFLOW, x, np.zeros_like, _unscaled)


def _unscaled(x: Array) -> Array:
    # The head has an exact square. A rounded one would cost x * x ULP.
    head = np.rint(x * 2**16) / 2**16
    scaled = _either(x < _TABLE_END, x, _from_table, _continued_fraction)
    return np.asarray(scaled * np.exp((head - x) * (head + x)) * np.exp(-head * head))


def _from_table(x: Array) -> Array:
    """exp(x * x) * erfc(x), by its Taylor series at the nearest node."""
    node = np.rint(x * _NODES_PER_UNIT)
    return _polynomial(_taylor(x.dtype)[:, node.astype(np.intp)], x - node / _NODES_PER_UNIT)


def _continued_fraction(x: Array) -> Array:
    """exp(x * x) * erfc(x), by Laplace's continued fraction."""
    denominator = x
    for depth in range(_FRACTION_DEPTH, 0, -1):
        denominator = x + depth / 2 / denominator
    return np.asarray(_maclaurin(x.dtype)[0] / 2 / denominator)


def _polynomial(coefficients: Array, x: Array) -> Array:
    total: Array = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


@cache
def _maclaurin(dtype: np.dtype[Any]) -> Array:
    """The coefficients of erf(x) / x, as a polynomial in x * x."""
    slope = 2 / QUICK.sqrt(QUICK.pi)
    terms = (slope * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(_TERMS))
    return np.array([to_wide(term, dtype) for term in terms])


@cache
def _taylor(dtype: np.dtype[Any]) -> Array:
    """A column of coefficients for each node. They follow from y' = 2 x y - 2 / sqrt(pi)."""
    columns = []
    for node in range(_TABLE_END * _NODES_PER_UNIT + 1):
        x = QUICK.mpf(node) / _NODES_PER_UNIT
        terms = [QUICK.exp(x * x) * QUICK.erfc(x)]
        terms.append(2 * x * terms[0] - 2 / QUICK.sqrt(QUICK.pi))
        for n in range(2, _TERMS):
            terms.append(2 * (x * terms[-1] + terms[-2]) / n)
        columns.append([to_wide(term, dtype) for term in terms])
    return np.array(columns).T.copy()
