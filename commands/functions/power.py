"""Powers of floats and of integers."""

import math
from typing import Any

from ...registry.catalog import ops
from ...scalar.casts import cast
from ...scalar.formula import formula
from ...scalar.primitives import Scalar, assume, copysign, floor, where
from ...scalar.wide import Wide
from ..elementwise import (
    FUNCTION_BOUND,
    GRADIENT_BOUND,
    derivative,
    elementwise,
    number_from_inputs,
)
from .elementary import Scaled, exp, is_infinite, log


def _magnitude(a: Scalar, exponent: Wide) -> Scaled:
    """|a| ** exponent. As in C, anything to the 0 is 1, and so is 1 to anything."""
    logarithm = log(a)
    t = (exponent * logarithm).unless((exponent.high == 0) | (logarithm.high == 0), 0)
    return exp(t, is_infinite(exponent.high) | is_infinite(logarithm.high))


def _sign(a: Scalar, b: Scalar, less: int = 0) -> Scalar:
    """The sign of a ** (b - less): 1, -1, or NaN for a negative number to a fraction."""
    is_whole, is_even = floor(b) == b, 2 * floor(b * 0.5) == b
    flips = (is_even & ~is_infinite(b)) if less else (is_whole & ~is_even)
    is_complex = (a < 0) & (a > -math.inf) & ~is_whole
    return where(is_complex, math.nan, where(flips, copysign(1, a), 1))


@formula
def _float_power(a: Scalar, b: Scalar) -> Scalar:
    return _magnitude(a, Wide.of(b)).rounded() * _sign(a, b)


@formula(dtypes=["uint64"])
def _whole_power(a: Scalar, b: Scalar) -> Scalar:
    y = a.like(1)
    for bit in range(4 if assume(b < 16) else 64):
        y = where((b & 1 << bit) != 0, y * a, y)
        a = a * a
    return y


def _exact_power(xp: Any, a: Any, b: Any) -> Any:
    kinds = [getattr(getattr(x, "dtype", None), "kind", "f") for x in (a, b)]
    if "i" not in kinds or not {*kinds} <= {*"iub"}:
        return xp.power(a, b)
    return xp.where(b < 0, xp.where(abs(a) == 1, xp.power(a, b & 1), 0), xp.power(a, b * (b > 0)))


@elementwise(
    aliases="power",
    tensor_auto=number_from_inputs,
    onnx="Pow",
    exact=_exact_power,
    ulp=FUNCTION_BOUND,
)
def pow(a: Scalar, b: Scalar) -> Any:
    """y = a ** b, as in C. Integers wrap, and their negative powers are cut toward zero."""
    if a.is_float:
        return _float_power(a, b)
    y = cast(_whole_power(cast(a, "uint64"), cast(b, "uint64")), a.dtype)
    return y if a.dtype.startswith("u") else where((b < 0) & (a != 1) & (a != -1), 0, y)


@formula
def _base_gradient(g: Scalar, a: Scalar, b: Scalar) -> Scalar:
    slope = _magnitude(a, (Wide.of(b) - 1).normalized().unless(is_infinite(b), Wide.of(b)))
    return where(b == 0, g * 0, slope.rounded(g, b) * _sign(a, b, less=1))


@formula
def _exponent_gradient(g: Scalar, a: Scalar, b: Scalar) -> Scalar:
    slope = _magnitude(a, Wide.of(b)).times(log(a)).rounded(g) * _sign(a, b)
    return where(a < 0, math.nan, where((a == 0) & (b >= 0), g * 0, slope))


def _exact_base_gradient(xp: Any, g: Any, a: Any, b: Any) -> Any:
    # Where b is even, b - 1 is odd, however large they are.
    flips = (xp.floor(b / 2) * 2 == b) & ~xp.isinf(b) & xp.signbit(a)
    undefined = (a < 0) & ~xp.isinf(a) & (xp.floor(b) != b)
    slope = xp.where(flips, -b, b) * xp.power(abs(a), b - 1)
    return g * xp.where(b == 0, 0, xp.where(undefined, xp.nan, slope))


def _base_rule(g: Any, a: Any, b: Any) -> Any:
    # 0 ** -1 would make a NaN of what is the slope of a constant.
    return g * b * pow(a, ops.where(ops.logical_and(a == 0, b == 0), 1, b - 1))


derivative(
    pow,
    {
        "a": [_base_gradient, _base_rule],
        "b": [_exponent_gradient, lambda g, a, y: g * y * ops.ewlog(ops.where(a == 0, 1, a))],
    },
    doc="da = g * b * a ** (b - 1), and db = g * a ** b * log(a). Both are 0 where y is constant.",
    exact=[
        _exact_base_gradient,
        lambda xp, g, a, b: g * xp.where((a == 0) & (b >= 0), 0, xp.power(a, b) * xp.log(a)),
    ],
    ulp=GRADIENT_BOUND,
)
