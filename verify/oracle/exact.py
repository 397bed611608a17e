"""Arithmetic with many bits and no overflow. It is slow, and serves where intervals fail."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ...runtime.tensors import Array
from ..formats import FloatFormat
from . import plain
from .multiprecision import FULL
from .operands import ARITHMETIC, COMPARISONS, SMOOTH, STEPS, Operand

Number = Any
"""An mpmath number if finite and not zero. Else a float, as mpmath has no signed zero."""
Context = Any
"""One of mpmath's, which has a precision."""

_GUARD_BITS = 192
_LARGE_EXPONENT, _BITS_OF_LARGE_POWERS = 16, 512
"""With more bits, mpmath finds exp of a whole number by squaring, which is slow for a large one."""
_LONGEST_POWER = 4096
_ERFC_TAIL = 2.0**100
"""From here, erfc is the first term of its asymptotic series, to 200 bits."""
_OPERATORS = {"add": "add", "subtract": "sub", "multiply": "mul", "divide": "truediv"}


class Exact(Operand):
    """An array of `Number`."""

    def __init__(self, context: Context, numbers: Any = 0.0) -> None:
        self.context = context
        self.numbers: Array = np.asarray(numbers, object)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.numbers.shape

    def of(self, value: Any) -> "Exact":
        values = np.asarray(value)
        values = values if values.dtype.kind in "iu" else values.astype(np.float64)
        return self._map(_number, Exact(self.context, values))

    def pi(self) -> "Exact":
        return Exact(self.context, +self.context.pi)

    def nearest(self, form: FloatFormat) -> "Exact":
        return self._map(partial(_nearest, form), self)

    def apply(self, name: str, *operands: "Exact") -> "Exact":
        return self._map(_OPERATIONS[name], *operands)

    def _map(self, function: Callable[..., Number], *operands: "Exact") -> "Exact":
        each = np.frompyfunc(partial(function, self.context), len(operands), 1)
        return Exact(self.context, each(*(x.numbers for x in operands)))

    def __float__(self) -> float:
        return float(self.numbers.item())


def split(x: Number, form: FloatFormat) -> tuple[float, float, int]:
    """`(units, rest, q)` with x = (units + rest) * 2**q, units whole, and ties to even.

    `q` is the exponent of the format's last place at x.
    """
    lowest, highest = form.last_places
    if isinstance(x, float):
        return x, 0.0, lowest if x == 0 else highest
    exponent = min(max(_exponent(x) - form.precision, lowest), highest)
    scaled = x.context.ldexp(x, -exponent)
    units = x.context.nint(scaled)
    return math.copysign(float(units), _sign(x)), float(scaled - units), exponent


def _number(mp: Context, value: float) -> Number:
    return mp.mpf(value) if value and math.isfinite(value) else float(value)


def _exponent(x: Number) -> int:
    return int(x.exp + x.bc)


def _sign(x: Number) -> float:
    return math.copysign(1, x) if isinstance(x, float) else 1.0 if x > 0 else -1.0


def _is_vast(x: Number) -> bool:
    """Whether a function of x could fill the memory, as the exponent of exp(exp(1e300)) would."""
    return not isinstance(x, float) and _exponent(x) > FULL.prec


def _by_numpy(name: str, mp: Context, *operands: Number) -> Number:
    """For special values, beside which a float64 that is not zero stands for any other number."""
    floats = (x if isinstance(x, float) else float(x) or _sign(x) * 5e-324 for x in operands)
    return _number(mp, float(plain.function(name)(*floats)))


def _nearest(form: FloatFormat, mp: Context, x: Number) -> Number:
    units, _, exponent = split(x, form)
    return _number(mp, float(np.ldexp(units, exponent).astype(form.dtype)))


