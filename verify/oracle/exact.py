"""Arithmetic with no overflow, and more bits than any sum of float64 values has.

It is slow, and serves the cases that an estimate leaves open.
"""

import math
import operator
from functools import partial
from typing import Any

import numpy as np

from ...registry.extras import needs_extra
from ...runtime.tensors import Array
from .operands import COMPARISONS, SIGN_CHANGES, SMOOTH, Operand

with needs_extra("verify"):
    import mpmath  # type: ignore[import-untyped]

Number = Any
"""An mpmath number if finite and not zero. Else a float, as mpmath has no signed zero."""

_PRECISION = 2400
_GUARD_BITS = 192
_CONTEXT = mpmath.mp.clone()
_CONTEXT.prec = _PRECISION

_OPERATORS = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "negative": operator.neg,
    "positive": operator.pos,
    "absolute": operator.abs,
    **{name: getattr(np, name) for name in COMPARISONS},
}


def _number(value: float) -> Number:
    return _CONTEXT.mpf(value) if value and math.isfinite(value) else float(value)


def _smooth(name: str, x: Number) -> Number:
    # exp(exp(1e300)) has an exponent that would not fit in memory.
    if isinstance(x, float) or (x.exp + x.bc > _PRECISION and name not in ("log", "log1p", "sqrt")):
        return _number(float(getattr(np, name)(float(x))))
    # exp(x) - 1 and its like cancel about as many bits as the argument has, or is away from 1.
    bits = min(_GUARD_BITS + x.bc + 2 * abs(x.exp + x.bc), _PRECISION)
    function = getattr(_CONTEXT, "ln" if name == "log" else name)
    y = function(x) if name in ("expm1", "log1p") else function(x, prec=bits)
    if isinstance(y, _CONTEXT.mpc):
        return math.nan
    return y if y and _CONTEXT.isfinite(y) else float(y)


def _binary(name: str, a: Number, b: Number) -> Number:
    operation = _OPERATORS[name]
    if name in COMPARISONS:
        return _number(bool(operation(a, b, dtype=object)))
    specials = [x for x in (a, b) if isinstance(x, float)]
    if not specials or (name in ("add", "subtract") and specials == [0]):
        return operation(a, b) or 0.0
    # Beside an infinity or a NaN, and in a product with zero, a number counts by its sign alone.
    signs = [np.float64(x if isinstance(x, float) else 1 if x > 0 else -1) for x in (a, b)]
    return float(operation(*signs))


class Exact(Operand):
    """An array of `Number`."""

    def __init__(self, numbers: Any) -> None:
        self.numbers: Array = np.asarray(numbers, object)

    @classmethod
    def of(cls, value: Any) -> "Exact":
        return cls(np.frompyfunc(_number, 1, 1)(np.asarray(value).astype(np.float64)))

    def apply(self, name: str, *operands: "Exact") -> "Exact":
        function: Any
        if name == "where":
            function = lambda condition, chosen, other: chosen if condition else other  # noqa: E731
        elif name in SIGN_CHANGES:
            function = _OPERATORS[name]
        else:
            function = partial(_smooth if name in SMOOTH else _binary, name)
        return Exact(np.frompyfunc(function, len(operands), 1)(*(x.numbers for x in operands)))


def split(x: Number, precision: int, lowest: int, highest: int) -> tuple[float, float, int]:
    """`(units, rest, q)` with x = (units + rest) * 2**q, units whole, and ties to even.

    `q` is the exponent of a format's last place at x, which runs from `lowest` to `highest`.
    """
    if isinstance(x, float):
        return x, 0.0, lowest if x == 0 else highest
    exponent = min(max(x.exp + x.bc - precision, lowest), highest)
    scaled = _CONTEXT.ldexp(x, -exponent)
    units = _CONTEXT.nint(scaled)
    return math.copysign(float(units), 1 if x > 0 else -1), float(scaled - units), exponent
