"""Intervals of wider floats, which enclose the exact values and so prove when they are enough.

An end that underflows or overflows still bounds the value and keeps its sign. So the far tails of
exp and erfc, where half of all floats lie, need no slower arithmetic.
"""

from collections.abc import Callable
from functools import cached_property, partial, reduce
from itertools import product
from typing import Any

import numpy as np

from ...runtime.tensors import Array
from ..formats import FloatFormat
from . import plain
from .multiprecision import QUICK, to_wide
from .operands import COMPARISONS, SMOOTH, STEPS, Operand

LIBRARY_ULP = 4
"""What NumPy's exp, log and the like may be off by in the wide type. They are under 1 or near."""


def wide_type(dtype: np.dtype[Any]) -> type[np.floating[Any]]:
    """The type of the ends. Where long double is double, float64 is mostly left to mpmath."""
    return np.longdouble if dtype.itemsize == 8 else np.float64


class Interval(Operand):
    """Values between `low` and `high`, or NaN where both are. Nothing is known where `doubt` is."""

    def __init__(self, low: Array, high: Array | None = None, doubt: Any = False) -> None:
        self.low = low
        self.high = low if high is None else high
        self.doubt = doubt

    @property
    def shape(self) -> tuple[int, ...]:
        return np.shape(self.low)

    @property
    def ends(self) -> tuple[Array, ...]:
        """Both ends, or the one of values that are known exactly."""
        return (self.low,) if self.low is self.high else (self.low, self.high)

    @cached_property
    def inexact(self) -> Any:
        """Where the ends differ."""
        return self.low is not self.high and self.low < self.high

    @cached_property
    def straddles(self) -> Any:
        """Where the sign is not known."""
        return self.low is not self.high and np.signbit(self.low) & ~np.signbit(self.high)

    def of(self, value: Any) -> "Interval":
        return Interval(np.asarray(value).astype(self.low.dtype))

    def pi(self) -> "Interval":
        return _widened(self.of(to_wide(+QUICK.pi, self.low.dtype)), 1)

    def nearest(self, form: FloatFormat) -> "Interval":
        result = _increasing(form.nearest, self)
        return Interval(*result.ends).doubting(self.doubt | result.inexact)

    def doubting(self, doubt: Any) -> "Interval":
        """The same values, with nothing known in some more places."""
        return Interval(self.low, self.high, self.doubt | doubt)

    def apply(self, name: str, *operands: "Interval") -> "Interval":
        if name == "where":
            return _where(*operands)
        inherited = reduce(np.logical_or, (x.doubt for x in operands))
        return _OPERATIONS[name](*operands).doubting(inherited)

    def __float__(self) -> float:
        return float((self.low + self.high) / 2)


def _lowered(values: Array, ulps: int, unsigned: Any) -> Array:
    """A lower bound of what was rounded to `values`. It keeps their sign, unless `unsigned`."""
    info = np.finfo(values.dtype)
    finite = np.minimum(values, info.max)
    lowered = finite - (abs(finite) * (ulps * info.eps) + info.smallest_normal)
    return np.where((lowered < 0) & ~(np.signbit(values) | unsigned), 0, lowered)


def _widened(x: Interval, ulps: int, unsigned: Any = False) -> Interval:
    return Interval(_lowered(x.low, ulps, unsigned), -_lowered(-x.high, ulps, unsigned), x.doubt)


def _increasing(function: Callable[..., Array], *operands: Interval) -> Interval:
    low = function(*(x.low for x in operands))
    if all(x.low is x.high for x in operands):
        return Interval(low)
    high = function(*(x.high for x in operands))
    return Interval(low, high, np.isnan(low) != np.isnan(high))


def _at_corners(function: Callable[..., Array], a: Interval, b: Interval) -> Interval:
    """For a function that is monotonic in each operand, whichever way."""
    corners = [function(*pair) for pair in product(a.ends, b.ends)]
    if len(corners) == 1:
        return Interval(*corners)
    low, high = reduce(np.minimum, corners), reduce(np.maximum, corners)
    undefined = np.isnan(low)
    if undefined.any():
        undefined = undefined & ~np.isnan(reduce(np.fmin, corners))
    return Interval(low, high, undefined)


def _negative(x: Interval) -> Interval:
    return Interval(*(-end for end in reversed(x.ends)))