def _smooth(name: str, mp: Context, x: Number) -> Number:
    if name in ("erf", "erfc") and not isinstance(x, float) and abs(x) > _ERFC_TAIL:
        if name == "erfc" and x > 0 and not _is_vast(x):
            return _smooth("exp", mp, -x * x) / (x * mp.sqrt(mp.pi))
        x = _sign(x) * math.inf
    if isinstance(x, float) or (_is_vast(x) and name not in ("log", "log1p", "sqrt")):
        return _by_numpy(name, mp, x)
    # exp(x) - 1 and its like cancel about as many bits as the argument has, or is away from 1.
    bits = min(_GUARD_BITS + x.bc + 2 * abs(_exponent(x)), mp.prec)
    if _exponent(x) > _LARGE_EXPONENT and name in ("exp", "expm1", "sinh", "cosh"):
        if name == "expm1":
            return _smooth("exp", mp, x) - 1
        bits = min(bits, _BITS_OF_LARGE_POWERS)
    function = getattr(mp, "ln" if name == "log" else name)
    y = function(x) if name in ("expm1", "log1p", "erf", "erfc") else function(x, prec=bits)
    if isinstance(y, mp.mpc):
        return math.nan
    return y if y and mp.isfinite(y) else float(y)


def _arithmetic(name: str, mp: Context, a: Number, b: Number) -> Number:
    operation = getattr(operator, _OPERATORS[name])
    specials = [x for x in (a, b) if isinstance(x, float)]
    if not specials or (name in ("add", "subtract") and specials == [0]):
        return operation(a, b) or 0.0
    # Beside an infinity or a NaN, and in a product with zero, a number counts by its sign alone.
    return float(operation(*(np.float64(x if isinstance(x, float) else _sign(x)) for x in (a, b))))


def _power(mp: Context, a: Number, b: Number) -> Number:
    if isinstance(a, float) or isinstance(b, float) or _is_vast(b):
        # Of another number, all that counts here is how it compares with 1, or whether it is odd.
        if not isinstance(a, float):
            a = _sign(a) * (0.5 if abs(a) < 1 else 1.0 if abs(a) == 1 else 2.0)
        if _is_vast(b):
            b = _sign(b) * math.inf
        elif not isinstance(b, float):
            b = _sign(b) * (2.0 if mp.isint(b / 2) else 1.0 if mp.isint(b) else 0.5)
        return _by_numpy("float_power", mp, a, b)
    if a < 0 and not mp.isint(b):
        return math.nan
    size = abs(a) ** b if abs(b) <= _LONGEST_POWER else _smooth("exp", mp, b * mp.ln(abs(a)) or 0.0)
    return -size if a < 0 and not mp.isint(b / 2) else size


def _fmod(mp: Context, a: Number, b: Number) -> Number:
    if isinstance(a, float) or isinstance(b, float) or _is_vast(a / b):
        return a if b in (math.inf, -math.inf) and a - a == 0 else _by_numpy("fmod", mp, a, b)
    return a if abs(a) < abs(b) else _sign(a) * (abs(a) % abs(b) or 0.0)


def _step(name: str, mp: Context, x: Number) -> Number:
    if isinstance(x, float):
        return x
    towards_zero = "floor" if x > 0 else "ceil"
    return getattr(mp, {"trunc": towards_zero, "rint": "nint"}.get(name, name))(x) or _sign(x) * 0.0


def _compare(name: str, mp: Context, a: Number, b: Number) -> Number:
    return _number(mp, bool(getattr(np, name)(a, b, dtype=object)))


def _extreme(choose: Callable[..., Number], mp: Context, a: Number, b: Number) -> Number:
    return math.nan if a != a or b != b else choose(a, b, key=lambda x: (x, _sign(x)))


_OPERATIONS: dict[str, Callable[..., Number]] = {
    **{name: partial(_smooth, name) for name in SMOOTH},
    **{name: partial(_arithmetic, name) for name in ARITHMETIC},
    **{name: partial(_step, name) for name in STEPS},
    **{name: partial(_compare, name) for name in COMPARISONS},
    "negative": lambda mp, x: -x,
    "absolute": lambda mp, x: abs(x),
    "power": _power,
    "fmod": _fmod,
    "maximum": partial(_extreme, max),
    "minimum": partial(_extreme, min),
    "isnan": lambda mp, x: _number(mp, x != x),
    "signbit": lambda mp, x: _number(mp, _sign(x) < 0),
    "where": lambda mp, condition, chosen, other: chosen if condition else other,
}
