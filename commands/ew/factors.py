"""Gradients of several factors, which no overflow or underflow on the way may lose.

The fast forms multiply plainly. The full-range forms do the same arithmetic on fractions near 1,
with the exponents kept apart. Scaling by a power of two is exact, so an element that stays in range
gets the same bits from both.
"""

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import accumulate
from typing import NamedTuple, TypeVar

from ...scalar import floats
from ...scalar.floats import by_type, format_of, is_finite
from ...scalar.formula import formula
from ...scalar.primitives import Scalar, assume, fma, where

_ARITIES = (3, 4, 8)
"""The numbers of factors whose gradients have loops. Others are padded with ones, or split up."""

Factor = TypeVar("Factor")


class _Split(NamedTuple):
    """The value (fraction + error) * 2**exponent. `error` is what rounding took from `fraction`."""

    fraction: Scalar
    error: Scalar
    exponent: Scalar


@formula
def _split(x: Scalar) -> _Split:
    fraction, exponent = floats.split(x)
    return _Split(fraction, x.like(0), exponent)


@formula(arities=[6])
def _split_product(*parts: Scalar) -> _Split:
    a, b = _Split(*parts[:3]), _Split(*parts[3:])
    fraction = a.fraction * b.fraction
    error = fma(a.fraction, b.fraction, -fraction) + fma(a.fraction, b.error, a.error * b.fraction)
    exponent, carries = a.exponent + b.exponent, abs(fraction) >= 2
    return _Split(
        where(carries, fraction * 0.5, fraction),
        where(carries, error * 0.5, error),
        where(carries, exponent + 1, exponent),
    )


def _times(a: Sequence[Scalar], b: Sequence[Scalar]) -> _Split:
    return _Split(*_split_product(*a, *b))


@formula
def _join(fraction: Scalar, error: Scalar, exponent: Scalar) -> Scalar:
    joined = floats.join(fraction, exponent)
    # Rounding errors alone must not push a value that fits over the edge.
    overflowed = is_finite(error) & ~is_finite(joined)
    return where(overflowed, floats.join(fraction + error, exponent), joined)


def _residue(estimate: Scalar, top: _Split, bottom: _Split) -> Scalar:
    high = fma(-estimate, bottom.fraction, top.fraction)
    return high + fma(-estimate, bottom.error, top.error)


def _quotient(top: _Split, bottom: _Split) -> Scalar:
    """Of two rounded products' fractions. float32 takes their errors in, to stay within 1 ULP."""
    if top.fraction.dtype == "float64":
        return top.fraction / bottom.fraction
    inverse = 1 / bottom.fraction
    estimate = top.fraction * inverse
    missed = _residue(estimate, top, bottom)
    # It is NaN beside an infinity, and adding a zero would lose the sign of a zero.
    return where(abs(missed) > 0, fma(missed, inverse, estimate), estimate)


def divisor_gradient(g: Scalar, a: Scalar, b: Scalar, c: Scalar) -> Scalar:
    """-(g a) / (b c)."""
    top, bottom = -g * a, b * c
    # The errors that float32 takes in have bits down to 2**-72 of a product.
    limit = by_type(g, 2.0**60, 2.0**500)
    top_fits = (abs(top) < limit) & ((abs(top) > 1 / limit) | (g == 0) | (a == 0))
    size = bottom if c is b else abs(bottom)
    if assume(top_fits & (size < limit) & (size > 1 / limit)):
        zero = g.like(0)
        return _quotient(
            _Split(top, fma(-g, a, -top), zero), _Split(bottom, fma(b, c, -bottom), zero)
        )
    above, below = _times(_split(-g), _split(a)), _times(_split(b), _split(c))
    ratio = _quotient(above, below)
    error = _residue(ratio, above, below) / below.fraction
    joined: Scalar = _join(ratio, error, above.exponent - below.exponent)
    return joined


def other_factors(g: Scalar, x: Sequence[Scalar]) -> list[Scalar]:
    """For each of three or more factors, g times all the others."""
    arity = next((arity for arity in _ARITIES if arity >= len(x)), None)
    if arity is None:
        return _full_range_other_factors(g, x)
    gradients: list[Scalar] = _other_factors(g, *x, *[1] * (arity - len(x)))
    return gradients[: len(x)]


@formula(arities=[1 + arity for arity in _ARITIES])
def _other_factors(g: Scalar, *x: Scalar) -> list[Scalar]:
    gradients = _without_each(operator.mul, g, x)
    # No partial product is below that of all the small factors, unless it is an exact zero. One
    # that overflows leaves some gradient infinite or NaN.
    least = g.like(1)
    for factor in (g, *x):
        least = where(factor != 0, least * where(abs(factor) < 1, abs(factor), 1), least)
    total = reduce(operator.add, gradients)
    if assume((least > 2 * format_of(g).least_normal) & is_finite(total)):
        return gradients
    return _full_range_other_factors(g, x)


def _full_range_other_factors(g: Scalar, x: Sequence[Scalar]) -> list[Scalar]:
    return [_join(*parts) for parts in _without_each(_times, _split(g), list(map(_split, x)))]


def _without_each(
    times: Callable[[Factor, Factor], Factor], g: Factor, x: Sequence[Factor]
) -> list[Factor]:
    """For each k, (g x[0] ... x[k-1]) (x[k+1] ... x[last]), in time linear in the factors."""
    before = list(accumulate(x[:-1], times, initial=g))
    after = list(accumulate(x[:0:-1], times))[::-1]
    return [*map(times, before, after), before[-1]]
