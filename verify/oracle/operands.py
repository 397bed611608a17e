"""Arrays in another arithmetic, which a reference can use as it would use NumPy's."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from ...registry.dtypes import FLOATS
from ...registry.errors import ArgumentError
from ..formats import FloatFormat, float_format

ARITHMETIC = ("add", "subtract", "multiply", "divide")
COMPARISONS = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")
SMOOTH = (
    *("exp", "expm1", "log", "log1p", "sqrt", "erf", "erfc"),
    *("sin", "cos", "sinh", "cosh", "tanh"),
)
STEPS = ("floor", "ceil", "trunc", "rint")
PRIMITIVES = frozenset({
    *ARITHMETIC, *COMPARISONS, *SMOOTH, *STEPS, "negative", "absolute", "power", "fmod",
    "maximum", "minimum", "isnan", "signbit", "where",
})  # fmt: skip
"""The functions that each arithmetic implements. The others are written in these, once."""

_LONGEST_PRODUCT = 8


def _power(base: "Operand", exponent: Any) -> Any:
    if type(exponent) not in (int, float) or exponent % 1 or abs(exponent) > _LONGEST_PRODUCT:
        return base.apply("power", base, base.lift(exponent))
    result = base if exponent else base.of(1)
    for _ in range(abs(int(exponent)) - 1):
        result = result * base
    return result if exponent >= 0 else 1 / result


def _logaddexp(a: Any, b: Any) -> Any:
    gap = np.where(np.isinf(a) & (a == b), 0, abs(a - b))
    return np.maximum(a, b) + np.log1p(np.exp(-gap))


def _remainder(a: Any, b: Any) -> Any:
    rest = np.fmod(a, b)
    return np.where(rest == 0, np.copysign(0, b), np.where((rest < 0) != (b < 0), rest + b, rest))


def _floor_divide(a: Any, b: Any) -> Any:
    just_below_zero = np.isinf(b) & (np.sign(a) * np.sign(b) < 0)
    quotient = np.where(just_below_zero, -1, np.floor(a / b))
    return np.where(np.isinf(a) & (b != 0), math.nan, quotient)


def _clip(x: Any, min: Any = None, max: Any = None) -> Any:
    x = x if min is None else np.maximum(x, min)
    return x if max is None else np.minimum(x, max)


def _astype(x: Any, dtype: Any) -> Any:
    target = np.dtype(dtype)
    if target.name in FLOATS:
        return x.nearest(float_format(target))
    if target.kind == "b":
        return x != 0
    limits = np.iinfo(target)
    whole = _clip(np.trunc(x), limits.min, limits.max)
    return np.where(np.isnan(x) | (whole == 0), 0, whole)


_DERIVED: dict[str, Callable[..., Any]] = {
    "positive": lambda x: x,
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x,
    "power": _power,
    "logaddexp": _logaddexp,
    "remainder": _remainder,
    "floor_divide": _floor_divide,
    "round": np.rint,
    "clip": _clip,
    "astype": _astype,
    "sign": lambda x: np.where(np.isnan(x), x, np.where(x < 0, -1, x > 0)),
    "copysign": lambda a, b: np.where(np.signbit(a.lift(b)), -abs(a), abs(a)),
    "isinf": lambda x: abs(x) == math.inf,
    "isfinite": lambda x: abs(x) < math.inf,
    "logical_and": lambda a, b: np.where(a, a.lift(b) != 0, 0),
    "logical_or": lambda a, b: np.where(a, 1, a.lift(b) != 0),
    "logical_xor": lambda a, b: (a != 0) != (a.lift(b) != 0),
    "logical_not": lambda x: x == 0,
    "zeros_like": lambda x: x.of(0),
    "ones_like": lambda x: x.of(1),
}
FUNCTION_NAMES = PRIMITIVES | _DERIVED.keys()
"""All that an element-wise reference may use."""
_OPERATORS = {
    "bitwise_and": "logical_and",
    "bitwise_or": "logical_or",
    "bitwise_xor": "logical_xor",
    "invert": "logical_not",
}


class Operand(NDArrayOperatorsMixin):
    """Routes operators and NumPy functions to `apply`. A comparison gives zeros and ones."""

    dtype: np.dtype[Any] = np.dtype(np.float64)
    """For an input of a bool or integer type, that type."""

    @property
    def shape(self) -> tuple[int, ...]:
        """As of an array. A constant is 0-d."""
        raise NotImplementedError

    def of(self, value: Any) -> Self:
        """Exact values in this arithmetic."""
        raise NotImplementedError

    def pi(self) -> Self:
        """The constant, to the precision of this arithmetic."""
        raise NotImplementedError

    def apply(self, name: str, *operands: Self) -> Self:
        """The result of one of `PRIMITIVES`."""
        raise NotImplementedError

    def nearest(self, form: FloatFormat) -> Self:
        """These values, rounded to a float type."""
        raise NotImplementedError

    def __bool__(self) -> bool:
        raise ArgumentError("a reference works on whole arrays: branch with xp.where, not if")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        # `a += b` comes with out=a. A new value serves as well, as Python rebinds the name.
        name = ufunc.__name__
        return self.call(name if method == "__call__" else f"{name}.{method}", *inputs)

    def __array_function__(self, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return self.call(func.__name__, *args, **kwargs)

    def lift(self, value: Any) -> Self:
        """`value` in this arithmetic, if it is not yet."""
        return value if isinstance(value, type(self)) else self.of(value)

    def call(self, name: str, first: Any, *others: Any, **kwargs: Any) -> Any:
        """The result of the NumPy function of that name."""
        name = _OPERATORS.get(name, name)
        if name not in FUNCTION_NAMES:
            known = ", ".join(sorted(FUNCTION_NAMES))
            raise ArgumentError(f"the oracle has no {name}; a reference may use: {known}")
        if name in ("zeros_like", "ones_like"):
            others, kwargs = (), {}
        if name in _DERIVED:
            return _DERIVED[name](self.lift(first), *others, **kwargs)
        return self.apply(name, *map(self.lift, (first, *others)))


class Namespace:
    """The `xp` of an arithmetic. Numbers enter it too, so `xp.sqrt(2)` has its full precision."""

    def __init__(self, arithmetic: Operand) -> None:
        self._arithmetic = arithmetic

    @property
    def pi(self) -> Operand:
        """At full precision."""
        return self._arithmetic.pi()

    @property
    def e(self) -> Any:
        """At full precision."""
        return self.exp(1)

    def __getattr__(self, name: str) -> Any:
        # NumPy has second names, such as abs and pow.
        usual = name if name in FUNCTION_NAMES else getattr(getattr(np, name), "__name__", name)
        return (
            partial(self._arithmetic.call, usual) if usual in FUNCTION_NAMES else getattr(np, name)
        )