def _absolute(x: Interval) -> Interval:
    if x.low is x.high:
        return Interval(abs(x.low))
    sizes = abs(x.low), abs(x.high)
    return Interval(np.where(x.straddles, 0, np.minimum(*sizes)), np.maximum(*sizes))


def _add(a: Interval, b: Interval) -> Interval:
    total = _increasing(np.add, a, b)
    wide = _widened(total, 1)
    if total.low is not total.high:
        return wide.doubting((total.low == -np.inf) & (total.high == np.inf))
    # Sums of floats are often ties, which only an exact sum decides.
    exact = (total.low - a.low == b.low) & (total.low - b.low == a.low)
    exact |= np.isinf(a.low) | np.isinf(b.low)
    if exact.all():
        return total
    return Interval(np.where(exact, total.low, wide.low), np.where(exact, total.low, wide.high))


def _multiply(a: Interval, b: Interval) -> Interval:
    return _widened(_at_corners(np.multiply, a, b), 1, a.straddles | b.straddles)


def _divide(a: Interval, b: Interval) -> Interval:
    return _widened(_at_corners(np.divide, a, b), 1, a.straddles).doubting(b.straddles)


def _power(a: Interval, b: Interval) -> Interval:
    doubt = a.straddles | (np.signbit(a.low) & b.inexact)
    return _widened(_at_corners(np.float_power, a, b), LIBRARY_ULP).doubting(doubt)


def _smooth(name: str, x: Interval) -> Interval:
    return _widened(_increasing(plain.function(name), x), LIBRARY_ULP)


def _erfc(x: Interval) -> Interval:
    return _smooth("erfc", Interval(*reversed(x.ends)))


def _wave(name: str, x: Interval) -> Interval:
    """sin or cos, whose slope is at most 1."""
    at_low = _smooth(name, Interval(x.low))
    if x.low is x.high:
        return at_low
    width = np.where(x.inexact, x.high - x.low, 0)
    return _widened(Interval(at_low.low - width, at_low.high + width, ~(width < 1)), 1)


def _step(name: str, x: Interval) -> Interval:
    steps = _increasing(getattr(np, name), x)
    # Any number of bits may be needed to tell on which side of one step a value lies.
    return steps.doubting(steps.inexact & (steps.high - steps.low <= 1))


def _compare(name: str, a: Interval, b: Interval) -> Interval:
    truth = a.of(getattr(np, name)(a.low, b.low))
    if a.low is a.high and b.low is b.high:
        return truth
    return truth.doubting((a.low <= b.high) & (b.low <= a.high) & (a.inexact | b.inexact))


def _where(condition: Interval, a: Interval, b: Interval) -> Interval:
    chosen = condition.low != 0
    open_choice = condition.inexact & (condition.low <= 0) & (condition.high >= 0)
    doubt = condition.doubt | open_choice | np.where(chosen, a.doubt, b.doubt)
    low = np.where(chosen, a.low, b.low)
    exact = a.low is a.high and b.low is b.high
    return Interval(low, None if exact else np.where(chosen, a.high, b.high), doubt)


_OPERATIONS: dict[str, Callable[..., Interval]] = {
    **{name: partial(_smooth, name) for name in SMOOTH},
    **{name: partial(_step, name) for name in STEPS},
    **{name: partial(_compare, name) for name in COMPARISONS},
    "negative": _negative,
    "absolute": _absolute,
    "add": _add,
    "subtract": lambda a, b: _add(a, _negative(b)),
    "multiply": _multiply,
    "divide": _divide,
    "power": _power,
    "fmod": lambda a, b: Interval(np.fmod(a.low, b.low), doubt=a.inexact | b.inexact),
    "maximum": partial(_increasing, plain.maximum),
    "minimum": partial(_increasing, plain.minimum),
    "isnan": lambda x: x.of(np.isnan(x.low)),
    "signbit": lambda x: x.of(np.signbit(x.low)).doubting(x.straddles),
    "sqrt": lambda x: _widened(_increasing(np.sqrt, x), 1),
    "cosh": lambda x: _smooth("cosh", _absolute(x)),
    "erfc": _erfc,
    "sin": partial(_wave, "sin"),
    "cos": partial(_wave, "cos"),
}
